import type { EvaError } from "@evabus/core"
import type { Failure } from "./RecoveryPolicy.ts"

/** The failure of a model's `generate`. A provider that `hasSpoken` in this call is not down. */
export const failureOf = (error: EvaError, hasSpoken: boolean): Failure => {
  const { kind, retryable, context, providerCode } = error
  if (context?.["overflow"] === true) return { _tag: "Overflow", error }
  if (context?.["final"] === true) return { _tag: "Hopeless", error }
  if (providerCode === "refusal") return { _tag: "Declined", error }
  if (retryable) {
    if (kind === "resource_exhausted") return { _tag: "Throttled", error }
    const hasAnswered = hasSpoken || context?.["badReply"] === true
    return { _tag: !hasAnswered && (kind === "unavailable" || kind === "timeout") ? "Unavailable" : "Garbled", error }
  }
  const isAboutAccount = kind === "unauthenticated" || kind === "resource_exhausted"
  return { _tag: isAboutAccount || providerCode === "malformed_reply" ? "Hopeless" : "Rejected", error }
}
