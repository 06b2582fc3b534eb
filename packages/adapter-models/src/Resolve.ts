import { missingPeer, type Peer } from "@evabus/agent-runtime"
import { EvaError, invalid, quote } from "@evabus/core"
import type { Model } from "@evabus/session"
import { adapt } from "./Adapt.ts"
import { cataloguePrices } from "./Catalogue.ts"
import { classify } from "./Errors.ts"
import { bodyOptions } from "./ProviderOptions.ts"
import {
  type Api,
  type Endpoint,
  endpointOf,
  type Env,
  fitsInHeader,
  type ProviderConfig,
  type Target,
} from "./Providers.ts"
import { quirksOf, takesTemperature } from "./Quirks.ts"
import { echoModel } from "./Scripted.ts"
import type { Connect } from "./Transport.ts"

export interface ResolveOptions {
  readonly providers?: Readonly<Record<string, ProviderConfig>> | undefined
  readonly env: Env
}

const apis: Record<Api, { readonly sdk: Peer; load(): Promise<{ connect: Connect }> }> = {
  anthropic: { sdk: "@anthropic-ai/sdk", load: () => import("./Anthropic.ts") },
  "openai-responses": { sdk: "openai", load: () => import("./OpenAiResponses.ts") },
  "openai-chat": { sdk: "openai", load: () => import("./OpenAiChat.ts") },
  google: { sdk: "@google/genai", load: () => import("./Google.ts") },
}

const diagnoseKey = (id: string, { apiKey, needsKey, keySource }: Endpoint): string | undefined => {
  if (apiKey === undefined) return needsKey ? `${id} needs an API key. Set ${keySource}.` : undefined
  return fitsInHeader(apiKey) ? undefined : `${keySource} holds a line break or another character that no API key has.`
}

const load = async (target: Target): Promise<Model["generate"]> => (await apis[target.api].load()).connect(target)

/** One request to the provider, which fails only with an EvaError. */
const attempt = (target: Target): Model["generate"] => {
  let connected: Promise<Model["generate"]> | undefined
  return async (request, call) => {
    try {
      const generate = await (connected ??= load(target))
      return await generate(request, call)
    } catch (thrown) {
      if (!call.signal.aborted) throw classify(target, thrown)
      throw new EvaError({ kind: "cancelled", message: `The call to ${target.id} was cancelled.` })
    }
  }
}

/**
 * The model that `provider/name` stands for. It throws for an unknown provider or a missing SDK. The SDK is imported,
 * and the key is needed, only at the first `generate`.
 */
export const resolveModel = (id: string, { providers = {}, env }: ResolveOptions): Model => {
  const [, provider, name] = /^([^/\s]+)\/(\S(?:.*\S)?)$/u.exec(id) ?? []
  if (provider === undefined || name === undefined) {
    throw invalid(`The model ${quote(id)} must be written as provider/name, such as "anthropic/claude-sonnet-5-5".`)
  }
  if (provider === "scripted") {
    if (name === "echo") return echoModel()
    throw invalid(`The only built-in scripted model is "scripted/echo". Make others with scriptedModel().`)
  }
  const endpoint = endpointOf(provider, providers, env)
  const missing = missingPeer(apis[endpoint.api].sdk, id)
  if (missing) throw new EvaError({ kind: "unsupported", message: missing })
  const { baseModel = name, contextWindow = endpoint.contextWindow } = endpoint.models.get(name) ?? {}
  const quirks = quirksOf(baseModel, new URL(endpoint.baseUrl).hostname)
  const target: Target = { ...endpoint, id, name, quirks }
  const keyProblem = diagnoseKey(id, endpoint)
  const generate = adapt(attempt(target), quirks)
  return {
    id,
    problem: keyProblem,
    contextWindowTokens: contextWindow ?? quirks.contextWindowTokens,
    rate: endpoint.rate,
    maxOutputTokens: endpoint.api === "anthropic" ? quirks.maxOutputTokens : undefined,
    prices:
      endpoint.prices.get(name) ??
      endpoint.prices.get(baseModel) ??
      cataloguePrices([
        { name: baseModel, providerApiUrl: endpoint.baseUrl },
        { name: baseModel, providerId: provider },
      ]),
    searchesWeb: endpoint.api !== "openai-chat",
    ignores(settings) {
      bodyOptions(settings, target)
      const others = Object.keys(settings.providerOptions ?? {}).filter((key) => key !== provider)
      return { temperature: !takesTemperature(settings.reasoning, quirks), providerOptions: others }
    },
    generate: keyProblem
      ? () => Promise.reject(new EvaError({ kind: "unauthenticated", message: keyProblem }))
      : generate,
  }
}
