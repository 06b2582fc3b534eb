import { causeOf } from "../run/Outbox.ts"
import {
  decodeJson,
  EvaError,
  invalid,
  isEvaError,
  keyOfInstance,
  type RunId,
  tenantField,
  unavailable,
  type UnderWay,
} from "@evabus/core"
import { type Change, type Entry, type Write, writing } from "@evabus/eventbus"
import { type Condition, deadLetterId, type Delivery, type RunResult } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import type { Logger } from "../define/Actor.ts"
import { requestFor, type StoredRequest } from "../invoke/Request.ts"
import { outcomeUnknown, withCutOffSteps } from "../journal/CutOff.ts"
import { makeLogger } from "../run/UserCode.ts"
import { Activity } from "./Activity.ts"
import { type EndingRun, finish, returned, skip, threw, undoAndEnd } from "./Outcome.ts"
import { admit } from "./Overlap.ts"
import { readRun } from "./ReadRun.ts"
import { cancelId, cancelOf, endOf, type RunRef, wakeDraft, wakeOf } from "./RunEvents.ts"
import { RunJournal } from "./RunJournal.ts"
import { Scope } from "./Scope.ts"
import { Taken } from "./calls/Taken.ts"
import { Undos } from "./Undos.ts"
import type { RunningWorkflow } from "./Views.ts"

const MAX_JOURNAL_ENTRIES = 100_000
const MAX_JOURNAL_CHARACTERS = 128 * 1024 * 1024
const CHARACTERS_PER_WEIGHT = 512

/** Checks the event, and gives the function that runs the workflow's code on it. */
export type Prepare = (entry: Entry, key: string, batch?: ReadonlyArray<Entry>) => (scope: Scope) => Promise<unknown>

/** One error for all that a map's items need a person for. */
const combined = (errors: ReadonlyArray<EvaError>): EvaError => {
  const unknown = errors.flatMap(({ context }) => context?.["outcomeUnknown"] ?? []).map(String)
  return errors.length > 1 && unknown.length > 0 ? outcomeUnknown(unknown) : errors[0]!
}

const stopping = unavailable("The runtime is stopping.")

/**
 * One attempt at a workflow's run. It reads the journal, replays the code, and goes on until the run ends or has nothing
 * to do but wait. It then gives up its place, and after a while its memory.
 */
export class WorkflowRun implements EndingRun {
  readonly workflow: RunningWorkflow
  readonly delivery: Delivery
  readonly activity: Activity
  readonly family: symbol = Symbol()
  /** The scopes whose code has not ended. */
  readonly #scopes = new Map<string, Scope>()
  readonly cancelling: Array<Promise<unknown>> = []
  journal: RunJournal
  cancellation: EvaError | undefined
  isSealed = false
  isAborted = false
  replayedWeight = 0
  readonly ref: RunRef
  readonly request: StoredRequest | undefined
  readonly #prepare: Prepare
  /** The workflow's attempts under way, by the `seq` of their events. */
  readonly #underWay: UnderWay<WorkflowRun>
  #unlist: (() => void) | undefined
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

  constructor(workflow: RunningWorkflow, delivery: Delivery, prepare: Prepare, underWay: UnderWay<WorkflowRun>) {
    this.#prepare = prepare
    this.#underWay = underWay
    const { name } = workflow.definition
    const { entry, key } = delivery
    this.workflow = workflow
    this.delivery = delivery
    this.journal = new RunJournal(name, entry.seq)
    this.ref = { workflow: name, entry: causeOf(delivery), key }
    this.request = requestFor(name, entry) ?? requestFor(delivery.firstName, entry)
    this.activity = new Activity(delivery, {
      onRest: () => this.#rest(),
      onResume: () => (workflow.lingering.remove(this), workflow.changed(delivery)),
      onError: (thrown) => this.end({ _tag: "Fail", error: EvaError.from(thrown) }),
    })
  }

  get id(): RunId {
    return deadLetterId(this.workflow.definition.name, this.delivery.entry.seq)
  }

  get firstId(): string {
    return deadLetterId(this.delivery.firstName, this.delivery.entry.seq)
  }

  get ended(): boolean {
    return this.delivery.ended
  }

  get takesEmits(): boolean {
    return !this.isSealed || this.#whenAtRest !== undefined
  }

