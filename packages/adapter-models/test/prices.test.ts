import type { Model, Prices } from "@evabus/session"
import { MockLanguageModelV3 } from "ai/test"
import { expect, test } from "vitest"
import { aiSdkModel } from "../src/ai-sdk/index.ts"
import { checkProviders, type ProviderConfig, resolveModel } from "../src/index.ts"

const pricesOf = ({ prices }: Model, input = 1000): Prices | undefined =>
  typeof prices === "function" ? prices({ input, time: Date.UTC(2026, 0) }) : prices

const model = (id: string, providers: Record<string, ProviderConfig> = {}): Model =>
  resolveModel(id, { providers, env: {} })

test("the catalogue prices a vendor's models, with the tier that the input reaches", () => {
  const sonnet = model("anthropic/claude-sonnet-4-5")
  expect(pricesOf(sonnet)).toMatchObject({ input: 3, output: 15, cacheRead: 0.3, cacheWrite: 3.75, search: 10 })
  expect(pricesOf(sonnet, 200_001)).toMatchObject({ input: 6, output: 22.5 })
})

test("a host is known by its address, a deployment by its base model, and an unknown host has no prices", () => {
  const api = "openai-chat"
  const providers = {
    work: { api, baseUrl: "https://work.openai.azure.com/openai/v1", models: { big: { baseModel: "gpt-4o" } } },
    local: { api, baseUrl: "http://127.0.0.1:11434/v1" },
  } as const
  expect(pricesOf(model("work/big", providers))).toMatchObject({ input: 2.5, output: 10 })
  expect(pricesOf(model("local/gpt-4o", providers))).toBeUndefined()
})

test("a provider's prices take the place of the catalogue's, and are checked", () => {
  const prices = { "gpt-4o": { input: 1, output: 2 } }
  expect(pricesOf(model("openai/gpt-4o", { openai: { api: "openai-responses", prices } }))).toEqual(prices["gpt-4o"])
  expect(checkProviders({ openai: { api: "openai-responses", prices: { m: { input: 1 } } } })).toEqual([
    { path: ["openai", "prices", "m"], message: expect.stringContaining("prices.output") },
  ])
})

test.each([
  ["azure.chat", "gpt-4o", 2.5],
  ["gateway", "openai/gpt-4o", 2.5],
  ["amazon-bedrock", "us.anthropic.claude-sonnet-4-5-20250929-v1:0", 3.3],
])("an AI SDK model of %s is priced from the catalogue, unless it is given prices", (provider, modelId, input) => {
  const inner = new MockLanguageModelV3({ provider, modelId })
  expect(pricesOf(aiSdkModel(inner))).toMatchObject({ input })
  expect(pricesOf(aiSdkModel(inner, { prices: { input: 7, output: 8 } }))).toMatchObject({ input: 7 })
})
