import { EvaError, type InvokeResponse } from "@evabus/core"
import type { Entry, Write } from "@evabus/eventbus"
import type { Delivery } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import { Answering } from "../invoke/Answering.ts"
import { type CallOptions, Calls } from "../invoke/Calls.ts"
import { requestFor } from "../invoke/Request.ts"
import { operationId } from "../journal/Entry.ts"
import { endedError, Journal } from "../journal/Journal.ts"
import { Steps } from "../journal/Steps.ts"
import type { KernelService } from "../Kernel.ts"
import { Context } from "./ActorContext.ts"
import { type Firing, timerId, timerName } from "./NamedTimers.ts"
import { type Author, Outbox, sourceOf } from "./Outbox.ts"
import type { States } from "./States.ts"
import { settled } from "./UserCode.ts"

/** An actor at work: what all of its attempts share. */
export interface Stage {
  readonly kernel: KernelService
  readonly definition: Author["definition"]
  readonly states: States | undefined
  readonly timeoutMillis: number | undefined
  /** The attempts that did not finish in the instant that they began. */
  readonly underWay: Set<Run>
  call(entry: Entry, ctx: Context): unknown
  /** The error to record for what a handler threw. */
  explain(entry: Entry, thrown: unknown): EvaError
}

const stopping = new EvaError({ kind: "unavailable", message: "The runtime is stopping." })

/** One run of an actor's handler: load its state, call it, and record the outcome, or the failure, once. */
export class Run {
  readonly stage: Stage
  readonly delivery: Delivery
  #answering: Answering | undefined
  #outbox: Outbox | undefined
  #steps: Steps | undefined
  #calls: Calls | undefined
  #journal: Journal | undefined
  #controller: AbortController | undefined
  #cancelTimeout: (() => void) | undefined
  #firing: Firing | undefined

  constructor(stage: Stage, delivery: Delivery) {
    this.stage = stage
    this.delivery = delivery
  }

  get actor(): string {
    return this.stage.definition.name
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
    return (this.#steps ??= new Steps(this.stage.kernel, this.#opened(), (name) =>
      operationId(this.delivery.firstName, this.entry, name),
    ))
  }

  /** When the event was stored, or when the latest step or invocation that the handler was told of ended. */
  get time(): number {
    return this.#journal?.time ?? this.entry.time
  }

  start(): void {
    const { entry, stage } = this
    const checks = entry.note === undefined ? undefined : this.#checks()
    if (checks) stage.kernel.host.fork(Effect.map(checks, () => queueMicrotask(() => this.#load())))
    else this.#load()
    if (!this.ended) stage.underWay.add(this)
  }

  invoke(options: CallOptions, extra?: { readonly signal?: AbortSignal }): Promise<unknown> {
    const answer = this.#calling().invoke(options, extra)
    this.pause()
    return answer
  }

  cancel(requestId: string): Promise<InvokeResponse> {
    return this.#calling().cancel(requestId)
  }

  /** Ends the attempt with `error`, though its handler may still be running. Whatever that does later is refused. */
  abandon(error: EvaError, writes?: ReadonlyArray<Write>): void {
    this.#interrupt(error, () => this.delivery.fail(error, writes))
  }

  /** Gives the event back if all it does is wait for another, which a draining runtime will not start. */
  pause(): void {
    if (this.#calls?.awaiting && !this.#steps?.underWay) this.stop()
  }

  /** Gives the event back, if it is draining. */
  stop(): void {
    if (this.delivery.draining) this.#interrupt(stopping, () => this.delivery.release())
  }

  /** What must be looked up first for a request or a timer, either of which may have become void in the mailbox. */
  #checks(): Effect.Effect<void, EvaError> | undefined {
    const { delivery, entry, actor, stage } = this
    const skip = (): void => delivery.complete({ writes: [this.#forgetJournal()] })
    const request = requestFor(actor, entry)
    if (request) {
      this.#answering = new Answering(stage.kernel, request, delivery)
      return this.#answering.begin((error) =>
        error.kind === "cancelled" ? this.#interrupt(error, skip) : this.abandon(error),
      )
    }

    const name = timerName(entry)
    if (name === undefined) return undefined
    this.#firing = stage.kernel.namedTimers.firing(timerId(actor, name, entry.key ?? ""), entry)
    return Effect.map(this.#firing.isCurrent, (isCurrent) => {
      if (!isCurrent) this.#interrupt(endedError(), skip)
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

      settled(kernel.host, answer, () => this.signal).then(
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
      const answer = this.#answering?.prepare(output, sourceOf(stage.definition))

      // Nothing below can throw, so the outcome is recorded whole.
      const { events, writes } = this.#outbox?.seal() ?? { events: [], writes: [] }
      if (this.#firing) writes.push(...this.#firing.spend())
      if (state) writes.push(state)
      if (this.#journal || delivery.mayHaveRun) writes.push(this.#forgetJournal())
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
    this.#firing?.end()
    this.#calls?.end()
    this.stage.underWay.delete(this)
  }

  #opened(): Journal {
    const { actor, entry, delivery, stage } = this
    const run = { actor, seq: entry.seq, scope: "", time: entry.time, mayHaveRun: delivery.mayHaveRun }
    return (this.#journal ??= new Journal(stage.kernel.host, stage.kernel.journals, run, this))
  }

  #calling(): Calls {
    const { entry, delivery } = this
    return (this.#calls ??= new Calls(this.stage.kernel, this.#opened(), {
      author: this.#author(),
      operation: operationId(delivery.firstName, entry, "invoke"),
      delivery,
      holds: delivery.instance,
    }))
  }

  #forgetJournal(): Write {
    if (this.#journal) this.#journal.rows.isClosed = true
    return this.stage.kernel.journals.forget(this.actor, this.entry.seq)
  }

  #author(): Author {
    return { definition: this.stage.definition, cause: this.entry, key: this.delivery.key, token: this.entry.seq }
  }
}
