import { createAzure } from "@ai-sdk/azure"
import type { LanguageModelV3StreamPart, LanguageModelV4StreamPart } from "@ai-sdk/provider"
import { aiSdkModel } from "@evabus/adapter-models/ai-sdk"
import type { ModelMessage } from "@evabus/session"
import { LoadAPIKeyError, UnsupportedFunctionalityError } from "ai"
import { MockLanguageModelV3, MockLanguageModelV4 } from "ai/test"
import { describe, expect, test } from "vitest"
import { CLOUDS, setUpCloud } from "./clouds.ts"
import { ask, failure, step, user, weather } from "./harness.ts"
import { startModelServer, TOKENS } from "./servers/index.ts"

describe.each(CLOUDS)("%s", (cloud) => {
  test("signed reasoning and calls go back as they came, and usage counts cached tokens", async () => {
    const { server, model, sent } = await setUpCloud(cloud)
    server.enqueue({
      reasoning: "One city. ",
      text: "Checking.",
      toolCalls: [{ name: "weather", input: { city: "Oslo" } }],
    })
    const request = { tools: [weather], reasoning: "high" as const }
    const { content, usage, deltas } = await ask(model, request)
    expect(deltas.flatMap(([kind, text]) => (kind === "reasoning" ? text : [])).join("")).toBe("One city. ")
    expect(usage).toMatchObject({ input: TOKENS.input, output: TOKENS.output, cacheRead: TOKENS.cached })
    await ask(model, { ...request, messages: [user("Hi"), ...step(content)] })
    expect(server.requests[1]).toMatchObject({ system: "Be brief.", toolResults: [expect.stringContaining("sunny")] })
    const [signature] = JSON.stringify(content).match(/\+\/[\w+/]{43}=/u) ?? ["no signature"]
    expect(JSON.stringify(sent())).toContain(signature)
  })

  test("history from another model is accepted, with files after a tool's result", async () => {
    const { server, model, sent } = await setUpCloud(cloud)
    const pdf = { type: "file" as const, mediaType: "application/pdf", name: "a_b.v2.pdf", data: btoa("%PDF") }
    const messages: Array<ModelMessage> = [
      user("cut in half \ud83d"),
      ...step([{ type: "tool-call", id: "functions.weather:0", name: "no such.tool", arguments: '{"city": "Os' }]),
      { role: "user", content: [{ type: "image", mediaType: "image/png", data: btoa("a png") }, pdf, pdf] },
    ]
    await ask(model, { messages, tools: [weather], reasoning: "high" })
    expect(server.refusals).toEqual([])
    for (const bytes of ["a png", "%PDF"]) expect(JSON.stringify(sent())).toContain(btoa(bytes))
  })

  test("an output schema works beside tools", async () => {
    const { server, model } = await setUpCloud(cloud)
    server.enqueue('{"city":"Oslo"}', '{"city":"Oslo"}')
    for (const outputSchema of [weather.inputSchema, { ...weather.inputSchema, required: [] }])
      expect((await ask(model, { tools: [weather], outputSchema })).content).toMatchObject([
        { text: '{"city":"Oslo"}' },
      ])
    expect(server.requests[0]?.system).toContain(JSON.stringify(weather.inputSchema))
  })

  test("an error inside the stream is retryable, and a server that is gone is named", async () => {
    const { server, model } = await setUpCloud(cloud)
    server.enqueue({ text: "Sun", cut: "error" })
    expect(await failure(ask(model))).toMatchObject({ kind: "unavailable", retryable: true })
    await server.close()
    expect(await failure(ask(model))).toMatchObject({ retryable: true, message: expect.stringContaining("127.0.0.1") })
  })
})

test.each([
  ["bedrock", '"cachePoint"'],
  ["vertex claude", '"cache_control"'],
] as const)("on %s, Claude's instructions and newest message are marked for its cache", async (cloud, mark) => {
  const { model, sent } = await setUpCloud(cloud)
  await ask(model, { messages: [user("One"), ...step([{ type: "text", text: "Yes" }]), user("Two")] })
  expect(
    JSON.stringify(sent())
      .match(new RegExp(`Be brief|One|Two|${mark}`, "gu"))
      ?.join(" "),
  ).toMatch(new RegExp(`^(?:Be brief ${mark} One Two ${mark}|One Two ${mark} Be brief ${mark})$`, "u"))
})

