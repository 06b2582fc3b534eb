import { STORE_FILE } from "@evabus/adapter-sqlite"
import * as Effect from "effect/Effect"
import { readFileSync } from "node:fs"
import { join } from "node:path"
import { expect, test } from "vitest"
import { defineActor, EvaError } from "../src/index.ts"
import { folder, idle, logged, payloads, query, range, recorder, start, startOnStore, until } from "./helpers.ts"

test("a repeated ID is stored once and other content is a conflict, across restarts and journal merges", async () => {
  const data = folder()
  const big = defineActor({ on: "/big", state: "", handle: ({ key }, ctx) => void (ctx.state = key!.repeat(400_000)) })
  let eva = await start({ data, actors: { big } })
  const event = { topic: "/in", id: "once", payload: { a: 1, b: 2 } }
  const [first, twin] = await Promise.all([eva.publish(event), eva.publish(event)])
  expect([first, twin]).toEqual([false, true].map((duplicate) => ({ id: "once", seq: 1, duplicate })))

  const keys = range(24).map((n) => String(n + 10))
  for (const key of keys) {
    await eva.publish({ topic: "/big", key })
    await idle(eva)
  }
  for (const _ of range(2)) {
    expect(await eva.publish({ ...event, payload: { b: 2, a: 1 } })).toEqual(twin)
    await expect(eva.publish({ ...event, key: "other" })).rejects.toMatchObject({ kind: "conflict" })
    for (const key of keys) expect((await eva.state("big", key)) === key.repeat(400_000)).toBe(true)
    await eva.close()
    expect(query(data, "SELECT value FROM chosen_ids")).toEqual([{ value: "1" }])
    eva = await start({ data, actors: { big } })
  }
})

test("a list with one bad event stores nothing, and spares those that share its commit", async () => {
  const eva = await start()
  await eva.publish({ topic: "/in", id: "taken", payload: 0 })
  const results = await Promise.allSettled([
    eva.publish([
      { topic: "/in", id: "fresh", payload: 1 },
      { topic: "/in", id: "taken", payload: 2 },
    ]),
    eva.publish([{ topic: "/in", payload: 3 }, { topic: "/in//x" as string }]),
    eva.publish({ topic: "/in", id: "fresh", payload: 4 }),
  ])
  expect(results).toMatchObject([
    { reason: { kind: "conflict" } },
    { reason: { kind: "invalid_argument", context: { index: 1 } } },
    { value: { seq: 2, duplicate: false } },
  ])
  expect(await payloads(eva, "/in")).toEqual([0, 4])
})

test.each([
  [{ topic: "/eva/dead/x" }, "permission_denied", /belongs to the runtime/u],
  [{ topic: "/in", payload: "x".repeat(200) }, "invalid_argument", /100 bytes/u],
  [{ topic: "/in", payload: { at: new Date() } }, "invalid_argument", /Date at at/u],
  [{ topic: "/in", source: "eva" }, "invalid_argument", /"source"/u],
  [{ topic: "/in", target: { agent: "nobody" } }, "not_found", /nobody/u],
  [{ topic: "/in", causationId: "nothing" }, "not_found", /nothing/u],
])("bad event %# is refused with its cause, and nothing is stored", async (event, kind, message) => {
  const eva = await start({ limits: { payloadBytes: 100 } })
  await expect(eva.publish(event)).rejects.toMatchObject({ kind, message: expect.stringMatching(message) })
  expect(await logged(eva)).toEqual([])
})

test("odd keys and payloads come back from disk unchanged", async () => {
  const data = folder()
  const keys = ["__proto__", "a b", "nul\0one", "nul\0two", "org/repo#1", "😀", "007", "7"]
  const payload = JSON.parse(String.raw`{"__proto__":"\u0000\u2028\ud83d"}`)
  const before = await start({ data, actors: { actor: recorder() } })
  await before.publish(keys.map((key) => ({ topic: "/in/日本", key, payload })))
  await before.close()
  const eva = await start({ data, actors: { actor: recorder() } })
  expect((await logged(eva, "/in/日本")).map(({ key }) => key)).toEqual(keys)
  for (const key of keys) expect(JSON.stringify(await eva.state("actor", key))).toBe(JSON.stringify([payload]))
})

