import { decodeJson, encodeJson, invalid, type JsonObject } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import type { Model, ModelSettings } from "../model/Model.ts"

const MAX_TEMPERATURE = 2

export const parseTemperature = (value: number): number => {
  if (typeof value === "number" && value >= 0 && value <= MAX_TEMPERATURE) return value
  throw invalid(`temperature must be a number from 0 to ${MAX_TEMPERATURE}.`)
}

export const parseProviderOptions = (options: Readonly<Record<string, JsonObject>>): Record<string, JsonObject> => {
  if (Predicate.isObject(options) && Object.values(options).every(Predicate.isObject))
    return decodeJson(encodeJson("providerOptions", options, Infinity))
  throw invalid(
    'providerOptions must map providers\' names to their options, such as { openai: { service_tier: "flex" } }.',
  )
}

/** Throws for a setting that none of an agent's `models` would be sent. */
export const expectUsed = (settings: ModelSettings, models: ReadonlyArray<Model>): void => {
  if (models.length === 0) return
  const ignored = models.map((model) => model.ignores?.(settings))
  const names = models.map(({ id }) => id).join(", ")
  if (settings.temperature !== undefined && ignored.every((each) => each?.temperature))
    throw invalid(
      `temperature would have no effect, since it is fixed for ${names} with this agent's reasoning. Remove it.`,
    )
  for (const provider of Object.keys(settings.providerOptions ?? {})) {
    if (ignored.every((each) => each?.providerOptions.includes(provider)))
      throw invalid(`providerOptions.${provider} names the provider of none of this agent's models: ${names}.`)
  }
}
