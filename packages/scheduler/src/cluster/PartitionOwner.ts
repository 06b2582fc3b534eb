import type { EvaError } from "@evabus/core"
import { inCommit } from "@evabus/eventbus"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Latch from "effect/Latch"
import type * as Scope from "effect/Scope"
import type { SubscriberGeneration } from "../delivery/Attempt.ts"
import type { Dispatcher } from "../delivery/Dispatcher.ts"
import type { Subscription } from "../delivery/Subscription.ts"
import { storedPauses } from "../operator/Steering.ts"
import type { StoredTimers } from "../time/Timers.ts"

/** How long closing still starts handlers, so that what was just published is handled and a long backlog is not. */
const LAST_CALL_MILLIS = 1000
/** How long closing keeps the partitions for its last commit, so that no other node takes that stop for a crash. */
const LAST_COMMIT_MILLIS = 1000

/** Takes on partitions and gives them up: some as the cluster says, and all when the runtime closes. */
export class PartitionOwner {
  readonly #dispatcher: Dispatcher
  readonly #timers: StoredTimers
  readonly #drainMillis: number
  readonly #resigned = Latch.makeUnsafe()

  constructor(dispatcher: Dispatcher, timers: StoredTimers, drainMillis: number) {
    this.#dispatcher = dispatcher
    this.#timers = timers
    this.#drainMillis = drainMillis
  }

  /** Works on partitions until the scope closes. The others go on undisturbed. */
  readonly hold = (numbers: ReadonlyArray<number>): Effect.Effect<void, EvaError, Scope.Scope> => {
    const dispatcher = this.#dispatcher
    const { commons } = dispatcher
    // Read as it claims, since another node may count on nothing starting in these partitions.
    const heedPauses = Effect.map(storedPauses(commons.host.log), (names) => {
      commons.pausedNames = commons.pausedNames.union(names)
    })
    const take = Effect.suspend(() => commons.partitions.claim(numbers, [inCommit(heedPauses)])).pipe(
      Effect.flatMap((crashed) => dispatcher.adopt(numbers, crashed)),
      dispatcher.regrouping.withPermits(1),
    )
    return Effect.acquireRelease(this.#unlessResigned(take), () => this.#unlessResigned(this.#handOver(numbers)))
  }

  /** Lets what is running finish, for as long as the drain may take, and stops in good order. */
  readonly resign: Effect.Effect<void> = Effect.gen({ self: this }, function* () {
    const { commons } = this.#dispatcher
    const { log, now } = commons.host
    const isStored = (): boolean => log.writer.idle || log.writer.storageError !== undefined
    const began = now()
    const lastCall = began + Math.min(LAST_CALL_MILLIS, this.#drainMillis / 2)
    yield* this.#waitUntil(() => this.#dispatcher.quiet && isStored(), lastCall)
    commons.paused = this.#dispatcher.closing = true
    const subscriptions = this.#atWork()
    this.#timers.stop()
    commons.isolation.drain()
    for (const { subscriber } of subscriptions) subscriber.whenDraining?.()
    const finished = (): boolean =>
      subscriptions.every(({ running, subscriber }) => running === 0 && !subscriber.isBusy?.())
    yield* this.#waitUntil(finished, began + this.#drainMillis)
    for (const { subscriber } of subscriptions) subscriber.whenStopped?.()
    commons.partitions.resign()
    yield* this.#waitUntil(isStored, now() + LAST_COMMIT_MILLIS)
    yield* this.#resigned.open
  })

  /** All that may have attempts under way, on the present code or on what a reload has replaced. */
  #atWork(): Array<Subscription | SubscriberGeneration> {
    return [...this.#dispatcher.subscriptions.values(), ...this.#dispatcher.outgoing]
  }

  #handOver(numbers: ReadonlyArray<number>): Effect.Effect<void, EvaError> {
    return Effect.gen({ self: this }, function* () {
      const { host, partitions } = this.#dispatcher.commons
      for (const number of numbers) partitions.leaving.add(number)
      const attempts = this.#atWork()
        .flatMap(({ mailboxes }) => mailboxes.where((key) => numbers.includes(partitions.of(key))))
        .flatMap(({ attempt }) => attempt ?? [])
      const finished = (): boolean => attempts.every(({ ended }) => ended)

      this.#dispatcher.commons.isolation.drain()
      for (const { subscriber } of this.#atWork()) subscriber.whenDraining?.()
      yield* this.#waitUntil(finished, host.now() + this.#drainMillis)
      if (!finished()) for (const { subscriber } of this.#atWork()) subscriber.whenStopped?.()
      // No fence guards a partition that was given up, so its last writes must all be in before that.
      yield* this.#waitUntil(finished, Infinity)
      yield* host.log.flush
      yield* Effect.yieldNow
      yield* this.#dispatcher.release(numbers)
    })
  }

  /** Runs `work` to its end, which takes as long as the store is away, but does not keep the runtime from closing. */
  #unlessResigned(work: Effect.Effect<void, EvaError>): Effect.Effect<void> {
    return Effect.suspend(() =>
      this.#resigned.isOpen()
        ? Effect.void
        : Effect.raceFirst(Fiber.join(this.#dispatcher.commons.host.fork(work)), this.#resigned.await),
    )
  }

  // Polled by turns of the event loop at first and by real time after, so that it also ends under a test's clock.
  #waitUntil(condition: () => boolean, deadline: number): Effect.Effect<void> {
    const { log, now } = this.#dispatcher.commons.host
    return Effect.gen(function* () {
      for (let turns = 0; !condition() && now() < deadline && !Deferred.isDoneUnsafe(log.writer.stopped); turns++) {
        yield* turns < 100
          ? Effect.yieldNow
          : Effect.callback<void>((resume) => void setTimeout(resume, 5, Effect.void))
      }
    })
  }
}
