import {
  type Auth,
  defineAgent,
  defineChannel,
  defineTool,
  forwarded,
  GET,
  jwt,
  none,
  scriptedModel,
} from "@evabus/runtime"
import { once } from "node:events"
import { expect, onTestFinished, test, vi } from "vitest"
import { asBearer, ask, bodyOf, type Credentials, issuer, rpc, serve, signJwt } from "./harness.ts"

const LIFETIME_SECONDS = 4

const start = (auth: Auth) => {
  const wait = defineTool({
    description: "Waits",
    execute: (_, { abortSignal }) => once(abortSignal, "abort").then(() => null),
  })
  const routes = [
    GET("/endless", () => new Response(new ReadableStream({ start: (stream) => stream.enqueue(Buffer.from("\n")) }))),
    GET("/poll", async (_, { from }) => Response.json(await Array.fromAsync(from("a").events()))),
    GET("/short", () => new Response("whole", { status: 201, headers: { "x-own": "1" } })),
  ]
  const model = scriptedModel(() => ({ toolCalls: [{ name: "wait" }] }))
  const support = defineAgent({ model, tools: { wait }, channels: { web: defineChannel({ auth, routes }) } })
  return serve({ auth, agents: { support }, mcp: { agents: ["support"] }, limits: { drain: 1 }, logLevel: "none" })
}

/** Reads a response until it ends or is cut. */
const drained = async (response: Promise<Response>): Promise<{ status: number; text: string; at: number }> => {
  const { body, status } = await response
  let text = ""
  const sink = new WritableStream<string>({ write: (chunk) => void (text += chunk) })
  await body!
    .pipeThrough(new TextDecoderStream())
    .pipeTo(sink)
    .catch(() => {})
  return { status, text, at: performance.now() }
}

const verify = jwt(issuer)
const fromCookie: Auth = async (request) => {
  const user = await verify(new Request(request.url, { headers: asBearer(request.headers.get("cookie") ?? "") }))
  return user && { ...user, roles: ["member"] }
}

test.each<[string, Auth, (token: string) => Credentials]>([
  ["jwt()", verify, asBearer],
  ["a function that wraps jwt()", fromCookie, (cookie) => ({ cookie })],
  ["a function of one's own", () => ({ id: "ada" }), asBearer],
  ["a forwarder's", forwarded({ by: verify }), (token) => ({ ...asBearer(token), "eva-principal": "bo" })],
])("every stream ends when the JWT expires: %s", async (_, auth, present) => {
  const { url } = await start(auth)
  const lasting = present(await signJwt("ada", 3600))
  const { sessionId, continuationToken } = await bodyOf(ask(url, "POST /v1/session", lasting, {}))
  const initialized = await ask(url, "POST /acp", lasting, rpc("initialize", { protocolVersion: 1 }))
  await (await ask(url, "POST /mcp", lasting, rpc("tools/list"))).text()
  const connection = { "acp-connection-id": initialized.headers.get("acp-connection-id")! }

  // The date stands still, so the JWT is good however late a request arrives.
  vi.setSystemTime(Date.now())
  onTestFinished(() => void vi.useRealTimers())
  const notBefore = performance.now() + (LIFETIME_SECONDS - 1.1) * 1000
  const brief = present(await signJwt("ada", LIFETIME_SECONDS))
  const call = { name: "support", arguments: { message: "hi" }, _meta: { progressToken: 1 } }
  const ends = await Promise.all(
    [
      ask(url, `GET /v1/session/${sessionId}/stream`, brief),
      ask(url, `POST /v1/session/${sessionId}/turn`, brief, { continuationToken, message: "hi" }),
      ask(url, "GET /poll", brief),
      ask(url, "GET /acp", { ...brief, ...connection }),
      ask(url, "POST /mcp", brief, rpc("tools/call", call)),
      ask(url, "GET /endless", brief),
    ].map(drained),
  )
  expect(ends.map(({ status }) => status)).toEqual([200, 200, 401, 200, 200, 200])
  for (const { text } of ends.slice(0, 3)) expect(text).toContain("The JWT has expired")
  for (const { at } of ends) expect(at).toBeGreaterThan(notBefore)
})

test("a JWT that lasts for years, or one that did not let the caller in, cuts nothing short", async () => {
  const { url } = await start([verify, none()])
  for (const seconds of [10 * 365 * 86_400, -60]) {
    const credentials = asBearer(await signJwt("ada", seconds))
    const response = await ask(url, "GET /short", credentials)
    expect([response.status, response.headers.get("x-own"), await response.text()]).toEqual([201, "1", "whole"])
  }
})
