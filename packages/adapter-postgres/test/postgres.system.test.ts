import * as evabus from "@evabus/runtime"
import { layerPostgres } from "@evabus/adapter-postgres"
import { createClient } from "@evabus/client"
import { createRuntime, defineActor, defineAgent, defineMemory, moveStore, type Runtime } from "@evabus/runtime"
import { checkLog, storeContract } from "@evabus/testing"
import { afterAll, beforeAll, describe, expect, test, vi } from "vitest"
import { counter, Project } from "../../cli/test/Project.ts"
import { photo } from "../../runtime/test/files.ts"
import {
  dead,
  fatal,
  folder,
  idle,
  logged,
  payloads,
  query,
  range,
  recorder,
  start,
  until,
} from "../../runtime/test/helpers.ts"
import { digestAfterUpgrade, OLD_LOGS } from "../../runtime/test/stores/digests.ts"
import { project as kept } from "../../runtime/test/stores/project.ts"
import { inFlight } from "../../runtime/test/stores/in-flight.ts"
import { unpack } from "../../runtime/test/stores/unpack.ts"
import { call, puppet } from "../../toolbox/test/agents.ts"
import { type Postgres, startPostgres } from "./Server.ts"

let server: Postgres
beforeAll(async () => void (server = await startPostgres()), 120_000)
afterAll(() => server[Symbol.asyncDispose](), 120_000)

describe("the store's contract", () => {
  for (const { name, run } of storeContract) test(name, async () => run(layerPostgres(await server.database())))
})

test("NUL survives in payloads, keys, state and the names of steps", async () => {
  const database = await server.database()
  const texts = ["a\0b", "a\x01b", "a\x01\x01b", "\0"]
  const echo = defineActor({
    on: "/in",
    state: "",
    async handle({ payload }, ctx) {
      ctx.state += await ctx.step(`step ${ctx.key}`, () => payload as string)
    },
  })
  const first = await start({ database, actors: { echo } })
  await first.publish(texts.map((text) => ({ topic: "/in", key: text, payload: text })))
  await idle(first)
  await first.close()

  const second = await start({ database, actors: { echo } })
  expect((await logged(second)).map(({ key, payload }) => [key, payload])).toEqual(texts.map((text) => [text, text]))
  expect(await Promise.all(texts.map((key) => second.state("echo", key)))).toEqual(texts)
})

test("a dead letter is listed and retried, and a repeated ID is stored once", async () => {
  let broken = true
  const picky = recorder({ onDead: "hold" }, () => {
    if (broken) throw fatal()
  })
  const eva = await start({ database: await server.database(), actors: { picky } })
  for (const n of [1, 2, 1]) await eva.publish({ topic: "/in", id: `e${n}`, payload: n })
  const [letter] = await dead(eva)
  broken = false
  await eva.retryDeadLetter(letter!.id)
  await idle(eva)
  expect(await eva.state("picky")).toEqual([1, 2])
})

test("a second process is refused until the first has closed, and no error shows the password", async () => {
  const database = await server.database()
  const first = await start({ database })
  await expect(start({ database })).rejects.toThrow(/in use by another evabus/u)
  await expect(start({ database, cluster: "a:1" })).rejects.toThrow(/started without --cluster/u)
  await first.close()
  await start({ database, cluster: "a:1" })
  await expect(start({ database, cluster: "a:1" })).rejects.toThrow(/has a node a:1 already/u)
  await expect(start({ database })).rejects.toThrow(/in use by another evabus/u)

  const absent = `postgres://eva:hunter2@127.0.0.1:${server.port}/absent`
  await expect(start({ database: absent })).rejects.toThrow(/^(?!.*hunter2).*"absent" does not exist/u)
  await expect(start({ database: "mysql://eva:hunter2@127.0.0.1/eva" })).rejects.toThrow(/^(?!.*hunter2).*looks like/u)
  await expect(createRuntime({ data: folder(), cluster: "a:1" })).rejects.toThrow(/Set EVA_DATABASE_URL/u)
})

