import { handled } from "@evabus/core"
import type { Draft } from "@evabus/eventbus"
import type { ActorContext, Emit, EmitOptions, Invoke, Logger, Services } from "../define/Actor.ts"
import type { CallOptions } from "../invoke/Calls.ts"
import type { Run } from "./Run.ts"
import { makeLogger } from "./UserCode.ts"
import type { Outbox } from "./Outbox.ts"
import type { AnyTopic } from "../define/TypedTopic.ts"

/** A handler's `ctx`. Its members are getters, so that each works when destructured and costs nothing when unused. */
export class Context implements ActorContext<unknown> {
  state: unknown
  readonly #run: Run

  constructor(run: Run, state: unknown) {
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
    return this.#run.stage.kernel.program.services
  }

  get signal(): AbortSignal {
    return this.#run.signal
  }

  get log(): Logger {
    const { stage, actor, entry } = this.#run
    return makeLogger(stage.kernel.host, { actor, event: entry.id, ...(this.key !== undefined && { key: this.key }) })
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
    // The caller states the type of the output.
    return (options: CallOptions, extra?: object) => handled(this.#run.invoke(options, extra)) as Promise<never>
  }

  get cancel(): ActorContext["cancel"] {
    return (requestId) => handled(this.#run.cancel(requestId))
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
    if (!this.#run.ended) return this.#run.outbox
    if (!this.signal.aborted)
      this.log.error("An event or a timer came after its handler had ended, and was not recorded. Await it.")
    return undefined
  }
}
