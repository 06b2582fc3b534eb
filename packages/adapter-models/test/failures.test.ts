import { describe, expect, test, vi } from "vitest"
import { ask, failure, setUp } from "./harness.ts"
import { type Api, APIS, type Reply } from "./servers/index.ts"

describe.each(APIS)("%s", (api) => {
  test.each<[string, Reply, object]>([
    [
      "a rate limit names its wait",
      { fail: "rate-limit", retryAfterSeconds: 7 },
      { kind: "resource_exhausted", retryable: true, context: { retryAfterMs: 7000 } },
    ],
    ["a spent quota is not retryable", { fail: "quota" }, { kind: "resource_exhausted", retryable: false }],
    ["an overflow is marked", { fail: "overflow" }, { retryable: false, context: { overflow: true } }],
    ["an overload is retryable", { fail: "overloaded" }, { kind: "unavailable", retryable: true }],
    [
      "a stream with no finish marker is retryable",
      { text: "Half", cut: "end" },
      { retryable: true, message: expect.stringContaining("finish marker") },
    ],
    ["a dropped connection is retryable", { text: "Half", cut: "reset" }, { kind: "unavailable", retryable: true }],
    [
      "an error in mid-stream is retryable",
      { text: "Half", cut: "error" },
      { retryable: true, message: expect.stringMatching(/overloaded|had an error/iu) },
    ],
    ["a broken event is retryable", { events: ['{"choi'] }, { retryable: true }],
    [
      "a proxy's error page is retryable",
      { http: { status: 502, body: "<h1>Bad gateway</h1>", headers: { "retry-after": "3" } } },
      { retryable: true, message: expect.stringContaining("Bad gateway"), context: { retryAfterMs: 3000 } },
    ],
    [
      "an error page over the size limit is left unread, and its status and wait still count",
      { http: { status: 503, body: "x".repeat(2 ** 21), headers: { "retry-after": "3" } } },
      {
        retryable: true,
        message: expect.stringMatching(/HTTP 503: .*larger than the limit of 1048576 bytes/u),
        context: { retryAfterMs: 3000 },
      },
    ],
    [
      "an unknown model is not retryable",
      { http: { status: 404, body: { error: "no such model" } } },
      { kind: "not_found", retryable: false, message: expect.stringContaining("no such model") },
    ],
    [
      "a server's advice against a retry is taken",
      { http: { status: 500, body: "No", headers: { "x-should-retry": "false" } } },
      { kind: "unavailable", retryable: false },
    ],
    [
      "a server's advice to retry is taken",
      { http: { status: 400, body: "Soon", headers: { "x-should-retry": "true" } } },
      { retryable: true },
    ],
    [
      "a redirect is not followed",
      { http: { status: 307, body: "", headers: { location: "/elsewhere" } } },
      { retryable: false, message: expect.stringContaining("redirect") },
    ],
  ])("%s, after one request", async (_, reply, expected) => {
    const { server, model } = await setUp(api)
    server.enqueue(reply)
    expect((await failure(ask(model))).toJSON()).toMatchObject(expected)
    expect([server.requests.length, server.refusals]).toEqual([1, []])
  })

  test("Retry-After may be a date", async () => {
    const { server, model } = await setUp(api)
    server.enqueue({
      http: { status: 429, body: "", headers: { "retry-after": new Date(Date.now() + 600_000).toUTCString() } },
    })
    expect((await failure(ask(model))).context?.["retryAfterMs"]).toSatisfy(
      (wait: number) => wait > 500_000 && wait <= 600_000,
    )
  })

  test("a stalled call ends when it is aborted, before or after the stream opens", async () => {
    const { server, model } = await setUp(api, { script: () => new Promise(() => {}) })
    server.enqueue({ text: "Half", cut: "stall" })
    for (const count of [1, 2]) {
      const controller = new AbortController()
      const failed = failure(ask(model, {}, controller.signal))
      await vi.waitUntil(() => server.requests.length === count, 30_000)
      controller.abort()
      expect((await failed).kind).toBe("cancelled")
    }
  })

  test("a server that is down is named, and retryable", async () => {
    const { server, model } = await setUp(api)
    await server.close()
    expect(await failure(ask(model))).toMatchObject({
      retryable: true,
      message: expect.stringMatching(/127\.0\.0\.1:\d+ failed: .*ECONNREFUSED/u),
    })
  })

  test("a wrong key is one clear message that holds no part of it", async () => {
    const { model } = await setUp(api, { config: { apiKey: "sk-wrong-secret" } })
    const error = await failure(ask(model))
    expect(error).toMatchObject({
      kind: "unauthenticated",
      retryable: false,
      message: `${model.id} refused the API key. Check providers.local.apiKey.`,
    })
    expect(JSON.stringify(error)).not.toMatch(/sk-wrong|cret/u)
  })

  test("a key or header that the server echoes is hidden", async () => {
    const { server, model } = await setUp(api, { config: { headers: { "x-gateway": "Token gateway-secret" } } })
    server.enqueue({
      http: {
        status: 400,
        body: { error: { message: `Bad: ${server.provider.apiKey}, gateway-secret`, code: server.provider.apiKey } },
      },
    })
    const error = await failure(ask(model))
    expect(error.message).toContain("Bad: [hidden], [hidden]")
    expect(JSON.stringify(error)).not.toMatch(/sk-test|gateway-secret/u)
  })
})

