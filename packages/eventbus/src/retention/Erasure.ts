import { EvaError, overlaps, parsePattern, type TopicPattern } from "@evabus/core"
import * as Arr from "effect/Array"
import * as Effect from "effect/Effect"
import type { Entry } from "../Entry.ts"
import type { Log } from "../EventLog.ts"
import { CHOSEN_IDS } from "../store/EventRows.ts"
import { bulk, inCommit, table } from "../store/Table.ts"
import { RUNTIME, scopedId } from "../write/Batch.ts"
import { type Write, writing } from "../write/Commit.ts"

const MAX_ERASED_EVENTS_PER_COMMIT = 1024
/** Past this many topics with a floor of their own, a new one shares the floor of its rule's pattern. */
const MAX_TOPIC_FLOORS = 1000

const floors = table<[pattern: string], [seq: number]>("floors", ["pattern"], ["seq"])
const deleteEvents = bulk(1, (seqs) => `DELETE FROM event_rows WHERE seq IN (${seqs})`)

/** The newest `seq` that retention has deleted of the events that `pattern` matches; 0 if it has deleted none. */
export const floorOf = (log: Log, pattern: TopicPattern): number =>
  log.floors.entries().reduce((floor, [each, seq]) => (seq > floor && overlaps(each, pattern) ? seq : floor), 0)

/** The error for reading `pattern` from `after`, if retention has deleted some of what that would give. */
export const belowFloor = (log: Log, pattern: TopicPattern, after: number): EvaError | undefined => {
  const floor = floorOf(log, pattern)
  if (after >= floor) return undefined
  const message = `Retention has deleted events on ${pattern} up to seq ${floor}. Read after ${floor}, or with no after, read all that is kept.`
  return new EvaError({ kind: "not_found", message, context: { floor } })
}

const raiseFloors = (log: Log, entries: ReadonlyArray<Entry>, rule: TopicPattern): Array<Write> =>
  Array.from(Map.groupBy(entries, ({ topic }) => topic)).flatMap(([topic, group]) => {
    const [own, seq] = [parsePattern(topic), Math.max(...group.map((entry) => entry.seq))]
    const pattern = log.floors.has(own) || log.floors.size < MAX_TOPIC_FLOORS ? own : rule
    if (seq <= (log.floors.get(pattern) ?? 0)) return []
    log.floors.set(pattern, seq)
    return floors.put([pattern], [seq])
  })

/**
 * Deletes events with their chosen IDs, in small commits and in the order given. Retention names its `rule`, and
 * the `writes` that go with the last commit.
 */
export const erase = Effect.fnUntraced(function* (
  log: Log,
  doomed: ReadonlyArray<Entry>,
  retention?: { readonly rule: TopicPattern; readonly writes: ReadonlyArray<Write> },
): Effect.fn.Return<void, EvaError> {
  for (const entries of Arr.chunksOf(doomed, MAX_ERASED_EVENTS_PER_COMMIT)) {
    if (log.writer.refusal) yield* log.writer.refusal
    // An event does not say whose scope its ID is in, and a released ID may be another event's by now.
    const claims = entries.flatMap(({ id, source, seq }) =>
      [source, RUNTIME].map((scope) => ({ id: scopedId(scope, id), seq: String(seq) })),
    )
    const ids = claims.map(({ id }) => id)
    const holders = yield* log.keyValue.read(CHOSEN_IDS, ids, "latest")
    const freed = claims.filter(({ seq }, index) => holders[index] === seq)
    const seqs = entries.map(({ seq }) => seq)
    yield* log.commit(
      writing([
        inCommit(Effect.asVoid(Effect.suspend(() => deleteEvents(log.database, seqs)))),
        ...log.scrubber.request,
        ...freed.map(({ id }) => ({ namespace: CHOSEN_IDS, id, value: null })),
        ...(retention ? raiseFloors(log, entries, retention.rule) : []),
        ...(retention && entries.at(-1) === doomed.at(-1) ? retention.writes : []),
      ]),
    )
    for (const participant of log.writer.participants) participant.afterErase?.(entries)
  }
}, Effect.uninterruptible)

/** Has every dictionary's table hold all that was recorded so far, and the journal none of it. */
export const mergeJournal = (log: Pick<Log, "keyValue" | "commit" | "flush">): Effect.Effect<void, EvaError> =>
  Effect.gen(function* () {
    yield* log.flush
    log.keyValue.mergeNext()
    yield* log.flush
  })
