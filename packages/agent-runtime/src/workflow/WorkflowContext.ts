import { asGiven, EvaError, invalid, type InvokeResponse, parseFields, type RunId } from "@evabus/core"
import * as Clock from "effect/Clock"
import * as Context from "effect/Context"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"
import type { Awaitable, Emit, Invoke, Logger, Services, StepContext, StepWork } from "../define/Actor.ts"
import { expectFunction } from "../define/Checks.ts"
import type { AnyTopic } from "../define/TypedTopic.ts"
import type { MapOptions, UndoableStepOptions, WorkflowContext, WorkflowEffectContext } from "../define/Workflow.ts"
import type { CallOptions } from "../invoke/Calls.ts"
import { awaitUserCode } from "../journal/Origin.ts"
import { LazyStepContext } from "../journal/StepContext.ts"
import { stepEffect } from "../run/ActorContext.ts"
import type { TypedEmitOptions } from "../run/Outbox.ts"
import { settled } from "../run/UserCode.ts"
import { runMap } from "./Maps.ts"
import type { Scope } from "./Scope.ts"
import { type Call, CLOCK_SLEEP } from "./Views.ts"
import type { GivenWaitOptions } from "./calls/Waits.ts"

type StepCode = (step: StepContext) => Awaitable<unknown>
type ItemCode = (item: never, ctx: WorkflowContext, index: number) => unknown

/** The clock of a step's Effect, which is the real one, while that of the code around it is the journal's. */
const RealClock = Context.Reference<Clock.Clock | undefined>("evabus/RealClock", { defaultValue: () => undefined })