test.each([
  [
    "vLLM",
    {
      object: "error",
      message: "This model's maximum context length is 4096 tokens.",
      type: "BadRequestError",
      code: 400,
    },
  ],
  ["llama.cpp", { error: { code: 400, message: "try increasing it", type: "exceed_context_size_error" } }],
  ["Groq", { error: { message: "Please reduce the length of the messages or completion." } }],
  ["Bedrock", { error: { message: "Input is too long for requested model." } }],
  ["Kimi", { error: { message: "Your request exceeded model token limit: 262144" } }],
  [
    "OpenRouter",
    { error: { message: "Provider returned error", code: 400, metadata: { raw: '{"message":"prompt is too long"}' } } },
  ],
])("%s's overflow is recognised", async (_, body) => {
  const { server, model } = await setUp("openai-chat")
  server.enqueue({ http: { status: 400, body } })
  expect((await failure(ask(model))).context).toEqual({ overflow: true })
})

test("an overflow is recognised inside a stream, and a bad finish is told from an outage", async () => {
  const { server, model } = await setUp("openai-chat")
  server.enqueue(
    { events: [{ error: { message: "This is past the context length." } }] },
    { events: [{ choices: [{ index: 0, delta: {}, finish_reason: "tool_calls" }] }] },
  )
  expect((await failure(ask(model))).context).toEqual({ overflow: true })
  expect((await failure(ask(model))).context).toEqual({ badReply: true })
})

test("an error inside a Responses stream is judged by its code", async () => {
  const { server, model } = await setUp("openai-responses")
  server.enqueue(
    { events: [{ type: "error", code: "context_length_exceeded", message: "Long." }] },
    { events: [{ type: "error", error: { code: "insufficient_quota", message: "Pay." } }] },
  )
  expect((await failure(ask(model))).context).toEqual({ overflow: true })
  expect(await failure(ask(model))).toMatchObject({ retryable: false, providerCode: "insufficient_quota" })
})

const answer = (status: number, error: object): Reply => ({ http: { status, body: { error } } })
const failed = (code: string, message = "No."): Reply => ({
  events: [{ type: "response.failed", response: { error: { code, message } } }],
})
const spent = { kind: "resource_exhausted", retryable: false }
const refused = { kind: "invalid_argument", retryable: false }

test.each<[string, Api, Reply, object]>([
  ["spent credit", "anthropic", answer(400, { message: "Your credit balance is too low to access the API." }), spent],
  [
    "the user's own cap",
    "anthropic",
    answer(400, { message: "You have reached your specified API usage limits." }),
    spent,
  ],
  [
    "a request past a minute's allowance",
    "openai-responses",
    answer(429, { code: "rate_limit_exceeded", message: "Request too large for gpt-5.5 on tokens per min (TPM)." }),
    { retryable: false, context: { overflow: true } },
  ],
  [
    "a wait that only the message names",
    "openai-responses",
    failed("rate_limit_exceeded", "Rate limit reached. Please try again in 11.054s."),
    { retryable: true, context: { retryAfterMs: 11_054 } },
  ],
  ["an image that cannot be read", "openai-responses", failed("image_parse_error"), refused],
  ["a breach of policy", "openai-responses", failed("bio_policy"), refused],
  ["the wrong region", "openai-responses", failed("data_residency_mismatch"), refused],
  ["a fault of the server", "openai-responses", failed("server_error"), { retryable: true }],
])("%s is told apart (%s)", async (_, api, reply, expected) => {
  const { server, model } = await setUp(api)
  server.enqueue(reply)
  expect((await failure(ask(model))).toJSON()).toMatchObject(expected)
})

test("a baseUrl that leads to a web page says so", async () => {
  const { server, model } = await setUp("openai-chat")
  server.enqueue({ http: { status: 200, body: "<html>Welcome</html>" } })
  expect(await failure(ask(model))).toMatchObject({ retryable: false, message: expect.stringContaining("baseUrl") })
})

test("a finished reply is returned though the server keeps the connection open", async () => {
  const { server, model } = await setUp("openai-chat")
  server.enqueue({ text: "Done", hold: true })
  expect((await ask(model)).content).toEqual([{ type: "text", text: "Done" }])
})
