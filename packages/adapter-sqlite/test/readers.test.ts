import { Database } from "@evabus/eventbus"
import { createRuntime, defineActor, defineAgent, defineWorkflow, EvaError, scriptedModel } from "@evabus/runtime"
import * as Effect from "effect/Effect"
import * as Logger from "effect/Logger"
import * as References from "effect/References"
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, symlinkSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { DatabaseSync } from "node:sqlite"
import { expect, onTestFinished, test } from "vitest"
import { layerSqlite, runQuery } from "../src/index.ts"

const patiently = { timeout: 30_000 }

const folder = (): string => {
  const path = mkdtempSync(join(tmpdir(), "evabus-"))
  onTestFinished(() => rmSync(path, { recursive: true }))
  return path
}

/** A reader that keeps its snapshot until it is closed. */
const longReader = (data: string): DatabaseSync => {
  const reader = new DatabaseSync(join(data, "eva.db"), { readOnly: true })
  reader.exec("BEGIN; SELECT * FROM sqlite_schema")
  return reader
}

const sum = defineActor({
  on: "/in",
  state: 0,
  handle({ payload }, ctx) {
    if (typeof payload !== "number") throw new EvaError({ kind: "invalid_argument", message: "No number." })
    ctx.state += payload
  },
})

test("the views show events, dead letters, and state from the table and from the journal", async () => {
  await using eva = await createRuntime({ data: folder(), logLevel: "none", actors: { sum } })
  const rows = async (query: string): Promise<unknown> => (await eva.admin.sql({ query })).rows
  const add = (key: string, payload: number) => eva.invoke({ target: { agent: "sum" }, key, input: payload })
  const { id } = await eva.publish({ topic: "/in", key: "bad", payload: "x" })
  await Promise.all([add("merged", 1), add("both ways", 2)])
  await eva.admin.compact()
  for (const key of ["both ways", "both ways", "recent"]) await add(key, 10)
  expect(await rows("SELECT count(*) FROM main.states")).toEqual([[2]])
  expect(await rows("SELECT actor, key, state FROM state ORDER BY key; -- all")).toEqual([
    ["sum", "both ways", "22"],
    ["sum", "merged", "1"],
    ["sum", "recent", "10"],
  ])
  expect(await eva.admin.sql({ query: "SELECT id, topic, payload FROM events WHERE seq = 1" })).toEqual({
    columns: ["id", "topic", "payload"],
    rows: [[id, "/in", '"x"']],
  })
  expect(await rows("SELECT id, topic, key, message FROM dead_letters")).toEqual([
    ["sum:1", "/in", "bad", "No number."],
  ])
})

test("the views name a tenant, and list sessions and usage, which outlasts a tenant", async () => {
  const helper = defineAgent({ on: "/ask", model: scriptedModel(() => "Hello."), instructions: "Help." })
  await using eva = await createRuntime({ data: folder(), logLevel: "none", agents: { helper }, actors: { sum } })
  await eva.publish({ topic: "/ask", key: "k", tenant: "acme", payload: "Hi" })
  const query = "SELECT agent, sessions.tenant, turns, events.tenant FROM sessions, events WHERE seq = 1"
  await expect
    .poll(async () => (await eva.admin.sql({ query })).rows, patiently)
    .toEqual([["helper", "acme", 1, "acme"]])
  await eva.publish({ topic: "/ask", key: "other", payload: "Hi" })
  const usage = async (): Promise<unknown> =>
    (await eva.admin.sql({ query: "SELECT tenant, agent, calls, input_tokens > 0 FROM usage ORDER BY 1" })).rows
  await expect.poll(usage, patiently).toEqual([
    [null, "helper", 1, 1],
    ["acme", "helper", 1, 1],
  ])
  await eva.publish([1, "x"].map((payload) => ({ topic: "/in", key: "k", tenant: "acme", payload })))
  const keys =
    "SELECT tenant, key FROM state UNION ALL SELECT tenant, key FROM dead_letters UNION ALL SELECT tenant, key FROM sessions WHERE tenant NOTNULL"
  await expect
    .poll(async () => (await eva.admin.sql({ query: keys })).rows.join(" "), patiently)
    .toBe("acme,k acme,k acme,k")
  await eva.tenants.delete("acme")
  expect(await usage()).toEqual([[null, "helper", 2, 1]])
})

