import { checkProviders, resolveModel } from "@evabus/adapter-models"
import type { ModelRequest } from "@evabus/session"
import { expect, test } from "vitest"
import { adapt } from "../src/Adapt.ts"
import { connect } from "../src/OpenAiChat.ts"
import { endpointOf } from "../src/Providers.ts"
import { quirksOf } from "../src/Quirks.ts"
import { ask, failure, setUp, step, user, weather } from "./harness.ts"
import { type Api, APIS } from "./servers/index.ts"
import { chatChunk } from "./servers/openai-chat.ts"

test.each([
  ["us.anthropic.claude-sonnet-5-5", "claude-sonnet-5-5"],
  ["us-gov.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5"],
  ["arn:aws:bedrock:eu-west-1:1:inference-profile/eu.anthropic.claude-opus-5-v1:0", "claude-opus-5"],
  ["claude-opus-5@20260401", "claude-opus-5"],
  ["databricks-claude-haiku-4-5", "claude-haiku-4-5"],
  ["anthropic/claude-opus-5:online", "claude-opus-5"],
  ["publishers/google/models/gemini-2.5-flash", "gemini-2.5-flash"],
  ["openai.gpt-oss-120b-1:0", "gpt-oss"],
  ["us.deepseek.r1-v1:0", "deepseek-r1"],
  ["mistral.mistral-large-2407-v1:0", "mistral-large"],
  ["moonshotai.kimi-k2.5", "kimi-k2.5"],
  ["ft:gpt-4.1:acme::7", "gpt-4.1"],
])("%s is known to be %s", (name, own) => {
  expect(quirksOf(name)).toEqual(quirksOf(own))
  expect(quirksOf(name)).not.toEqual(quirksOf("unknown"))
})

test("a provider can say what a deployment is, and the request still carries the deployment's name", async () => {
  const config = { contextWindow: 50_000, models: { prod: { baseModel: "o3", contextWindow: 150_000 } } }
  const { model, sent } = await setUp("openai-responses", { name: "prod", config })
  await ask(model, { reasoning: "none" })
  expect(sent()).toMatchObject({ model: "prod", reasoning: { effort: "low" } })
  const other = await setUp("openai-responses", { name: "constructor", config })
  expect([model.contextWindowTokens, other.model.contextWindowTokens]).toEqual([150_000, 50_000])
})

test("what is wrong with a provider's models is named", () => {
  const models = { a: "gpt-5.5", b: { basemodel: "x" }, c: { baseModel: 5, contextWindow: 0 } }
  const problems = checkProviders({ p: { api: "openai-chat", baseUrl: "http://127.0.0.1/v1", models } })
  expect(problems.map(({ path }) => path.slice(2).join("."))).toEqual(["a", "b", "c.baseModel", "c.contextWindow"])
})

test.each<[Api, string, ModelRequest["reasoning"], boolean]>([
  ["anthropic", "claude-haiku-4-5", undefined, true],
  ["anthropic", "claude-haiku-4-5", "high", false],
  ["anthropic", "claude-sonnet-5-5", "none", false],
  ["openai-responses", "gpt-4.1", "high", true],
  ["openai-responses", "gpt-5.5", "none", true],
  ["openai-responses", "gpt-5.5", undefined, false],
  ["openai-responses", "o3", "none", false],
  ["openai-chat", "qwen3", "high", true],
  ["google", "gemini-3.5-flash", "high", true],
])("%s: %s with reasoning %s is sent a temperature only if it takes one", async (api, name, reasoning, takes) => {
  const { model, sent } = await setUp(api, { name })
  await ask(model, { reasoning, temperature: 0 })
  expect(JSON.stringify(sent()).includes('"temperature":0')).toBe(takes)
  expect(model.ignores?.({ reasoning }).temperature).toBe(!takes)
})

test.each<[Api, object, object]>([
  ["anthropic", { top_k: 5, output_config: { effort: "high" } }, { thinking: { type: "adaptive" } }],
  ["openai-responses", { service_tier: "flex", reasoning: { effort: "high" } }, { reasoning: { summary: "auto" } }],
  ["openai-chat", { top_k: 5 }, { reasoning_effort: "low" }],
  ["google", { generationConfig: { topK: 5 } }, { generationConfig: { thinkingConfig: { thinkingLevel: "LOW" } } }],
])("%s: a provider's own options are merged into the body, and another's are not", async (api, options, kept) => {
  const { model, sent } = await setUp(api)
  await ask(model, { reasoning: "low", providerOptions: { local: { ...options }, other: { unknown: 1 } } })
  expect(sent()).toMatchObject(options)
  expect(sent()).toMatchObject(kept)
})

test("null removes a field that a server refuses, and no option replaces the conversation", async () => {
  const { model, sent } = await setUp("openai-chat")
  await ask(model, { providerOptions: { local: { stream_options: null } } })
  expect(sent()).not.toHaveProperty("stream_options")
  const refused = await failure(ask(model, { providerOptions: { local: { messages: [] } } }))
  expect(refused.message).toContain("providerOptions.local cannot set messages")
})