test("a node serves a reader from a seq that only another has seen, and refuses one past the end", async () => {
  const database = await server.database()
  const [a, b] = [await start({ database, cluster: "a:1" }), await start({ database, cluster: "b:1" })]
  const read = (after: number): Promise<unknown> => Array.fromAsync(b.events({ pattern: "/in", after, follow: false }))
  for (const _ of range(20)) expect(await read((await a.publish({ topic: "/in" })).seq)).toEqual([])
  await expect(read(1000)).rejects.toMatchObject({ kind: "conflict" })
})

test("a crash of the server loses no receipt and counts nothing twice", async () => {
  const eva = await start({ database: await server.database(), actors: { all: recorder() } })
  let isOver = false
  const senders = range(4).map(async (key) => {
    const receipts = []
    for (let n = 0; !isOver; n++) {
      const event = { topic: "/in", key: `${key}`, id: `${key}-${n}`, payload: n }
      receipts.push(await vi.waitFor(() => eva.publish(event), { timeout: 60_000 }))
    }
    return receipts
  })
  const past = (head: number): Promise<void> =>
    until(async () => (await eva.status().catch(() => ({ head: 0 }))).head > head)
  await past(40)
  await server.restart()
  await past(0)
  await past((await eva.status()).head + 40)
  isOver = true
  const receipts = await Promise.all(senders)
  await idle(eva)
  expect(checkLog(await logged(eva), { receipts: receipts.flat() })).toEqual([])
  for (const [key, { length }] of receipts.entries()) expect(await eva.state("all", `${key}`)).toEqual(range(length))
})

test("eva migrate moves state, IDs and a parked session, and the old store is not run again", async () => {
  const project = new Project({
    "actors/counter.ts": counter,
    "agents/desk/instructions.md": "Help.",
    "agents/desk/agent.ts": `import { defineAgent, scriptedModel } from "evabus"
      export default defineAgent({ model: scriptedModel([{ toolCalls: [{ name: "refund", input: {} }] }, "Refunded."]) })`,
    "agents/desk/tools/refund.ts": `import { always, defineTool } from "evabus"
      export default defineTool({ description: "Refund", inputSchema: { type: "object" }, approval: always(), execute: () => "ok" })`,
  })
  const [database, token] = [await server.database(), "test-token"]
  const events = range(600).map((n) => ({ topic: "/count", id: `e${n}`, key: `k\0${n % 300}`, payload: 1 }))
  const before = await project.serve({ env: { EVA_TOKEN: token } })
  const old = createClient({ url: before.url, token })
  await old.publish(events)
  await old.sessions.create({ message: "Refund me." })
  await until(async () => (await old.approvals.list()).items.length === 1)
  expect((await project.run(["migrate", "--to", database])).stderr).toMatch(/in use by another evabus/u)
  before.child.kill("SIGKILL")
  await before.ended

  const moved = await project.run(["migrate", "--to", database])
  expect(moved).toMatchObject({ code: 0, stdout: expect.stringMatching(/^Moved [\d,]+ rows/u) })
  expect(moved.stderr).toMatch(/^event_rows: [\d,]+ of [\d,]+ rows$/mu)
  await expect(project.serve()).rejects.toThrow(/moved to PostgreSQL/u)

  const after = await project.serve({ env: { EVA_TOKEN: token, EVA_DATABASE_URL: database } })
  const eva = createClient({ url: after.url, token })
  expect(await eva.publish(events[7]!)).toMatchObject({ duplicate: true })
  await eva.publish({ topic: "/count", key: "k\0" + 7, payload: 10 })
  await expect.poll(() => eva.state("counter", "k\0" + 7)).toEqual({ total: 12 })
  const [request] = (await eva.approvals.list()).items
  await eva.approvals.answer({ sessionId: request!.sessionId, requestId: request!.requestId, decision: "allow" })
  await until(async () => (await eva.sessions.list({ status: "idle" })).items.length === 1)
  expect(checkLog(await Array.fromAsync(eva.events({ follow: false })), { finished: true })).toEqual([])

  const other = new Project()
  const daemon = await other.serve()
  daemon.child.kill("SIGTERM")
  after.child.kill("SIGTERM")
  await Promise.all([daemon.ended, after.ended])
  expect((await other.run(["migrate", "--to", database])).stderr).toMatch(/has an evabus store already/u)
})

