import { type EvaError, makeRedact, type Redact } from "@evabus/core"
import * as Cause from "effect/Cause"
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type * as Fiber from "effect/Fiber"
import * as FiberSet from "effect/FiberSet"
import * as Random from "effect/Random"
import type * as Scope from "effect/Scope"

/** A machine's sleep, or a change of its clock, does not move a running timer. This bounds how late a task then runs. */
export const MaxSleepMillis: Context.Reference<number> = Context.Reference("evabus/MaxSleepMillis", {
  defaultValue: () => 60_000,
})

/** Hides secrets in text that is about to be stored or sent. By default, those of the process's environment. */
export const Redaction: Context.Reference<Redact> = Context.Reference("evabus/Redaction", {
  defaultValue: () => makeRedact(process.env),
})

/**
 * Effect's clock, randomness and fibers as plain functions, for code that runs once for every event and so is not
 * written in Effect. They all come from the context that builds the layer, so a test can replace any of them.
 */
export class Executor extends Context.Service<
  Executor,
  {
    now(this: void): number
    /** From 0 to 1. */
    chance(this: void): number
    /** Runs `work` until it ends or the runtime closes. An `EvaError` can only mean that the log has stopped. */
    fork(this: void, work: Effect.Effect<unknown, EvaError>): Fiber.Fiber<void>
    /** Runs an Effect with the runtime's clock and logger, and rejects with its error. */
    run<A>(this: void, work: Effect.Effect<A, unknown>, options?: { readonly signal?: AbortSignal }): Promise<A>
    /** Calls `task` once the clock reads `time`. Returns the function that cancels the call. */
    at(this: void, time: number, task: () => void): () => void
    /** `at`, for a duration: setting the clock back meanwhile does not delay the call. */
    after(this: void, millis: number, task: () => void): () => void
    readonly redact: Redact
  }
>()("evabus/Executor") {}

/** About 90 random bits. A seed replays them, so they are fit to name things and not to guard them. */
export const randomId = ({ chance }: Pick<Executor["Service"], "chance">): string => {
  const half = (): string =>
    Math.floor(chance() * 36 ** 9)
      .toString(36)
      .padStart(9, "0")
  return half() + half()
}

const monotonicMillis = (clock: Clock.Clock): number => Number(clock.monotonicTimeNanosUnsafe() / 1_000_000n)

/** Sleeps until the clock reads `time`, or the monotonic clock reads `latest`. */
const sleepUntil = (time: number, latest: number): Effect.Effect<void> =>
  Effect.withFiber((fiber) => {
    const clock = fiber.getRef(Clock.Clock)
    const left = Math.min(time - clock.currentTimeMillisUnsafe(), latest - monotonicMillis(clock))
    return left <= 0
      ? Effect.void
      : Effect.andThen(Effect.sleep(Math.min(left, fiber.getRef(MaxSleepMillis))), sleepUntil(time, latest))
  })

interface Alarm {
  readonly latest: number
  readonly tasks: Set<{ run(): void }>
  readonly fiber: Fiber.Fiber<void>
}

export const makeExecutor: Effect.Effect<Executor["Service"], never, Scope.Scope> = Effect.gen(function* () {
  const clock = yield* Clock.Clock
  const random = yield* Random.Random
  const run = yield* FiberSet.makeRuntime()
  const fork: Executor["Service"]["fork"] = (work) =>
    run(
      Effect.catchCause(Effect.asVoid(work), (cause) => (Cause.hasDies(cause) ? Effect.logError(cause) : Effect.void)),
    )

  // Tasks that are due in the same millisecond share a fiber, so an alarm for each event costs little.
  const alarms = new Map<number, Alarm>()
  const alarmAt = (time: number, latest: number): Alarm => {
    const known = alarms.get(time)
    // The two clocks' milliseconds do not begin together.
    if (known && known.latest >= latest - 1 && known.latest <= latest + 1) return known
    const tasks = new Set<{ run(): void }>()
    // The microtask keeps a task from running inside `at` when its time has passed already.
    const ring = (): void =>
      queueMicrotask(() => {
        if (alarms.get(time) === alarm) alarms.delete(time)
        for (const task of tasks) task.run()
      })
    const alarm = { latest, tasks, fiber: fork(Effect.map(sleepUntil(time, latest), ring)) }
    alarms.set(time, alarm)
    return alarm
  }
  const schedule = (time: number, latest: number, call: () => void): (() => void) => {
    const alarm = alarmAt(time, latest)
    const task = { run: call }
    alarm.tasks.add(task)
    return () => {
      if (!alarm.tasks.delete(task) || alarm.tasks.size > 0) return
      if (alarms.get(time) === alarm) alarms.delete(time)
      alarm.fiber.interruptUnsafe()
    }
  }

  return {
    redact: yield* Redaction,
    now: () => clock.currentTimeMillisUnsafe(),
    chance: () => random.nextDoubleUnsafe(),
    fork,
    run: Effect.runPromiseWith(yield* Effect.context()),
    at: (time, task) => schedule(time, Infinity, task),
    // The extra millisecond makes up for rounding down, so that no task runs before its time.
    after: (millis, task) =>
      schedule(clock.currentTimeMillisUnsafe() + millis, monotonicMillis(clock) + millis + 1, task),
  }
})
