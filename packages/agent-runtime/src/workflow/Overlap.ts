import { decodeJson, type EvaError, instanceKey, keyOfInstance, TOPICS } from "@evabus/core"
import { type Entry, retryStorage, writing } from "@evabus/eventbus"
import { deadLetterId, type Delivery, type Neighbours } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { cancelDraft, endsWithKey, type RunEnded } from "./RunEvents.ts"
import { RunJournal } from "./RunJournal.ts"
import type { RunningWorkflow } from "./Views.ts"

/** What `overlap` says of a run that has not begun. `hasEnded` tells if the run ahead has ended since it was seen. */
export type Admission =
  | { readonly _tag: "Begin" | "Skip" }
  | { readonly _tag: "Wait"; readonly behind: number; readonly hasEnded: () => boolean }

const MAX_KNOWN_ENDS = 1024

const admittedUnder = (
  { definition: { name }, journals }: RunningWorkflow,
  seq: number,
): Effect.Effect<number | undefined, EvaError> =>
  Effect.map(journals.readAll(name, seq), (scopes) => new RunJournal(name, seq, scopes).run.admitted)

/** The later run of a key that has begun, if one has. Only runs that were retried can be waiting ahead of it. */
const laterLiveRun = Effect.fnUntraced(function* (
  workflow: RunningWorkflow,
  key: string,
  { after, revival }: Neighbours,
): Effect.fn.Return<number | undefined, EvaError> {
  while (after !== undefined) {
    // What a run was admitted under before it failed says nothing of its retry.
    if ((yield* admittedUnder(workflow, after)) === (revival ?? 0)) return after
    if (revival === undefined) break
    ;({ after, revival } = yield* workflow.subscriptions.unfinished.neighbours({
      subscription: workflow.definition.name,
      key,
      seq: after,
    }))
  }
  return undefined
})

/** If an earlier run of the key was live when the event `seq` was stored and has ended since, the `seq` of that end. */
const endOfEarlierRun = Effect.fnUntraced(function* (
  { definition: { name, isShared }, log, lastEnds }: RunningWorkflow,
  key: string,
  seq: number,
): Effect.fn.Return<number | undefined, EvaError> {
  const known = lastEnds.get(key)
  if (known && known.run < seq && seq < known.end) return known.end
  const where = (entry: Entry): boolean =>
    entry.topic.startsWith(`${TOPICS.run}${name}/`) &&
    !entry.topic.endsWith("/skipped") &&
    instanceKey(isShared ? undefined : entry.tenant, entry.key ?? "") === key
  const { head } = log.writer
  for (let after = seq; after < head;) {
    const { entries, through } = yield* retryStorage(
      log.reader.page(after, { key: keyOfInstance(key) || undefined, where }),
    )
    const ends = entries.map(({ json, seq: end }) => ({ run: decodeJson<RunEnded>(json).seq, end }))
    const found = ends.find(({ run }) => run < seq)
    if (found) {
      if (lastEnds.size >= MAX_KNOWN_ENDS) lastEnds.clear()
      lastEnds.set(key, found)
      return found.end
    }
    after = through
    if (after < head) yield* Effect.yieldNow
  }
  return undefined
})

/** `skip` goes by when an event was stored, since that may be long before its run gets a place. */
const isSkipped = Effect.fnUntraced(function* (
  workflow: RunningWorkflow,
  key: string,
  seq: number,
  before: number | undefined,
): Effect.fn.Return<boolean, EvaError> {
  if (before === undefined) return (yield* endOfEarlierRun(workflow, key, seq)) !== undefined
  if ((yield* admittedUnder(workflow, before)) !== undefined) return true
  // The run ahead does not count if it is going to be skipped for one that had ended before this event.
  return ((yield* endOfEarlierRun(workflow, key, before)) ?? Infinity) > seq
})

/**
 * Applies `overlap`. The scheduler's unfinished events of a key are that key's live runs, in order, so there is no lock to
 * store. A run waits for the one just before it, and then looks again.
 */
export const admit = Effect.fnUntraced(function* (
  workflow: RunningWorkflow,
  { entry, key, revival }: Delivery,
  journal: RunJournal,
): Effect.fn.Return<Admission, EvaError> {
  const { definition, overlap, subscriptions, log } = workflow
  const { name } = definition
  const { admitted } = journal.run
  if (admitted === (revival ?? 0) || (revival === undefined && journal.hasBegun)) return { _tag: "Begin" }

  let hasEnded = false
  const stop = subscriptions.watch(endsWithKey(keyOfInstance(key)), () => (hasEnded = true))
  const next = yield* subscriptions.unfinished.neighbours({ subscription: name, key, seq: entry.seq })
  const { before } = next
  // A person may have retried this run after a later one began.
  const behind = before ?? (revival === undefined ? undefined : yield* laterLiveRun(workflow, key, next))
  const [first] = overlap === "replace" && before !== undefined ? yield* log.reader.at([before]) : []
  const maySkip = overlap === "skip" && revival === undefined
  if (behind === undefined || maySkip) {
    stop()
    if (maySkip && (yield* isSkipped(workflow, key, entry.seq, before))) return { _tag: "Skip" }
    log.writer.record(writing(journal.update({ admitted: revival ?? 0, behind: undefined })))
    return { _tag: "Begin" }
  }

  const message = `The run was replaced by ${deadLetterId(name, entry.seq)}.`
  if (first) log.writer.record((commit) => commit.publish(cancelDraft({ workflow: name, entry: first, key }, message)))
  return { _tag: "Wait", behind, hasEnded: () => (stop(), hasEnded) }
})
