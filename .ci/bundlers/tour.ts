// Uses each part of evabus that a bundler could break: those with a worker thread, a lazy import, a peer or files.
import assert from "node:assert/strict"
import { once } from "node:events"
import { mkdtempSync } from "node:fs"
import { createServer } from "node:http"
import type { AddressInfo } from "node:net"
import * as Eva from "evabus"

const spec = {
  openapi: "3.0.0",
  info: { title: "Shop", version: "1" },
  paths: { "/stock": { get: { operationId: "stock", responses: { 200: { description: "The stock" } } } } },
}

const choice = { index: 0, delta: { content: "From the model" }, finish_reason: "stop" }
const REPLY = `data: ${JSON.stringify({ choices: [choice] })}\n\ndata: [DONE]\n\n`

const toolCalls = (host: string): Array<{ name: string; input: Record<string, string> }> => [
  { name: "bash", input: { command: "echo '[6,7]' >a && tar czf b.tgz a && tar xzOf b.tgz | jq '.[0] * .[1]'" } },
  { name: "web_fetch", input: { url: `http://${host}/page` } },
  { name: "shop__stock", input: {} },
]

const start = async (host: string) => {
  const clerk = Eva.defineAgent({
    model: Eva.scriptedModel(({ toolResults }) =>
      toolResults[0] ? toolResults.map(({ text }) => text).join("\n") : { toolCalls: toolCalls(host) },
    ),
    sandbox: Eva.defineSandbox({ network: { allowPrivate: [host] } }),
    connections: { shop: Eva.defineOpenApiConnection({ description: "The shop", spec, baseUrl: `http://${host}` }) },
  })
  const doubler = await Eva.loadLuaActor("function on_event(event) return event.payload * 2 end")
  const greet = Eva.defineCapability({ inputSchema: { type: "string" }, execute: (name) => ({ hello: name }) })
  const options = { agents: { clerk }, actors: { doubler }, capabilities: { greet }, mcp: { agents: ["doubler"] } }
  return Eva.createRuntime({ ...options, data: mkdtempSync("data-"), logLevel: "warn" })
}

export const tour = async (): Promise<string> => {
  await using shop = createServer(({ url }, response) => {
    if (url === "/page") response.setHeader("content-type", "text/html").end("<p>Open <b>daily</b></p>")
    else if (url?.startsWith("/v1/")) response.setHeader("content-type", "text/event-stream").end(REPLY)
    else response.setHeader("content-type", "application/json").end('{"left":"seven hats"}')
  })
  await once(shop.listen(0, "127.0.0.1"), "listening")
  // A server on a port has an address that is not a path.
  const host = `127.0.0.1:${(shop.address() as AddressInfo).port}`
  await using eva = await start(host)
  const { url, token } = await eva.listen({ port: 0 })

  const run = async (request: Parameters<typeof eva.invoke>[0]): Promise<string> =>
    JSON.stringify(await eva.invoke({ ...request, timeoutMs: 120_000 }))
  assert.match(await run({ target: { agent: "doubler" }, input: 21 }), /"output":42/u)
  assert.match(await run({ target: { capability: "greet" }, input: "Ann" }), /"hello":"Ann"/u)
  await assert.rejects(run({ target: { capability: "greet" }, input: 7 }), /must be string/u)
  assert.match(await run({ target: { agent: "clerk" }, input: "Go" }), /42\\+n.*Open daily.*seven hats/u)

  assert.match(await (await fetch(`${url}/console/main.js`)).text(), /createRoot/u)
  const tools = await fetch(`${url}/mcp`, {
    method: "POST",
    headers: {
      authorization: `Bearer ${token}`,
      "content-type": "application/json",
      accept: "application/json, text/event-stream",
    },
    body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/list" }),
  })
  assert.match(await tools.text(), /"doubler"/u)

  // Of the optional peers, only openai is installed.
  const withModel = (model: string) =>
    Eva.createRuntime({
      data: mkdtempSync("data-"),
      providers: { local: { api: "openai-chat", baseUrl: `http://${host}/v1` } },
      agents: { writer: Eva.defineAgent({ model }) },
    })
  await using local = await withModel("local/gpt-5")
  assert.match(JSON.stringify(await local.invoke({ target: { agent: "writer" }, input: "Hi" })), /From the model/u)
  await assert.rejects(withModel("anthropic/claude-sonnet-4-5"), /npm install @anthropic-ai\/sdk/u)
  await assert.rejects(Eva.createRuntime({ dir: "." }), /bundled evabus cannot load/u)
  return "The tour is complete."
}
