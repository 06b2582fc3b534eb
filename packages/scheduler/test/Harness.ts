import { AgentId, type EvaError, parsePattern, type Status } from "@evabus/core"
import type { Database } from "@evabus/eventbus"
import {
  DEFAULT_LOOP_LIMITS,
  type Delivery,
  type Plan,
  Scheduler,
  type SchedulerServices,
  type Subscriber,
  Subscriptions,
  Timers,
} from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Scope from "effect/Scope"
import * as TestClock from "effect/testing/TestClock"
import { nextTurn, type Process, startProcess } from "../../eventbus/test/Harness.ts"

export const NAME = AgentId.parse("worker")
export const RETRY = { attempts: 3, delayMillis: 1000, maxDelayMillis: 1000 }

/** Time moves in steps of this, which is also the pause before a failed read is tried again. */
export const TICK_MILLIS = 100

/** A subscriber to `/in`, by key. */
export const subscriber = (options: Pick<Subscriber, "run"> & Partial<Subscriber>): Subscriber => ({
  name: NAME,
  interests: [{ pattern: parsePattern("/in") }],
  from: "start",
  ordered: true,
  concurrency: { limit: 100 },
  rate: undefined,
  retry: RETRY,
  onDead: "skip",
  loop: DEFAULT_LOOP_LIMITS,
  keyOf: ({ key = "" }) => key,
  ...options,
})

export const planOf = (subscribers: ReadonlyArray<Subscriber>): Plan => ({
  subscribers,
  schedules: [],
  drainMillis: 0,
  leftovers: () => [],
  stateful: new Set(),
  hasState: () => Effect.succeed(false),
})

export const release = (deliveries: Iterable<Delivery>): void => {
  for (const delivery of Array.from(deliveries)) delivery.end({ _tag: "Release" })
}

export interface Node extends Process<SchedulerServices> {
  readonly subscriptions: Subscriptions["Service"]
  readonly timers: Timers["Service"]
  /** Waits until nothing more happens unless time passes. */
  readonly settle: Effect.Effect<void>
  advance(ticks: number): Effect.Effect<void>
  /** Settles first, and calls off a fault that has not struck. */
  readonly status: Effect.Effect<Status, EvaError>
}

/** Starts a scheduler on the test's store. `prepare` runs before any delivery, and gives the subscribers. */
export const startNode = Effect.fnUntraced(function* (
  prepare: (process: Process<SchedulerServices>) => Effect.Effect<ReadonlyArray<Subscriber>, EvaError>,
): Effect.fn.Return<Node, EvaError, Scope.Scope | Database> {
  const process = yield* startProcess(Scheduler.layer)
  const { log, services, scope } = process
  const [subscriptions, timers] = [Context.get(services, Subscriptions), Context.get(services, Timers)]
  const started = Context.get(services, Scheduler).start(planOf(yield* prepare(process)))
  yield* Scope.provide(started, scope)

  const settle = Effect.gen(function* () {
    for (let [calm, turns] = [0, 1]; calm < 4 && !process.isDead; turns++) {
      if (turns > 2000) throw new Error("The scheduler never comes to rest.")
      if (process.readFailed) {
        process.readFailed = false
        calm = 0
        yield* TestClock.adjust(TICK_MILLIS)
      }
      yield* nextTurn
      calm = !process.readFailed && log.writer.idle && !subscriptions.isLoading() && !timers.firing ? calm + 1 : 0
    }
  })
  const callOffFault = Effect.sync(() => void (process.fault = undefined))
  return Object.assign(process, {
    subscriptions,
    timers,
    settle,
    advance: (ticks: number) => Effect.andThen(TestClock.adjust(ticks * TICK_MILLIS), settle),
    status: settle.pipe(Effect.andThen(callOffFault), Effect.andThen(subscriptions.status)),
  })
})

/** Stops a node in good order, or as a crash does, with no further write. */
export const stopNode = (node: Node, how: "restart" | "crash"): Effect.Effect<void> =>
  Effect.suspend(() => {
    node.fault = undefined
    node.isDead ||= how === "crash"
    return node.stop
  })
