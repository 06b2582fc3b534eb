import type { EvaError } from "@evabus/core"
import { inCommit, type Log } from "@evabus/eventbus"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Latch from "effect/Latch"
import type * as Scope from "effect/Scope"
import type { Dispatcher } from "../delivery/Dispatcher.ts"
import { storedPauses } from "../operator/Pauses.ts"
import type { Executor } from "../time/Executor.ts"
import type { StoredTimers } from "../time/Timers.ts"

/** How long closing still starts handlers, so that what was just published is handled and a long backlog is not. */
const LAST_STARTS_MILLIS = 1000
/** How long closing keeps the partitions for its last commit, so that no other node takes that stop for a crash. */
const LAST_COMMIT_MILLIS = 1000

interface PartitionOwner {
  /** Works on these partitions until the scope closes, and then hands them over. Other partitions are not disturbed. */
  hold(this: void, numbers: ReadonlyArray<number>): Effect.Effect<void, EvaError, Scope.Scope>
  /** Lets running handlers finish, for up to `drainMillis`, and records a clean stop. */
  readonly shutDown: Effect.Effect<void>
}

/** Takes partitions and gives them up: some as the cluster says, and all when the runtime closes. */
export const makePartitionOwner = (
  log: Log,
  { now, fork }: Executor["Service"],
  dispatcher: Dispatcher,
  timers: StoredTimers,
  drainMillis: number,
): PartitionOwner => {
  const { partitions, isolation } = dispatcher
  const hasShutDown = Latch.makeUnsafe()

  // It polls by turns of the event loop at first and by real time after, so that it also ends under a test's clock.
  const waitUntil = Effect.fnUntraced(function* (condition: () => boolean, deadline: number) {
    for (let turns = 0; !condition() && now() < deadline && !Deferred.isDoneUnsafe(log.writer.stopped); turns++)
      yield* turns < 100 ? Effect.yieldNow : Effect.callback<void>((resume) => void setTimeout(resume, 5, Effect.void))
  })

  /** `work` takes as long as the store is unreachable, and must not keep the runtime from closing. */
  const untilShutDown = (work: Effect.Effect<void, EvaError>): Effect.Effect<void> =>
    Effect.suspend(() =>
      hasShutDown.isOpen() ? Effect.void : Effect.raceFirst(Fiber.join(fork(work)), hasShutDown.await),
    )

  const take = Effect.fnUntraced(function* (numbers: ReadonlyArray<number>) {
    // Read in the claim's commit, since another node may rely on a paused subscription not starting in these partitions.
    const readPauses = Effect.map(storedPauses(log), (names) => {
      dispatcher.paused = dispatcher.paused.union(names)
    })
    yield* dispatcher.adopt(numbers, yield* partitions.claim(numbers, [inCommit(readPauses)]))
  })

  const handOver = Effect.fnUntraced(function* (numbers: ReadonlyArray<number>) {
    for (const number of numbers) partitions.leaving.add(number)
    const attempts = dispatcher
      .atWork()
      .flatMap(({ mailboxes }) => mailboxes.where((key) => numbers.includes(partitions.of(key))))
      .flatMap(({ attempt }) => attempt ?? [])
    const finished = (): boolean => attempts.every(({ ended }) => ended)

    isolation.drain()
    dispatcher.retryPermits()
    for (const { subscriber } of dispatcher.atWork()) subscriber.whenDraining?.()
    yield* waitUntil(finished, now() + drainMillis)
    if (!finished()) for (const { subscriber } of dispatcher.atWork()) subscriber.whenStopped?.()
    // No fence guards a partition that was given up, so its last writes must all be committed before that.
    yield* waitUntil(finished, Infinity)
    yield* log.flush
    yield* Effect.yieldNow
    yield* dispatcher.loadLock.withPermit(dispatcher.release(numbers))
  })

  const shutDown = Effect.gen(function* () {
    const isStored = (): boolean => log.writer.idle || log.writer.storageError !== undefined
    const began = now()
    yield* waitUntil(() => dispatcher.quiet && isStored(), began + Math.min(LAST_STARTS_MILLIS, drainMillis / 2))
    dispatcher.phase = "closing"
    const atWork = dispatcher.atWork()
    timers.stop()
    isolation.drain()
    dispatcher.retryPermits()
    for (const { subscriber } of atWork) subscriber.whenDraining?.()
    const finished = (): boolean => atWork.every(({ running, subscriber }) => running === 0 && !subscriber.isBusy?.())
    yield* waitUntil(finished, began + drainMillis)
    for (const { subscriber } of atWork) subscriber.whenStopped?.()
    partitions.recordCleanStop()
    yield* waitUntil(isStored, now() + LAST_COMMIT_MILLIS)
    yield* hasShutDown.open
  })

  const hold: PartitionOwner["hold"] = (numbers) =>
    Effect.acquireRelease(
      untilShutDown(dispatcher.loadLock.withPermit(dispatcher.storedWakes.adopt(take(numbers)))),
      () => untilShutDown(handOver(numbers)),
    )
  return { hold, shutDown }
}
