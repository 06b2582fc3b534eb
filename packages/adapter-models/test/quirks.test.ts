import { expect, test } from "vitest"
import { ask, failure, setUp, step, user, weather } from "./harness.ts"
import type { Api } from "./servers/index.ts"
import { chatChunk } from "./servers/openai-chat.ts"

const piece = (index: number | undefined, id: string | undefined, name: string | undefined, text: unknown): object => ({
  index,
  id,
  function: { name, arguments: text },
})
const _ = undefined
const [A, B] = ['{"n":1}', '{"n":2}']

test.each<[string, Array<object>, Array<[id: string, name: string, text: string]>]>([
  [
    "interleaved",
    [piece(0, "a", "f", ""), piece(1, "b", "g", ""), piece(1, _, _, B), piece(0, _, _, A)],
    [
      ["a", "f", A],
      ["b", "g", B],
    ],
  ],
  [
    "no index",
    [piece(_, "a", "f", '{"n"'), piece(_, _, _, ":1}"), piece(_, "b", "f", B)],
    [
      ["a", "f", A],
      ["b", "f", B],
    ],
  ],
  [
    "no index, interleaved by ID",
    [piece(_, "a", "f", ""), piece(_, "b", "f", ""), piece(_, "a", _, A), piece(_, "b", _, B)],
    [
      ["a", "f", A],
      ["b", "f", B],
    ],
  ],
  [
    "no ID",
    [piece(0, _, "f", A), piece(1, _, "f", B)],
    [
      ["", "f", A],
      ["", "f", B],
    ],
  ],
  [
    "two at index 0",
    [piece(0, "a", "f", ""), piece(0, _, _, A), piece(0, "b", "f", ""), piece(0, _, _, B)],
    [
      ["a", "f", A],
      ["b", "f", B],
    ],
  ],
  [
    "two at index 0, with no ID",
    [piece(0, _, "f", A), piece(0, _, "f", ""), piece(0, _, _, B), piece(0, _, "g", "")],
    [
      ["", "f", A],
      ["", "f", B],
      ["", "g", ""],
    ],
  ],
  [
    "one ID for two",
    [piece(0, "a", "f", A), piece(1, "a", "f", B)],
    [
      ["a", "f", A],
      ["a", "f", B],
    ],
  ],
  [
    "the name on every fragment",
    [piece(0, "a", "f", '{"n"'), piece(0, "a", "f", ":1}"), piece(0, "", "f", "")],
    [["a", "f", A]],
  ],
  ["a new ID on every fragment", [piece(0, "a", "f", '{"n"'), piece(0, "b", _, ":1}")], [["a", "f", A]]],
  ["the whole call sent again", [piece(0, "a", "f", A), piece(0, "a", "f", A)], [["a", "f", A]]],
  ["arguments as an object", [piece(0, "a", "f", { n: 1 })], [["a", "f", A]]],
  [
    "empty and broken arguments",
    [piece(0, "a", "f", null), piece(1, "b", "f", "{oops")],
    [
      ["a", "f", ""],
      ["b", "f", "{oops"],
    ],
  ],
])("streamed calls are assembled as intended: %s", async (_name, pieces, expected) => {
  const { server, model } = await setUp("openai-chat")
  server.enqueue({ events: [...pieces.map((one) => chatChunk({ tool_calls: [one] })), chatChunk({}, "stop")] })
  const { content, deltas } = await ask(model)
  expect(content).toEqual(expected.map(([id, name, text]) => ({ type: "tool-call", id, name, arguments: text })))
  expect(deltas).toHaveLength(pieces.length + 1)
})

const foreignStep = step([{ type: "tool-call", id: "toolu_01A09q90qw90lq917835lq9", name: "weather", arguments: "{}" }])

