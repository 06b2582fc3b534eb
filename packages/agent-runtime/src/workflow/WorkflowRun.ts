import {
  decodeJson,
  EvaError,
  failedResponse,
  invalid,
  type InvokeResponse,
  isEvaError,
  publicError,
  storedError,
} from "@evabus/core"
import { type Change, type Entry, type Log, type Write, writing } from "@evabus/eventbus"
import {
  type Condition,
  deadLetterId,
  type Delivery,
  type Executor,
  type RunResult,
  type Subscriptions,
  type Timers,
} from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import type { Logger } from "../define/Actor.ts"
import type { Generation } from "../define/ActorDefinition.ts"
import type { Overlap } from "../define/Workflow.ts"
import type { Invocations } from "../invoke/Invocations.ts"
import { requestFor, type StoredRequest } from "../invoke/Request.ts"
import type { Attempt } from "../journal/Journal.ts"
import type { Journals } from "../journal/Journals.ts"
import { type FailureCodec, outcomeUnknown } from "../journal/Steps.ts"
import type { ActorTimers } from "../run/NamedTimers.ts"
import { type Author, sourceOf } from "../run/Outbox.ts"
import { makeLogger } from "../run/UserCode.ts"
import { Activity } from "./Activity.ts"
import type { Lingering } from "./Lingering.ts"
import { admit } from "./Overlap.ts"
import { readRun } from "./ReadRun.ts"
import { finalJournal } from "./Report.ts"
import { cancelId, endDraft, type Ending, endOf, type RunRef, wakeDraft, wakeOf } from "./RunEvents.ts"
import { RunJournal } from "./RunJournal.ts"
import { Scope } from "./Scope.ts"
import { Taken } from "./Taken.ts"
import { Undos } from "./Undos.ts"

const MAX_JOURNAL_ENTRIES = 100_000
const MAX_JOURNAL_CHARACTERS = 128 * 1024 * 1024
const CHARACTERS_PER_WEIGHT = 512

/** One workflow in one generation: its code, and the services that its runs use. */
export interface RunningWorkflow {
  readonly definition: Author["definition"]
  readonly overlap: Overlap
  readonly log: Log
  readonly executor: Executor["Service"]
  readonly generation: Generation["Service"]
  readonly subscriptions: Subscriptions["Service"]
  readonly invocations: Invocations["Service"]
  readonly journals: Journals["Service"]
  readonly timers: Timers["Service"]
  readonly actorTimers: ActorTimers["Service"]
  readonly failures: FailureCodec
  readonly lingering: Lingering
  /** The attempts under way, by the `seq` of their events. */
  readonly underWay: Map<number, WorkflowRun>
  /** The runs whose code awaits something outside their journal for longer than a run lingers. */
  readonly slow: Set<number>
  /** No run past this `seq` has been cancelled. */
  lastCancel: number
  /** Checks the event, and gives the function that runs the workflow's code on it. */
  prepare(entry: Entry, key: string): (scope: Scope) => Promise<unknown>
}

/** One error for all that a map's items need a person for. */
const combined = (errors: ReadonlyArray<EvaError>): EvaError => {
  const unknown = errors.flatMap(({ context }) => context?.["outcomeUnknown"] ?? []).map(String)
  return errors.length > 1 && unknown.length > 0 ? outcomeUnknown(unknown) : errors[0]!
}

const stopping = new EvaError({ kind: "unavailable", message: "The runtime is stopping." })

/**
 * One attempt at a workflow's run. It reads the journal, replays the code, and goes on until the run ends or has nothing
 * to do but wait. It then gives up its place, and after a while its memory.
 */
