import { execFileSync } from "node:child_process"
import { checkProviders, resolveModel } from "@evabus/adapter-models"
import { afterEach, expect, test, vi } from "vitest"
import { ask, failure, setUp } from "./harness.ts"
import { APIS } from "./servers/index.ts"

afterEach(() => void vi.unstubAllEnvs())

test.each([
  ["anthropic", "anthropic", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"],
  ["openai", "openai-responses", "OPENAI_API_KEY", "OPENAI_BASE_URL"],
  ["google", "google", "GEMINI_API_KEY", "GOOGLE_GEMINI_BASE_URL"],
] as const)(
  "%s reads its usual variables, and names the one that is missing or wrong",
  async (provider, api, key, url) => {
    const { server } = await setUp(api)
    const withKey = (value?: string) =>
      resolveModel(`${provider}/${server.model}`, { env: { [url]: server.provider.baseUrl, [key]: value } })
    expect((await ask(withKey(`${server.provider.apiKey}\r\n`))).finish).toBe("stop")
    for (const value of [undefined, "", "sk-wrong", "sk-wrong\nline", "sk-wrong…"]) {
      const error = await failure(ask(withKey(value)))
      expect(error).toMatchObject({ kind: "unauthenticated", retryable: false, message: expect.stringContaining(key) })
      expect(JSON.stringify(error)).not.toContain("sk-wrong")
    }
    expect(server.refusals).toEqual(["Wrong key"])
  },
)

test.each(APIS)("%s: a provider with its own baseUrl is sent nothing from the vendors' variables", async (api) => {
  const { server } = await setUp(api, { apiKey: null })
  const secrets = [
    "OPENAI_API_KEY",
    "OPENAI_ADMIN_KEY",
    "OPENAI_ORG_ID",
    "OPENAI_PROJECT_ID",
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "GEMINI_API_KEY",
    "GOOGLE_GENAI_API_VERSION",
  ]
  for (const name of secrets) vi.stubEnv(name, "leaked")
  for (const name of ["OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"]) vi.stubEnv(name, "x-secret: leaked")
  for (const name of ["local", "openai", "anthropic", "google"]) {
    await ask(
      resolveModel(`${name}/m`, {
        env: process.env,
        providers: { [name]: { ...server.provider, headers: { "X-Team": "blue" } } },
      }),
    )
  }
  expect(server.requests.map(({ headers }) => headers["x-team"])).toEqual(["blue", "blue", "blue", "blue"])
  expect(JSON.stringify(server.requests)).not.toMatch(/leaked|authorization|api-key/u)
})

test("a baseUrl may end in a slash, in Gemini's version, or in a query", async () => {
  for (const [api, ending] of [
    ["anthropic", "/"],
    ["google", "/v1beta/"],
    ["openai-chat", "/?api-version=1"],
  ] as const) {
    const { server } = await setUp(api)
    await ask(
      resolveModel("p/m", {
        env: {},
        providers: { p: { ...server.provider, baseUrl: server.provider.baseUrl + ending } },
      }),
    )
    expect(server.requests).toHaveLength(1)
  }
})

test("a model's window comes from its name, unless its provider states one", () => {
  const windowOf = (id: string, providers = {}): number => resolveModel(id, { env: {}, providers }).contextWindowTokens
  expect(
    [
      "anthropic/claude-haiku-4-5",
      "anthropic/claude-sonnet-4-20250514",
      "anthropic/claude-haiku-5-5",
      "openai/gpt-4o",
      "openai/unheard-of",
    ].map((id) => windowOf(id)),
  ).toEqual([200_000, 200_000, 1_000_000, 128_000, 128_000])
  expect(windowOf("openai/gpt-5", { openai: { api: "openai-chat", contextWindow: 5000 } })).toBe(5000)
})

test.each([
  ["gpt-5", "must be written as provider/name"],
  ["openai/", "must be written as provider/name"],
  ["antropic/claude", 'Did you mean "anthropic"?'],
  ["constructor/x", "Add others under providers"],
  ["scripted/other", "scripted/echo"],
])("%s is refused at load", (id, message) => {
  expect(() => resolveModel(id, { env: {} })).toThrow(message)
})

test("a missing SDK is reported at load, with the command that installs it", () => {
  const script = `
    import { registerHooks } from "node:module"
    registerHooks({ resolve: (name, context, next) => next(/^(openai|@anthropic-ai|@google)/.test(name) ? "not-installed" : name, context) })
    const { resolveModel } = await import("@evabus/adapter-models")
    try { resolveModel("google/gemini", { env: {} }) } catch (error) { console.log(error.message) }`
  const output = execFileSync(process.execPath, ["--input-type=module", "-e", script], {
    cwd: import.meta.dirname,
    encoding: "utf8",
  })
  expect(output).toContain("npm install @google/genai")
})

test("every fault in providers is reported at its place, and no value is repeated", () => {
  const problems = checkProviders({
    good: {
      api: "openai-chat",
      baseUrl: "http://127.0.0.1:11434/v1",
      apiKey: "",
      headers: { a: "b" },
      contextWindow: 8192,
    },
    anthropic: { api: "anthropic", apiKey: "secret" },
    typo: { api: "openai-chats", baseURL: "secret" },
    homeless: { api: "openai-chat", apiKey: 5, contextWindow: "8k" },
    odd: { api: "google", baseUrl: "http://me:secret@127.0.0.1", headers: { "a b": "c", d: "secret\nline" } },
    "a/b": null,
  })
  expect(problems.map(({ path }) => path.join("."))).toEqual([
    "typo.baseURL",
    "typo.api",
    "homeless.baseUrl",
    "homeless.apiKey",
    "homeless.contextWindow",
    "odd.baseUrl",
    "odd.headers.a b",
    "odd.headers.d",
    "a/b",
    "a/b",
  ])
  expect(problems[0]?.message).toContain('Did you mean "baseUrl"?')
  expect(JSON.stringify(problems)).not.toContain("secret")
  expect([checkProviders(undefined).length, checkProviders([]).length]).toEqual([0, 1])
})

test("a provider's rate is checked, and goes to each of its models", () => {
  const withRate = (limit: number) =>
    resolveModel("openai/m", {
      env: {},
      providers: { openai: { api: "openai-chat", rate: { limit, per: "1 minute" } } },
    })
  expect(withRate(50).rate).toEqual({ limit: 50, per: "1 minute" })
  expect(() => withRate(0)).toThrow("providers.openai.rate: rate.limit must be a whole number")
})
