import {
  always,
  createRuntime,
  defineActor,
  defineAgent,
  defineInstrumentation,
  defineTool,
  EvaError,
  type Model,
  scriptedModel,
  type Span,
} from "@evabus/runtime"
import { execFile } from "node:child_process"
import { once } from "node:events"
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs"
import { createServer } from "node:http"
import type { AddressInfo } from "node:net"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { text } from "node:stream/consumers"
import { promisify } from "node:util"
import { afterEach, expect, onTestFinished, test, vi } from "vitest"
import { bundled } from "../../../build/TestPrograms.ts"

const folder = () => {
  const dir = mkdtempSync(join(tmpdir(), "eva-telemetry-"))
  onTestFinished(() => rmSync(dir, { recursive: true, force: true }))
  return dir
}
const start = async (options: Parameters<typeof createRuntime>[0]) => {
  const eva = await createRuntime({ data: folder(), ...options })
  onTestFinished(() => eva.close())
  return eva
}
const logLines = () => {
  const spy = vi.spyOn(console, "error").mockImplementation(() => {})
  return () => spy.mock.calls.map(([line]) => String(line))
}
afterEach(() => {
  vi.restoreAllMocks()
  vi.unstubAllEnvs()
})

const triage = defineActor({ on: "/tickets/new", handle: (event, ctx) => ctx.emit("/tickets/urgent", event.payload) })
const support = (approval?: ReturnType<typeof always>) =>
  defineAgent({
    on: "/tickets/urgent",
    reply: "/tickets/answered",
    model: scriptedModel([{ toolCalls: [{ name: "refund" }] }, "Refunded, Ms Private."], {
      label: "demo",
      prices: { input: 0, output: 0, call: 250 },
    }),
    tools: { refund: defineTool({ description: "Refunds.", approval, execute: () => "done" }) },
  })
const answered = async (eva: Awaited<ReturnType<typeof start>>) => {
  for await (const event of eva.events({ pattern: "/tickets/answered", after: 0 })) return event
  throw new Error("The stream ended.")
}

test("spans follow causation from the sender's traceparent through an actor, a turn and its tool, with no content", async () => {
  const spans: Array<Span> = []
  const instrumentation = { list: defineInstrumentation({ onSpan: (span) => spans.push(span) }) }
  const archive = defineActor({ on: "/tickets/answered", handle() {} })
  const eva = await start({ actors: { triage, archive }, agents: { support: support() }, instrumentation })
  const [traceId, sender] = ["4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"]
  await eva.publish({ topic: "/tickets/new", payload: "Ms Private", traceparent: `00-${traceId}-${sender}-01` })
  await vi.waitFor(() => expect(spans.map(({ name }) => name)).toContain("process archive"), 20_000)

  const parents = spans.map(({ name, parentSpanId }) => [
    name,
    spans.find(({ spanId }) => spanId === parentSpanId)?.name ?? parentSpanId,
  ])
  expect(parents).toEqual([
    ["process triage", sender],
    ["process support", "process triage"],
    ["chat demo", "invoke_agent support"],
    ["execute_tool refund", "invoke_agent support"],
    ["chat demo", "invoke_agent support"],
    ["invoke_agent support", "process support"],
    ["process archive", "process support"],
  ])
  expect(new Set(spans.map((span) => span.traceId))).toEqual(new Set([traceId]))
  expect(spans[2]?.attributes).toMatchObject({
    "gen_ai.provider.name": "scripted",
    "gen_ai.usage.input_tokens": expect.any(Number),
  })
  expect(JSON.stringify(spans)).not.toContain("Private")
})

