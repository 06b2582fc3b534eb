import { EvaError, invalid, keyOfInstance, tenantField, unavailable, type UnderWay } from "@evabus/core"
import { type Commit, type Entry, type Write, writing } from "@evabus/eventbus"
import type { Delivery, Executor, RunResult } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import type { Logger, Services } from "../define/Actor.ts"
import type { Generation } from "../define/ActorDefinition.ts"
import { Answering } from "../invoke/Answering.ts"
import { Calls } from "../invoke/Calls.ts"
import type { Invocations } from "../invoke/Invocations.ts"
import { requestFor } from "../invoke/Request.ts"
import { withCutOffSteps } from "../journal/CutOff.ts"
import { operationId } from "../journal/Entry.ts"
import { type Attempt, endedError, Journal } from "../journal/Journal.ts"
import type { Journals } from "../journal/Journals.ts"
import { failureCodec } from "../journal/Failures.ts"
import { keepPostmortem } from "../journal/Postmortem.ts"
import { Steps } from "../journal/Steps.ts"
import { Context, type ContextSource } from "./ActorContext.ts"
import type { ActorTimers, Firing } from "./NamedTimers.ts"
import { type Author, causeOf, Outbox, sourceOf } from "./Outbox.ts"
import type { States } from "./States.ts"
import { makeLogger, settled } from "./UserCode.ts"

/** One actor in one generation: its code, and the services that its runs use. */
export interface RunningActor {
  readonly definition: Author["definition"]
  readonly executor: Executor["Service"]
  readonly generation: Pick<Generation["Service"], "intake" | "program">
  readonly invocations: Invocations["Service"]
  readonly journals: Journals["Service"]
  readonly timers: ActorTimers["Service"]
  readonly states: States | undefined
  readonly timeoutMillis: number | undefined
  /** The runs that did not end in the instant that they began. */
  readonly underWay: UnderWay<Run>
  call(delivery: Delivery, ctx: Context): unknown
  /** The error to record for what a handler threw. */
  explain(entry: Entry, thrown: unknown): EvaError
}

const stopping = unavailable("The runtime is stopping.")

/**
 * One attempt of a handler at one event. It loads the state, calls the handler, and ends the delivery with a
 * `RunResult`, once. Its parts are made when the handler first uses them, since most handlers use few.
 */
export class Run implements Attempt, ContextSource {
  readonly delivery: Delivery
  isAborted = false
  readonly #actor: RunningActor
  #answering: Answering | undefined
  #firing: Firing | undefined
  #outbox: Outbox | undefined
  #journal: Journal | undefined
  isStarting = false
  #steps: Steps | undefined
  #calls: Calls | undefined
  #controller: AbortController | undefined
  /** The state that the handler was given, as it is stored. */
  #stored: string | null | undefined
  #unlist: (() => void) | undefined
  #cancelTimeout: (() => void) | undefined
  /** Set while the attempt is over and its delivery is not, because the outcome needs a read of the journal. */
  #isEnding = false

  constructor(actor: RunningActor, delivery: Delivery) {
    this.#actor = actor
    this.delivery = delivery
  }

