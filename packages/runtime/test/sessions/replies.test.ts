import { describe, expect, onTestFinished, test } from "vitest"
import { APIS, type Reply, startModelServer } from "../../../adapter-models/test/servers/index.ts"
import {
  type AgentOptions,
  defineTool,
  type Model,
  type ModelReply,
  type ModelRequest,
  scriptedModel,
} from "../../src/index.ts"
import { chat, dataOf, history, noting } from "./kit.ts"

const retry = { delay: 1, attempts: 4 }
const usage = { input: 10, output: 2 }

const says = (text: string, more: Partial<ModelReply> = {}): ModelReply => ({
  content: [{ type: "text", text }],
  finish: "stop",
  usage,
  ...more,
})

/** A user's own model, which gives these replies in turn and then "ok". */
const replying = (...replies: Array<unknown>): Model & { requests: Array<ModelRequest> } => {
  const requests: Array<ModelRequest> = []
  return {
    id: "house/small",
    contextWindowTokens: 10_000,
    searchesWeb: true,
    requests,
    // Some of the replies are malformed on purpose.
    generate: async (request) => (requests.push(request), replies.length > 0 ? (replies.shift() as never) : says("ok")),
  }
}

describe.each(APIS)("through the SDK of %s", (api) => {
  const chatOn = async (replies: Array<Reply | string>, agent: AgentOptions = {}) => {
    const server = await startModelServer(api)
    onTestFinished(() => server.close())
    server.enqueue(...replies)
    const model = `local/${server.model}`
    return { server, ...(await chat({ model, retry, ...agent }, { providers: { local: server.provider } })) }
  }

  test("a reply that is empty, blank or only reasoning is asked for again, and its tokens count", async () => {
    const { session, server } = await chatOn([{}, { text: " \n\u200B" }, { reasoning: "Hmm." }])
    expect(await session.send("Hi")).toMatchObject({ stopReason: "final", text: "ok" })
    expect(await dataOf(session, "message.completed")).toHaveLength(1)
    expect([(await session.state()).usage.input, server.refusals]).toEqual([400, []])
  })

  test("a model that stays silent after its tools is asked to answer, and no tool runs twice", async () => {
    const runs: Array<string> = []
    const pay = { toolCalls: [{ name: "pay" }] }
    const { session, server } = await chatOn([pay, {}, {}, pay, "Paid."], { tools: { pay: noting(runs, "pay") } })
    expect(await session.send("Pay")).toMatchObject({ stopReason: "final", text: "Paid." })
    expect([runs, server.refusals]).toEqual([["pay"], []])
    expect(server.requests.map(({ lastText }) => lastText.includes("was empty"))).toEqual([
      false,
      false,
      false,
      true,
      true,
    ])
    await session.send("Thanks")
    expect(JSON.stringify(server.requests.at(-1)!.body)).not.toContain("was empty")
  })
})

test("a model that never says anything gives way to its fallback, or ends the turn with an error", async () => {
  const model = scriptedModel(() => "")
  const alone = await chat({ model, retry })
  expect(await alone.session.send("Hi")).toMatchObject({
    stopReason: "error",
    error: { providerCode: "empty_reply", message: "scripted/model gave an empty reply." },
  })
  const backed = await chat({ model, retry, fallback: [replying()] })
  expect(await backed.session.send("Hi")).toMatchObject({ stopReason: "final", text: "ok" })
})

test("a reply that filled the window is asked for again after a compaction", async () => {
  const full = says("Half", { finish: "length", usage: { input: 7000, output: 3000 } })
  const { session } = await chat({ model: replying(says("word ".repeat(2000)), full, says("A summary.")), retry })
  await session.send("One")
  expect(await session.send("Two")).toMatchObject({ stopReason: "final", text: "ok" })
  expect(await dataOf(session, "context.compacted")).toMatchObject([{ summary: "A summary." }])
})

const afterLongTurn = async (...summaries: Array<ModelReply>) => {
  const model = replying(says("word ".repeat(3000)), ...summaries)
  const { session } = await chat({ model, retry, defaultTools: false, compaction: { threshold: 0.3 } })
  await session.send("One")
  expect(await session.send("Two")).toMatchObject({ stopReason: "final", text: "ok" })
  return session
}

