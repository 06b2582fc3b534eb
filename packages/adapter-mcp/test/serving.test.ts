import {
  always,
  createRuntime,
  defineActor,
  defineAgent,
  defineCapability,
  defineTool,
  defineTopic,
  scriptedModel,
} from "@evabus/runtime"
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client"
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio"
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js"
import { StdioClientTransport as Stdio1 } from "@modelcontextprotocol/sdk/client/stdio.js"
import { StreamableHTTPClientTransport as Http1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js"
import { expect, onTestFinished, test } from "vitest"
import { z } from "zod"
import { bin, patiently, Project } from "../../cli/test/Project.ts"

const me = { name: "test", version: "1" }

const start = async (
  mcp: object | null = {
    agents: ["support", "echo"],
    capabilities: ["repo.summary", "double"],
    topics: ["/orders/{shop}/placed"],
  },
) => {
  const refund = defineTool({ description: "Refund", approval: always(), execute: () => "refunded" })
  const model = scriptedModel(({ lastText, toolResults, messages }) => {
    if (toolResults.length > 0) return `Got ${JSON.stringify(toolResults)}`
    if (lastText === "hang") return new Promise(() => {})
    if (lastText === "ask") return { toolCalls: [{ name: "ask_question", input: { question: "Which?" } }] }
    return lastText === "refund" ? { toolCalls: [{ name: "refund" }] } : `Message ${messages.length}: ${lastText}`
  })
  const eva = await createRuntime({
    data: new Project().dir,
    logLevel: "none",
    agents: {
      support: defineAgent({ model, description: "Helps.", tools: { refund } }),
      secret: defineAgent({ model }),
    },
    actors: { echo: defineActor({ handle: ({ payload }) => payload }) },
    topics: [defineTopic("/orders/{shop}/placed", z.object({ cents: z.int() }))],
    capabilities: {
      "repo.summary": defineCapability({
        inputSchema: z.object({ repo: z.string() }),
        execute: ({ repo }, { caller }) => ({ repo, caller }),
      }),
      double: defineCapability({ inputSchema: z.number(), execute: (n) => 2 * n }),
    },
    ...(mcp && { mcp }),
  })
  onTestFinished(() => eva.close())
  const { url, token } = await eva.listen({ port: 0 })
  const init = (bearer: string) => ({ requestInit: { headers: { authorization: `Bearer ${bearer}` } } })
  const connect = async (bearer = token) => {
    const client = new Client(me, { versionNegotiation: { mode: "auto" } })
    await client.connect(new StreamableHTTPClientTransport(new URL(`${url}/mcp`), init(bearer)))
    onTestFinished(() => client.close())
    const call = async (name: string, input: Record<string, unknown>, options = {}) => {
      const { content, structuredContent, isError = false } = await client.callTool({ name, arguments: input }, options)
      return {
        isError,
        text: content[0]?.type === "text" ? content[0].text : "",
        ...z.looseObject({ sessionId: z.string().optional() }).parse(structuredContent ?? {}),
      }
    }
    return { client, call, names: async () => (await client.listTools()).tools.map(({ name }) => name) }
  }
  return { eva, url, token, init, connect }
}

test("nothing is offered unless chosen, and a wrong choice fails at load", async () => {
  const { client, names } = await (await start(null)).connect()
  expect(await names()).toEqual([])
  await expect(client.callTool({ name: "support", arguments: { message: "hi" } })).rejects.toThrow("no tool")
  await expect(
    start({ agents: ["suport"], topics: ["/eva/x", "/a/*", "/a.b", "/a/b"], capabilities: "all" }),
  ).rejects.toThrow(/Did you mean "support".*list of strings.*belongs to the runtime.*\*.*would both be/su)
})

test("a client holds a conversation, and an approval waits for a person", async () => {
  const { eva, connect } = await start()
  const { call } = await connect()
  const steps: Array<unknown> = []
  const { sessionId = "", ...first } = await call(
    "support",
    { message: "hi" },
    { onprogress: (step: unknown) => steps.push(step) },
  )
  expect(first).toEqual({ isError: false, stopReason: "final", text: "Message 1: hi" })
  expect(steps).toContainEqual({ progress: expect.any(Number), message: "Thinking" })
  expect(await call("support", { sessionId, message: "more" })).toMatchObject({ text: "Message 3: more" })

  expect(await call("support", { sessionId, message: "ask" })).toMatchObject({
    stopReason: "parked",
    text: expect.stringContaining("Which?"),
  })
  expect((await call("support", { sessionId, message: "blue" })).text).toMatch(/^Got .*blue/u)

  expect(await call("support", { sessionId, message: "refund" })).toMatchObject({ stopReason: "parked" })
  expect(await call("support", { sessionId })).toMatchObject({ stopReason: "parked" })
  await eva.approvals.answer({ sessionId, requestId: "req_2", decision: "allow" })
  expect((await call("support", { sessionId })).text).toMatch(/^Got .*refunded/u)

  const stop = new AbortController()
  await expect(
    call("support", { sessionId, message: "hang" }, { signal: stop.signal, onprogress: () => stop.abort() }),
  ).rejects.toThrow()
  await expect
    .poll(() => call("support", { sessionId }), patiently)
    .toMatchObject({ stopReason: "cancelled", isError: true })

  const { id: hidden } = await eva.sessions.create({ agent: "secret" })
  for (const input of [{ sessionId: hidden, message: "hi" }, {}, { message: 1 }, { mesage: "hi" }])
    expect(await call("support", input)).toMatchObject({ isError: true })
})

test("actors, capabilities and topics are tools, and their schemas hold", async () => {
  const { eva, connect } = await start()
  const { call, names } = await connect()
  expect(await names()).toEqual(["support", "echo", "repo_summary", "double", "publish_orders_placed"])
  expect(await call("echo", { input: { content: "plain" } })).toMatchObject({ content: "plain" })
  expect(await call("repo_summary", { repo: "a" })).toMatchObject({ repo: "a", caller: "operator" })
  expect(await call("repo_summary", { repo: 1 })).toMatchObject({
    isError: true,
    text: expect.stringContaining("repo"),
  })
  expect(await call("double", { input: 21 })).toMatchObject({ text: "42" })

  const order = { params: { shop: "acme" }, payload: { cents: 5 }, id: "o1" }
  expect(await call("publish_orders_placed", order)).toMatchObject({ id: "o1", duplicate: false })
  expect(await call("publish_orders_placed", order)).toMatchObject({ duplicate: true })
  for (const wrong of [{ payload: { cents: "5" } }, { params: { shop: "a/b" } }, { params: null }, { topic: "/x" }])
    expect(await call("publish_orders_placed", { ...order, id: "o2", ...wrong })).toMatchObject({ isError: true })
  expect(await Array.fromAsync(eva.events({ pattern: "/orders/**", follow: false }))).toMatchObject([
    { topic: "/orders/acme/placed" },
  ])
})

test("a user has their own sessions, and only what their token's scope opens", async () => {
  const { eva, url, token, connect } = await start()
  const ann = await connect((await eva.tokens.create({ principal: { id: "ann" } })).token)
  const scope = { names: ["support", "repo.summary"], publish: ["/orders/acme/**"] }
  const bob = await connect((await eva.tokens.create({ principal: { id: "bob" }, scope })).token)
  expect(await ann.names()).toEqual(["support"])
  expect(await bob.names()).toEqual(["support", "repo_summary", "publish_orders_placed"])
  await expect(ann.call("repo_summary", { repo: "a" })).rejects.toThrow("no tool")
  expect(await bob.call("repo_summary", { repo: "a" })).toMatchObject({ caller: "user:bob" })
  expect(await bob.call("publish_orders_placed", { params: { shop: "rival" }, payload: { cents: 1 } })).toMatchObject({
    isError: true,
  })

  const { sessionId } = await ann.call("support", { message: "hi" })
  expect(await ann.call("support", { sessionId, message: "more" })).toMatchObject({ text: "Message 3: more" })
  expect(await bob.call("support", { sessionId })).toEqual({
    isError: true,
    text: "This session belongs to someone else.",
  })

  const post = async (headers: Record<string, string>) =>
    (await fetch(`${url}/mcp`, { method: "POST", headers })).status
  expect(await post({})).toBe(401)
  expect(await post({ authorization: `Bearer ${token}`, origin: "http://localhost:1" })).toBe(403)
})

test("a 1.x client calls an agent over HTTP", async () => {
  const { url, token, init } = await start()
  const client = new Client1(me)
  await client.connect(new Http1(new URL(`${url}/mcp`), init(token)))
  onTestFinished(() => client.close())
  expect(await client.callTool({ name: "support", arguments: { message: "hi" } })).toMatchObject({
    structuredContent: { text: "Message 1: hi" },
  })
})

test("2.x and 1.x clients call an agent through eva mcp: the first embeds the runtime, and the second attaches", async () => {
  const { dir } = new Project({
    "eva.yaml": "model: scripted/echo\nmcp:\n  agents: [agent]\n",
    "agent/instructions.md": "Help.",
    "actors/noisy.ts": `import { defineActor } from "evabus"\nprocess.stdout.write("noise")\nexport default defineActor({ handle() {} })`,
  })
  const program = {
    command: process.execPath,
    args: [bin, "mcp", "--dir", dir],
    env: { HOME: dir },
    stderr: "ignore" as const,
  }
  const [second, first] = [new Client1(me), new Client(me, { versionNegotiation: { mode: "auto" } })]
  await first.connect(new StdioClientTransport(program))
  onTestFinished(() => first.close())
  await second.connect(new Stdio1(program))
  onTestFinished(() => second.close())
  for (const client of [first, second]) {
    expect((await client.listTools()).tools).toMatchObject([{ name: "agent" }])
    expect(await client.callTool({ name: "agent", arguments: { message: "hi" } })).toMatchObject({
      structuredContent: { text: expect.stringContaining("You said: hi") },
    })
  }
})
