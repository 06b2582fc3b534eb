import { defineMcpConnection, defineOpenApiConnection } from "@evabus/runtime"
import { expect, test } from "vitest"
import { json, serve, startAgent } from "./harness.ts"

test("a key that a server repeats in a URL or in base64 is hidden in the result", async () => {
  const key = "open/sesame+1=2"
  const { url } = await serve((_, __, response) => json(response, [encodeURIComponent(key), btoa(key)]))
  const spec = { openapi: "3.1.0", paths: { "/me": { get: { operationId: "me" } } } }
  const crm = defineOpenApiConnection({ description: "People", spec, baseUrl: url, headers: { "x-api-key": key } })
  const { call } = await startAgent({ connections: { crm } })
  expect((await call("crm__me")).output).toMatchObject({ body: ["[hidden]", "[hidden]"] })
})

test("a key in a command's arguments is hidden in what the command says", async () => {
  const args = ["-e", "console.error(process.argv.join(' ')); process.exit(1)", "--", "--api-key", "open-sesame"]
  const crm = defineMcpConnection({ description: "People", command: process.execPath, args })
  const { call, logged } = await startAgent({ connections: { crm } })
  const told = JSON.stringify(await call("connection_search")) + logged()
  expect(told).toContain("--api-key [hidden]")
  expect(told).not.toContain("open-sesame")
})