test.each<[Api, string]>([
  ["anthropic", "claude-haiku-4-5-20251001"],
  ["anthropic", "claude-opus-4-7"],
  ["anthropic", "claude-opus-5"],
  ["anthropic", "claude-fable-5-2"],
  ["openai-responses", "gpt-4.1"],
  ["openai-responses", "gpt-5"],
  ["openai-responses", "o3"],
  ["openai-responses", "gpt-6-astra"],
  ["openai-responses", "gpt-5-pro"],
  ["openai-chat", "gpt-oss:20b"],
  ["openai-chat", "gpt-4o"],
  ["openai-chat", "mistral-large"],
  ["openai-chat", "deepseek-reasoner"],
  ["openai-chat", "gemini-3.5-flash"],
  ["google", "gemini-2.5-pro"],
  ["google", "gemini-2.5-flash"],
  ["google", "gemini-3.1-pro-preview"],
])("%s: %s accepts every setting, also in a turn that another model began", async (api, name) => {
  const { server, model } = await setUp(api, { name })
  const outputSchema = weather.inputSchema
  for (const messages of [
    [user("Hi")],
    [user("Hi"), ...foreignStep],
    [user("Hi"), ...foreignStep, user("Stop"), user("Now")],
  ]) {
    for (const reasoning of [undefined, "none", "high"] as const) {
      for (const maxOutputTokens of [undefined, 10, 4000]) {
        await ask(model, {
          messages,
          reasoning,
          maxOutputTokens,
          outputSchema,
          tools: [weather],
          cacheKey: "k".repeat(128),
        })
      }
    }
  }
  expect([server.requests.length, server.refusals]).toEqual([27, []])
})

test.each<[Api, string, object]>([
  ["anthropic", "claude-haiku-4-5", { thinking: { type: "enabled", budget_tokens: 8192 } }],
  ["anthropic", "claude-opus-5-5", { thinking: { type: "adaptive" }, output_config: { effort: "medium" } }],
  ["openai-responses", "gpt-5.5", { reasoning: { effort: "medium" }, store: false, prompt_cache_key: "session-1" }],
  ["openai-chat", "org/qwen3", { reasoning_effort: "medium", model: "org/qwen3" }],
  ["google", "gemini-2.5-pro", { generationConfig: { thinkingConfig: { thinkingBudget: 8192 } } }],
  ["google", "gemini-3.5-flash", { generationConfig: { thinkingConfig: { thinkingLevel: "MEDIUM" } } }],
])("%s: %s is asked to reason in its own terms", async (api, name, expected) => {
  const { model, sent } = await setUp(api, { name })
  await ask(model, { reasoning: "medium" })
  expect(sent()).toMatchObject(expected)
})

test.each<[Api, string, object]>([
  ["anthropic", "claude-haiku-5-5", { thinking: { type: "disabled" } }],
  ["anthropic", "claude-sonnet-5-5", { output_config: { effort: "low" } }],
  ["openai-responses", "gpt-6-luna", { reasoning: { effort: "none" } }],
  ["openai-responses", "gpt-6.1-sol", { reasoning: { effort: "low" } }],
  ["openai-responses", "gpt-5.5-pro", { reasoning: { effort: "medium" } }],
])("%s: %s reasons as little as it can for none", async (api, name, expected) => {
  const { model, sent } = await setUp(api, { name })
  await ask(model, { reasoning: "none" })
  expect(sent()).toMatchObject(expected)
})

test("Claude can call a tool whose parameters have names that it refuses", async () => {
  const { server, model, sent } = await setUp("anthropic")
  const text = { type: "string" }
  const properties = { $filter: text, _filter: text, 城市: text }
  const tools = [{ ...weather, inputSchema: { type: "object", properties, required: ["$filter"] } }]
  server.enqueue({ toolCalls: [{ name: "weather", input: { _filter2: "a", _filter: "b", __: "c" } }] })
  const { content } = await ask(model, { tools })
  expect(content).toMatchObject([{ arguments: '{"$filter":"a","_filter":"b","城市":"c"}' }])
  expect(sent()).toMatchObject({
    tools: [{ input_schema: { properties: { __: { title: "城市" } }, required: ["_filter2"] } }],
  })
})

