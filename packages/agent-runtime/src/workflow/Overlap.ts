import { type EvaError, keyOfInstance } from "@evabus/core"
import { writing } from "@evabus/eventbus"
import { deadLetterId, type Delivery } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { cancelDraft, endOf } from "./RunEvents.ts"
import { RunJournal } from "./RunJournal.ts"
import type { RunningWorkflow } from "./Views.ts"

/** What `overlap` says of a run that has not begun. `hasEnded` tells if the run ahead has ended since it was seen. */
export type Admission =
  | { readonly _tag: "Begin" | "Skip" }
  | { readonly _tag: "Wait"; readonly behind: number; readonly hasEnded: () => boolean }

/**
 * Applies `overlap`. The scheduler's unfinished events of a key are that key's live runs, in order, so there is no lock to
 * store. A run waits for the one just before it, and then looks again.
 */
export const admit = Effect.fnUntraced(function* (
  workflow: RunningWorkflow,
  { entry, key, revival }: Delivery,
  journal: RunJournal,
): Effect.fn.Return<Admission, EvaError> {
  const { definition, overlap, subscriptions, journals, log } = workflow
  const { name } = definition
  const { admitted } = journal.run
  if (admitted === (revival ?? 0) || (revival === undefined && journal.hasBegun)) return { _tag: "Begin" }

  const ended = new Set<unknown>()
  const stop = subscriptions.watch({ pattern: endOf(0).pattern, key: keyOfInstance(key) }, ({ id }) => ended.add(id))
  const { before, after } = yield* subscriptions.unfinished.neighbours({ subscription: name, key, seq: entry.seq })
  // A person may have retried this run after a later one began.
  const later =
    revival === undefined || after === undefined
      ? undefined
      : new RunJournal(name, after, yield* journals.readAll(name, after))
  const behind = before ?? (later?.run.admitted === undefined ? undefined : after)
  const [first] = overlap === "replace" && before !== undefined ? yield* log.reader.at([before]) : []
  if (behind === undefined || (overlap === "skip" && revival === undefined)) {
    stop()
    if (behind !== undefined) return { _tag: "Skip" }
    log.writer.record(writing(journal.update({ admitted: revival ?? 0, behind: undefined })))
    return { _tag: "Begin" }
  }

  const message = `The run was replaced by ${deadLetterId(name, entry.seq)}.`
  if (first) log.writer.record((commit) => commit.publish(cancelDraft({ workflow: name, entry: first, key }, message)))
  return { _tag: "Wait", behind, hasEnded: () => (stop(), ended.size > 0) }
})
