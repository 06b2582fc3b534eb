import { createRuntime, defineCapability, EvaError } from "@evabus/runtime"
import { execFile } from "node:child_process"
import { EventEmitter, once } from "node:events"
import { createServer, request } from "node:http"
import type { AddressInfo } from "node:net"
import { join } from "node:path"
import { promisify } from "node:util"
import { expect, onTestFinished, test } from "vitest"
import { Project } from "../../cli/test/Project.ts"

const conformance = join(import.meta.dirname, "../../../node_modules/.bin/conformance")

/** Those for a server that offers tools and nothing else. docs/connect/mcp.md names the rest. */
const SCENARIOS = [
  "server-initialize ping tools-list tools-call-simple-text tools-call-image tools-call-audio",
  "tools-call-embedded-resource tools-call-mixed-content tools-call-error json-schema-2020-12 dns-rebinding-protection",
  "tools-call-with-progress",
].flatMap((line) => line.split(" "))

const text = { type: "text", text: "Some text" }
const image = { type: "image", mimeType: "image/png", data: "AAAA" }
const resource = { type: "resource", resource: { uri: "test://one", mimeType: "text/plain", text: "One" } }
const giving = (...content: Array<object>) => defineCapability({ execute: () => ({ content }) })

/** Emits the count of progress notifications that the proxy has passed on. */
const heartbeats = new EventEmitter()

const capabilities = {
  test_simple_text: defineCapability({ execute: () => text.text }),
  test_image_content: giving(image),
  test_audio_content: giving({ type: "audio", mimeType: "audio/wav", data: "AAAA" }),
  test_embedded_resource: giving(resource),
  test_multiple_content_types: giving(text, image, resource),
  test_tool_with_progress: defineCapability({
    execute: () => once(heartbeats, "3").then(() => "Three heartbeats later"),
  }),
  test_error_handling: defineCapability({
    execute() {
      throw new EvaError({ kind: "invalid_argument", message: "On purpose." })
    },
  }),
  json_schema_2020_12_tool: defineCapability({
    inputSchema: {
      $schema: "https://json-schema.org/draft/2020-12/schema",
      type: "object",
      $defs: { address: { type: "object", properties: { city: { type: "string" } } } },
      properties: { name: { type: "string" }, address: { $ref: "#/$defs/address" } },
      additionalProperties: false,
    },
    execute: () => null,
  }),
}

test.for(SCENARIOS)("conformance: %s", async (scenario) => {
  const { dir } = new Project()
  await using eva = await createRuntime({
    data: dir,
    capabilities,
    mcp: { capabilities: Object.keys(capabilities) },
    logLevel: "none",
  })
  const { url, token } = await eva.listen({ port: 0 })
  // The suite cannot send a token. This adds one, and passes on Host and Origin as they came.
  const proxy = createServer((incoming, outgoing) => {
    const headers = { ...incoming.headers, authorization: `Bearer ${token}` }
    const forwarded = request(`${url}/mcp`, { method: incoming.method, headers }, (response) => {
      let passed = ""
      response.pipe(outgoing.writeHead(response.statusCode!, response.headers))
      response.on("data", (bytes) => {
        passed += String(bytes)
        heartbeats.emit(`${Math.min(3, passed.split("notifications/progress").length - 1)}`)
      })
    })
    incoming.pipe(forwarded).on("error", () => outgoing.destroy())
  }).listen(0, "127.0.0.1")
  onTestFinished(() => void proxy.close())
  await once(proxy, "listening")
  // A server that listens on a port has an address of this shape.
  const target = `http://127.0.0.1:${(proxy.address() as AddressInfo).port}/mcp`

  const { stdout } = await promisify(execFile)(
    process.execPath,
    [conformance, "server", "--url", target, "--scenario", scenario],
    { cwd: dir, env: { HOME: dir } },
  )
  expect(stdout).toMatch(/Passed: ([1-9]\d*)\/\1, 0 failed/u)
})
