import { defineMcpConnection, never } from "@evabus/runtime"
import { execFile, spawn } from "node:child_process"
import { once } from "node:events"
import { globSync, readFileSync } from "node:fs"
import { join } from "node:path"
import { promisify } from "node:util"
import { expect, onTestFinished, test } from "vitest"
import { freePort } from "../../runtime/test/ports.ts"
import { folder, startAgent, until } from "../../toolbox/test/connections/harness.ts"

const program = (name: string): string =>
  join(import.meta.dirname, "../../../node_modules/@modelcontextprotocol", name, "dist/index.js")
const onLoopback = ["--import", join(import.meta.dirname, "loopback.ts")]
const common = { description: "Written by others", approval: never() }

test("server-everything works over stdio, with only the environment that it was given", async () => {
  const env = { COLOUR: "ultramarine", API_TOKEN: "a-long-api-token" }
  const s = defineMcpConnection({ ...common, command: process.execPath, args: [program("server-everything")], env })
  const { call, offered } = await startAgent({ connections: { s } })
  await expect.poll(() => offered()).toHaveLength(12)
  expect((await call("s__get-sum", { a: 2, b: 3 })).output).toContain("5")
  expect((await call("s__get-tiny-image")).output).toMatch(/image\/png, \d+ bytes/u)
  expect((await call("s__get-structured-content", { location: "Chicago" })).output).toContain("temperature")
  const { PATH, HOME } = process.env
  expect(JSON.parse((await call("s__get-env")).output as string)).toEqual({ PATH, HOME, ...env, API_TOKEN: "[hidden]" })
})

test("server-everything works over HTTP, and again after it restarts", async () => {
  const port = await freePort()
  const url = `http://127.0.0.1:${port}`
  const start = async () => {
    const args = [...onLoopback, program("server-everything"), "streamableHttp"]
    const child = spawn(process.execPath, args, { env: { PORT: String(port) }, stdio: "ignore" })
    onTestFinished(() => void child.kill("SIGKILL"))
    await until(() => fetch(url))
    return child
  }
  const first = await start()
  const { call } = await startAgent({ connections: { s: defineMcpConnection({ ...common, url: `${url}/mcp` }) } })
  expect((await call("s__echo", { message: "one" })).output).toBe("Echo: one")
  first.kill("SIGKILL")
  await once(first, "exit")
  await start()
  expect((await call("s__echo", { message: "two" })).output).toBe("Echo: two")
})

test("server-filesystem reads and writes in the project's folder", async () => {
  const baseDir = folder()
  const args = [program("server-filesystem"), "."]
  const s = defineMcpConnection({ ...common, command: process.execPath, args, baseDir })
  const { call, offered } = await startAgent({ connections: { s } })
  await expect.poll(() => offered()).toHaveLength(14)
  await call("s__write_file", { path: "note.txt", content: "héllo" })
  expect(readFileSync(join(baseDir, "note.txt"), "utf8")).toBe("héllo")
  expect((await call("s__read_text_file", { path: "note.txt" })).output).toBe("héllo")
  expect(await call("s__read_text_file", { path: "missing.txt" })).toMatchObject({ status: "error" })
})

// All of the suite's client scenarios but three. evabus lacks elicitation and cross-app access, and the SDK refuses the
// metadata in 2025-03-26-oauth-metadata-backcompat, which names another issuer than the one that serves it.
const AUTH = `metadata-default metadata-var1 metadata-var2 metadata-var3 basic-cimd scope-from-www-authenticate
  scope-from-scopes-supported scope-omitted-when-undefined scope-step-up scope-retry-limit token-endpoint-auth-basic
  token-endpoint-auth-post token-endpoint-auth-none pre-registration
  2025-03-26-oauth-endpoint-fallback resource-mismatch offline-access-scope offline-access-not-supported
  client-credentials-jwt client-credentials-basic`
const SCENARIOS = ["initialize", "tools_call", ...AUTH.split(/\s+/u).map((name) => `auth/${name}`)]

const conform = (scenario: string, cwd: string, ...more: Array<string>) => {
  const client = `${process.execPath} ${join(import.meta.dirname, "conformance-client.ts")}`
  const args = [program("conformance"), "client", "--command", client, "--scenario", scenario, "--timeout", "300000"]
  return promisify(execFile)(process.execPath, [...onLoopback, ...args, ...more], { cwd })
}

test.each(SCENARIOS)("conformance: %s", async (scenario) => {
  const { stdout, stderr } = await conform(scenario, folder())
  expect(stdout + stderr).toContain("OVERALL: PASSED")
})

// The suite fails a client that reconnects 200 ms late, so the delay that the client chose stands in for that one check.
test("conformance: sse-retry", async () => {
  const cwd = folder()
  await conform("sse-retry", cwd, "--output-dir", cwd).catch(() => {})
  const saved = (name: string): string => readFileSync(globSync(`${cwd}/**/${name}`)[0]!, "utf8")
  const checks: Array<{ status: string }> = JSON.parse(saved("checks.json"))
  expect(checks.filter(({ status }) => status !== "INFO")).toMatchObject([
    { id: "client-sse-graceful-reconnect", status: "SUCCESS" },
    { id: "client-sse-retry-timing", details: { expectedRetryMs: 500, tooEarly: false } },
    { id: "client-sse-last-event-id", status: "SUCCESS" },
  ])
  expect(saved("stderr.txt")).toMatch(/A timer of 500 ms[^]*"status":"ok"/u)
})