test("the view of runs has each run once, with its latest status", async () => {
  const order = defineWorkflow({
    on: "/order",
    async run({ payload }, ctx) {
      if (payload === "fail") throw new EvaError({ kind: "invalid_argument", message: "No." })
      if (payload === "wait") await ctx.sleep("rest", "1 day")
    },
  })
  await using eva = await createRuntime({ data: folder(), logLevel: "none", workflows: { order } })
  await eva.publish(
    ["end", "fail", "wait"].map((payload) => ({ topic: "/order", key: payload, tenant: "acme", payload })),
  )
  const query = "SELECT id, workflow, key, status, error ->> 'message' FROM runs ORDER BY seq"
  await expect
    .poll(async () => (await eva.admin.sql({ query })).rows, { ...patiently, interval: 500 })
    .toEqual([
      ["order:1", "order", "end", "completed", null],
      ["order:2", "order", "fail", "failed", "No."],
      ["order:3", "order", "wait", "waiting", null],
    ])
})

test("a query cannot write, and one without end is stopped while commits go on", async () => {
  const data = folder()
  await using eva = await createRuntime({ data, logLevel: "none" })
  const endless = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT"
  const stopped = eva.admin.sql({ query: `${endless} count(*) FROM n`, timeout: 500 }).catch((error: unknown) => error)
  await eva.publish({ topic: "/in" })
  expect(await stopped).toMatchObject({ kind: "timeout" })
  const copy = join(data, "copy")
  for (const query of ["DELETE FROM event_rows", `VACUUM INTO '${copy}'`, "SELECT 1; SELECT 2", `${endless} i FROM n`])
    await expect(eva.admin.sql({ query }), query).rejects.toMatchObject({ kind: "invalid_argument" })
  expect(existsSync(copy)).toBe(false)
})

test("a reader keeps out neither a runtime nor its commits, and a second runtime is refused", async () => {
  const options = { data: folder(), logLevel: "none" } as const
  await (await createRuntime(options)).close()
  using reader = longReader(options.data)
  await using eva = await createRuntime(options)
  await eva.publish({ topic: "/in" })
  await expect(createRuntime(options)).rejects.toMatchObject({ kind: "conflict" })
  reader.exec("COMMIT")
  expect(reader.prepare("SELECT topic FROM events").all()).toEqual([{ topic: "/in" }])
})

test("commits fail while a reader keeps the WAL past its bound, and go on when it leaves", async () => {
  const [data, bound] = [folder(), 1024 * 1024]
  const scene = Effect.gen(function* () {
    const database = yield* Database
    yield* database.rows("CREATE TABLE filler (bytes)")
    const fill = database.transaction(database.rows("INSERT INTO filler VALUES (zeroblob(100000))"))
    const reader = longReader(data)
    expect((yield* Effect.flip(Effect.forever(fill))).message).toMatch(/End that reader/u)
    const size = statSync(join(data, "eva.db-wal")).size
    yield* Effect.flip(fill)
    expect(statSync(join(data, "eva.db-wal")).size).toBe(size)
    reader.close()
    yield* fill
    expect(statSync(join(data, "eva.db-wal")).size).toBeLessThan(bound)
  })
  await Effect.runPromise(Effect.provide(scene, layerSqlite(data, bound)))
})

test("the log warns once when the WAL is half way to its bound", async () => {
  const [data, lines] = [folder(), new Array<unknown>()]
  const scene = Effect.gen(function* () {
    const database = yield* Database
    yield* database.rows("CREATE TABLE filler AS SELECT zeroblob(600000)")
    // The size is looked at only so often.
    yield* Effect.replicateEffect(Effect.delay(database.transaction(Effect.void), 110), 3)
  })
  const logs = Logger.layer([Logger.make(({ message }) => lines.push(String(message)))])
  await Effect.runPromise(Effect.provide(scene, [layerSqlite(data, 1024 * 1024), logs]))
  expect(lines).toEqual([expect.stringContaining("has passed 0.5 MiB")])
})

