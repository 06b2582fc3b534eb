// What the conformance suite runs: a whole runtime with one connection, and a person who opens every sign-in link.
import { createRuntime, defineAgent, defineMcpConnection, never, scriptedModel } from "@evabus/runtime"
import { mkdtempSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"

const { fetch: anywhere } = globalThis
globalThis.fetch = (url, init) =>
  ["localhost", "127.0.0.1"].includes(new URL(url instanceof Request ? url.url : url).hostname)
    ? anywhere(url, init)
    : Promise.reject(new Error("These checks stay on loopback."))

const scenario = process.env["MCP_CONFORMANCE_SCENARIO"] ?? ""
if (scenario === "sse-retry")
  globalThis.setTimeout = new Proxy(setTimeout, {
    apply: (set, self, args) => (console.error(`A timer of ${args[1]} ms`), Reflect.apply(set, self, args)),
  })
const given = JSON.parse(process.env["MCP_CONFORMANCE_CONTEXT"] ?? "{}")
const oauth = {
  ...(scenario.includes("client-credentials") && { grant: "client_credentials" }),
  ...(scenario.includes("cimd") && { clientMetadataUrl: "https://conformance-test.local/client-metadata.json" }),
  ...(given.client_id && { clientId: given.client_id }),
  ...(given.client_secret && { clientSecret: given.client_secret }),
  ...(given.private_key_pem && { privateKey: { pem: given.private_key_pem, algorithm: given.signing_algorithm } }),
}

const model = scriptedModel(({ messages, tools }) => {
  const replies = messages.filter(({ role }) => role === "assistant").length
  const names = tools.map(({ name }) => name).filter((name) => name.startsWith("s__"))
  if (replies === 0) return { toolCalls: [{ name: "connection_search" }] }
  if (replies > 1) return "Done."
  return { text: "Calling.", toolCalls: names.map((name) => ({ name, input: { a: 2, b: 3 } })) }
})
const s = defineMcpConnection({ description: "Under test", url: process.argv.at(-1), approval: never(), oauth })
const data = mkdtempSync(join(tmpdir(), "evabus-"))
const eva = await createRuntime({ data, agents: { helper: defineAgent({ model, connections: { s } }) } })
await eva.listen({ port: 0 })
for await (const { type, data: event } of (await eva.sessions.create({ message: "Go." })).events()) {
  if (type === "action.result") console.error(JSON.stringify(event))
  if (type === "turn.completed") break
  if (type !== "authorization.required") continue
  const page = await fetch(event.url)
  console.error(await page.text())
  if (!page.ok) break
}
await eva.close()
rmSync(data, { recursive: true })
