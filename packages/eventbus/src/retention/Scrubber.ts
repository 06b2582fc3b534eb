import type { EvaError } from "@evabus/core"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Latch from "effect/Latch"
import type * as Scope from "effect/Scope"
import * as Semaphore from "effect/Semaphore"
import { setTimeout as sleep } from "node:timers/promises"
import type { Log } from "../EventLog.ts"
import { inCommit } from "../store/Table.ts"
import { type Write, writing } from "../write/Commit.ts"
import { mergeJournal } from "./Erasure.ts"

/** Takes the last copies of deleted rows out of a store that is a file. */
export interface Scrubber {
  /** Add these to a commit that deletes something. A scrub follows in the background, after a restart if need be. */
  readonly request: ReadonlyArray<Write>
  /** Scrubs now, and says whether the file is clean. It waits for a bounded time, and the scrub goes on after that. */
  readonly flush: Effect.Effect<boolean>
}

/** What format 3 adds. An older store may hold copies of what was deleted from it, so it begins with a request. */
export const CREATE_SCRUBS: ReadonlyArray<string> = [
  "CREATE TABLE scrubs (requested INTEGER NOT NULL, done INTEGER NOT NULL)",
  "INSERT INTO scrubs SELECT CASE WHEN seq > 0 THEN 1 ELSE 0 END, 0 FROM log_head",
]

const MAX_WAIT_MILLIS = 5000
/** A scrub reads the whole file, so those in the background are spaced to read no more than this on average. */
const MAX_BYTES_PER_MILLI = 50_000
const RETRY_MILLIS = 10_000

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
  const pass = Effect.gen(function* () {
    const [row] = yield* due
    if (!row) return
    if (writer.refusal) yield* writer.refusal
    // The journal holds the earlier values of a deleted entry until it is merged.
    yield* mergeJournal(log)
    storeBytes = yield* scrub
    yield* log.commit(writing(inCommit(update("UPDATE scrubs SET done = ?", row[0]))))
  }).pipe(
    Semaphore.withPermit(passes),
    Effect.as(true),
    Effect.catch(({ message }) =>
      Deferred.isDoneUnsafe(writer.stopped)
        ? Effect.succeed(false)
        : Effect.as(Effect.logWarning(`Deleted rows are not overwritten yet. ${message}`), false),
    ),
  )

  const background = Effect.gen(function* () {
    yield* Effect.andThen(requested.await, requested.close)
    if (yield* pass) return yield* pause(storeBytes / MAX_BYTES_PER_MILLI)
    return yield* Effect.andThen(pause(RETRY_MILLIS), Effect.asVoid(requested.open))
  })
  yield* Effect.forkScoped(Effect.forever(background))

  const bounded = (work: Effect.Effect<boolean>): Effect.Effect<boolean> =>
    Effect.raceFirst(work, Effect.as(pause(MAX_WAIT_MILLIS), false))
  yield* Effect.addFinalizer(() => (writer.refusal ? Effect.void : bounded(Effect.interruptible(pass))))
  return {
    request: [inCommit(Effect.tap(update("UPDATE scrubs SET requested = requested + 1"), requested.open))],
    flush: Effect.flatMap(Effect.forkIn(pass, scope), (fiber) => bounded(Fiber.join(fiber))),
  }
})