test("an agent's instrumentation/ sends its spans alone to a collector, with content but no secret", async () => {
  vi.stubEnv("SHOP_API_KEY", "hunter2-hunter2")
  const lines = logLines()
  const partialSuccess = { rejectedSpans: "1", errorMessage: "too old" }
  const requests: Array<{ authorization: string | undefined; body: string }> = []
  const collector = createServer((request, response) => {
    void text(request).then(
      (body) => (
        requests.push({ authorization: request.headers.authorization, body }),
        response.end(JSON.stringify({ partialSuccess }))
      ),
    )
  }).listen(0, "127.0.0.1")
  await once(collector, "listening")
  onTestFinished(() => void collector.close())

  const dir = folder()
  const otlp = {
    url: `http://127.0.0.1:${(collector.address() as AddressInfo).port}/v1/traces`,
    headers: { authorization: "Bearer collector" },
  }
  mkdirSync(join(dir, "agents/echo/instrumentation"), { recursive: true })
  mkdirSync(join(dir, "actors"))
  writeFileSync(join(dir, "eva.yaml"), "model: scripted/echo\nlogs: { level: warn }\n")
  writeFileSync(join(dir, "agents/echo/instructions.md"), "Echo.")
  writeFileSync(
    join(dir, "actors/other.ts"),
    `import { defineActor } from "evabus"\nexport default defineActor({ handle() {} })`,
  )
  writeFileSync(
    join(dir, "agents/echo/instrumentation/otel.ts"),
    `import { defineInstrumentation } from "evabus"\nexport default defineInstrumentation(${JSON.stringify({ otlp, content: true })})`,
  )
  const eva = await start({ dir })
  await eva.invoke({ target: { agent: "other" } })
  await (await eva.sessions.create()).send("My key is hunter2-hunter2, thanks")
  await eva.close()

  const spans = requests.flatMap(({ body }) => JSON.parse(body).resourceSpans[0].scopeSpans[0].spans)
  expect(spans.map(({ name }) => name)).toEqual(["chat echo", "invoke_agent echo"])
  expect(spans[0]).toMatchObject({
    kind: 3,
    traceId: expect.stringMatching(/^[0-9a-f]{32}$/u),
    parentSpanId: spans[1].spanId,
  })
  expect(lines().join()).toContain("too old")
  expect(requests[0]?.authorization).toBe("Bearer collector")
  expect(JSON.stringify(spans)).toContain("My key is [redacted], thanks")
  expect(JSON.stringify(spans)).not.toContain("hunter2")
})

const traced = async (generate: Model["generate"]): Promise<Array<Span>> => {
  const spans: Array<Span> = []
  const instrumentation = { list: defineInstrumentation({ onSpan: (span) => spans.push(span), content: true }) }
  const model = { id: "google/gemini", contextWindowTokens: 100_000, generate }
  const eva = await start({ agents: { a: defineAgent({ model }) }, instrumentation, logLevel: "none" })
  await (await eva.sessions.create()).send("Hi")
  await vi.waitFor(() => expect(spans.map(({ name }) => name)).toEqual(["chat gemini", "invoke_agent a"]), 20_000)
  return spans
}

test("a model call's span has the conventions' names, and its long reply is still JSON", async () => {
  const usage = { input: 9, output: 5, cacheRead: 4, cacheWrite: 3, reasoning: 2 }
  const [chat] = await traced(async () => ({
    content: [{ type: "text", text: "x".repeat(20_000) }],
    finish: "length",
    usage,
  }))
  expect(chat?.attributes).toMatchObject({
    "gen_ai.provider.name": "gcp.gemini",
    "gen_ai.usage.cache_read.input_tokens": 4,
    "gen_ai.usage.cache_write.input_tokens": 3,
    "gen_ai.usage.reasoning.output_tokens": 2,
  })
  expect(JSON.parse(String(chat?.attributes["gen_ai.output.messages"]))).toEqual([
    { role: "assistant", parts: [{ type: "text", content: "x".repeat(16_384) }], finish_reason: "length" },
  ])
})

test("a model call that ends its turn by failing has a span", async () => {
  const [chat] = await traced(() => Promise.reject(new EvaError({ kind: "not_found", message: "No such model." })))
  expect(chat?.attributes).toMatchObject({ "error.type": "not_found", "exception.message": "No such model." })
})

test("a provider that throws is logged, and the work is done all the same", async () => {
  const lines = logLines()
  const broken = defineInstrumentation({ onSpan: () => Promise.reject(new Error("no room")) })
  const eva = await start({ actors: { one: defineActor({ handle: () => 1 }) }, instrumentation: { broken } })
  expect(await eva.invoke({ target: { agent: "one" } })).toMatchObject({ output: 1 })
  await vi.waitFor(() => expect(lines().join()).toContain("onSpan failed: no room"), 20_000)
})

test("logs are filtered by namespace, and show neither secrets nor terminal controls", async () => {
  vi.stubEnv("PAY_SECRET", 'sk"live"12345')
  const lines = logLines()
  const talker = defineActor({
    handle(_event, { log }) {
      log.debug("detail")
      log.info('paid with sk"live"12345 \u009b2J', { url: "postgres://app:swordfish@db/shop", level: "forged" })
    },
  })
  const logs = { format: "json", level: "warn", namespaces: { "actor.loud": "debug" } } as const
  const eva = await start({ actors: { loud: talker, louder: talker }, logs })
  for (const agent of ["loud", "louder"]) await eva.invoke({ target: { agent } })
  expect(lines().map((line) => JSON.parse(line))).toMatchObject([
    { level: "debug", namespace: "actor.loud", message: "detail" },
    { level: "info", message: "paid with [redacted] \u009b2J", url: "postgres://app:[redacted]@db/shop" },
  ])
  expect(lines().join()).not.toContain("\u009b")
  await expect(start({ logs: { namespaces: { actor: "loud" as never } } })).rejects.toThrow(
    "logs.namespaces.actor must be",
  )
})