test("a store of format 1 is brought up to date on PostgreSQL, with every event as it was", async () => {
  const [data, database] = [unpack(1), await server.database()]
  await moveStore({ data, to: database })
  const [moved, local] = [
    await start({ ...kept(true), data, database }),
    await start({ ...kept(true), data: unpack(1) }),
  ]
  const [{ seq: last }] = query(unpack(1), "SELECT seq FROM log_head") as [{ seq: number }]
  expect((await logged(moved)).slice(0, last)).toEqual((await logged(local)).slice(0, last))
  const { sessionId, requestId } = (await moved.approvals.list()).items[0]!
  await moved.approvals.answer({ sessionId, requestId, decision: "allow" })
  await expect.poll(() => payloads(moved, "/answered")).toContainEqual(expect.objectContaining({ output: "Refunded." }))
})

test.each(OLD_LOGS)("the events of $name read back byte for byte on PostgreSQL", async ({ open, digest }) => {
  const database = await server.database()
  await moveStore({ data: open(), to: database })
  expect(await server.query(database, "SELECT max(format) < 3 FROM eva.formats")).toBe("t")
  expect(await digestAfterUpgrade(layerPostgres(database))).toBe(digest)
})

test("invocations that were in flight under format 2 are not sent again on PostgreSQL", async () => {
  const [data, database, effects] = [unpack("2-in-flight"), await server.database(), new Array<string>()]
  await moveStore({ data, to: database })
  const eva = await start({ ...inFlight(evabus, true, effects), data, database })
  await eva.retryDeadLetter((await eva.deadLetters()).items.find(({ agent }) => agent === "refund")!.id)
  await expect.poll(() => payloads(eva, "/refunded")).toHaveLength(1)
  expect([effects, (await logged(eva, "/eva/invoke/*")).length]).toEqual([[], 5])
})

test("the files in the events of format 2 move out of them on PostgreSQL, and files that are out already are moved whole", async () => {
  const agents = { a: defineAgent({ model: "scripted/echo" }) }
  for (const isUpgraded of [false, true]) {
    const [data, database] = [unpack("2-files"), await server.database()]
    if (isUpgraded) await (await start({ data, agents })).close()
    await moveStore({ data, to: database })
    const eva = await start({ data, database, agents })
    const session = eva.sessions.open((await eva.sessions.list()).items[0]!.sessionId)
    await session.send("Again")
    expect(JSON.stringify(await session.request())).toContain(photo("b", 100_000).data)
    expect(JSON.stringify(await logged(eva))).not.toContain(photo("a").data)
  }
})

test("notes that were moved are found by their stems, the rarest word first, and new ones join them", async () => {
  const [data, database] = [folder(), await server.database()]
  const agents = { a: defineAgent({ model: puppet(), memory: { notes: defineMemory() } }) }
  const use = async (eva: Runtime, tool: string, input: Record<string, string>): Promise<string> => {
    const response = await eva.invoke({ target: { agent: "a" }, key: "k", input: call(`notes__${tool}`, input) })
    return response.status === "completed" ? (response.output as string) : JSON.stringify(response)
  }
  const before = await start({ data, agents })
  for (const text of ["Ann was running late", "Ann likes tea", "Bo likes tea"]) await use(before, "save", { text })
  await before.close()
  await moveStore({ data, to: database })

  const eva = await start({ data, database, agents })
  await use(eva, "save", { text: "Cy likes the sea" })
  const search = async (query: string): Promise<Array<string>> =>
    JSON.parse(await use(eva, "search", { query })).map(({ text }: { text: string }) => text)
  expect(await search("runs")).toEqual(["Ann was running late"])
  expect(await search("liked sea")).toEqual(["Cy likes the sea", "Bo likes tea", "Ann likes tea"])
  expect(await search("coffee' OR 1")).toEqual([])
})

test("invocations that are not awaited keep their order, and can be cancelled at once", async () => {
  const eva = await start({ database: await server.database(), actors: { all: recorder() } })
  const invoke = (input: number): Promise<unknown> =>
    eva.invoke({ target: { agent: "all" }, input, requestId: `r${input}` })
  await Promise.all(range(200).map(invoke))
  expect(await eva.state("all")).toEqual(range(200))
  const [response, cancelled] = await Promise.all([invoke(200), eva.cancel("r200")])
  expect(cancelled).toEqual(response)
})
