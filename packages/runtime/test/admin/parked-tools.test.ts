import { once } from "node:events"
import { createServer } from "node:http"
import type { AddressInfo } from "node:net"
import { expect, onTestFinished, test } from "vitest"
import {
  defineAgent,
  defineTool,
  defineWorkflow,
  type Runtime,
  scriptedModel,
  type ToolContext,
} from "../../src/index.ts"
import { folder, payloads, query, start, until } from "../helpers.ts"

const fulfil = defineWorkflow({ run: async (_, ctx) => (await ctx.waitFor("shipped", "/shipped")).payload })
const order = (ctx: ToolContext) => ctx.invoke({ target: { agent: "fulfil" }, key: "k", input: null })

const program = (execute: (input: object, ctx: ToolContext) => unknown = (_, ctx) => order(ctx)) => {
  const model = scriptedModel([{ toolCalls: [{ name: "order", input: {} }] }, { text: "done" }])
  const tools = { order: defineTool({ description: "Orders.", execute }) }
  return { workflows: { fulfil }, agents: { a: defineAgent({ model, tools }) } }
}

const facts = (eva: Runtime, type: string) => payloads(eva, `/eva/session/a/${type}`)

const park = async (eva: Runtime) => {
  const before = (await facts(eva, "tool.waiting")).length
  const session = await eva.sessions.create({ agent: "a" })
  await session.post("Order it.")
  await until(async () => (await facts(eva, "tool.waiting")).length > before)
  return session
}

test("retention keeps what a parked tool needs, also once its answer has come", async () => {
  const data = folder()
  const first = await start({ data, ...program() })
  await park(first)
  await first.close()
  const eva = await start({ data, ...program() })
  const prune = () => eva.admin.prune({ rules: [{ maxAge: 0 }] })
  await prune()
  await eva.admin.pause("a")
  await eva.publish({ topic: "/shipped", key: "k", payload: "parcel" })
  await until(async () => (await eva.runs.list({ status: "completed" })).items.length === 1)
  await prune()
  await eva.admin.resume("a")
  await until(async () => (await facts(eva, "turn.completed")).length === 1)
  expect(await facts(eva, "action.result")).toMatchObject([{ output: "parcel" }])
  await eva.close()
  expect(query(data, "SELECT * FROM journal_entries")).toEqual([])
})

test("deleting a session cancels the run that its tool waits for", async () => {
  const undone: Array<string> = []
  const undoable = defineWorkflow({
    async run(_, ctx) {
      await ctx.step("hold", () => "stock", { undo: (held) => undone.push(held) })
      await ctx.waitFor("shipped", "/shipped")
    },
  })
  const eva = await start({ ...program(), workflows: { fulfil: undoable } })
  const session = await park(eva)
  await until(async () => (await eva.runs.list({ status: "waiting" })).items.length === 1)
  await eva.admin.deleteSession(session.id)
  await until(() => undone.length > 0)
  expect(undone).toEqual(["stock"])
})

test("a fetch beside the invocation keeps a tool from running again, also on an open connection", async () => {
  const server = createServer((_, response) => response.end()).listen(0, "127.0.0.1")
  onTestFinished(() => void server.close())
  await once(server, "listening")
  // A server that listens on a port has such an address.
  const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`
  const fetched: Array<Promise<string>> = []
  const eva = await start(
    program((_, ctx) => (fetched.push(fetch(url).then((response) => response.text())), order(ctx))),
  )
  for (let count = 0; count < 3; count++) await park(eva).then(() => Promise.all(fetched))
  expect(await facts(eva, "tool.waiting")).toMatchObject(fetched.map(() => ({ repeatable: false })))
})