  get ended(): boolean {
    return this.#isEnding || this.delivery.ended
  }

  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal
  }

  get services(): Services {
    return this.#actor.generation.program.services
  }

  get log(): Logger {
    const { entry } = this.delivery
    const key = keyOfInstance(this.delivery.key)
    return makeLogger(this.#actor.executor, {
      actor: this.#actor.definition.name,
      event: entry.id,
      ...(key && { key }),
      ...tenantField(entry.tenant),
    })
  }

  get time(): number {
    return this.#journal?.time ?? this.delivery.entry.time
  }

  get outbox(): Outbox {
    return (this.#outbox ??= new Outbox(this.#actor.generation.intake, this.#actor.timers, this.#author()))
  }

  get steps(): Steps {
    const { maxPayloadBytes } = this.#actor.generation.program
    return (this.#steps ??= new Steps(this.#opened(), maxPayloadBytes, (name) => this.#operation(name)))
  }

  get calls(): Calls {
    const { delivery } = this
    return (this.#calls ??= new Calls(this.#actor.invocations, this.#opened(), {
      author: this.#author(),
      operation: this.#operation("invoke"),
      delivery,
      holds: delivery.instance,
    }))
  }

  start(): void {
    const checks = this.delivery.entry.note === undefined ? undefined : this.#checks()
    if (checks) this.#actor.executor.fork(Effect.map(checks, () => queueMicrotask(() => this.#load())))
    else this.#load()
    if (!this.ended) this.#unlist = this.#actor.underWay.add(this)
  }

  abandon(error: EvaError, writes: ReadonlyArray<Write> = []): void {
    this.#interrupt(error, { _tag: "Fail", error, change: writing(writes) })
  }

  /** Gives the event back if all that it does is wait for other work, which a draining runtime will not start. */
  releaseIfWaiting(): void {
    const awaiting = this.#calls?.awaiting
    if (awaiting?.size && this.delivery.draining && (this.#steps?.canBeCutOff(awaiting) ?? true)) this.release()
  }

  /** Gives the event back, if its key is being drained. */
  release(): void {
    if (this.delivery.draining) this.stop()
  }

  /** Gives the event back. */
  stop(): void {
    this.#interrupt(stopping, { _tag: "Release" })
  }

  /** What must be looked up first for a request or a timer, either of which may have become void in the mailbox. */
  #checks(): Effect.Effect<void, EvaError> | undefined {
    const { definition, executor, invocations, timers } = this.#actor
    const { entry } = this.delivery
    const request = requestFor(definition.name, entry)
    if (request) {
      this.#answering = new Answering(executor, invocations, request, this.delivery)
      return this.#answering.begin(
        (error) => (error.kind === "cancelled" ? this.#cancel(error) : this.#timeOut(error)),
        () => this.#actor.journals.has(definition.name, entry.seq),
      )
    }
    this.#firing = timers.firing(definition.name, entry, this.delivery.key)
    return (
      this.#firing &&
      Effect.map(this.#firing.isCurrent, (isCurrent) => (isCurrent ? undefined : this.#skip(endedError())))
    )
  }

  #skip(reason: EvaError): void {
    this.#interrupt(reason, { _tag: "Complete", change: (commit) => this.#forgetJournal(commit) })
  }

  /** Stops the handler, and acknowledges the request in one commit with the cancellation of all that it awaits. */
  #cancel(reason: EvaError): void {
    if (this.ended) return
    if (!this.#calls && !this.delivery.mayHaveRun) return this.#skip(reason)
    const { definition, executor, invocations } = this.#actor
    this.#isEnding = true
    this.#close()
    this.#abort(reason)
    executor.run(invocations.cancelAwaited(definition.name, this.delivery.entry.seq)).then(
      (cancel) =>
        this.delivery.end({ _tag: "Complete", change: (commit) => (cancel(commit), this.#forgetJournal(commit)) }),
      // The log has stopped, and the next start finds the cancellation again.
      () => this.delivery.end({ _tag: "Release" }),
    )
  }

  #load(): void {
    const { states } = this.#actor
    if (states) states.load(this.delivery.key, (stored) => this.#call(stored))
    else this.#call(null)
  }

  #call(stored: string | null): void {
    if (this.ended) return
    const { definition, executor, states, timeoutMillis } = this.#actor
    if (states) this.#stored = stored
    this.isStarting = true
    try {
      const ctx = new Context(this, states?.decode(stored))
      const answer = this.#actor.call(this.delivery, ctx)
      if (!Predicate.isPromiseLike(answer) && !Effect.isEffect(answer)) return this.#succeed(ctx, stored, answer)

      settled(executor, answer, () => this.signal).then(
        (output) => this.#succeed(ctx, stored, output),
        (thrown: unknown) => this.#fail(thrown),
      )
      if (timeoutMillis === undefined || this.ended) return
      const message = `${definition.name} took longer than its timeout of ${timeoutMillis} ms.`
      this.#cancelTimeout = executor.after(timeoutMillis, () =>
        this.#timeOut(new EvaError({ kind: "timeout", message })),
      )
    } catch (thrown) {
      this.#fail(thrown)
    } finally {
      this.isStarting = false
    }
  }

  #succeed(ctx: Context, stored: string | null, output: unknown): void {
    const { definition, generation, states } = this.#actor
    const change = (commit: Commit): void => {
      if (!states && ctx.state !== undefined)
        throw invalid(`${definition.name} set ctx.state, but declares no initial state.`)
      // What can throw comes first, since the rest also changes memory.
      states?.save(commit, this.delivery.key, stored, ctx.state)
      const answer = this.#answering?.prepare(generation.intake.json("The output", output))
      this.#outbox?.flush(commit)
      this.#firing?.spend(commit)
      this.#forgetJournal(commit)
      answer?.(commit, sourceOf(definition))
    }
    try {
      this.#end({ _tag: "Complete", change })
    } catch (thrown) {
      this.#fail(thrown)
    }
  }

  #fail(thrown: unknown): void {
    if (!this.ended) this.#end({ _tag: "Fail", error: this.#actor.explain(this.delivery.entry, thrown) })
  }

  #timeOut(error: EvaError): void {
    this.#interrupt(error, { _tag: "Fail", error })
  }

  /** Ends the attempt though its handler may still be running. Whatever that does later is refused. */
  #interrupt(reason: EvaError, result: RunResult): void {
    if (this.ended) return
    this.#end(result, true)
    this.#abort(reason)
  }

  #abort(reason: EvaError): void {
    this.isAborted = true
    ;(this.#controller ??= new AbortController()).abort(reason)
  }

  #end(result: RunResult, isAborting = false): void {
    if (this.ended) return
    const { delivery } = this
    if (result._tag !== "Fail" || !delivery.isFinal(result.error)) delivery.end(result)
    else if (!delivery.mayHaveRun || this.#opened().isLoaded) delivery.end(this.#deadLetter(result, isAborting))
    else {
      // An earlier attempt may have been cut off in a step that this one has not come to.
      this.#isEnding = true
      const end = (): void => delivery.end(this.#deadLetter(result, isAborting))
      // A journal that cannot be decoded would fail every later attempt too.
      this.#opened().loading!.then(end, end)
    }
    this.#close()
  }

  #deadLetter(result: Extract<RunResult, { _tag: "Fail" }>, isAborting: boolean): RunResult {
    const { definition, executor } = this.#actor
    const { encode } = failureCodec(executor.redact)
    const steps = (this.#steps?.unrecordedFailures ?? []).map(([name, thrown]) => ({
      scope: "",
      name,
      entry: { _tag: "Step", state: "failed" } as const,
      result: encode(thrown),
    }))
    const [error, struck] = withCutOffSteps(result.error, this.#journal ? [this.#journal.rows] : [], isAborting)
    const writes = [...struck, ...keepPostmortem(definition.name, this.delivery, { state: this.#stored, steps })]
    return { _tag: "Fail", error, change: (commit) => (result.change?.(commit), commit.write(writes)) }
  }

  #close(): void {
    this.#cancelTimeout?.()
    this.#answering?.end()
    this.#firing?.end()
    this.#calls?.end()
    this.#unlist?.()
  }

  #opened(): Journal {
    const { definition, executor, journals } = this.#actor
    const {
      entry: { seq, time },
      mayHaveRun,
    } = this.delivery
    return (this.#journal ??= new Journal(
      executor,
      journals,
      { actor: definition.name, seq, scope: "", time, mayHaveRun },
      this,
    ))
  }

  #forgetJournal(commit: Commit): void {
    if (this.#journal) this.#journal.rows.isClosed = true
    else if (!this.delivery.mayHaveRun) return
    commit.write(this.#actor.journals.forget(this.#actor.definition.name, this.delivery.entry.seq))
  }

  #operation(name: string): string {
    return operationId(this.delivery.firstName, this.delivery.entry, name)
  }

  #author(): Author {
    const { entry, key } = this.delivery
    return {
      definition: this.#actor.definition,
      cause: causeOf(this.delivery),
      key: keyOfInstance(key),
      instance: key,
      token: entry.seq,
    }
  }
}