test("a model that is not Claude gets no cache mark on Bedrock, but its temperature and its provider's options", async () => {
  const { model, sent } = await setUpCloud("bedrock", "us.amazon.nova-pro-v1:0")
  const guardrailConfig = { guardrailIdentifier: "g1", guardrailVersion: "1" }
  await ask(model, { temperature: 0.2, providerOptions: { bedrock: { guardrailConfig } } })
  expect(sent()).toMatchObject({ inferenceConfig: { temperature: 0.2 }, guardrailConfig })
  expect(JSON.stringify(sent())).not.toContain("cachePoint")
})

test("Bedrock's guardrail is a refusal, and its throttling inside a stream is a rate limit", async () => {
  const { server, model } = await setUpCloud("bedrock")
  server.enqueue({ text: "No", finish: "refusal" }, { events: [{ throttlingException: { message: "Slow down." } }] })
  expect((await ask(model)).finish).toBe("refusal")
  expect(await failure(ask(model))).toMatchObject({ kind: "resource_exhausted", retryable: true })
})

test.each(["azure", "openai"])("options under %s reach Azure, which still stores nothing", async (name) => {
  const { model, sent } = await setUpCloud("azure")
  await ask(model, { reasoning: "low", providerOptions: { [name]: { user: "ann" } } })
  expect(sent()).toMatchObject({ model: "prod", user: "ann", store: false, reasoning: { effort: "low" } })
  expect([model.id, model.contextWindowTokens]).toEqual(["azure.responses/prod", 272_000])
})

test("Azure's chat completions work too", async () => {
  await using server = await startModelServer("openai-chat", { apiKey: null })
  const provider = createAzure({ baseURL: server.provider.baseUrl, apiKey: "unused" })
  const model = aiSdkModel(provider.chat("gpt-4o"), { id: "east/gpt-4o", contextWindow: 9000 })
  expect((await ask(model)).content).toMatchObject([{ text: "ok" }])
  expect([model.id, model.contextWindowTokens]).toEqual(["east/gpt-4o", 9000])
})

const usage = {
  inputTokens: { total: 3, noCache: 3, cacheRead: 0, cacheWrite: 0 },
  outputTokens: { total: 2, text: 2, reasoning: 0 },
}
const saying = (...pieces: Array<string>): Array<LanguageModelV3StreamPart & LanguageModelV4StreamPart> => [
  { type: "text-start", id: "0" },
  ...pieces.map((delta) => ({ type: "text-delta" as const, id: "0", delta })),
  { type: "text-end", id: "0" },
  { type: "finish", usage, finishReason: { unified: "stop", raw: "stop" } },
]

test("a provider written for an older AI SDK works, and its think block becomes reasoning", async () => {
  const stream = ReadableStream.from(saying("<thi", "nk>Hm</think>Hi"))
  const { content } = await ask(aiSdkModel(new MockLanguageModelV3({ doStream: { stream } })))
  expect(content).toMatchObject([
    { type: "reasoning", text: "Hm" },
    { type: "text", text: "Hi" },
  ])
})

test("aborting ends a stream whose provider does not watch the signal", async () => {
  const model = aiSdkModel(new MockLanguageModelV4({ doStream: { stream: new ReadableStream() } }))
  const controller = new AbortController()
  setImmediate(() => controller.abort())
  expect((await failure(ask(model, {}, controller.signal))).kind).toBe("cancelled")
})

test.each([
  [new LoadAPIKeyError({ message: "The API key is missing." }), "unauthenticated"],
  [new Error("AWS SigV4 authentication requires AWS credentials."), "unauthenticated"],
  [new UnsupportedFunctionalityError({ functionality: "tools" }), "invalid_argument"],
])("what no other attempt would mend is not retryable: %s", async (error, kind) => {
  const model = aiSdkModel(new MockLanguageModelV4({ doStream: () => Promise.reject(error) }))
  expect(await failure(ask(model))).toMatchObject({
    kind,
    retryable: false,
    message: expect.stringContaining(error.message),
  })
})

test.each<[unknown, unknown, string]>([
  ["openai/gpt-5.5", {}, "takes a language model"],
  [createAzure({ apiKey: "unused" }), {}, "takes a language model"],
  [new MockLanguageModelV4(), { contextWindow: 0 }, "contextWindow must be"],
  [new MockLanguageModelV4(), { basemodel: "x" }, 'Did you mean "baseModel"'],
  [new MockLanguageModelV4(), { id: "plain" }, "provider/name"],
])("a wrong argument is refused by name: %#", (model, options, message) => {
  expect(() => Reflect.apply(aiSdkModel, undefined, [model, options])).toThrow(message)
})
