import { asGiven, EvaError, expectText, ifGiven, invalid, parseCount, parseFields } from "@evabus/core"
import { type Model, parsePrices, type Prices } from "@evabus/session"
import { type LanguageModel, wrapLanguageModel } from "ai"
import * as Predicate from "effect/Predicate"
import { adapt } from "../Adapt.ts"
import { cataloguePrices, type Listing } from "../Catalogue.ts"
import type { ModelConfig } from "../Providers.ts"
import { quirksOf, takesTemperature } from "../Quirks.ts"
import { toEvaError } from "./Failure.ts"
import { callOptions } from "./Prompt.ts"
import { readReply } from "./Reply.ts"

export interface AiSdkModelOptions extends ModelConfig {
  /** `provider/name`, as events show it. Defaults to the model's own. Give one to tell two regions or accounts apart. */
  readonly id?: string | undefined
  readonly rate?: Model["rate"]
  /** They take the place of the catalogue's. */
  readonly prices?: Prices | undefined
}

/** The AI SDK names a provider like "azure.chat". Its gateway names the vendor in front of the model. */
const listingsOf = (provider: string, name: string): Array<Listing> => {
  const [vendor = "", ...rest] = name.split("/")
  const [host = ""] = provider.split(".")
  if (host === "gateway") return [{ providerId: vendor, name: rest.join("/") }]
  return [{ providerId: host === "vertex" ? "google" : host, name }]
}

/** Makes a language model of the AI SDK, such as `bedrock("...")`, an agent's `model` or `fallback`. */
export const aiSdkModel = (model: Exclude<LanguageModel, string>, options: AiSdkModelOptions = {}): Model => {
  if (!Predicate.hasProperty(model, "doStream") || !Predicate.hasProperty(model, "modelId"))
    throw invalid(`aiSdkModel takes a language model of the AI SDK, such as bedrock("<name>") or gateway("<name>").`)
  const { id, baseModel, contextWindow, rate, prices } = parseFields("The second argument of aiSdkModel", options, {
    id(given) {
      if (given === undefined || (typeof given === "string" && /^[^/\s]+\/\S/u.test(given)))
        return given ?? `${model.provider}/${model.modelId}`
      throw invalid(`id must be written as provider/name, such as "bedrock-eu/claude".`)
    },
    baseModel: ifGiven((name: string) => (expectText("baseModel", name), name)),
    contextWindow: ifGiven((tokens: number) => parseCount("contextWindow", tokens)),
    // The agent that is given the model checks it.
    rate: asGiven<Model["rate"]>,
    prices: ifGiven(parsePrices),
  })
  const quirks = quirksOf(baseModel ?? model.modelId)
  // This brings a provider that was written for an older AI SDK up to the current interface.
  const current = wrapLanguageModel({ model, middleware: [] })
  const translate = callOptions(model.provider, quirks)

  const attempt: Model["generate"] = async (request, call) => {
    try {
      const { stream } = await current.doStream({ ...translate(request), abortSignal: call.signal })
      return await readReply(stream, call)
    } catch (thrown) {
      if (!call.signal.aborted) throw toEvaError(id, thrown)
      throw new EvaError({ kind: "cancelled", message: `The call to ${id} was cancelled.` })
    }
  }
  return {
    id,
    contextWindowTokens: contextWindow ?? quirks.contextWindowTokens,
    rate,
    prices: prices ?? cataloguePrices(listingsOf(model.provider, baseModel ?? model.modelId)),
    ignores: ({ reasoning }) => ({ temperature: !takesTemperature(reasoning, quirks), providerOptions: [] }),
    generate: adapt(attempt, quirks),
  }
}
