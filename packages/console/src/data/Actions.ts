import type { Client } from "@evabus/client"
import { EvaError } from "@evabus/core"
import { useQueryClient } from "@tanstack/react-query"
import { randomId } from "../Route.ts"
import { useEva } from "../SignIn.tsx"
import { keep, recall, useKept } from "./Kept.ts"

/** A second press within this time is taken for the other half of a double click. */
const REPEAT_MILLIS = 700
const MAX_RESULTS = 100
const KEPT = "actions"
const UNKNOWN = "It may or may not have been done. It is safe to try again."

export interface Outcome {
  /** `unknown`: the answer was lost. `accepted`: it has begun, and its end is not known yet. */
  readonly state: "pending" | "accepted" | "done" | "failed" | "unknown"
  readonly text: string
  /** An address that shows more. */
  readonly link?: string | undefined
}

export interface Result extends Outcome {
  /** What the daemon knows it by. */
  readonly id: string
  readonly subject: string
  readonly title: string
  readonly time: number
  readonly isQuiet: boolean
  /** From the press until a further one would count. */
  readonly isBusy: boolean
}

/** Something that a person asks the daemon to do. */
export interface Action {
  /** Such as "Retry mailer:12". */
  readonly title: string
  /** The view itself shows its success, so only a failure is listed. */
  readonly isQuiet?: boolean
  /** Passes `id` on, so that a repeat has no effect. Gives the words for its success, or another outcome. */
  readonly work: (eva: Client, id: string) => Promise<string | Outcome>
  /** Waits for the end of what `work` has only begun. */
  readonly follow?: (eva: Client) => Promise<Outcome>
}

const NONE: ReadonlyArray<Result> = []
const results = (): ReadonlyArray<Result> => recall<ReadonlyArray<Result>>(KEPT) ?? NONE

const amend = (id: string, change: Partial<Result>): void =>
  keep(
    KEPT,
    results().map((result) => (result.id === id ? { ...result, ...change } : result)),
  )

// The page was reloaded while these waited for their answers.
for (const { id, state, isBusy } of results())
  if (isBusy) amend(id, { isBusy: false, ...(state === "pending" && { state: "unknown", text: UNKNOWN }) })

const failure = (thrown: unknown): Outcome => {
  const { kind, message, context } = EvaError.from(thrown)
  // An earlier try of the same call may have got through, whatever became of the last.
  const isUnknown = context?.["outcome"] === "unknown" || kind === "unavailable" || kind === "timeout"
  return isUnknown ? { state: "unknown", text: `${UNKNOWN} ${message}` } : { state: "failed", text: message }
}

/** What this tab has asked for, newest first. */
export const useResults = (): ReadonlyArray<Result> => useKept<ReadonlyArray<Result>>(KEPT) ?? NONE

export interface Acting {
  /** The latest for the subject. It outlasts the component, and a reload. */
  readonly result: Result | undefined
  readonly isBusy: boolean
  /** Resolves with undefined if the press was a repeat. */
  readonly run: (action: Action) => Promise<Outcome | undefined>
}

/**
 * The one way to change anything. A `subject` has one action at a time, and holds all that makes the request differ
 * from another. The same action after a lost answer is sent under the same ID.
 */
export const useAction = (subject: string): Acting => {
  const [eva, queries] = [useEva(), useQueryClient()]
  const result = useResults().find((each) => each.subject === subject)

  const run: Acting["run"] = async ({ title, isQuiet = false, work, follow }) => {
    const last = results().find((each) => each.subject === subject)
    if (last?.isBusy) return undefined
    const id = last?.state === "unknown" && last.title === title ? last.id : randomId()
    const begun: Result = { id, subject, title, isQuiet, time: Date.now(), state: "pending", text: "…", isBusy: true }
    keep(KEPT, [begun, ...results().filter((each) => each.id !== id)].slice(0, MAX_RESULTS))
    const rested = new Promise((resolve) => setTimeout(resolve, REPEAT_MILLIS))

    const given = await work(eva, id).catch(failure)
    const outcome: Outcome = typeof given === "string" ? { state: follow ? "accepted" : "done", text: given } : given
    const settle = (ending: Outcome): void => {
      amend(id, ending)
      void queries.invalidateQueries()
    }
    settle(outcome)
    void rested.then(() => amend(id, { isBusy: false }))
    // If the end cannot be learnt, the result goes on saying that the action has begun.
    if (outcome.state === "accepted") follow?.(eva).then(settle, () => {})
    return outcome
  }
  return { result, isBusy: result?.isBusy ?? false, run }
}

const FOLLOW_MILLIS = { first: 200, longest: 5000 }

/** Asks until `look` has an outcome, also across an outage. */
export const until = async (look: () => Promise<Outcome | undefined>): Promise<Outcome> => {
  for (let pause = FOLLOW_MILLIS.first; ; pause = Math.min(2 * pause, FOLLOW_MILLIS.longest)) {
    await new Promise((resolve) => setTimeout(resolve, pause))
    const outcome = await look().catch((thrown: unknown) => {
      if (!EvaError.from(thrown).retryable) throw thrown
    })
    if (outcome) return outcome
  }
}