test("a query is stopped before it lets the WAL reach its bound", async () => {
  const data = folder()
  await using eva = await createRuntime({ data, logLevel: "none" })
  const query = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n, events"
  const request = { path: join(data, "eva.db"), views: {}, query, millis: 60_000 }
  const stopped = runQuery(request, new AbortController().signal, 1024).catch((error: unknown) => error)
  await eva.publish({ topic: "/in", payload: "x".repeat(100_000) })
  expect(await stopped).toMatchObject({ kind: "resource_exhausted" })
})

test("a copy ends though another process, as Litestream does, keeps writing to the store", async () => {
  const data = folder()
  await using eva = await createRuntime({ data, logLevel: "none" })
  await eva.publish(Array.from({ length: 20 }, () => ({ topic: "/in", payload: "x".repeat(200_000) })))
  using other = new DatabaseSync(join(data, "eva.db"), { timeout: 5000 })
  other.exec("PRAGMA synchronous = OFF; CREATE TABLE _litestream_seq (seq)")
  const write = (): void => {
    other.exec("INSERT INTO _litestream_seq VALUES (1)")
    next = setImmediate(write)
  }
  let next = setImmediate(write)
  const copied = eva.admin.backup({ to: join(folder(), "backup") }).finally(() => clearImmediate(next))
  expect(await copied).toMatchObject({ head: 20 })
})

test("deleted bytes are overwritten once the reader that could still see them has left", async () => {
  const data = folder()
  const hasSecret = (): boolean =>
    ["eva.db", "eva.db-wal"].some((name) => readFileSync(join(data, name)).includes("hunter2"))
  const scene = Effect.gen(function* () {
    const database = yield* Database
    yield* database.rows("CREATE TABLE notes AS SELECT 'hunter' || 2 AS text")
    const reader = longReader(data)
    yield* database.rows("DELETE FROM notes")
    expect((yield* Effect.flip(database.scrub!)).message).toMatch(/is reading the store/u)
    expect(reader.prepare("SELECT text FROM notes").all()).toEqual([{ text: "hunter2" }])
    reader.exec("COMMIT")
    yield* database.scrub!
    expect(hasSecret()).toBe(false)
    expect(reader.prepare("PRAGMA integrity_check").all()).toEqual([{ integrity_check: "ok" }])
    reader.close()
  })
  await Effect.runPromise(Effect.provide(scene, layerSqlite(data)))
})

test("a start deletes the copies that a killed backup, restore or check has left", async () => {
  const [data, backups] = [folder(), folder()]
  const draft = join(backups, "monday.partial-a1B2c3")
  for (const path of [draft, ...["doctor", "restoring", "replaced"].map((name) => join(data, `${name}-a1B2c3`))])
    mkdirSync(path)
  symlinkSync(draft, join(data, "backup-draft"))
  await using eva = await createRuntime({ data, logLevel: "none" })
  await eva.admin.backup({ to: join(backups, "tuesday") })
  expect(readdirSync(backups)).toEqual(["tuesday"])
  expect(readdirSync(data).filter((name) => /a1B2c3|draft/u.test(name))).toEqual(["replaced-a1B2c3"])
})

test("a read gives no row of a commit before the commit's own caller has heard of it", () =>
  Effect.gen(function* () {
    const database = yield* Database
    yield* database.rows("CREATE TABLE counted (n)")
    for (let n = 1; n <= 20; n++) {
      let told = false
      const commit = database.transaction(database.rows("INSERT INTO counted VALUES (?)", [n]))
      yield* Effect.forkChild(
        Effect.map(commit, () => (told = true)),
        { startImmediately: true },
      )
      // Without giving way to the event loop, so that this thread cannot hear of the commit first.
      const poll = Effect.repeat(database.rows("SELECT 1 FROM counted WHERE n = ?", [n]), {
        until: (rows) => rows.length > 0,
      })
      yield* Effect.provideService(poll, References.PreventSchedulerYield, true)
      expect(told).toBe(true)
    }
  }).pipe(Effect.provide(layerSqlite(folder())), Effect.runPromise))