test("tokens that a provider counts apart are part of the usage", async () => {
  const grok = await setUp("openai-chat")
  const usage = { prompt_tokens: 32, completion_tokens: 9, total_tokens: 135 }
  grok.server.enqueue({ events: [{ ...chatChunk({ content: "Hi" }, "stop"), usage }] })
  expect((await ask(grok.model)).usage).toEqual({ input: 32, output: 103 })

  const gemini = await setUp("google")
  const usageMetadata = { promptTokenCount: 10, toolUsePromptTokenCount: 500, candidatesTokenCount: 7 }
  gemini.server.enqueue({ events: [{ candidates: [{ finishReason: "STOP" }], usageMetadata }] })
  expect((await ask(gemini.model)).usage).toEqual({ input: 510, output: 7 })
})

test("Claude's signed thinking outlives a change of instructions, and a changed block is refused", async () => {
  const { server, model } = await setUp("anthropic", { config: { headers: { "Anthropic-Beta": "mine" } } })
  server.enqueue({ reasoning: "Hmm", text: "Yes" })
  const { content } = await ask(model)
  await ask(model, { system: "New instructions", messages: [user("Hi"), ...step(content), user("More")] })
  expect(server.requests[1]?.headers["anthropic-beta"]).toMatch(/^mine, thinking/u)
  const changed = step(content.map((part) => ({ ...part, text: "Other" })))
  expect((await failure(ask(model, { messages: [user("Hi"), ...changed, user("More")] }))).message).toContain(
    "Invalid signature",
  )
})

test("Claude's redacted thinking goes back, its pings count as signs of life, and the prefix is marked for caching", async () => {
  const { server, model, sent } = await setUp("anthropic")
  const redacted = { type: "redacted_thinking", data: "c2VjcmV0" }
  server.enqueue({
    events: [
      { type: "ping" },
      { type: "content_block_start", index: 0, content_block: redacted },
      { type: "message_delta", delta: { stop_reason: "end_turn" } },
      { type: "message_stop" },
    ],
  })
  const { content, deltas } = await ask(model)
  expect(deltas).toHaveLength(3)
  await ask(model, { messages: [user("Hi"), ...step(content), user("More")] })
  const cached = { cache_control: { type: "ephemeral" } }
  expect(sent()).toMatchObject({ system: [cached], messages: [{}, { content: [redacted, {}] }, { content: [cached] }] })
})

test("a gateway's signed reasoning and call signatures go back whole", async () => {
  const { server, model, sent } = await setUp("openai-chat")
  const detail = { type: "reasoning.text", index: 0 }
  const extra_content = { google: { thought_signature: "c2ln" } }
  server.enqueue({
    events: [
      ...["Le", "t"].map((text) => chatChunk({ reasoning: text, reasoning_details: [{ ...detail, text }] })),
      chatChunk({ reasoning_details: [{ ...detail, signature: "sig" }] }),
      chatChunk({ tool_calls: [{ ...piece(0, "a", "weather", "{}"), extra_content }] }, "tool_calls"),
    ],
  })
  await ask(model, { messages: [user("Hi"), ...step((await ask(model)).content)] })
  expect(sent()).toMatchObject({
    messages: [
      {},
      {},
      {
        reasoning: "Let",
        reasoning_details: [{ ...detail, text: "Let", signature: "sig" }],
        tool_calls: [{ extra_content }],
      },
      {},
    ],
  })
})

test("Gemini can call a tool whose name starts with a digit", async () => {
  const { model } = await setUp("google", { script: ({ tools }) => ({ toolCalls: tools.map((name) => ({ name })) }) })
  const tools = [{ ...weather, name: "2fa" }]
  const { content } = await ask(model, { tools })
  expect(content).toMatchObject([{ name: "2fa" }])
  await ask(model, { tools, messages: [user("Hi"), ...step(content)] })
})

test("Gemini's malformed call is retryable, and its blocked prompt is a refusal", async () => {
  const { server, model } = await setUp("google")
  server.enqueue(
    { events: [{ candidates: [{ finishReason: "MALFORMED_FUNCTION_CALL" }] }] },
    { events: [{ promptFeedback: { blockReason: "OTHER" } }] },
  )
  expect(await failure(ask(model))).toMatchObject({ retryable: true, providerCode: "MALFORMED_FUNCTION_CALL" })
  expect(await ask(model)).toMatchObject({ finish: "refusal", content: [] })
})
