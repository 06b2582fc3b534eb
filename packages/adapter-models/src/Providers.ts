import { parseRate } from "@evabus/agent-runtime"
import { didYouMean, EvaError, fieldNames, invalid, quote, unknownKeys } from "@evabus/core"
import { type Model, parsePrices, type Prices } from "@evabus/session"
import * as Predicate from "effect/Predicate"
import type { Quirks } from "./Quirks.ts"

const APIS = ["anthropic", "openai-responses", "openai-chat", "google"] as const
export type Api = (typeof APIS)[number]

/** What a model is, where its name does not say. */
export interface ModelConfig {
  /** The vendor's name for the model behind a deployment or an alias, such as `gpt-5.5`. */
  readonly baseModel?: string | undefined
  /** In tokens. */
  readonly contextWindow?: number | undefined
}

/** One entry of `providers` in eva.yaml. */
export interface ProviderConfig {
  readonly api: Api
  /** Required, except for `anthropic`, `openai` and `google`. */
  readonly baseUrl?: string | undefined
  readonly apiKey?: string | undefined
  readonly headers?: Readonly<Record<string, string>> | undefined
  /** In tokens, for every model of this provider. */
  readonly contextWindow?: number | undefined
  /** How many model calls it takes, across all agents. */
  readonly rate?: Model["rate"]
  /** By the name that requests carry. A model need not be listed. */
  readonly models?: Readonly<Record<string, ModelConfig>> | undefined
  /** By the same names. They take the place of the catalogue's. */
  readonly prices?: Readonly<Record<string, Prices>> | undefined
}

export interface ProviderProblem {
  /** From the provider's name down. */
  readonly path: Array<string | number>
  readonly message: string
}

export type Env = Readonly<Record<string, string | undefined>>

/** A provider with its defaults and variables filled in. */
export interface Endpoint {
  readonly api: Api
  readonly baseUrl: string
  readonly apiKey: string | undefined
  /** Where the user sets the key, for messages. */
  readonly keySource: string
  readonly needsKey: boolean
  readonly headers: Readonly<Record<string, string>>
  readonly contextWindow: number | undefined
  readonly rate: Model["rate"]
  readonly models: ReadonlyMap<string, ModelConfig>
  readonly prices: ReadonlyMap<string, Prices>
}

interface Vendor {
  /** The first is the default. */
  readonly apis: readonly [Api, ...Array<Api>]
  readonly baseUrl: string
  readonly baseUrlVariable: string
  /** The first one that is set wins. */
  readonly keyVariables: ReadonlyArray<string>
  readonly headerVariables?: Readonly<Record<string, string>>
}

const vendors = new Map<string, Vendor>([
  [
    "anthropic",
    {
      apis: ["anthropic"],
      baseUrl: "https://api.anthropic.com",
      baseUrlVariable: "ANTHROPIC_BASE_URL",
      keyVariables: ["ANTHROPIC_API_KEY"],
    },
  ],
  [
    "openai",
    {
      apis: ["openai-responses", "openai-chat"],
      baseUrl: "https://api.openai.com/v1",
      baseUrlVariable: "OPENAI_BASE_URL",
      keyVariables: ["OPENAI_API_KEY"],
      headerVariables: { "openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID" },
    },
  ],
  [
    "google",
    {
      apis: ["google"],
      baseUrl: "https://generativelanguage.googleapis.com",
      baseUrlVariable: "GOOGLE_GEMINI_BASE_URL",
      keyVariables: ["GOOGLE_API_KEY", "GEMINI_API_KEY"],
    },
  ],
])

const OPTIONS = fieldNames<ProviderConfig>({
  api: true,
  baseUrl: true,
  apiKey: true,
  headers: true,
  contextWindow: true,
  rate: true,
  models: true,
  prices: true,
})
const MODEL_OPTIONS = fieldNames<ModelConfig>({ baseModel: true, contextWindow: true })
const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/u

export const fitsInHeader = (value: string): boolean => /^[ -~]*$/u.test(value.trim())

// No message here repeats a value: any of them may hold a secret.
const diagnoseUrl = (value: unknown, api: unknown): string | undefined => {
  const url = typeof value === "string" ? URL.parse(value) : null
  if (url?.protocol !== "http:" && url?.protocol !== "https:")
    return "must be a URL that starts with http:// or https://."
  if (url.username || url.password) return "must not hold a user name or password. Use apiKey or headers."
  if (url.search && (api === "anthropic" || api === "google")) return `must not have a query, with api ${api}.`
  return undefined
}

type Diagnosis = Generator<[path: Array<string>, message: string]>

function* diagnoseWindow(path: Array<string>, tokens: unknown): Diagnosis {
  if (tokens !== undefined && !(Number.isSafeInteger(tokens) && Number(tokens) >= 1))
    yield [[...path, "contextWindow"], "contextWindow must be a whole number of tokens, at least 1."]
}

function* diagnoseModels(models: unknown = {}): Diagnosis {
  if (!Predicate.isObject(models)) return yield [["models"], "models must map models' names to what they are."]
  for (const [name, model] of Object.entries(models)) {
    const path = ["models", name]
    if (!Predicate.isObject(model)) {
      yield [path, "a model must be an object, such as { baseModel: gpt-5.5 }."]
      continue
    }
    for (const message of unknownKeys("option", model, MODEL_OPTIONS)) yield [path, message]
    const { baseModel = name, contextWindow } = model
    if (typeof baseModel !== "string" || baseModel === "")
      yield [[...path, "baseModel"], "baseModel must be a model's name."]
    yield* diagnoseWindow(path, contextWindow)
  }
}

