import { type EvaError, isEvaError, makeRedact, type Receipt, type Redact } from "@evabus/core"
import { EventLog, type Log, type Unit } from "@evabus/eventbus"
import * as Cause from "effect/Cause"
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type * as Fiber from "effect/Fiber"
import * as FiberSet from "effect/FiberSet"
import * as Random from "effect/Random"
import type * as Scope from "effect/Scope"
import { Rpc } from "../cluster/Rpc.ts"
import type { Delivery } from "../Subscriber.ts"
import { Waits } from "../flow/Waits.ts"
import { Wakeups } from "../delivery/Wakeups.ts"

/** A machine that sleeps, or whose clock is set, does not move a running timer. This bounds how late that makes us. */
export const MaxSleepMillis: Context.Reference<number> = Context.Reference("evabus/MaxSleepMillis", {
  defaultValue: () => 60_000,
})

/** Hides secrets in text that is about to be stored or sent. By default, those of the process's environment. */
export const Redaction: Context.Reference<Redact> = Context.Reference("evabus/Redaction", {
  defaultValue: () => makeRedact(process.env),
})

/**
 * The log, the clock, chance and fibers, for code that runs once for every event and so is plain TypeScript. They all
 * come from Effect's context, so a test can replace any of them.
 */
export interface Host {
  readonly log: Log
  readonly rpc: Rpc
  readonly waits: Waits
  readonly wakeups: Wakeups
  /** Each is told of every attempt that is completed or fails. None may throw. */
  readonly observers: Set<(subscription: string, delivery: Delivery, began: number, error?: EvaError) => void>
  readonly redact: Redact
  now(this: void): number
  /** From 0 to 1. */
  chance(this: void): number
  /** Runs `work` until it ends or the runtime closes. An `EvaError` can only mean that the log has stopped. */
  fork(this: void, work: Effect.Effect<unknown, EvaError>): Fiber.Fiber<void>
  /** Runs an Effect with the runtime's clock and logger, and rejects with its error. */
  run<A>(this: void, work: Effect.Effect<A, unknown>, options?: { readonly signal?: AbortSignal }): Promise<A>
  /** `log.commit`, as a Promise. */
  commit(this: void, unit: Unit): Promise<ReadonlyArray<Receipt>>
  /** Rpc `task` once the clock reads `time`, and gives the function that calls it off. */
  at(this: void, time: number, task: () => void): () => void
}

export const sleepUntil = (time: number): Effect.Effect<void> =>
  Effect.withFiber((fiber) => {
    const left = time - fiber.getRef(Clock.Clock).currentTimeMillisUnsafe()
    return left <= 0
      ? Effect.void
      : Effect.andThen(Effect.sleep(Math.min(left, fiber.getRef(MaxSleepMillis))), sleepUntil(time))
  })

export const makeHost: Effect.Effect<Host, never, EventLog | Scope.Scope> = Effect.gen(function* () {
  const clock = yield* Clock.Clock
  const random = yield* Random.Random
  const run = yield* FiberSet.makeRuntime()
  const fork: Host["fork"] = (work) =>
    run(
      Effect.catchCause(Effect.asVoid(work), (cause) => (Cause.hasDies(cause) ? Effect.logError(cause) : Effect.void)),
    )

  const log = yield* EventLog
  const chance = (): number => random.nextDoubleUnsafe()

  const wakeups = new Wakeups(log, fork)
  log.writer.participants.add(wakeups)

  // Tasks that are due in the same millisecond share a fiber, so an alarm for each event costs little.
  const alarms = new Map<number, { readonly tasks: Set<{ run(): void }>; readonly fiber: Fiber.Fiber<void> }>()
  const alarmAt = (time: number): NonNullable<ReturnType<typeof alarms.get>> => {
    const tasks = new Set<{ run(): void }>()
    // The microtask keeps a task from running inside `at` when its time has passed already.
    const ring = (): void =>
      queueMicrotask(() => {
        if (alarms.get(time) === alarm) alarms.delete(time)
        for (const task of tasks) task.run()
      })
    const alarm = { tasks, fiber: fork(Effect.map(sleepUntil(time), ring)) }
    alarms.set(time, alarm)
    return alarm
  }

  return {
    log,
    rpc: new Rpc(log.peers, fork, chance),
    waits: new Waits(log),
    wakeups,
    observers: new Set(),
    redact: yield* Redaction,
    now: () => clock.currentTimeMillisUnsafe(),
    chance,
    fork,
    run: Effect.runPromiseWith(yield* Effect.context()),
    commit: (unit) =>
      new Promise((resolve, reject) =>
        log.writer.record(unit, (outcome) => (isEvaError(outcome) ? reject(outcome) : resolve(outcome))),
      ),
    at(time, run) {
      const alarm = alarms.get(time) ?? alarmAt(time)
      const task = { run }
      alarm.tasks.add(task)
      return () => {
        if (!alarm.tasks.delete(task) || alarm.tasks.size > 0) return
        if (alarms.get(time) === alarm) alarms.delete(time)
        alarm.fiber.interruptUnsafe()
      }
    },
  }
})