export class WorkflowRun implements Attempt {
  readonly workflow: RunningWorkflow
  readonly delivery: Delivery
  readonly activity: Activity
  /** Tells this attempt's code from any other. */
  readonly family: symbol = Symbol()
  /** The scopes whose code has not ended. */
  readonly scopes = new Map<string, Scope>()
  /** The cancellations of its invocations that are not stored yet. */
  readonly cancelling: Array<Promise<unknown>> = []
  journal: RunJournal
  cancellation: EvaError | undefined
  /** Set once the code may only repeat what is on record. */
  isSealed = false
  isAborted = false
  replayedWeight = 0
  readonly #ref: RunRef
  readonly #request: StoredRequest | undefined
  #taken: Taken | undefined
  #undos: Undos | undefined
  #stop: AbortController | undefined
  #interrupt: AbortController | undefined
  #cancelledAt = Infinity
  #unblocked = 0
  /** What to do once its steps have ended, if it is to begin no more. */
  #whenAtRest: (() => void) | undefined
  #hasSuspended = false
  readonly #abandoned: Array<readonly [EvaError, ReadonlyArray<Write>]> = []

  constructor(workflow: RunningWorkflow, delivery: Delivery) {
    const { name } = workflow.definition
    const { entry, key } = delivery
    this.workflow = workflow
    this.delivery = delivery
    this.journal = new RunJournal(name, entry.seq)
    this.#ref = { workflow: name, entry, key }
    this.#request = requestFor(name, entry) ?? requestFor(delivery.firstName, entry)
    this.activity = new Activity(delivery, {
      onRest: () => this.#rest(),
      onResume: () => workflow.lingering.remove(this),
      onError: (thrown) => this.#end({ _tag: "Fail", error: EvaError.from(thrown) }),
    })
  }

  get id(): string {
    return deadLetterId(this.workflow.definition.name, this.delivery.entry.seq)
  }

  /** Its ID before any rename. */
  get firstId(): string {
    return deadLetterId(this.delivery.firstName, this.delivery.entry.seq)
  }

  get ended(): boolean {
    return this.delivery.ended
  }

  /** An emit of code that is only replayed for its `undo` functions is dropped. */
  get takesEmits(): boolean {
    return !this.isSealed || this.#whenAtRest !== undefined
  }

