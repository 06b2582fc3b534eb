import { createHttpStream } from "@agentclientprotocol/sdk/experimental/http-client"
import {
  createRuntime,
  defineActor,
  defineAgent,
  defineChannel,
  defineTool,
  EvaError,
  GET,
  none,
  scriptedModel,
} from "@evabus/runtime"
import { expect, onTestFinished, test, vi } from "vitest"
import { Editor } from "../../adapter-acp/test/kit.ts"
import { asBearer, ask, bodyOf, type Credentials, folder, mcp, serve, token } from "./harness.ts"

const SECRET = "sk-live-0123456789"
const failure = (): EvaError =>
  new EvaError({ kind: "conflict", message: `Refused ${SECRET}.`, context: { sent: SECRET }, cause: new Error(SECRET) })
const fail = (): never => {
  throw failure()
}

const model = scriptedModel(({ lastText, toolResults }) => {
  if (toolResults.length > 0) return "Done."
  return lastText === "tool" ? { toolCalls: [{ name: "charge" }] } : fail()
})

const web = defineChannel({
  auth: none(),
  routes: [
    GET("/fail", fail),
    GET("/say", (_, { from }) => void from("a").send("fail")),
    GET("/read", async (_, { from }) => Response.json(await Array.fromAsync(from("a").events({ follow: false })))),
  ],
})

const project = {
  logLevel: "none",
  actors: { broken: defineActor({ on: "/shop/broken", handle: fail }) },
  workers: { listener: { on: "/shop/reply" } },
  agents: {
    support: defineAgent({
      model,
      tools: { charge: defineTool({ description: "Pay", execute: fail }) },
      channels: { web },
    }),
  },
  mcp: { agents: ["support", "broken"] },
} as const

test("an error that was stored with a secret in it leaves redacted by every way out, with its stack for the operator alone", async () => {
  // The first runtime does not know the secret, so it stores the errors as they are.
  const data = folder()
  const earlier = await createRuntime({ ...project, data, token })
  const scope = { publish: ["/shop/**"], read: ["/shop/**"], names: ["broken", "support", "listener"] }
  const userToken = (await earlier.tokens.create({ principal: { id: "ada" }, scope })).token
  const user = asBearer(userToken)
  const before = (await earlier.listen({ port: 0 })).url
  const { sessionId, continuationToken } = await bodyOf(ask(before, "POST /v1/session", user, {}))
  for (const message of ["tool", "fail"])
    await (await ask(before, `POST /v1/session/${sessionId}/turn`, user, { continuationToken, message })).text()
  const fork = await bodyOf(ask(before, `POST /v1/session/${sessionId}/fork`, user, { continuationToken }))
  const invocation = { target: { topic: "/shop/broken" }, requestId: "r" }
  const { id } = await bodyOf(ask(before, "POST /v1/events", user, { topic: "/shop/broken" }))
  await ask(before, "POST /v1/invoke", user, { ...invocation, requestId: "later", replyTo: "/shop/reply" })
  expect(await (await ask(before, "POST /v1/invoke", user, invocation)).text()).toContain(SECRET)
  await ask(before, "GET /say", {})
  await expect.poll(async () => (await ask(before, "GET /read", {})).text()).toContain(SECRET)
  await earlier.close()

  vi.stubEnv("PAYMENTS_KEY", SECRET)
  onTestFinished(() => void vi.unstubAllEnvs())
  const { url } = await serve({ ...project, data })
  const read = async (route: string, as: Credentials, body?: object): Promise<string> =>
    (await ask(url, route, as, body)).text()
  const callTool = async (name: string, given: object): Promise<string> =>
    JSON.stringify(await mcp(url, user, "tools/call", { name, arguments: given }))
  const editor = await Editor.over(createHttpStream(`${url}/acp`, { headers: user }))
  await editor.agent.request("session/load", { sessionId, cwd: "/workspace", mcpServers: [] })

  const forUsers = {
    stream: await read(`GET /v1/session/${sessionId}/stream?follow=false`, user),
    fork: await read(`GET /v1/session/${fork.sessionId}/stream?follow=false`, user),
    invoke: await read("POST /v1/invoke", user, invocation),
    cancel: await read("POST /v1/invoke/cancel", user, { requestId: "r" }),
    events: await read("GET /v1/events?follow=false", user),
    pull: await read("POST /v1/subscriptions/listener/pull", user, { waitMs: 10_000 }),
    deadLetters: await read("GET /v1/dead-letters", user),
    channelEvents: await read("GET /read", {}),
    channelError: await read("GET /fail", {}),
    mcpAgent: await callTool("support", { sessionId }),
    mcpActor: await callTool("broken", {}),
    acpPrompt: await editor.say(sessionId, "fail").catch((error: unknown) => EvaError.from(error).message),
    acpHistory: JSON.stringify(editor.updates),
  }
  const forOperator = {
    events: await read("GET /v1/events?follow=false", asBearer(token)),
    history: await read("GET /v1/history?runtime=true&limit=200", asBearer(token)),
    trace: await read(`GET /v1/trace?id=${id}`, asBearer(token)),
    deadLetters: await read("GET /v1/dead-letters", asBearer(token)),
  }
  const verdicts = (texts: Record<string, string>) =>
    Object.entries(texts).map(([way, text]) => [
      way,
      text.includes("[redacted]"),
      text.includes(SECRET),
      text.includes("errors.test.ts"),
    ])
  expect(verdicts(forUsers)).toEqual(Object.keys(forUsers).map((way) => [way, true, false, false]))
  expect(verdicts(forOperator)).toEqual(Object.keys(forOperator).map((way) => [way, true, false, true]))
})

test("a refusal that quotes a secret is redacted, alone, in a batch and over MCP", async () => {
  vi.stubEnv("PAYMENTS_KEY", SECRET)
  onTestFinished(() => void vi.unstubAllEnvs())
  const { url } = await serve({ mcp: { topics: ["/shop/a"] } })
  const event = { topic: "/shop/a", target: { agent: SECRET } }
  const call = { name: "publish_shop_a", arguments: { id: `${SECRET} ` } }
  for (const answer of [
    await bodyOf(ask(url, "POST /v1/events", asBearer(token), event)),
    await bodyOf(ask(url, "POST /v1/events/batch", asBearer(token), [event])),
    await mcp(url, asBearer(token), "tools/call", call),
  ])
    expect(JSON.stringify(answer)).toContain("[redacted]")
})
