import { EvaError, quote } from "@evabus/core"
import { type Change, type Write, writing } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { JournalRows, Journals } from "./Journals.ts"

export const outcomeUnknown = (names: ReadonlyArray<string>): EvaError => {
  const message =
    `Outcome unknown: step ${names.map(quote).join(", ")} was cut off, and may or may not have had its effect. ` +
    "Find out, then drop this dead letter, or retry it and let the step run again."
  return new EvaError({ kind: "internal", message, context: { outcomeUnknown: names } })
}

/**
 * The error and the writes of a dead letter whose run has these journals. The error names each step that is not
 * idempotent and was cut off, in this attempt or an earlier one. Those steps are struck out, so that a retry runs them. One
 * that returns later still records its result. `isAborting`: the steps that are running are about to be aborted.
 */
export const withCutOffSteps = (
  error: EvaError,
  journals: Iterable<JournalRows>,
  isAborting = false,
): readonly [EvaError, ReadonlyArray<Write>] => {
  const [names, writes] = [new Array<string>(), new Array<Write>()]
  for (const rows of error.context?.["outcomeUnknown"] ? [] : journals) {
    const { scope } = rows.run
    for (const [name, { entry }] of rows.byName) {
      if (entry._tag !== "Step" || entry.ended || entry.idempotent || rows.refused?.has(name)) continue
      const running = rows.running.get(name)
      const isInterrupted = running?.call.signal?.aborted ?? !running
      if (running && !(isInterrupted || isAborting || running.attempt.isAborted || running.call.wasAborted?.()))
        continue
      // The runtime's own scopes begin with a control character.
      names.push(scope < " " ? name : `${scope}/${name}`)
      // It may have lost a race, which a retry must find on record.
      const wasOvertaken = isInterrupted && entry.after !== undefined && hasEndingAfter(rows, entry.after)
      if (!wasOvertaken) writes.push(rows.remove(name))
    }
  }
  if (names.length === 0) return [error, writes]
  const message = `${error.message} ${outcomeUnknown(names).message}`
  return [new EvaError({ ...error.toJSON(), message, context: { ...error.context, outcome: "unknown" } }), writes]
}

/** The same for an event that keeps killing the process, whose dead letter no attempt makes. */
export const explainCrashes = (
  journals: Journals["Service"],
  actor: string,
  seq: number,
  error: EvaError,
): Effect.Effect<readonly [EvaError, Change], EvaError> =>
  journals.readAll(actor, seq).pipe(
    Effect.map((scopes) => withCutOffSteps(error, scopes.values())),
    // A journal that cannot be decoded must not keep the event from becoming a dead letter.
    Effect.catchDefect((defect) => Effect.as(Effect.logError(defect), [error, []] as const)),
    Effect.map(([named, writes]) => [named, writing(writes)]),
  )

const hasEndingAfter = (rows: JournalRows, order: number): boolean =>
  rows.byName.values().some(({ entry }) => (entry.ended?.order ?? 0) > order)
