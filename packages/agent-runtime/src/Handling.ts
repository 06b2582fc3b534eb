import { EvaError } from "@evabus/core"
import { type Entry, patiently, type Write } from "@evabus/eventbus"
import type { Delivery } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import { Context } from "./ActorContext.ts"
import { Answering } from "./Answering.ts"
import { type AskOptions, Asking, chainThrough } from "./Asking.ts"
import { requestFor } from "./Request.ts"
import { type KernelService, settled } from "./Kernel.ts"
import { type Author, Outbox, sourceOf, timerId, timerName } from "./Outbox.ts"
import type { States } from "./States.ts"
import { endedError, operationId, type RunningSteps, Steps } from "./Steps.ts"
import { ARMED_TIMERS, forgetSteps } from "./Tables.ts"

/** An actor at work: what all of its attempts share. */
export interface Stage {
  readonly kernel: KernelService
  readonly resident: Author["resident"]
  readonly states: States | undefined
  readonly timeoutMillis: number | undefined
  readonly runningSteps: RunningSteps
  /** The attempts that did not finish in the instant that they began. */
  readonly underWay: Set<Handling>
  call(entry: Entry, ctx: Context): unknown
  /** The error to record for what a handler threw. */
  explain(entry: Entry, thrown: unknown): EvaError
}

const stopping = new EvaError({ kind: "unavailable", message: "The runtime is stopping." })

/** One run of an actor's handler: load its state, call it, and record the outcome, or the failure, once. */
export class Handling {
  readonly stage: Stage
  readonly delivery: Delivery
  #answering: Answering | undefined
  #outbox: Outbox | undefined
  #steps: Steps | undefined
  #asking: Asking | undefined
  #invoking = 0
  #controller: AbortController | undefined
  #cancelTimeout: (() => void) | undefined
  /** The write that marks the timer being handled as spent. */
  #disarm: Write | undefined

  constructor(stage: Stage, delivery: Delivery) {
    this.stage = stage
    this.delivery = delivery
  }

  get actor(): string {
    return this.stage.resident.name
  }

  get entry(): Entry {
    return this.delivery.entry
  }