test("a summary that is cut off or empty never takes the place of the history, and its tokens count", async () => {
  const session = await afterLongTurn(says("The user ask", { finish: "length" }), says(" "), says("Whole."))
  expect(await dataOf(session, "context.compacted")).toMatchObject([{ summary: "Whole." }])
  expect((await session.state()).usage.input).toBe(50)
})

test("after a refused summary, the turn goes on with the whole history while that fits", async () => {
  const session = await afterLongTurn(says("I cannot help.", { finish: "refusal" }))
  expect(await dataOf(session, "context.compacted")).toEqual([])
  expect(await dataOf(session, "model.retried")).toMatchObject([{ error: { providerCode: "refusal" }, usage }])
})

test("a summary that is too long keeps its start and its end", async () => {
  const session = await afterLongTurn(says(`First ${"😀 ".repeat(5000)} last`))
  const { summary } = (await dataOf(session, "context.compacted"))[0]!
  expect([summary.isWellFormed(), summary]).toEqual([true, expect.stringMatching(/^First .{100,2000} last$/su)])
})

test.each([
  ["cut off", says("High tide is at", { finish: "length" })],
  ["declined", says("I cannot.", { finish: "refusal" })],
  ["empty", says(" ")],
])("a web search whose reply is %s is an error of the tool", async (what, reply) => {
  const content = [{ type: "tool-call", id: "", name: "web_search", arguments: `{"query":"tide"}` }] as const
  const model = replying(says("", { content }), reply)
  const { session } = await chat({ model, policy: { tools: { web_search: "allow" } } })
  await session.send("When?")
  expect(await dataOf(session, "action.result")).toMatchObject([
    { status: "error", text: expect.stringContaining(what) },
  ])
})

test.each([
  ["an object", undefined],
  ["an object", "text"],
  ["content", { ...says("a"), content: "a" }],
  ["content", { ...says("a"), content: [{ type: "text", text: 5 }] }],
  ["content", { ...says("a"), content: [{ type: "tool-call", id: "", name: "pay", arguments: {} }] }],
  ["opaque", { ...says("a"), content: [{ type: "text", text: "a", opaque: 1n }] }],
  ["finish", { ...says("a"), finish: "content_filter" }],
  ["usage", { ...says("a"), usage: undefined }],
  ["usage", { ...says("a"), usage: { input: 1, output: Number.NaN } }],
  ["usage", { ...says("a"), usage: { input: -1, output: 0 } }],
])("a malformed reply ends the turn with an error that names %s, and the session goes on", async (named, reply) => {
  const runs: Array<string> = []
  const { session } = await chat({ model: replying(reply), retry, tools: { pay: noting(runs, "pay") } })
  const { stopReason, error } = await session.send("One")
  expect([stopReason, error?.message]).toEqual(["error", expect.stringMatching(`(?s:house/small.*${named})`)])
  expect(await session.send("Two")).toMatchObject({ stopReason: "final", text: "ok" })
  expect([runs, (await session.state()).usage]).toEqual([[], usage])
})

test("estimated token counts are rounded, and a delta that is not text is left out", async () => {
  const model: Model = {
    ...replying(),
    async generate(_, { onDelta }) {
      for (const text of [undefined, Symbol("no"), "a"]) onDelta("text", text as never)
      return says("a", { usage: { input: 2.5, output: 0.25, cacheRead: undefined } })
    },
  }
  const { session } = await chat({ model })
  await session.send("Hi")
  expect(await dataOf(session, "model.delta")).toEqual([{ text: "a" }])
  expect((await session.state()).usage).toEqual({ input: 3, output: 0 })
})

test.each([
  ["text", { text: 5 }],
  ["toolCalls", { toolCalls: { name: "pay" } }],
  ["name", { toolCalls: [{ input: {} }] }],
])("a scripted step with a bad %s says so at once", async (named, step) => {
  const tools = { pay: defineTool({ description: "Pays", execute: () => 1 }) }
  const { session } = await chat({ model: scriptedModel(() => step as never), tools })
  expect((await session.send("Hi")).error).toMatchObject({ retryable: false, message: expect.stringContaining(named) })
  expect((await history(session)).map(({ type }) => type)).not.toContain("model.retried")
})