function* diagnosePrices(prices: unknown = {}): Diagnosis {
  if (!Predicate.isObject(prices)) return yield [["prices"], "prices must map models' names to { input, output }."]
  for (const [name, given] of Object.entries(prices)) {
    try {
      // `parsePrices` checks whatever it is given.
      parsePrices(given as Prices)
    } catch (error) {
      yield [["prices", name], EvaError.from(error).message]
    }
  }
}

function* diagnose(name: string, config: unknown): Diagnosis {
  if (!/^[\w.-]+$/u.test(name)) yield [[], `a provider's name has only letters, digits, "_", "." and "-".`]
  if (name === "scripted") yield [[], `the name "scripted" is reserved.`]
  if (!Predicate.isObject(config)) return yield [[], "a provider must be an object with api and baseUrl."]
  for (const key of Object.keys(config)) {
    for (const message of unknownKeys("option", { [key]: true }, OPTIONS)) yield [[key], message]
  }
  const { api, baseUrl, apiKey, headers, contextWindow } = config
  const known = APIS.find((candidate) => candidate === api)
  if (!known) {
    yield [["api"], `api must be one of ${APIS.join(", ")}.${typeof api === "string" ? didYouMean(api, APIS) : ""}`]
  }
  if (baseUrl !== undefined) {
    const problem = diagnoseUrl(baseUrl, api)
    if (problem) yield [["baseUrl"], `baseUrl ${problem}`]
  } else if (known && !vendors.get(name)?.apis.includes(known)) {
    // A default would send this provider's key and prompts to the vendor whose API it imitates.
    yield [["baseUrl"], `baseUrl is required, such as "http://127.0.0.1:11434/v1".`]
  }
  if (apiKey !== undefined && typeof apiKey !== "string") yield [["apiKey"], "apiKey must be a string."]
  yield* diagnoseWindow([], contextWindow)
  try {
    // `parseRate` checks whatever it is given.
    parseRate(config["rate"] as Model["rate"])
  } catch (error) {
    yield [["rate"], EvaError.from(error).message]
  }
  yield* diagnoseModels(config["models"])
  yield* diagnosePrices(config["prices"])
  if (headers === undefined) return
  if (!Predicate.isObject(headers)) return yield [["headers"], "headers must map names to values."]
  for (const [header, value] of Object.entries(headers)) {
    if (!HEADER_NAME.test(header)) yield [["headers", header], "this is not a legal name for a header."]
    if (typeof value !== "string" || !fitsInHeader(value)) {
      yield [["headers", header], "a header's value must be a string: one line of ASCII."]
    }
  }
}

/** Everything that is wrong with the `providers` of eva.yaml. */
export const checkProviders = (providers: unknown): Array<ProviderProblem> => {
  if (providers === undefined) return []
  if (!Predicate.isObject(providers)) return [{ path: [], message: "providers must map names to providers." }]
  return Object.entries(providers).flatMap(([name, config]) =>
    Array.from(diagnose(name, config), ([path, message]) => ({ path: [name, ...path], message })),
  )
}

const configured = (name: string, config: ProviderConfig, baseUrl: string): Endpoint => ({
  api: config.api,
  baseUrl,
  apiKey: config.apiKey?.trim() || undefined,
  keySource: `providers.${name}.apiKey`,
  needsKey: false,
  headers: config.headers ?? {},
  contextWindow: config.contextWindow,
  rate: config.rate,
  models: new Map(Object.entries(config.models ?? {})),
  prices: new Map(Object.entries(config.prices ?? {})),
})

const builtIn = (name: string, vendor: Vendor, config: ProviderConfig, env: Env): Endpoint => {
  const read = (variable: string): string | undefined => env[variable]?.trim() || undefined
  const baseUrl = read(vendor.baseUrlVariable) ?? vendor.baseUrl
  const problem = diagnoseUrl(baseUrl, config.api)
  if (problem) throw invalid(`${vendor.baseUrlVariable} ${problem}`)
  const own = configured(name, config, baseUrl)
  const variable = vendor.keyVariables.find(read)
  const headers = Object.entries(vendor.headerVariables ?? {}).flatMap(([header, source]) => {
    const value = read(source)
    return value === undefined ? [] : [[header, value] as const]
  })
  return {
    ...own,
    ...(own.apiKey === undefined && {
      apiKey: variable && read(variable),
      keySource: variable ?? vendor.keyVariables.join(" or "),
    }),
    needsKey: true,
    headers: { ...Object.fromEntries(headers), ...own.headers },
  }
}

/** A provider that has its own `baseUrl` takes nothing from `env`, whatever its name. */
export const endpointOf = (name: string, providers: Readonly<Record<string, ProviderConfig>>, env: Env): Endpoint => {
  const config = Object.hasOwn(providers, name) ? providers[name] : undefined
  const [problem] = config === undefined ? [] : checkProviders({ [name]: config })
  if (problem) throw invalid(`providers.${problem.path.join(".")}: ${problem.message}`)
  if (config?.baseUrl !== undefined) return configured(name, config, config.baseUrl)
  const vendor = vendors.get(name)
  if (vendor) return builtIn(name, vendor, config ?? { api: vendor.apis[0] }, env)
  const known = [...new Set([...vendors.keys(), "scripted", ...Object.keys(providers)])]
  const hint = didYouMean(name, known) || ` Known: ${known.join(", ")}. Add others under providers in eva.yaml.`
  throw invalid(`Unknown model provider ${quote(name)}.${hint}`)
}

/** One model at one provider. */
export interface Target extends Endpoint {
  readonly id: string
  /** The ID without its provider. */
  readonly name: string
  readonly quirks: Quirks
}
