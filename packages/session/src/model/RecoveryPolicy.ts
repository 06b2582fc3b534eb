import type { Correction, EvaError, Omissions, Recovery, Reduction } from "@evabus/core"
import { afterFailure, type RetryPolicy } from "@evabus/scheduler"

/** What went wrong with a model call. `Failure.ts` tells them apart by an error's kind, never by its words. */
export type Failure = { readonly error: EvaError } &
  /** The provider gave no answer, or told its callers to slow down. */
  (
    | { readonly _tag: "Unavailable" | "Throttled" }
    /** The reply was broken or empty, or the model's own code threw. */
    | { readonly _tag: "Garbled" }
    /** The answer does not fit `outputSchema`. */
    | { readonly _tag: "Misfit"; readonly correction: Correction }
    /** The provider refused the request as too long, or for another reason, or its filter refused the reply. */
    | { readonly _tag: "Overflow" | "Rejected" | "Declined" }
    /** No other request to this model would do better, as with a wrong key. */
    | { readonly _tag: "Hopeless" }
  )

/** What a model is called for. A `check` is a minimal request. The request fits without an `optionalSummary`. */
export type Purpose = "reply" | "summary" | "optionalSummary" | "check"

/** All else that the choice of a recovery depends on. */
export interface Situation {
  readonly now: number
  /** From 0 to 1. */
  readonly chance: number
  readonly retry: RetryPolicy
  /** How long the turn waits out an outage. 0 where a person waits for it. */
  readonly patienceMillis: number
  /** The index of the model that failed, and how many the agent has. */
  readonly model: number
  readonly models: number
  readonly purpose: Purpose
  /** When the newest call began that this model has answered, for any session. */
  readonly answeredAt: number
  readonly endsWithResults: boolean
  /** The reductions that could help with this failure, in order, and what each leaves out. */
  readonly reductions: ReadonlyArray<readonly [Reduction, Omissions]>
}

export type Decision =
  | { readonly _tag: "Wait" | "SampleAgain" | "Check" | "Reduce" | "FallBack"; readonly recovery: Recovery }
  | { readonly _tag: "GiveUp" }

/** The longest time between two tries of a provider that is down, unless it names a longer one. */
export const MAX_PROBE_MILLIS = 15_000

/** Some models take tool results for the end of their turn, and stay silent until the request changes. */
const REMINDER: Correction = {
  text: "Your last reply was empty. The tool calls above have already run, so do not repeat them. Go on, or say what came of them.",
}

/** `before`, with this failure counted. */
const counted = (before: Recovery | undefined, failure: Failure, situation: Situation): Recovery => {
  const { now, model, answeredAt, purpose, endsWithResults } = situation
  const own = before?.model === model ? before : undefined
  const once = (count: number | undefined, happened: boolean): number | undefined =>
    happened ? (count ?? 0) + 1 : count
  const { providerCode } = failure.error
  const wasAnsweredSince = own?.check === "passed" || answeredAt > (own?.failedAt ?? now)
  const emptyReplies = once(own?.emptyReplies, purpose === "reply" && providerCode === "empty_reply")
  // One empty reply is usually chance, so the same request is tried once more first.
  const reminder = endsWithResults && (emptyReplies ?? 0) > 1 ? REMINDER : undefined
  return {
    ...own,
    model,
    spent: before?.spent,
    since: before?.since ?? now,
    failedAt: now,
    until: now,
    failures: (own?.failures ?? 0) + 1,
    singledOut: once(own?.singledOut, failure._tag === "Unavailable" && wasAnsweredSince),
    emptyReplies,
    cutOffSummaries: once(own?.cutOffSummaries, providerCode === "cut_off_summary"),
    correction: failure._tag === "Misfit" ? failure.correction : (own?.correction ?? reminder),
  }
}

/**
 * What follows a failed model call: wait, sample again, try with less, fall back, or give up. A step tries each
 * reduction once for a model and gives each model up once, so only an outage can make it go on, and only for a time.
 */
