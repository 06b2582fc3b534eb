import { filesIn } from "@evabus/core"
import { defineActor, defineAgent, defineTool, type Runtime, scriptedModel } from "@evabus/runtime"
import { checkLog } from "@evabus/testing"
import { afterAll, beforeAll, expect, test } from "vitest"
import { type Postgres, startPostgres } from "../../adapter-postgres/test/Server.ts"
import { logged, payloads, range, start, until } from "../../runtime/test/helpers.ts"
import { photo } from "../../runtime/test/files.ts"
import { keys } from "./Nodes.ts"

let server: Postgres
beforeAll(async () => void (server = await startPostgres()), 120_000)
afterAll(() => server[Symbol.asyncDispose]())

const pair = async (options: NonNullable<Parameters<typeof start>[0]>): Promise<Runtime> => {
  const database = await server.database()
  const [eva] = await Promise.all([
    start({ ...options, database, cluster: "a:1" }),
    start({ ...options, database, cluster: "b:1" }),
  ])
  await until(async () => (await eva.status()).nodes!.filter(({ partitions }) => partitions.length === 8).length === 2)
  return eva
}

const listening = { on: "/in", reply: "/out", message: ({ payload }: { payload: unknown }) => String(payload) }

const answered = (eva: Runtime, count: number): Promise<void> =>
  until(async () => (await logged(eva, "/out")).length === count)

test("events wait in the backlog of their key's node, and take their turns in order on their session's", async () => {
  const gate = Promise.withResolvers<void>()
  const model = scriptedModel(({ lastText }) => gate.promise.then(() => lastText))
  const eva = await pair({ agents: { a: defineAgent({ ...listening, model }) } })
  await eva.publish(range(4).flatMap((payload) => keys.map((key) => ({ topic: "/in", key, payload }))))
  await until(async () => (await logged(eva, "/eva/session/a/context.built")).length === keys.length)
  expect(await logged(eva, "/eva/session/a/user.message")).toHaveLength(keys.length)
  gate.resolve()
  await answered(eva, 4 * keys.length)
  for (const replies of Map.groupBy(await logged(eva, "/out"), ({ key }) => key).values())
    expect(replies.map(({ payload }) => Object(payload).output)).toEqual(["0", "1", "2", "3"])
  expect(checkLog(await logged(eva), { finished: true })).toEqual([])
})

test.each(["", "inner"])(
  "chains that come back to an agent with the key '%s' end, with one place a node",
  async (key) => {
    const ask = defineTool({ description: "Asks", execute: (_, ctx) => ctx.invoke({ target: { agent: "back" } }) })
    const back = defineActor({ handle: (_, ctx) => ctx.invoke({ target: { agent: "a" }, input: "inner", key }) })
    const model = scriptedModel(
      ({ lastText, toolResults }) =>
        toolResults[0]?.text ?? (lastText === "inner" ? "done" : { toolCalls: [{ name: "ask" }] }),
    )
    const eva = await pair({
      actors: { back },
      agents: { a: defineAgent({ ...listening, model, tools: { ask }, concurrency: 1 }) },
    })
    await eva.publish(keys.map((each) => ({ topic: "/in", key: each, payload: "outer" })))
    await answered(eva, 2 * keys.length)
    expect(await payloads(eva, "/out")).toMatchObject(range(2 * keys.length).map(() => ({ output: "done" })))
  },
)

test("files and snapshots serve a session on whichever node runs it, and go when it is deleted", async () => {
  const file = photo("a", 1_000_000)
  const model = scriptedModel(({ messages }) => String(JSON.stringify(messages[0]).includes(file.data)))
  const database = await server.database()
  const options = { database, agents: { a: defineAgent({ model }) } }
  const [one, two] = await Promise.all([start({ ...options, cluster: "a:1" }), start({ ...options, cluster: "b:1" })])
  await until(async () => (await one.status()).nodes!.filter(({ partitions }) => partitions.length === 8).length === 2)
  const ids = await Promise.all(range(6).map(async () => (await one.sessions.create({ message: [file] })).id))
  const ask = (eva: Runtime) =>
    Promise.all(ids.map(async (id) => (await eva.sessions.open(id).send("x".repeat(70_000))).text))
  expect(await ask(two)).toEqual(ids.map(() => "true"))
  await one.close()
  expect(await ask(two)).toEqual(ids.map(() => "true"))
  const [{ id } = { id: "" }] = filesIn((await two.sessions.open(ids[0]!).state()).messages)
  expect(Buffer.from(await two.sessions.open(ids[0]!).file(id)).toString("base64")).toBe(file.data)

  const counts = [
    "session_blobs WHERE part = 0 AND id LIKE 'f%'",
    "session_snapshots",
    "session_blob_uses WHERE id LIKE 'f%'",
  ]
  const stored = () =>
    server.query(database, counts.map((from) => `SELECT count(*) FROM eva.${from}`).join(" UNION ALL "))
  expect(await stored()).toBe("1\n6\n6")
  for (const each of ids) await two.admin.deleteSession(each)
  expect(await stored()).toBe("0\n0\n0")
})

test("endAfter ends idle sessions on every node", async () => {
  const eva = await pair({ agents: { a: defineAgent({ ...listening, model: "scripted/echo", endAfter: "1 second" }) } })
  await eva.publish(keys.map((key) => ({ topic: "/in", key })))
  await until(async () => (await eva.sessions.list({ status: "completed" })).items.length === keys.length)
  expect(await eva.admin.prune({ rules: [{ maxBytes: 1 }] })).toMatchObject({ sessions: keys.length })
})
