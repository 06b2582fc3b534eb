import { defineActor, defineAgent, defineTool, type Runtime, scriptedModel } from "@evabus/runtime"
import { checkLog } from "@evabus/testing"
import { afterAll, beforeAll, expect, test } from "vitest"
import { type Postgres, startPostgres } from "../../adapter-postgres/test/Server.ts"
import { logged, payloads, range, start, until } from "../../runtime/test/helpers.ts"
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