export const chooseRecovery = (before: Recovery | undefined, failure: Failure, situation: Situation): Decision => {
  const { now, retry, patienceMillis, model, models, purpose } = situation
  const recovery = counted(before, failure, situation)
  const { since, failures, check, reductions: tried = [], singledOut } = recovery
  const reduction = situation.reductions.find(([name]) => !tried.includes(name))
  const isPatient = now - since < patienceMillis
  const backoff = afterFailure({ ...retry, attempts: Infinity }, failures, failure.error, situation.chance)
  const due = now + (backoff._tag === "Retry" ? backoff.delayMillis : 0)
  const afterThrottle = failure._tag === "Throttled" ? due : now

  /** A model that is only down is kept for another round, which begins once the others have failed too. */
  const leaveModel = (isDown: boolean): Decision => {
    const spent = isDown && isPatient ? recovery.spent : [...(recovery.spent ?? []), model]
    const left = Array.from({ length: models }, (_, index) => index).filter((index) => !spent?.includes(index))
    const next = left.find((index) => index > model) ?? left[0]
    if (next === undefined) return { _tag: "GiveUp" }
    const fresh = { model: next, spent, since, failedAt: now, until: now, failures: 0 }
    if (next > model || !isPatient) return { _tag: "FallBack", recovery: fresh }
    const rest = now + Math.max(retry.delayMillis, Math.min(now - since, retry.maxDelayMillis, MAX_PROBE_MILLIS))
    const until = Math.min(next === model ? Math.max(rest, afterThrottle) : rest, since + patienceMillis)
    return { _tag: "Wait", recovery: { ...fresh, until, singledOut: next === model ? singledOut : undefined } }
  }

  const tryWithLess = (): Decision => {
    const next = { ...recovery, failures: 0, until: afterThrottle, check: check && ("confirmed" as const) }
    if (purpose === "optionalSummary")
      return { _tag: "Reduce", recovery: { ...next, check: undefined, skipsSummary: true } }
    if (!reduction) return leaveModel(false)
    return { _tag: "Reduce", recovery: { ...next, reductions: [...tried, reduction[0]], omitted: reduction[1] } }
  }

  switch (failure._tag) {
    case "Hopeless":
      return leaveModel(false)
    case "Overflow":
    case "Declined":
      return tryWithLess()
    case "Rejected":
      // Some hosts reject what their own model has sampled. Nothing is left out until the rejection has come twice.
      return reduction && tried.length === 0 && failures === 1 ? { _tag: "SampleAgain", recovery } : tryWithLess()
    case "Misfit":
      return failures < retry.attempts && tried.length === 0 ? { _tag: "SampleAgain", recovery } : tryWithLess()
    case "Garbled":
    case "Unavailable":
    case "Throttled": {
      const isGarbled = failure._tag === "Garbled"
      const isDown = !isGarbled && (singledOut ?? 0) < retry.attempts
      if (purpose === "check" || due - now > retry.maxDelayMillis) return leaveModel(isDown)
      // A 429 is nearly always about the load, so a turn that can wait leaves nothing out because of one.
      const mayBeOwn = failure._tag !== "Throttled" || !isPatient
      // With nothing to leave out, a check only tells an outage from a request that fails by itself. One is not proof.
      const isInDoubt = failure._tag === "Unavailable" && isPatient && isDown && !reduction && tried.length === 0
      if (isInDoubt && failures >= retry.attempts)
        return { _tag: "Check", recovery: { ...recovery, until: Math.min(due, now + MAX_PROBE_MILLIS), check: "due" } }
      if (mayBeOwn && (check === "passed" || check === "confirmed")) return tryWithLess()
      if (failures < retry.attempts)
        return { _tag: isGarbled ? "SampleAgain" : "Wait", recovery: { ...recovery, until: due } }
      if (isGarbled && purpose === "optionalSummary") return tryWithLess()
      if (!reduction || !mayBeOwn) return leaveModel(isDown)
      // Without the check, the request that happened to come after an outage would be one with less in it.
      return { _tag: "Check", recovery: { ...recovery, until: afterThrottle, check: "due" } }
    }
  }
}