test("a follower sees every event once from any seq, and closing is an error to it", async () => {
  const eva = await start()
  await eva.publish(range(6000).map((payload) => ({ topic: payload % 2 ? "/odd" : "/even", payload })))
  const seen: Array<unknown> = []
  const following = (async () => {
    for await (const { payload } of eva.events({ pattern: "/odd", after: 10 })) seen.push(payload)
  })().catch((error: unknown) => error)
  await eva.publish({ topic: "/odd", payload: 6001 })
  await until(() => seen.at(-1) === 6001)
  expect(seen).toEqual(range(6002).filter((n) => n % 2 && n >= 10))
  await eva.close()
  expect(await following).toMatchObject({ kind: "unavailable" })
  await expect(eva.publish({ topic: "/odd" })).rejects.toMatchObject({ kind: "unavailable" })
})

test("a store of a newer format is refused untouched", async () => {
  const data = folder()
  await (await start({ data })).close()
  query(data, "INSERT INTO formats VALUES ('future', 999)")
  const bytes = readFileSync(join(data, STORE_FILE))
  await expect(start({ data })).rejects.toMatchObject({ kind: "unsupported" })
  expect(readFileSync(join(data, STORE_FILE)).equals(bytes)).toBe(true)
})

test("a second runtime on the same folder is refused, and the first goes on", async () => {
  const data = folder()
  const eva = await start({ data })
  await expect(start({ data })).rejects.toThrow(/in use by another evabus/u)
  expect(await eva.publish({ topic: "/in" })).toMatchObject({ seq: 1 })
})

test("a closed store takes no statement, nor passes one to the store that its thread serves next", async () => {
  const [first, second] = [folder(), folder()]
  const closed = await startOnStore({ data: first })
  await closed.eva.publish({ topic: "/in", payload: 1 })
  await closed.eva.close()
  const eva = await start({ data: second })
  await eva.publish({ topic: "/in", payload: 2 })
  await expect(closed.sql("DELETE FROM event_rows")).rejects.toThrow("it is closed")
  await eva.close()
  const stored = [first, second].map((data) => query(data, "SELECT payload FROM events"))
  expect(stored).toEqual([[{ payload: "1" }], [{ payload: "2" }]])
})

test("a runtime whose partitions were taken over commits nothing more, and stops", async () => {
  const data = folder()
  const { eva, sql } = await startOnStore({ data })
  await sql("UPDATE partitions SET epoch = epoch + 1 WHERE number = 3")
  await expect(eva.publish({ topic: "/in" })).rejects.toThrow(/taken over/u)
  await expect(eva.closed).rejects.toMatchObject({ kind: "conflict" })
  expect(query(data, "SELECT * FROM events")).toEqual([])
})

test("on a full store senders are refused, no receipt is false, and work resumes when there is room", async () => {
  const gate = Promise.withResolvers<void>()
  const calls: Array<string> = []
  const slow = defineActor({
    on: "/slow",
    async handle(_, ctx) {
      calls.push(`attempt ${ctx.attempt}`)
      const result = await ctx.step("work", async () => (calls.push("step"), await gate.promise, "y".repeat(100_000)))
      ctx.emit("/done", result.length)
    },
  })
  const { eva, sql } = await startOnStore({ actors: { slow } })
  await eva.publish({ topic: "/slow" })
  await until(() => calls.length === 2)
  await sql("PRAGMA max_page_count = 60")

  const publish = (n: number): Promise<unknown> =>
    eva.publish({ topic: "/in", id: `e${n}`, payload: "x".repeat(20_000) })
  let accepted = 0
  await expect(async () => {
    for (; accepted < 100; accepted++) await publish(accepted)
  }).rejects.toMatchObject({ kind: "unavailable", message: expect.stringMatching(/full/u) })
  gate.resolve()
  await expect(publish(accepted)).rejects.toMatchObject({ kind: "unavailable" })
  expect(await logged(eva, "/in")).toHaveLength(accepted)
  expect(await logged(eva, "/done")).toEqual([])

  await sql("PRAGMA max_page_count = 1000000")
  await idle(eva)
  await until(async () => (await logged(eva, "/done")).length > 0)
  expect(await publish(accepted)).toMatchObject({ duplicate: false })
  expect(await payloads(eva, "/done")).toEqual([100_000])
  expect(calls).toEqual(["attempt 1", "step"])
})

