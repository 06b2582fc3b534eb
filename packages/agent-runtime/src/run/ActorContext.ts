import { EvaError, handled, invalid, type InvokeResponse, keyOfInstance } from "@evabus/core"
import type { Draft } from "@evabus/eventbus"
import type { Delivery } from "@evabus/scheduler"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import type {
  ActorContext,
  EffectContext,
  Emit,
  EmitOptions,
  Invoke,
  Logger,
  Services,
  StepContext,
  StepOptions,
  StepWork,
} from "../define/Actor.ts"
import type { AnyTopic } from "../define/TypedTopic.ts"
import type { CallOptions, Calls } from "../invoke/Calls.ts"
import type { Steps } from "../journal/Steps.ts"
import { causeOf, type Outbox } from "./Outbox.ts"

/** The run behind a `ctx`. */
export interface ContextSource {
  readonly delivery: Delivery
  readonly services: Services
  readonly signal: AbortSignal
  readonly log: Logger
  /** When the event was stored, or when the latest step or invocation that the handler was told of ended. */
  readonly time: number
  readonly outbox: Outbox
  readonly steps: Steps
  readonly calls: Calls
  releaseIfWaiting(): void
}

/**
 * Runs `work` as a step, in a fiber that has the caller's services and is interrupted with the caller. `toError` is given
 * what the step threw, where that is not the failure of `work` itself.
 */
export const stepEffect = <A, E, R>(
  ctx: { readonly step: (name: string, run: never, options?: never) => Promise<unknown> },
  name: string,
  work: StepWork<A, E, R>,
  options: StepOptions | undefined,
  toError: (thrown: unknown) => E | EvaError = EvaError.from,
): Effect.Effect<A, E | EvaError, R> =>
  Effect.contextWith((services) =>
    Effect.callback<A, E | EvaError, R>((resume, interruption) => {
      let running: Promise<Exit.Exit<A, E>> | undefined
      let failure: { readonly thrown: unknown; readonly cause: Cause.Cause<E> } | undefined
      const run = async (step: StepContext): Promise<A> => {
        const { idempotencyKey } = step
        const signal = AbortSignal.any([interruption, step.signal])
        const effect = Effect.suspend(() => {
          const given = Effect.isEffect(work) || typeof work !== "function" ? work : work({ idempotencyKey, signal })
          if (Effect.isEffect(given)) return given
          throw invalid("ctx.effect.step takes an Effect, or a function that returns one. For a Promise, use ctx.step.")
        })
        // Started in a microtask, so that `running` is set even if the step's first act interrupts its caller.
        running = Promise.resolve().then(() => Effect.runPromiseExitWith(services)(effect, { signal }))
        const exit = await running
        if (Exit.isSuccess(exit)) return exit.value
        failure = { thrown: Cause.squash(exit.cause), cause: exit.cause }
        throw failure.thrown
      }
      const withSignal = { ...options, signal: interruption }
      // The caller's type has checked that `A` is JSON, and the step gives what `run` gave.
      const answer = ctx.step(name, run as never, withSignal as never) as Promise<A>
      answer.then(
        (value) => resume(Effect.succeed(value)),
        (thrown: unknown) =>
          resume(
            failure && Object.is(failure.thrown, thrown)
              ? Effect.failCause(failure.cause)
              : Effect.fail(toError(thrown)),
          ),
      )
      // An interrupted caller waits for the step's finalizers.
      return Effect.asVoid(Effect.promise(async () => running))
    }),
  )

const workflowsOnly = (method: string) => (): never => {
  throw invalid(
    `ctx.${method} is for workflows, since an actor holds its key until it returns. Use a workflow (defineWorkflow), or keep state and set a timer.`,
  )
}

/** A handler's `ctx`. Its members are getters, so that each works when destructured and costs nothing when unused. */
export class Context implements ActorContext<unknown> {
  state: unknown
  readonly #run: ContextSource
  /** One for each invocation whose Effect was interrupted. Aborting it cancels the invocation. */
  #interrupted: Array<AbortController> | undefined