/** Has `Effect.sleep`, and so every time-out and schedule, sleep in the journal. */
const withDurableClock = <A, E, R>(ctx: WorkflowContext, work: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> =>
  Effect.withFiber((fiber) => {
    const nanos = (): bigint => BigInt(Math.floor(ctx.now())) * 1_000_000n
    const clock: Clock.Clock = {
      currentTimeMillisUnsafe: ctx.now,
      currentTimeMillis: Effect.sync(ctx.now),
      currentTimeNanosUnsafe: nanos,
      currentTimeNanos: Effect.sync(nanos),
      monotonicTimeNanosUnsafe: nanos,
      monotonicTimeNanos: Effect.sync(nanos),
      sleep: (duration) =>
        Duration.isFinite(duration) ? Effect.orDie(ctx.effect.sleep(CLOCK_SLEEP, duration)) : Effect.never,
    }
    const real = fiber.getRef(RealClock) ?? fiber.getRef(Clock.Clock)
    return work.pipe(Effect.provideService(Clock.Clock, clock), Effect.provideService(RealClock, real))
  })

const withRealClock = <A, E, R>(work: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> =>
  Effect.withFiber((fiber) =>
    Effect.provideService(work, Clock.Clock, fiber.getRef(RealClock) ?? fiber.getRef(Clock.Clock)),
  )

/** Calls a run's or an item's code, which may answer at once, with a Promise or with an Effect. */
export const callCode = async (scope: Scope, code: (ctx: WorkflowContext) => unknown): Promise<unknown> => {
  const ctx = new RunContext(scope)
  scope.isStarting = true
  try {
    const answer = code(ctx)
    // The types of `layerBus` and `createRuntime` have checked that `run` has the services that the Effect needs.
    return Effect.isEffect(answer)
      ? scope.run.workflow.executor.run(withDurableClock(ctx, answer as Effect.Effect<unknown>))
      : awaitUserCode(answer)
  } finally {
    scope.isStarting = false
  }
}

const runStep = (
  scope: Scope,
  call: Call,
  label: string,
  code: StepCode,
  options: UndoableStepOptions<unknown> & { signal?: AbortSignal },
): Promise<unknown> => {
  const { run } = scope
  const { undo, ...rest } = parseFields("A step", options, {
    idempotent: asGiven,
    signal: asGiven,
    undo: (given) => (expectFunction("undo", given), given),
  })
  // A step that can be undone is left to finish, since only then is its outcome known. So is one that cleans up.
  const isLeftAlone = undo !== undefined || scope.hasHeardOfCancellation
  let given: AbortSignal | undefined
  const signal = (): AbortSignal => (given = isLeftAlone ? run.signal : run.interruption)
  const interruptible = async (step: StepContext): Promise<unknown> => {
    const context = new LazyStepContext(() => step.idempotencyKey, signal)
    // It was cut off earlier, or the cancellation came while its start was being stored.
    if (!isLeftAlone && run.cancellation) throw run.cancellation
    try {
      return await settled(run.workflow.executor, code(context), signal)
    } catch (thrown) {
      throw (!isLeftAlone && run.cancellation) || thrown
    }
  }
  // A step may be given its name before `run` returns, or after.
  let hasReturned = false
  let addUndo: (() => void) | undefined
  const result: Promise<unknown> = scope.steps.run(
    label,
    typeof code === "function" ? interruptible : code,
    rest,
    (name) => {
      call.admit(name)
      addUndo = undo && (() => run.undos.add({ scope, name, idempotent: rest.idempotent === true, code: undo }, result))
      if (hasReturned) addUndo?.()
    },
    () => given?.aborted === true && !run.cancellation,
  )
  hasReturned = true
  addUndo?.()
  return result
}

/** A run's `ctx`. Its members are getters, so that each works when destructured. */
class RunContext implements WorkflowContext {
  readonly #scope: Scope

  constructor(scope: Scope) {
    this.#scope = scope
  }

  get runId(): RunId {
    return this.#scope.run.id
  }

  get key(): string | undefined {
    return this.#scope.key || undefined
  }

  get tenant(): string | undefined {
    return this.#scope.run.ref.entry.tenant
  }

  get attempt(): number {
    return this.#scope.run.delivery.attempt
  }

  get services(): Services {
    return this.#scope.run.workflow.generation.program.services
  }

  get signal(): AbortSignal {
    return this.#scope.run.interruption
  }

  get log(): Logger {
    const at =
      (level: keyof Logger): Logger["info"] =>
      (message, fields) => {
        if (!this.#scope.current.isReplaying) this.#scope.run.log[level](message, fields)
      }
    return { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") }
  }

  get now(): () => number {
    return () => this.#scope.current.journal.time
  }

  get emit(): Emit {
    return (topic: string | AnyTopic, payload?: unknown, options?: TypedEmitOptions) => {
      const scope = this.#scope.current
      if (scope.ended) scope.run.onLateCall()
      else if (scope.run.takesEmits || scope.journal.isInStep)
        scope.emits.emit(this.#scope.key, topic, payload, options)
    }
  }

  get step(): WorkflowContext["step"] {
    // The result is checked to be plain JSON, so `undo` gets what the step returned.
    return (name, code, options = {}) =>
      this.#call("step", (scope, call) => runStep(scope, call, name, code, options as never))
  }

  get sleep(): WorkflowContext["sleep"] {
    return (name, until, options) => this.#call("sleep", (scope, call) => scope.waits.sleep(call, name, until, options))
  }

  get waitFor(): WorkflowContext["waitFor"] {
    return (name: string, on: string | AnyTopic, options?: GivenWaitOptions) =>
      this.#call("waitFor", (scope, call) => scope.waits.waitFor(call, name, on, options))
  }

  get invoke(): Invoke {
    return (options: CallOptions, extra?: object) =>
      this.#call("invoke", (scope, call) => scope.invoking.invoke(call, options, extra))
  }

  get cancel(): (requestId: string) => Promise<InvokeResponse> {
    return (requestId) =>
      this.step(`eva:cancel ${requestId}`, () => this.#scope.current.invoking.calls.cancel(requestId), {
        idempotent: true,
      })
  }

  get map(): WorkflowContext["map"] {
    return (name: string, items: ReadonlyArray<unknown>, code: ItemCode, options?: MapOptions) =>
      this.#call("map", (scope, call) => {
        if (typeof code !== "function") throw invalid("A map takes a name, an array and a function.")
        // `code` takes the type of the items.
        return runMap(
          scope,
          call,
          name,
          items,
          (own, item, index) => callCode(own, (ctx) => code(item as never, ctx, index)),
          options,
        )
      })
  }

  get restart(): WorkflowContext["restart"] {
    return (payload) =>
      this.#call("restart", ({ id, run }, call) => {
        if (id !== "") throw invalid("ctx.restart was called in an item of a map. Call it after the map.")
        run.restart(run.workflow.generation.intake.json("The payload", payload))
        return call.withhold()
      })
  }

  get effect(): WorkflowEffectContext {
    const awaited = (start: (signal: AbortSignal) => Promise<unknown>): Effect.Effect<never, EvaError> =>
      // The overloads of `WorkflowEffectContext` state the type.
      Effect.tryPromise({ try: (signal) => start(signal) as Promise<never>, catch: EvaError.from })
    const inContext = (services: Context.Context<never>, result: unknown): unknown =>
      Effect.isEffect(result) ? Effect.provideContext(result, services) : result
    return {
      step: <A, E, R, UndoR>(
        name: string,
        work: StepWork<A, E, R>,
        { undo, ...options }: UndoableStepOptions<A, UndoR> = {},
      ) =>
        withRealClock(
          Effect.contextWith((services: Context.Context<never>) => {
            const withUndo = {
              ...options,
              undo: undo && ((result: never, step: StepContext) => inContext(services, undo(result, step))),
            }
            // The copy of a failure has the fields of the original.
            return stepEffect(this, name, work, withUndo, (thrown) => thrown as never)
          }),
        ),
      sleep: (name, until) => awaited((signal) => this.sleep(name, until, { signal })),
      waitFor: (name: string, on: string | AnyTopic, options?: GivenWaitOptions) =>
        awaited((signal) =>
          this.#call("waitFor", (scope, call) => scope.waits.waitFor(call, name, on, { ...options, signal })),
        ),
      invoke: (request: CallOptions) => awaited((signal) => this.invoke(request, { signal })),
      cancel: (requestId) => awaited(() => this.cancel(requestId)),
      map: (name: string, items: ReadonlyArray<unknown>, code: ItemCode, options?: MapOptions) =>
        Effect.contextWith((services: Context.Context<never>) => {
          const withServices = (item: unknown, ctx: WorkflowContext, index: number): unknown => {
            // `code` takes the type of the items.
            const result = code(item as never, ctx, index)
            return Effect.isEffect(result) ? inContext(services, withDurableClock(ctx, result)) : result
          }
          // `settle` decides only the type of the result.
          return awaited(() => this.map(name, items, withServices, options as never))
        }),
    }
  }

  /** The overloads of `WorkflowContext` state the type of each method's result. */
  #call(method: string, start: (scope: Scope, call: Call) => Promise<unknown>): Promise<never> {
    const scope = this.#scope.current
    return scope.call(method, this.#scope.key, async (call) => start(scope, call)) as Promise<never>
  }
}
