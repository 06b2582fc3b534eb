import { covers, decodeJson, type EvaError, keyOfInstance, type TopicPattern } from "@evabus/core"
import { type Entry, EventLog } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { EntryOfKind } from "../journal/Entry.ts"
import type { Needs, Retain } from "../run/StoredData.ts"

const WAITS = `SELECT actor, seq, entry FROM journal_entries WHERE entry LIKE '{"_tag":"Wait"%'`

const lower = <Key>(all: Map<Key, number>, key: Key, seq: number): void =>
  void all.set(key, Math.min(seq, all.get(key) ?? seq))

/**
 * A run may still wait for any event that came after its own. Kept are those with its key or an item's, and those on a
 * topic where a run of its workflow waits, or has waited, for another key.
 */
export const retainForWorkflows: Retain = Effect.fnUntraced(function* ({
  backlog,
}: Needs): Effect.fn.Return<(entry: Entry) => boolean, EvaError, EventLog> {
  const { events, waitingOnDisk, positions, head } = backlog
  if (waitingOnDisk.size === 0) return () => false
  const runs = events.filter(({ subscription }) => waitingOnDisk.has(subscription))
  const keys = new Map(runs.map(({ subscription, seq, mailbox }) => [`${subscription} ${seq}`, keyOfInstance(mailbox)]))
  const seqs = new Set(runs.map(({ seq }) => seq))
  // Each with the `seq` past which its events are kept.
  const [byKey, byWorkflow, byPattern] = [
    new Map<string, number>(),
    new Map<string, number>(),
    new Map<TopicPattern, number>(),
  ]
  for (const { subscription, seq, mailbox } of runs) {
    lower(byKey, keyOfInstance(mailbox), seq)
    lower(byWorkflow, subscription, seq)
  }
  const itemOf = (key = ""): number => Number(/:(\d+)(?:\.\d+)?\//u.exec(key)?.[1])
  for (const [actor, seq, text] of yield* (yield* EventLog).database.rows<[string, number, string]>(WAITS)) {
    const { pattern, key } = decodeJson<EntryOfKind<"Wait">>(text).condition
    const oldest = byWorkflow.get(actor)
    if (oldest !== undefined && key !== keys.get(`${actor} ${seq}`) && itemOf(key) !== seq)
      lower(byPattern, pattern, oldest)
  }
  // The keys of the runs that are still in the log are not known.
  const unread = Math.min(head, ...Array.from(waitingOnDisk, (name) => positions.get(name)?.given ?? head))
  return ({ seq, key = "", topic }) =>
    seq > unread ||
    seq > (byKey.get(key) ?? Infinity) ||
    seqs.has(itemOf(key)) ||
    byPattern.entries().some(([pattern, oldest]) => seq > oldest && covers(pattern, topic))
})
