import { invalid } from "@evabus/core"
import type { ModelSettings } from "@evabus/session"
import type { JsonObject } from "./Json.ts"
import type { Target } from "./Providers.ts"

/** evabus could not read the reply, or record what the model saw, if an option replaced one of these. */
const OWN_FIELDS = ["model", "messages", "input", "contents", "tools", "stream"]

/** What an agent's `providerOptions` add to the body of a request to `target`. */
export const bodyOptions = ({ providerOptions = {} }: ModelSettings, target: Target): JsonObject => {
  const provider = target.id.slice(0, target.id.indexOf("/"))
  const options = (Object.hasOwn(providerOptions, provider) && providerOptions[provider]) || {}
  const taken = OWN_FIELDS.find((name) => Object.hasOwn(options, name))
  if (taken) throw invalid(`providerOptions.${provider} cannot set ${taken}, which evabus writes itself.`)
  return options
}