  get ended(): boolean {
    return this.delivery.ended
  }

  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal
  }

  get outbox(): Outbox {
    return (this.#outbox ??= new Outbox(this.stage.kernel, this.#author()))
  }

  get steps(): Steps {
    return (this.#steps ??= new Steps(this.stage.kernel, this, this.stage.runningSteps))
  }

  start(): void {
    const { entry, stage } = this
    const checks = entry.note === undefined ? undefined : this.#checks()
    if (checks) stage.kernel.host.fork(Effect.map(checks, () => queueMicrotask(() => this.#load())))
    else this.#load()
    if (!this.ended) stage.underWay.add(this)
  }

  async invoke(options: AskOptions): Promise<unknown> {
    if (this.ended) throw endedError()
    const { kernel } = this.stage
    const operation = operationId(this.actor, this.entry, "invoke")
    this.#asking ??= new Asking(kernel, this.#author(), operation, chainThrough(this.actor, this.delivery))
    const waits = options?.replyTo === undefined ? 1 : 0
    this.#invoking += waits
    this.pause()
    try {
      if (this.ended) throw stopping
      return await kernel.run(this.#asking.invoke(options, this.delivery), { signal: this.signal })
    } finally {
      this.#invoking -= waits
    }
  }

  /** Ends the attempt with `error`, though its handler may still be running. Whatever that does later is refused. */
  abandon(error: EvaError, writes?: ReadonlyArray<Write>): void {
    this.#interrupt(error, () => this.delivery.fail(error, writes))
  }

  /** Gives the event back if all it does is wait for another, which a draining runtime will not start. */
  pause(): void {
    if (this.#invoking > 0 && !this.#steps?.underWay) this.stop()
  }

  /** Gives the event back, if it is draining. */
  stop(): void {
    if (this.delivery.draining) this.#interrupt(stopping, () => this.delivery.release())
  }

  /** What must be looked up first for a request or a timer, either of which may have become void in the mailbox. */
  #checks(): Effect.Effect<void, EvaError> | undefined {
    const { delivery, entry, actor, stage } = this
    const skip = (): void => delivery.complete({ writes: [forgetSteps(actor, entry.seq)] })
    const request = requestFor(actor, entry)
    if (request) {
      this.#answering = new Answering(stage.kernel, request, delivery)
      return this.#answering.begin((error) =>
        error.kind === "cancelled" ? this.#interrupt(error, skip) : this.abandon(error),
      )
    }

    const name = entry.target && timerName(entry)
    if (name === undefined) return undefined
    const id = timerId(actor, name, entry.key ?? "")
    this.#disarm = { dictionary: ARMED_TIMERS, id, value: null }
    return Effect.map(patiently(stage.kernel.host.log.dictionaries.read(ARMED_TIMERS, [id], "latest")), ([token]) => {
      if (token !== entry.note) this.#interrupt(endedError(), skip)
    })
  }

  #load(): void {
    const { states } = this.stage
    if (states) states.load(this.delivery.key, (stored) => this.#call(stored))
    else this.#call(null)
  }

  #call(stored: string | null): void {
    if (this.ended) return
    const { kernel, states, timeoutMillis } = this.stage
    try {
      const ctx = new Context(this, states?.decode(stored))
      const answer = this.stage.call(this.entry, ctx)
      if (!Predicate.isPromiseLike(answer) && !Effect.isEffect(answer)) return this.#succeed(ctx, stored, answer)

      settled(kernel, answer, () => this.signal).then(
        (output) => this.#succeed(ctx, stored, output),
        (thrown: unknown) => this.#fail(thrown),
      )
      if (timeoutMillis === undefined || this.ended) return
      const message = `${this.actor} took longer than its timeout of ${timeoutMillis} ms.`
      this.#cancelTimeout = kernel.host.at(kernel.host.now() + timeoutMillis, () =>
        this.abandon(new EvaError({ kind: "timeout", message })),
      )
    } catch (thrown) {
      this.#fail(thrown)
    }
  }

  #succeed(ctx: Context, stored: string | null, output: unknown): void {
    if (this.ended) return
    const { delivery, stage } = this
    try {
      if (!stage.states && ctx.state !== undefined) {
        throw new EvaError({
          kind: "invalid_argument",
          message: `${this.actor} set ctx.state, but declares no initial state.`,
        })
      }
      const state = stage.states?.save(delivery.key, stored, ctx.state)
      const answer = this.#answering?.prepare(output, sourceOf(stage.resident))

      // Nothing below can throw, so the outcome is recorded whole.
      const { events, writes } = this.#outbox?.seal() ?? { events: [], writes: [] }
      if (this.#disarm) writes.unshift(this.#disarm)
      if (state) writes.push(state)
      if (this.#steps) writes.push(forgetSteps(this.actor, this.entry.seq))
      const response = answer?.()
      this.#tidy()
      delivery.complete(
        response
          ? { events: [...events, ...response.events], writes: [...writes, ...response.writes] }
          : { events, writes },
      )
    } catch (thrown) {
      this.#fail(thrown)
    }
  }

  #fail(thrown: unknown): void {
    if (this.ended) return
    this.#tidy()
    this.delivery.fail(this.stage.explain(this.entry, thrown))
  }

  #interrupt(reason: EvaError, end: () => void): void {
    if (this.ended) return
    this.#tidy()
    end()
    ;(this.#controller ??= new AbortController()).abort(reason)
  }

  #tidy(): void {
    this.#cancelTimeout?.()
    this.#answering?.end()
    this.stage.underWay.delete(this)
  }

  #author(): Author {
    return { resident: this.stage.resident, cause: this.entry, key: this.delivery.key, token: this.entry.seq }
  }
}