  get taken(): Taken {
    return (this.#taken ??= new Taken(this.journal, this.delivery))
  }

  get undos(): Undos {
    return (this.#undos ??= new Undos(this))
  }

  /** Aborted by a stop that cannot wait any longer. */
  get signal(): AbortSignal {
    return (this.#stop ??= new AbortController()).signal
  }

  /** Also aborted when the run is cancelled or fails for good. */
  get interruption(): AbortSignal {
    return (this.#interrupt ??= new AbortController()).signal
  }

  get log(): Logger {
    const { entry, key } = this.delivery
    return makeLogger(this.workflow.executor, {
      actor: this.workflow.definition.name,
      event: entry.id,
      ...(key && { key }),
    })
  }

  get weight(): number {
    return this.journal.size.entries + this.journal.size.characters / CHARACTERS_PER_WEIGHT
  }

  start(): void {
    const { workflow, delivery } = this
    const { seq } = delivery.entry
    workflow.underWay.set(seq, this)
    const isNew =
      !delivery.mayHaveRun &&
      seq > workflow.lastCancel &&
      (!this.#request || seq > workflow.invocations.responses.lastFailure)
    if (isNew && workflow.overlap === "allow") this.#call()
    else this.activity.fork(this.#load(isNew))
  }

  /** Takes the event that cancels the run, if `entry` is that. */
  hear(entry: Entry): void {
    if (!this.#cancelIds().includes(entry.id)) return
    const done = this.activity.begin()
    queueMicrotask(() => (this.#cancel(entry), done()))
  }

  /** Whether `error`, which the code is told of at `time`, comes from the run's cancellation. */
  isCancellation(error: unknown, time: number): boolean {
    return (
      this.cancellation !== undefined &&
      (error === this.cancellation || (isEvaError(error) && error.kind === "cancelled" && time >= this.#cancelledAt))
    )
  }

  /** False if a new step or wait must be left to the next attempt, as when the runtime stops or its code is replaced. */
  takesNewWork(): boolean {
    if (!this.isSealed && this.#mustLeave) this.#sealUntilAtRest(() => this.#end({ _tag: "Release" }))
    return !this.isSealed
  }

  /** Makes the run a dead letter if its journal has no room for more. */
  expectRoom(entries: number, characters = 0): void {
    const { size } = this.journal
    if (size.entries + entries <= MAX_JOURNAL_ENTRIES && size.characters + characters <= MAX_JOURNAL_CHARACTERS) return
    const error = invalid(
      `A run's journal holds at most ${MAX_JOURNAL_ENTRIES} entries, a map's items included, and 128 MiB of results. Use ctx.restart to begin with an empty one, or split the work among several runs.`,
    )
    this.abandon(error)
    throw error
  }

  /** Counts the scopes whose code is blocked on no wait, and so is running or awaits something else. */
  countUnblocked(change: 1 | -1): void {
    this.#unblocked += change
    if (this.#unblocked === 0) this.activity.check()
  }

  /** Makes the run a dead letter without undoing anything, because a person must look at it. With `later`, other work may end first. */
  abandon(error: EvaError, writes: ReadonlyArray<Write> = [], later = false): void {
    this.#abandoned.push([error, writes])
    if (!later) this.stopIfAbandoned()
  }

  stopIfAbandoned(): void {
    if (this.#abandoned.length === 0 || this.ended) return
    const error = combined(this.#abandoned.map(([each]) => each))
    this.#end({ _tag: "Fail", error, change: writing(this.#abandoned.flatMap(([, writes]) => writes)) })
  }

  /** `ctx.restart`. */
  restart(json: string): void {
    this.workflow.prepare({ ...this.delivery.entry, json }, this.delivery.key)
    if (!this.takesNewWork()) return
    if (this.cancellation) throw this.cancellation
    this.#sealUntilAtRest(() => {
      const { journal, workflow } = this
      if (this.cancellation) return this.#end({ _tag: "Release" })
      const { admitted, restart: { count = 0 } = {} } = journal.run
      const restart = { count: count + 1, time: workflow.executor.now(), ...this.taken.carried }
      const cleared = [...journal.scopes.keys()].flatMap((scope) => journal.clear(scope))
      workflow.log.writer.record(writing([...cleared, ...journal.update({ admitted, restart }, json)]))
      this.delivery.forgetFailures()
      this.#end({ _tag: "Release" })
    })
  }

  /** The code went on after the run had left memory, so it was awaiting something outside its journal. */
  onLateCall(): void {
    if (!this.#hasSuspended) return
    this.#hasSuspended = false
    this.workflow.slow.add(this.delivery.entry.seq)
    this.workflow.log.writer.record((commit) => commit.publish(wakeDraft(this.#ref, "late")))
  }

  /** Leaves memory if it only waits, and the runtime is stopping or its code has been replaced. */
  leaveIfDue(): void {
    if (this.#mustLeave && this.workflow.lingering.has(this)) this.leave()
  }

  /** Ends the attempt of a run that has no place. */
  leave(): void {
    if (this.journal.scopes.values().some(({ running }) => running.size > 0)) return
    if (!this.activity.isResting || this.#unblocked > 0) return this.#end({ _tag: "Release" })
    const waits = [...this.scopes.values().flatMap(({ arbiter }) => arbiter.wanted.keys())]
    const until = waits.reduce((first, wait) => Math.min(first, wait.until ?? Infinity), Infinity)
    this.#hasSuspended = true
    this.#suspend(
      waits.flatMap(({ condition }) => condition ?? []),
      (commit) => {
        for (const wait of waits) wait.onSuspend?.(commit)
        if (until < Infinity) this.workflow.timers.set(commit, this.#timerId, until, wakeDraft(this.#ref, "due"))
      },
    )
  }

  /** Gives the event back though steps may be running, if its key is being drained. */
  release(): void {
    if (!this.delivery.draining || this.ended) return
    this.#end({ _tag: "Release" })
    this.isAborted = true
    for (const controller of [(this.#stop ??= new AbortController()), this.#interrupt]) controller?.abort(stopping)
  }

  get #mustLeave(): boolean {
    return this.delivery.draining || !this.workflow.generation.isCurrent()
  }

  get #timerId(): string {
    return `${this.workflow.definition.name} run ${this.delivery.entry.seq}`
  }

  #cancelIds(): Array<Entry["id"]> {
    const { firstName, entry } = this.delivery
    return Array.from(new Set([this.workflow.definition.name, firstName]), (name) => cancelId(name, entry.seq))
  }

  async #load(isNew: boolean): Promise<void> {
    const { workflow, delivery } = this
    const { executor, overlap } = workflow
    if (!isNew) await executor.run(this.#read())
    if (this.cancellation && !this.journal.hasBegun)
      return this.#finish({ status: "cancelled", error: this.cancellation.toJSON() })
    if (overlap === "allow" || this.cancellation) return this.#call()

    const admission = await executor.run(admit(workflow, delivery, this.journal))
    if (admission._tag !== "Wait") return admission._tag === "Skip" ? this.#skip() : this.#call()
    const { behind, hasEnded } = admission
    if (hasEnded() || this.cancellation) this.#end({ _tag: "Release" })
    else this.#suspend([endOf(behind)], (commit) => commit.write(this.journal.update({ behind })))
  }

  /** Reads the journal, and whether the run has been cancelled. */
  #read(): Effect.Effect<void, EvaError> {
    return readRun(this.workflow, this.delivery, this.#cancelIds(), this.#request).pipe(
      Effect.map(({ journal, cancel }) => {
        this.journal = journal
        this.replayedWeight = this.weight
        if (this.delivery.mayHaveRun)
          this.workflow.log.writer.record((commit) => this.workflow.timers.cancel(commit, this.#timerId))
        if (cancel) this.#cancel(cancel)
      }),
    )
  }

  #cancel({ json, time }: Pick<Entry, "json" | "time">): void {
    if (this.cancellation || this.ended) return
    this.cancellation = new EvaError({ kind: "cancelled", message: decodeJson<{ message: string }>(json).message })
    this.#cancelledAt = time
    for (const scope of this.scopes.values()) scope.cancel()
    ;(this.#interrupt ??= new AbortController()).abort(this.cancellation)
  }

  #skip(): void {
    const error = new EvaError({
      kind: "conflict",
      message: `${this.workflow.definition.name} has a live run for this key, and its overlap is "skip".`,
    })
    this.#finish({ status: "skipped", error: error.toJSON() })
  }

  #call(): void {
    if (this.ended) return
    const { journal, delivery } = this
    const { undoing } = journal.run
    let code: ReturnType<RunningWorkflow["prepare"]>
    try {
      code = this.workflow.prepare({ ...delivery.entry, json: journal.payload ?? delivery.entry.json }, delivery.key)
    } catch (thrown) {
      return this.abandon(EvaError.from(thrown))
    }
    this.isSealed = undoing !== undefined
    const scope = new Scope(this, "")
    const result = code(scope)
    if (undoing) {
      result.catch(() => {})
      return this.activity.fork(this.#undo(new EvaError(undoing.error), undoing.reopen))
    }
    result.then(
      (output) => this.#return(scope, output),
      (thrown: unknown) => this.#throw(scope, thrown),
    )
  }

  #return(scope: Scope, output: unknown): void {
    this.stopIfAbandoned()
    if (!scope.isOpen) return
    if (this.cancellation) return this.activity.fork(this.#undo(this.cancellation))
    try {
      this.#finish({
        status: "completed",
        output: decodeJson(this.workflow.generation.intake.json("The output", output)),
      })
    } catch (thrown) {
      // The work is done, so it is not undone. A caller needs the output, and the run's record can do without.
      if (this.#request) return this.abandon(EvaError.from(thrown))
      this.log.warn(`The run has completed, and its output is not kept. ${EvaError.from(thrown).message}`)
      this.#finish({ status: "completed" })
    }
  }

  #throw(scope: Scope, thrown: unknown): void {
    this.stopIfAbandoned()
    if (!scope.isOpen) return
    const error = new EvaError(storedError(thrown, this.workflow.executor.redact))
    const reopen = scope.failedOn(thrown)
    if (error.kind === "cancelled") this.activity.fork(this.#undo(this.cancellation ?? error))
    else if (this.delivery.isFinal(error)) this.activity.fork(this.#undo(error, reopen))
    else this.#end({ _tag: "Fail", error, change: writing(this.journal.reopen("", reopen)) })
  }

  /** Undoes the run's steps, and ends it as cancelled or as a dead letter. */
  async #undo(error: EvaError, reopen?: ReadonlyArray<string>): Promise<void> {
    const { journal, undos, delivery } = this
    const write = (writes: ReadonlyArray<Write>): void => this.workflow.log.writer.record(writing(writes))
    this.isSealed = true
    if (error.kind === "cancelled") for (const scope of this.scopes.values()) scope.cancel()
    this.#interrupt?.abort(error)
    await Promise.all(this.cancelling)

    let undone = new Set<number>()
    if (!undos.isEmpty && !this.ended) {
      const { undoing = { error: error.toJSON(), reopen } } = journal.run
      write(journal.update({ undoing }))
      try {
        undone = await undos.undoAll()
      } catch (thrown) {
        if (this.ended) return
        // An undo has as many attempts as a step.
        if (!undoing.hasFailed) delivery.forgetFailures()
        return this.#end({
          _tag: "Fail",
          error: EvaError.from(thrown),
          change: writing(journal.update({ undoing: { ...undoing, hasFailed: true } })),
        })
      }
    }
    if (this.ended) return
    if (error.kind === "cancelled")
      return this.#finish({ status: "cancelled", error: publicError(error, this.workflow.executor.redact) })
    const writes = [...journal.reopen("", reopen), ...journal.reopenUndone((number) => undone.has(number))]
    if (journal.run.undoing) writes.push(...journal.update({ undoing: undefined }))
    const final = delivery.isFinal(error) ? error : new EvaError({ ...error.toJSON(), retryable: false })
    this.#end({ _tag: "Fail", error: final, change: writing(writes) })
  }

  #finish(ending: Ending): void {
    const { definition, invocations, journals } = this.workflow
    const { output = null, error } = ending
    const request = this.#request
    this.#end({
      _tag: "Complete",
      change: (commit) => {
        commit.publish(endDraft(this.#ref, { ...ending, ...finalJournal(this.journal) }))
        this.journal.close()
        if (this.journal.scopes.size > 0) commit.write(journals.forget(definition.name, this.delivery.entry.seq))
        if (!request) return
        const { requestId } = request
        const response: InvokeResponse = error
          ? failedResponse(requestId, error)
          : { status: "completed", requestId, output }
        invocations.answerWhenever(commit, request, response, sourceOf(definition))
      },
    })
    this.workflow.slow.delete(this.delivery.entry.seq)
  }

  #sealUntilAtRest(then: () => void): void {
    this.isSealed = true
    this.#whenAtRest = then
    this.activity.check()
  }

  #rest(): void {
    if (this.#whenAtRest) return this.#whenAtRest()
    if (this.#unblocked > 0 || this.isSealed) return
    const { lingering, slow } = this.workflow
    if (this.#mustLeave) this.leave()
    else if (this.activity.yieldPlace()) lingering.add(this, slow.has(this.delivery.entry.seq))
  }

  #suspend(conditions: ReadonlyArray<Condition>, change: Change): void {
    this.#end({ _tag: "Suspend", wake: [wakeOf(this.delivery.entry.seq), ...conditions], change })
  }

  #end(result: RunResult): void {
    if (this.ended) return
    this.delivery.end(result)
    this.workflow.lingering.remove(this)
    this.workflow.underWay.delete(this.delivery.entry.seq)
    for (const scope of this.scopes.values()) scope.end()
  }
}
