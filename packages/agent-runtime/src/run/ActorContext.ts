import { handled } from "@evabus/core"
import type { Draft } from "@evabus/eventbus"
import type { Delivery } from "@evabus/scheduler"
import type { ActorContext, Emit, EmitOptions, Invoke, Logger, Services } from "../define/Actor.ts"
import type { AnyTopic } from "../define/TypedTopic.ts"
import type { CallOptions, Calls } from "../invoke/Calls.ts"
import type { Steps } from "../journal/Steps.ts"
import type { Outbox } from "./Outbox.ts"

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

/** A handler's `ctx`. Its members are getters, so that each works when destructured and costs nothing when unused. */
export class Context implements ActorContext<unknown> {
  state: unknown
  readonly #run: ContextSource

  constructor(run: ContextSource, state: unknown) {
    this.#run = run
    this.state = state
  }

  get key(): string | undefined {
    return this.#run.delivery.key || undefined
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
    return (requestId) => handled(this.#run.calls.cancel(requestId))
  }

  get now(): ActorContext["now"] {
    return () => this.#run.time
  }

  /** For the runtime's own handlers: commits `event` with the start of their next step. */
  static publishWithNextStep(ctx: ActorContext<unknown>, event: Draft): void {
    if (!(#run in ctx)) throw new TypeError("This is not a handler's context.")
    ctx.#run.steps.withNextStart.push(event)
  }

  /** Nothing once the attempt has ended. Throwing instead, from a stray callback, would take the process down. */
  #outbox(): Outbox | undefined {
    if (!this.#run.delivery.ended) return this.#run.outbox
    if (!this.signal.aborted)
      this.log.error("An event or a timer came after its handler had ended, and was not recorded. Await it.")
    return undefined
  }
}