  get taken(): Taken {
    return (this.#taken ??= new Taken(this.journal, this.delivery))
  }

  get undos(): Undos {
    return (this.#undos ??= new Undos(this, () =>
      Promise.all(this.#scopes.values().map(({ journal }) => journal.quiet())),
    ))
  }

  get signal(): AbortSignal {
    return (this.#stop ??= new AbortController()).signal
  }

  get interruption(): AbortSignal {
    return (this.#interrupt ??= new AbortController()).signal
  }

  get log(): Logger {
    const { entry, key } = this.delivery
    return makeLogger(this.workflow.executor, {
      workflow: this.workflow.definition.name,
      event: entry.id,
      ...(keyOfInstance(key) && { key: keyOfInstance(key) }),
      ...tenantField(entry.tenant),
    })
  }

  get weight(): number {
    return this.journal.size.entries + this.journal.size.characters / CHARACTERS_PER_WEIGHT
  }

  start(): void {
    const { workflow, delivery } = this
    const { seq } = delivery.entry
    this.#unlist = this.#underWay.add(this, seq)
    workflow.changed(delivery)
    const isNew =
      !delivery.mayHaveRun &&
      seq > workflow.lastCancel &&
      (!this.request || seq > workflow.invocations.responses.lastFailure)
    if (isNew && workflow.overlap === "allow") this.#call()
    else this.activity.fork(this.#load(isNew))
  }

  /** Takes the event that cancels the run, if `entry` is that. */
  hear(entry: Entry): void {
    if (!this.#cancelIds().includes(entry.id)) return
    const done = this.activity.begin()
    queueMicrotask(() => (this.#cancel(entry), done()))
  }

  isCancellation(error: unknown, time: number): boolean {
    return (
      this.cancellation !== undefined &&
      (error === this.cancellation || (isEvaError(error) && error.kind === "cancelled" && time >= this.#cancelledAt))
    )
  }

  takesNewWork(): boolean {
    if (!this.isSealed && this.#mustLeave) this.#sealUntilAtRest(() => this.end({ _tag: "Release" }))
    return !this.isSealed
  }

  expectRoom(entries: number, characters = 0): void {
    const { size } = this.journal
    if (size.entries + entries <= MAX_JOURNAL_ENTRIES && size.characters + characters <= MAX_JOURNAL_CHARACTERS) return
    const error = invalid(
      `A run's journal holds at most ${MAX_JOURNAL_ENTRIES} entries, a map's items included, and 128 MiB of results. Use ctx.restart to begin with an empty one, or split the work among several runs.`,
    )
    this.abandon(error)
    throw error
  }

  countUnblocked(change: 1 | -1): void {
    this.#unblocked += change
    if (this.#unblocked === 0) this.activity.check()
  }

  abandon(error: EvaError, writes: ReadonlyArray<Write> = [], later = false): void {
    this.#abandoned.push([error, writes])
    if (!later) this.stopIfAbandoned()
  }

  stopIfAbandoned(): void {
    if (this.#abandoned.length === 0 || this.ended) return
    const error = combined(this.#abandoned.map(([each]) => each))
    this.end({ _tag: "Fail", error, change: writing(this.#abandoned.flatMap(([, writes]) => writes)) })
  }

  restart(json: string): void {
    this.#prepare({ ...this.delivery.entry, json }, this.delivery.key)
    if (!this.takesNewWork()) return
    if (this.cancellation) throw this.cancellation
    this.#sealUntilAtRest(() => {
      const { journal, workflow } = this
      if (this.cancellation) return this.end({ _tag: "Release" })
      const { admitted, restart: { count = 0 } = {} } = journal.run
      const restart = { count: count + 1, time: workflow.executor.now(), ...this.taken.carried }
      const cleared = Array.from(journal.scopes.keys()).flatMap((scope) => journal.clear(scope))
      workflow.log.writer.record(writing([...cleared, ...journal.update({ admitted, restart }, json)]))
      this.delivery.forgetFailures()
      this.end({ _tag: "Release" })
    })
  }

  forceCancellation(): void {
    this.log.warn("The run's code keeps catching its cancellation, so it was stopped. Rethrow that error.")
    this.activity.fork(undoAndEnd(this, this.cancellation!))
  }

  onLateCall(): void {
    if (!this.#hasSuspended) return
    this.#hasSuspended = false
    this.workflow.slow.add(this.delivery.entry.seq)
    this.workflow.log.writer.record((commit) => commit.publish(wakeDraft(this.ref, "late")))
  }

  /** Leaves memory if it only waits, and the runtime is stopping or its code has been replaced. */
  leaveIfDue(): void {
    if (this.#mustLeave && this.workflow.lingering.has(this)) this.leave()
  }

  /** Ends the attempt of a run that has no place. */
  leave(): void {
    if (this.journal.scopes.values().some(({ running }) => running.size > 0)) return
    if (!this.activity.isResting || this.#unblocked > 0) return this.end({ _tag: "Release" })
    const waits = [...this.#scopes.values()].flatMap(({ arbiter }) => [...arbiter.wanted.keys()])
    const until = waits.reduce((first, wait) => Math.min(first, wait.until ?? Infinity), Infinity)
    this.#hasSuspended = true
    this.#suspend(
      waits.flatMap(({ condition }) => condition ?? []),
      (commit) => {
        for (const wait of waits) wait.onSuspend?.(commit)
        if (until < Infinity)
          this.workflow.timers.set(commit, this.#timerId, until, wakeDraft(this.ref, "due"), this.ref.key)
      },
    )
  }

  /** Gives the event back though steps may be running, if its key is being drained. */
  release(): void {
    if (this.delivery.draining) this.stop()
  }

  /** Gives the event back though steps may be running. */
  stop(): void {
    if (this.ended) return
    this.end({ _tag: "Release" })
    this.isAborted = true
    for (const controller of [(this.#stop ??= new AbortController()), this.#interrupt]) controller?.abort(stopping)
  }

  seal(error: EvaError): void {
    this.isSealed = true
    if (error.kind === "cancelled") for (const scope of this.#scopes.values()) scope.cancel()
    this.#interrupt?.abort(error)
  }

  end(given: RunResult): void {
    if (this.ended) return
    const result = given._tag === "Fail" && this.delivery.isFinal(given.error) ? this.#deadLetter(given) : given
    const mayBeCancelled = result._tag === "Fail" && !this.cancellation
    this.delivery.end(mayBeCancelled ? { ...result, endedBy: cancelOf(this.ref) } : result)
    this.workflow.lingering.remove(this)
    this.#unlist?.()
    this.workflow.changed(this.delivery)
    for (const scope of this.#scopes.values()) scope.end()
  }

  #deadLetter({ error, change }: Extract<RunResult, { _tag: "Fail" }>): RunResult {
    const [named, writes] = withCutOffSteps(error, this.journal.scopes.values())
    return { _tag: "Fail", error: named, change: (commit) => (change?.(commit), commit.write(writes)) }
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
      return finish(this, { status: "cancelled", error: this.cancellation.toJSON() })
    if (overlap === "allow" || this.cancellation) return this.#call()

    const admission = await executor.run(admit(workflow, delivery, this.journal))
    if (admission._tag !== "Wait") return admission._tag === "Skip" ? skip(this) : this.#call()
    const { behind, hasEnded } = admission
    if (hasEnded() || this.cancellation) this.end({ _tag: "Release" })
    else this.#suspend([endOf(behind)], (commit) => commit.write(this.journal.update({ behind })))
  }

  /** Reads the journal, and whether the run has been cancelled. */
  #read(): Effect.Effect<void, EvaError> {
    const cancelIds = this.delivery.entry.seq > this.workflow.lastCancel ? [] : this.#cancelIds()
    return readRun(this.workflow, this.delivery, cancelIds, this.request).pipe(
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
    for (const scope of this.#scopes.values()) scope.cancel()
    ;(this.#interrupt ??= new AbortController()).abort(this.cancellation)
  }

  #call(): void {
    if (this.ended) return
    const { journal, delivery } = this
    const { undoing } = journal.run
    let code: ReturnType<Prepare>
    try {
      // After `ctx.restart`, a batch is the one event with the new payload.
      const batch = journal.payload === null ? delivery.batch : undefined
      code = this.#prepare({ ...delivery.entry, json: journal.payload ?? delivery.entry.json }, delivery.key, batch)
    } catch (thrown) {
      return this.abandon(EvaError.from(thrown))
    }
    this.isSealed = undoing !== undefined
    const scope = new Scope(this, this.#scopes, "")
    const result = code(scope)
    if (undoing) {
      result.catch(() => {})
      return this.activity.fork(undoAndEnd(this, new EvaError(undoing.error), undoing.reopen))
    }
    const counts = (): boolean => {
      // The runtime interrupts an Effect as it stops, which is no reason to wake the run.
      if (!delivery.draining) this.onLateCall()
      this.stopIfAbandoned()
      return scope.isOpen
    }
    result.then(
      (output) => counts() && returned(this, output),
      (thrown: unknown) => {
        // Only the code that cleans up after a cancellation can still fail the run.
        const error = (!scope.hasHeardOfCancellation && this.cancellation) || thrown
        return counts() && threw(this, error, scope.failedOn(error))
      },
    )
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
    this.workflow.changed(this.delivery)
  }

  #suspend(conditions: ReadonlyArray<Condition>, change: Change): void {
    this.end({ _tag: "Suspend", wake: [wakeOf(this.delivery.entry.seq), ...conditions], change })
  }
}