  constructor(run: ContextSource, state: unknown) {
    this.#run = run
    this.state = state
  }

  get key(): string | undefined {
    return keyOfInstance(this.#run.delivery.key) || undefined
  }

  get tenant(): string | undefined {
    return causeOf(this.#run.delivery).tenant
  }

  get attempt(): number {
    return this.#run.delivery.attempt
  }

  get services(): Services {
    return this.#run.services
  }

  get signal(): AbortSignal {
    return this.#run.signal
  }

  get log(): Logger {
    return this.#run.log
  }

  get emit(): Emit {
    return (topic: string | AnyTopic, payload?: unknown, options?: EmitOptions) =>
      this.#outbox()?.emit(topic, payload, options)
  }

  get timer(): ActorContext["timer"] {
    return {
      set: (name, delay, payload) => this.#outbox()?.setTimer(name, delay, payload),
      cancel: (name) => this.#outbox()?.cancelTimer(name),
    }
  }

  get step(): ActorContext["step"] {
    // The result is checked to be plain JSON, so what is read back is what the step returned.
    return (name, code, options) => handled(this.#run.steps.run(name, code, options)) as Promise<never>
  }

  get invoke(): Invoke {
    return (options: CallOptions, extra?: object) => {
      const answer = handled(this.#run.calls.invoke(options, extra))
      this.#run.releaseIfWaiting()
      // The caller states the type of the output.
      return answer as Promise<never>
    }
  }

  get cancel(): ActorContext["cancel"] {
    const run = this.#run
    // A step, so that the handler hears of its end in the same order on every attempt. It gives what its code gave.
    return (requestId) =>
      handled(
        run.steps.run(`eva:cancel ${requestId}`, () => run.calls.cancel(requestId), { idempotent: true }),
      ) as Promise<InvokeResponse>
  }

  get effect(): EffectContext {
    return {
      step: <A, E, R>(name: string, work: StepWork<A, E, R>, options?: StepOptions) =>
        stepEffect<A, E, R>(this, name, work, options),
      invoke: (request: CallOptions) =>
        Effect.suspend(() => {
          const controller = new AbortController()
          // The caller states the type of the output.
          const answer = (): Promise<never> => this.invoke(request, { signal: controller.signal }) as Promise<never>
          return Effect.onInterrupt(Effect.tryPromise({ try: answer, catch: EvaError.from }), () =>
            Effect.sync(() => (this.#interrupted ??= []).push(controller)),
          )
        }),
      cancel: (requestId) => Effect.tryPromise({ try: () => this.cancel(requestId), catch: EvaError.from }),
    }
  }

  get now(): ActorContext["now"] {
    return () => this.#run.time
  }

  // Not in the type. They tell a handler in JavaScript, or one that was copied from a workflow, what to do.
  get waitFor(): () => never {
    return workflowsOnly("waitFor")
  }

  get sleep(): () => never {
    return workflowsOnly("sleep")
  }

  get map(): () => never {
    return workflowsOnly("map")
  }

  /** For the runtime's own handlers: commits `event` with the start of their next step. */
  static publishWithNextStep(ctx: ActorContext<unknown>, event: Draft): void {
    if (!(#run in ctx)) throw new TypeError("This is not a handler's context.")
    ctx.#run.steps.withNextStart.push(event)
  }

  /** Makes a handler's Effect cancel, when it succeeds, the invocations that it has stopped waiting for. */
  static cancelInterruptedAfter(ctx: Context, result: unknown): unknown {
    if (!Effect.isEffect(result)) return result
    return Effect.map(result, (output) => {
      for (const controller of ctx.#interrupted ?? []) controller.abort()
      return output
    })
  }

  /** Undefined once the attempt has ended. It does not throw, because a throw in a stray callback ends the process. */
  #outbox(): Outbox | undefined {
    if (!this.#run.delivery.ended) return this.#run.outbox
    if (!this.signal.aborted)
      this.log.error("An event or a timer came after its handler had ended, and was not recorded. Await it.")
    return undefined
  }
}