test("metrics count events, attempts, dead letters, tokens and cost, and take the operator's token", async () => {
  const failing = defineActor({
    on: "/tickets/new",
    retry: { attempts: 1 },
    handle: () => Promise.reject(new Error("no")),
  })
  const eva = await start({ actors: { triage, failing }, agents: { support: support() }, token: "t", logLevel: "none" })
  await eva.publish({ topic: "/tickets/new" })
  await answered(eva)
  const scrape = (headers = {}) => eva.fetch(new Request("http://localhost/v1/metrics", { headers }))
  expect((await scrape()).status).toBe(401)
  await scrape({ authorization: "Bearer t" })
  const page = await (await scrape({ authorization: "Bearer t" })).text()
  const value = (name: string, ...labels: Array<string>) =>
    Number(
      page
        .split("\n")
        .find((line) => line.startsWith(name) && labels.every((label) => line.includes(`"${label}"`)))
        ?.split(" ")
        .at(-1),
    )

  expect(value("eva_events_total")).toBe((await eva.status()).head)
  expect(value("eva_attempts_total", "triage", "done")).toBe(1)
  expect(value("eva_attempts_total", "failing", "failed")).toBe(1)
  expect(value("eva_dead_letters", "failing")).toBe(1)
  expect(value("eva_backlog", "triage")).toBe(0)
  expect(value("eva_turns_total", "support", "final")).toBe(1)
  expect(value("eva_tokens_total", "input") + value("eva_tokens_total", "output")).toBe(
    (await eva.sessions.list()).items[0]?.tokens,
  )
  expect(value("eva_cost_usd_total", "support")).toBe(0.5)
  expect(value("eva_commit_seconds_count")).toBeGreaterThan(2)
})

test("a subscription that is dropped leaves the gauges", async () => {
  const data = folder()
  await (await start({ data, actors: { triage } })).close()
  const eva = await start({ data, token: "t", logLevel: "none" })
  const scrape = async () =>
    (await eva.fetch(new Request("http://localhost/v1/metrics", { headers: { authorization: "Bearer t" } }))).text()
  expect(await scrape()).toContain('eva_backlog{subscription="triage"}')
  await eva.admin.dropOrphan("triage")
  expect(await scrape()).not.toContain("triage")
})

test("eva audit lists each decision with who made it", async () => {
  const eva = await start({ agents: { support: support(always()), free: support() } })
  const { url, token } = await eva.listen({ port: 0 })
  const session = await eva.sessions.create({ agent: "support" })
  const [request] = (await session.send("Refund me")).requests
  await session.answer({ requestId: request!.requestId, decision: "deny" })
  await eva.invoke({ target: { agent: "free" }, input: "Refund me" })

  const audit = async (...flags: Array<string>) => {
    const bin = bundled(new URL("../../cli/src/bin.ts", import.meta.url))
    const env = { ...process.env, EVA_URL: url, EVA_TOKEN: token }
    const { stdout } = await promisify(execFile)(process.execPath, [bin, "audit", "--json", ...flags], {
      env,
      cwd: folder(),
    })
    return stdout
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line))
  }
  const refusal = { decision: "deny", by: "operator", tool: "refund", askedBy: "agent:support", sessionId: session.id }
  expect(await audit()).toMatchObject([refusal, { decision: "allow", by: "policy", askedBy: "agent:free" }])
  expect(await audit("--denied")).toMatchObject([refusal])
})

test("a line is logged whatever its fields hold, and a secret inside an object is hidden", async () => {
  const lines = logLines()
  const { proxy, revoke } = Proxy.revocable({}, {})
  revoke()
  const cycle: Record<string, unknown> = { said: 'a"quoted"secret' }
  cycle["self"] = cycle
  const talker = defineActor({ handle: (_, { log }) => log.info("odd", { cycle, big: 1n, proxy, run: () => 1 }) })
  const eva = await start({ actors: { talker }, services: { password: cycle["said"] } })
  await eva.invoke({ target: { agent: "talker" } })
  expect(lines()).toEqual([expect.stringMatching(/message=odd .*redacted.*proxy="\[cannot be printed\]"/u)])
})
