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

const sleepUntil = (time: number): Effect.Effect<void> =>
  Effect.withFiber((fiber) => {
    const left = time - fiber.getRef(Clock.Clock).currentTimeMillisUnsafe()
    return left <= 0
      ? Effect.void
      : Effect.andThen(Effect.sleep(Math.min(left, fiber.getRef(MaxSleepMillis))), sleepUntil(time))
  })

export const makeExecutor: Effect.Effect<Executor["Service"], never, Scope.Scope> = Effect.gen(function* () {
  const clock = yield* Clock.Clock
  const random = yield* Random.Random
  const run = yield* FiberSet.makeRuntime()
  const fork: Executor["Service"]["fork"] = (work) =>
    run(
      Effect.catchCause(Effect.asVoid(work), (cause) => (Cause.hasDies(cause) ? Effect.logError(cause) : Effect.void)),
    )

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
    redact: yield* Redaction,
    now: () => clock.currentTimeMillisUnsafe(),
    chance: () => random.nextDoubleUnsafe(),
    fork,
    run: Effect.runPromiseWith(yield* Effect.context()),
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
