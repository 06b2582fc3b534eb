import { EvaError, overlaps, parsePattern, type TopicPattern } from "@evabus/core"
import * as Arr from "effect/Array"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Latch from "effect/Latch"
import type * as Scope from "effect/Scope"
import * as Semaphore from "effect/Semaphore"
import { setTimeout as sleep } from "node:timers/promises"
import type { Entry } from "../Entry.ts"
import type { Log, Scrubber } from "../Log.ts"
import { CHOSEN_IDS } from "../store/EventRows.ts"
import { bulk, inCommit, table } from "../store/Table.ts"
import { RUNTIME, scopedId, senderScope } from "../write/Batch.ts"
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
 * Deletes events with their chosen IDs, in small commits and in the order given. Retention also gives its rule's
 * pattern, so that floors are raised, and `writes` for the last commit.
 */
export const erase = Effect.fnUntraced(function* (
  log: Log,
  doomed: ReadonlyArray<Entry>,
  retention?: { readonly rule: TopicPattern; readonly writes: ReadonlyArray<Write> },
): Effect.fn.Return<void, EvaError> {
  for (const entries of Arr.chunksOf(doomed, MAX_ERASED_EVENTS_PER_COMMIT)) {
    if (log.writer.refusal) yield* log.writer.refusal
    // An event does not store its ID's scope, so both are tried. A released ID may belong to another event by now.
    const claims = entries.flatMap((entry) =>
      [senderScope(entry), RUNTIME].map((scope) => ({ id: scopedId(scope, entry.id), seq: String(entry.seq) })),
    )
    const ids = claims.map(({ id }) => id)
    const holders = yield* log.keyValue.read(CHOSEN_IDS, ids, "latest")
    const freed = claims.filter(({ seq }, index) => holders[index] === seq)
    const seqs = entries.map(({ seq }) => seq)
    yield* log.commit(
      writing([
        inCommit(Effect.asVoid(Effect.suspend(() => deleteEvents(log.database, seqs)))),
        log.unindex(entries),
        ...log.scrubber.request,
        ...freed.map(({ id }) => ({ namespace: CHOSEN_IDS, id, value: null })),
        ...(retention ? raiseFloors(log, entries, retention.rule) : []),
        ...(retention && entries.at(-1) === doomed.at(-1) ? retention.writes : []),
      ]),
    )
    for (const participant of log.writer.participants) participant.afterErase?.(entries)
  }
}, Effect.uninterruptible)

/** Moves all key-value writes that were recorded so far out of the journal and into their tables. */
export const mergeJournal = (log: Pick<Log, "keyValue" | "flush">): Effect.Effect<void, EvaError> =>
  Effect.gen(function* () {
    yield* log.flush
    log.keyValue.mergeNext()
    yield* log.flush
  })

const MAX_SCRUB_WAIT_MILLIS = 5000
/** A scrub reads the whole file, so those in the background are spaced to read no more than this on average. */
const MAX_SCRUBBED_BYTES_PER_MILLI = 50_000
const SCRUB_RETRY_MILLIS = 10_000

/** Real time, since a test's clock may stand still. */
const pause = (millis: number): Effect.Effect<void> =>
  Effect.promise((signal) => sleep(millis, undefined, { signal }).catch(() => {}))

export const makeScrubber = Effect.fnUntraced(function* (
  log: Pick<Log, "database" | "writer" | "keyValue" | "commit" | "flush">,
): Effect.fn.Return<Scrubber, EvaError, Scope.Scope> {
  const { database, writer } = log
  const { scrub } = database
  if (!scrub) return { request: [], flush: Effect.succeed(false) }

  const scope = yield* Effect.scope
  const passes = Semaphore.makeUnsafe(1)
  const due = database.rows<[number]>("SELECT requested FROM scrubs WHERE requested > done")
  const requested = Latch.makeUnsafe((yield* due).length > 0)
  const update = (sql: string, ...values: Array<number>): Effect.Effect<void, EvaError> =>
    Effect.asVoid(Effect.suspend(() => database.rows(sql, values)))

  let storeBytes = 0
  /** A reader may stay for weeks, so the same reason is logged once. */
  let obstacle: string | undefined
  const pass = Effect.gen(function* () {
    const [row] = yield* due
    if (!row) return
    if (writer.refusal) yield* writer.refusal
    // The journal holds the earlier values of a deleted entry until it is merged.
    yield* mergeJournal(log)
    storeBytes = yield* scrub
    obstacle = undefined
    yield* log.commit(writing(inCommit(update("UPDATE scrubs SET done = ?", row[0]))))
  }).pipe(
    Semaphore.withPermit(passes),
    Effect.as(true),
    Effect.catch(({ message }) =>
      Deferred.isDoneUnsafe(writer.stopped) || message === obstacle
        ? Effect.succeed(false)
        : Effect.as(Effect.logWarning(`Deleted rows are not overwritten yet. ${(obstacle = message)}`), false),
    ),
  )

  const background = Effect.gen(function* () {
    yield* Effect.andThen(requested.await, requested.close)
    // The commit that asks for the scrub is still under way.
    yield* Effect.ignore(log.flush)
    if (yield* pass) return yield* pause(storeBytes / MAX_SCRUBBED_BYTES_PER_MILLI)
    return yield* Effect.andThen(pause(SCRUB_RETRY_MILLIS), Effect.asVoid(requested.open))
  })
  yield* Effect.forkScoped(Effect.forever(background))

  const bounded = (work: Effect.Effect<boolean>): Effect.Effect<boolean> =>
    Effect.raceFirst(work, Effect.as(pause(MAX_SCRUB_WAIT_MILLIS), false))
  yield* Effect.addFinalizer(() => (writer.refusal ? Effect.void : bounded(Effect.interruptible(pass))))
  return {
    request: [inCommit(Effect.tap(update("UPDATE scrubs SET requested = requested + 1"), requested.open))],
    flush: Effect.flatMap(Effect.forkIn(pass, scope), (fiber) => bounded(Fiber.join(fiber))),
  }
})