test.each(APIS)("%s: a keep-alive comment is a sign of life", async (api) => {
  const { server, model } = await setUp(api)
  server.enqueue({ events: [": OPENROUTER PROCESSING"], hold: true })
  const controller = new AbortController()
  const request = { system: "", messages: [user("Hi")], tools: [], cacheKey: "k" }
  const reply = model.generate(request, { signal: controller.signal, onDelta: () => controller.abort() })
  expect((await failure(reply)).kind).toBe("cancelled")
})

test("Claude behind a gateway gets cache marks on its instructions and on the newest message, of either kind", async () => {
  const { model, sent } = await setUp("openai-chat", { name: "anthropic/claude-sonnet-5.5" })
  const marked = (text: string): object => ({ content: [{ text, cache_control: { type: "ephemeral" } }] })
  await ask(model)
  expect(sent()).toMatchObject({ messages: [marked("Be brief."), marked("Hi")] })
  const calls = ["a", "b"].map((id) => ({ type: "tool-call" as const, id, name: "weather", arguments: "{}" }))
  await ask(model, { messages: [user("Hi"), ...step(calls)], tools: [weather] })
  expect(sent()).toMatchObject({
    messages: [marked("Be brief."), { content: "Hi" }, {}, { content: "sunny" }, marked("sunny")],
  })
})

test.each(["deepseek-v4-pro", "kimi-k2.6"])("%s takes history that came with no reasoning", async (name) => {
  const { server, model, sent } = await setUp("openai-chat", { name })
  const id = `functions.${"long_".repeat(8)}:0`
  const messages = [
    user("One"),
    ...step([{ type: "text", text: "Yes" }]),
    user("Two"),
    ...step([{ type: "tool-call", id, name: "weather", arguments: "{}" }]),
  ]
  await ask(model, { messages, tools: [weather] })
  expect([server.refusals, JSON.stringify(sent()).includes(id)]).toEqual([[], name.startsWith("kimi")])
})

test.each<[name: string, host: string, reasoning: ModelRequest["reasoning"], expected: object]>([
  ["deepseek-v4-pro", "api.deepseek.com", "none", { thinking: { type: "disabled" }, temperature: 0 }],
  [
    "deepseek-v4-pro",
    "api.deepseek.com",
    "medium",
    { thinking: { type: "enabled" }, reasoning_effort: "high", temperature: 0 },
  ],
  ["deepseek-v4-pro", "openrouter.ai", "none", { reasoning_effort: "none", temperature: 0 }],
  ["kimi-k2.6", "api.moonshot.ai", "none", { thinking: { type: "disabled" } }],
  ["kimi-k2.7-code", "api.moonshot.ai", "none", {}],
  ["kimi-k3", "api.moonshot.ai", "none", { reasoning_effort: "low" }],
  ["glm-5", "api.z.ai", "high", { thinking: { type: "enabled" }, temperature: 0 }],
])("%s at %s is asked for reasoning %s in its host's terms", async (name, host, reasoning, expected) => {
  // The request goes to the server on loopback, with the habits of that host.
  const { server, model, sent } = await setUp("openai-chat", { name })
  const quirks = quirksOf(name, host)
  const target = { ...endpointOf("local", { local: server.provider }, {}), id: model.id, name, quirks }
  await ask({ ...model, generate: adapt(connect(target), quirks) }, { reasoning, temperature: 0 })
  const { thinking, reasoning_effort, temperature } = Object(sent())
  expect({ thinking, reasoning_effort, temperature }).toEqual(expected)
})

test("a provider's address picks its host's habits", () => {
  const ignoresTemperature = (baseUrl: string): boolean | undefined =>
    resolveModel("p/kimi-k2.6", { providers: { p: { api: "openai-chat", baseUrl } }, env: {} }).ignores?.({})
      .temperature
  expect(["https://api.moonshot.ai/v1", "http://127.0.0.1/v1"].map(ignoresTemperature)).toEqual([true, false])
})

const counts = { prompt_tokens: 30, completion_tokens: 4 }
const finish = { delta: {}, finish_reason: "stop" }

test.each([
  ["Moonshot", { choices: [{ ...finish, usage: { ...counts, cached_tokens: 8 } }] }],
  ["DeepSeek", { choices: [finish], usage: { ...counts, prompt_cache_hit_tokens: 8 } }],
  ["Groq", { choices: [finish], x_groq: { usage: { ...counts, prompt_tokens_details: { cached_tokens: 8 } } } }],
])("usage is read where %s puts it", async (_, chunk) => {
  const { server, model } = await setUp("openai-chat")
  server.enqueue({ events: [chunk] })
  expect((await ask(model)).usage).toEqual({ input: 30, output: 4, cacheRead: 8 })
})

test("Mistral's thinking pieces are reasoning", async () => {
  const { server, model } = await setUp("openai-chat", { name: "mistral-medium" })
  const content = [
    { type: "thinking", thinking: [{ type: "text", text: "Hm" }] },
    { type: "text", text: "Yes" },
  ]
  server.enqueue({ events: [chatChunk({ content }, "stop")] })
  expect((await ask(model)).content).toMatchObject([
    { type: "reasoning", text: "Hm" },
    { type: "text", text: "Yes" },
  ])
})