test.each(["lands", "is lost"])("a commit that reports an error and %s counts nothing twice", async (fate) => {
  const failure = Effect.fail(new EvaError({ kind: "unavailable", message: "I/O error" }))
  let commits = -Infinity
  const echo = defineActor({ on: "/in", state: 0, handle: (_, ctx) => ctx.emit("/out", ++ctx.state) })
  const { eva } = await startOnStore({ actors: { echo } }, (store) => ({
    ...store,
    transaction: (work) =>
      Effect.suspend(() => {
        if (![1, 3, 4].includes(++commits)) return store.transaction(work)
        return fate === "lands"
          ? Effect.andThen(store.transaction(work), failure)
          : store.transaction(Effect.andThen(work, failure))
      }),
  }))
  commits = 0
  for (const n of range(4)) await until(() => eva.publish({ topic: "/in", id: `e${n}` }).catch(() => false))
  await until(async () => (await eva.state("echo")) >= 4)
  expect(await logged(eva, "/in")).toHaveLength(4)
  expect(await payloads(eva, "/out")).toEqual([1, 2, 3, 4])
})

test("finished events add nothing to what start-up and dispatch read", async () => {
  const actors = { counter: defineActor({ on: "/in", state: 0, handle: (_, ctx) => ctx.state++ }) }
  const cost = async (finished: number): Promise<{ statements: number; rows: number }> => {
    const data = folder()
    const before = await start({ data, actors })
    for (const _ of range(finished / 1000)) await before.publish(range(1000).map(() => ({ topic: "/in" })))
    await idle(before)
    await before.close()
    expect(query(data, "SELECT seq FROM pending UNION ALL SELECT seq FROM cursors")).toEqual([])

    const read = { statements: 0, rows: 0 }
    const { eva } = await startOnStore({ data, actors }, (store) => ({
      ...store,
      rows: (sql, parameters) =>
        Effect.map(store.rows<never>(sql, parameters), (rows) => {
          read.statements++
          // The journal is bounded by its size, whatever the log's.
          if (!sql.includes("FROM journal")) read.rows += rows.length
          return rows
        }),
    }))
    await eva.invoke({ target: { agent: "counter" } })
    return { ...read }
  }
  const [few, many] = [await cost(1000), await cost(30_000)]
  expect(many.statements).toBeLessThan(few.statements * 1.5)
  expect(many.rows).toBeLessThan(few.rows * 1.5)
})

test.each([
  ["10,000 events", 9999, 0],
  ["32 MiB", 33, 1_000_000],
])("a trace holds %s, and a larger one is an error that says so", async (limit, children, characters) => {
  const eva = await start()
  const { id } = await eva.publish({ topic: "/root" })
  const child = { topic: "/child", causationId: id, payload: "x".repeat(characters) }
  for (let left = children; left > 0; left -= 1000) await eva.publish(range(Math.min(left, 1000)).map(() => child))
  expect((await eva.trace(id)).map(({ seq }) => seq - 1)).toEqual(range(children + 1))
  await eva.publish(child)
  await expect(eva.trace(id)).rejects.toMatchObject({
    kind: "resource_exhausted",
    retryable: false,
    message: expect.stringContaining(limit),
  })
})
