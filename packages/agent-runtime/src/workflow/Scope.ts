import { EvaError, invalid, keyOfInstance, MAX_KEY_BYTES, parseKey } from "@evabus/core"
import { retryStorage, type Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { AsyncLocalStorage } from "node:async_hooks"
import { withOwnCalls } from "../journal/CallOrder.ts"
import { outcomeUnknown } from "../journal/CutOff.ts"
import { derivedId, type Ending, operationId } from "../journal/Entry.ts"
import { type Attempt, Journal } from "../journal/Journal.ts"
import { Steps } from "../journal/Steps.ts"
import type { Activity } from "./Activity.ts"
import { Arbiter } from "./calls/Arbiter.ts"
import { Emits } from "./calls/Emits.ts"
import { causesOf } from "../journal/Failures.ts"
import { Invoking } from "./calls/Invoking.ts"
import { Tracked } from "./calls/Tracked.ts"
import { type Call, CLOCK_SLEEP, type RunView, type ScopeView } from "./Views.ts"
import { Waits } from "./calls/Waits.ts"

/** How often code may catch its cancellation and wait again. A loop that does so would otherwise never yield the thread. */
const MAX_IGNORED_CANCELLATIONS = 100

const WITHHELD = new EvaError({ kind: "cancelled", message: "The run takes no new work." })

/** The item whose code is running. Timers keep this value alive, so it names its scope without holding it. */
const runningItem = new AsyncLocalStorage<{ readonly family: symbol; readonly id: string }>()

/** Code that has one journal: a run's own, or that of one item of a map. */
export class Scope implements Attempt, ScopeView {
  readonly run: RunView
  readonly id: string
  readonly key: string
  readonly journal: Journal
  /** Whether it, or an item within it, has a step with an `undo`. */
  hasUndo = false
  hasHeardOfCancellation = false
  isStarting = false
  /** Resolves if an item stops because it needs a person. */
  readonly abandoned: Promise<void>
  readonly #abandon: () => void
  /** By ID, the run's scopes whose code has not ended. */
  readonly #all: Map<string, Scope>
  readonly #parent: Scope | undefined
  /** For code that a wake-up replays, the `order` of the last ending that it had been told of. */
  readonly #replayedUpTo: number
  #hasEnded = false
  #blocked = 0
  #settled = 0
  /** How often the cancellation has refused a call. Calls that were made together count once. */
  #refusals = 0
  #refusedAt = -1
  /** The calls that failed or timed out. The code has made no call since the one at `#followed`. */
  readonly #failures: Array<{ readonly name: string; readonly error?: unknown }> = []
  #followed = 0
  /** The invocations that the code has aborted since a call failed, with no call in between. */
  #interrupted: Array<string> = []
  #steps: Steps | undefined
  #arbiter: Arbiter | undefined
  #waits: Waits | undefined
  #invoking: Invoking | undefined
  #emits: Emits | undefined

  constructor(run: RunView, all: Map<string, Scope>, id: string, parent?: Scope, began?: number) {
    const { executor, journals } = run.workflow
    const { restart } = run.journal.run
    const rows = run.journal.rowsOf(id)
    const time = began ?? restart?.time ?? run.delivery.entry.time
    const path = `${run.firstId}${restart ? `.${restart.count}` : ""}/${id}`
    this.run = run
    this.id = id
    this.#parent = parent
    const hasRun = run.delivery.woken && rows.byName.values().some(({ entry }) => entry._tag !== "Run")
    this.#replayedUpTo = hasRun ? rows.lastOrder : -1
    this.key = !parent
      ? keyOfInstance(run.delivery.key)
      : Buffer.byteLength(path) <= MAX_KEY_BYTES
        ? path
        : `${run.firstId}/${derivedId(path)}`
    this.journal = new Journal(
      executor,
      journals,
      { ...rows.run, mayHaveRun: false, time, rows, family: run.family },
      this,
    )
    ;({ promise: this.abandoned, resolve: this.#abandon } = Promise.withResolvers<void>())
    this.#all = all.set(id, this)
    run.countUnblocked(1)
  }

  get ended(): boolean {
    return this.#hasEnded || this.run.delivery.ended
  }

  get isOpen(): boolean {
    return !this.ended && !this.run.isSealed
  }

  /** Whether the code that is running now also ran before the run left memory. */
  get isReplaying(): boolean {
    return this.journal.told <= this.#replayedUpTo && !this.journal.isInStep && !this.hasHeardOfCancellation
  }

  get isUndoing(): boolean {
    return !this.run.takesEmits
  }

  get isCancelled(): boolean {
    return this.run.cancellation !== undefined
  }

  get signal(): AbortSignal {
    return this.run.signal
  }

  get isAborted(): boolean {
    return this.run.isAborted
  }

  get activity(): Activity {
    return this.run.activity
  }

  get steps(): Steps {
    const { generation, failures } = this.run.workflow
    const keyOf = (name: string): string => this.operation(name, this.run.journal.timesUndone(this.journal.rows, name))
    const placeOf = (name: string): Ending | undefined => this.run.journal.undone(this.journal.rows, name)?.place
    return (this.#steps ??= new Steps(this.journal, generation.program.maxPayloadBytes, keyOf, failures, placeOf))
  }

  get arbiter(): Arbiter {
    return (this.#arbiter ??= new Arbiter(this))
  }

  get waits(): Waits {
    return (this.#waits ??= new Waits(this))
  }

  get invoking(): Invoking {
    return (this.#invoking ??= new Invoking(this))
  }

  get emits(): Emits {
    return (this.#emits ??= new Emits(this))
  }

  /** The scope that a call on this one's `ctx` belongs to. Inside an item that is the item's, whichever `ctx` is used. */
  get current(): Scope {
    const item = runningItem.getStore()
    const isWithin = item?.family === this.run.family && (this.id === "" || item.id.startsWith(`${this.id}/`))
    return (isWithin && this.#all.get(item.id)) || this
  }

  operation(...parts: Array<string | number>): string {
    const { firstName, entry } = this.run.delivery
    return operationId(firstName, entry, JSON.stringify([this.run.journal.run.restart?.count ?? 0, this.id, ...parts]))
  }

  /** Makes the scope of an item, whose `ctx.now()` begins at `time`. */
  open(id: string, time: number): Scope {
    return new Scope(this.run, this.#all, id, this, time)
  }

  /** Runs an item's code. */
  async enter<A>(code: () => Promise<A>): Promise<A> {
    return runningItem.run({ family: this.run.family, id: this.id }, () => withOwnCalls(code))
  }

  /** Makes a call for the code. Its promise never settles once the scope has ended, since no code may run after that. */
  call(method: string, key: string, start: (call: Call) => Promise<unknown>): Promise<unknown> {
    const { run, journal } = this
    const settle = Promise.withResolvers<unknown>()
    const promise = new Tracked(settle.promise)
    if (this.ended) return (run.onLateCall(), promise)

    let name: string | undefined
    let done = run.activity.begin()
    const call: Call = {
      promise,
      key,
      settled: () => this.#settled,
      admit: (given) => {
        this.#admit(given, method)
        name = given
      },
      name(label, kind) {
        if (typeof label !== "string" || label === "") throw invalid(`ctx.${method} takes a name first.`)
        const admitted = (given: string): string => (call.admit(given), given)
        const caller = journal.trace(parseKey(label))
        const found = label === CLOCK_SLEEP ? journal.nextName(label, kind) : journal.nameFor(label, kind, caller)
        return typeof found === "string" ? admitted(found) : found.then(admitted)
      },
      waiting: (wait) => {
        done()
        return wait.finally(() => (done = run.activity.begin()))
      },
      timedOut: () => void this.#failures.push({ name: name! }),
      interrupted: () => {
        if (this.#failures.length > this.#followed) this.#interrupted.push(name!)
      },
      withhold() {
        throw WITHHELD
      },
    }
    const end = (finish: () => void): void => {
      done()
      this.#settled++
      if (!this.ended) finish()
    }
    const message = `ctx.${method} was called inside a step, which cannot wait. Call it before or after that step.`
    this.#followed = this.#failures.length
    if (this.#interrupted.length > 0) this.#interrupted = []
    ;(method !== "step" && journal.isInStep ? Promise.reject(invalid(message)) : start(call)).then(
      (value) => end(() => settle.resolve(value)),
      (error: unknown) =>
        end(() => {
          if (error === WITHHELD) return
          if (name !== undefined && journal.rows.byName.get(name)?.entry.ended) this.#failures.push({ name, error })
          this.hasHeardOfCancellation ||= run.isCancellation(error, journal.time)
          settle.reject(error)
        }),
    )
    return promise
  }

  /**
   * The entries to try again after the code has thrown `thrown`: those whose errors it rethrew, and those after which it
   * made no call. It has gone on from the others, so they stay as they are.
   */
  failedOn(thrown: unknown): Array<string> {
    const [causes, isFinal] = [causesOf(thrown), this.run.delivery.isFinal(EvaError.from(thrown))]
    const names = this.#failures
      .filter((failure, index) =>
        "error" in failure ? index >= this.#followed || causes.has(failure.error) : index >= this.#followed && isFinal,
      )
      .map(({ name }) => name)
    // Without a failed call, as after a time-out, the retry would only abort them again.
    return names.length > 0 ? [...new Set([...names, ...this.#interrupted])] : names
  }

  markUndoable(): void {
    this.hasUndo = true
    this.#parent?.markUndoable()
  }

  /** Counts the waits and maps that the code is blocked on. The run is at rest only if every scope has one. */
  countBlocked(change: 1 | -1): void {
    const wasBlocked = this.#blocked > 0
    this.#blocked += change
    if (!this.#hasEnded && wasBlocked !== this.#blocked > 0) this.run.countUnblocked(wasBlocked ? 1 : -1)
  }

  catchUp(): Promise<unknown> {
    const { executor, log } = this.run.workflow
    return executor.run(Effect.andThen(log.synced, retryStorage(log.writer.level)))
  }

  /** Throws the run's cancellation at the scope's waits, and cancels its invocations. */
  cancel(): void {
    this.#invoking?.cancel()
    this.#arbiter?.decide()
  }

  /** An item that needs a person stops alone, so that its map can let the others end. */
  abandon(error: EvaError, writes: ReadonlyArray<Write> = []): void {
    if (this.ended) return
    const steps = error.context?.["outcomeUnknown"]
    const named =
      this.#parent && Array.isArray(steps) ? outcomeUnknown(steps.map((name) => `${this.id}/${String(name)}`)) : error
    this.run.abandon(named, writes, this.#parent !== undefined && this.isOpen)
    this.end()
    this.#abandon()
  }

  /** Stops its waits. Its requests stand, and its steps that are running go on. */
  end(): void {
    if (this.#hasEnded) return
    this.#arbiter?.close()
    this.#hasEnded = true
    this.#invoking?.calls.end()
    if (this.#all.get(this.id) === this) this.#all.delete(this.id)
    if (this.#blocked === 0) this.run.countUnblocked(-1)
    for (const item of this.#blocked > 0 ? this.#all.values() : []) if (item.#parent === this) item.end()
  }

  #admit(name: string, method: string): void {
    const { run, journal } = this
    if (journal.rows.byName.has(name) || journal.isInStep) return
    if (!run.takesNewWork()) throw WITHHELD
    const mayCleanUp = this.hasHeardOfCancellation && (method === "step" || method === "invoke")
    if (!run.cancellation || mayCleanUp) return run.expectRoom(1)
    if (this.#refusedAt !== this.#settled) this.#refusals++
    this.#refusedAt = this.#settled
    if (this.#refusals <= MAX_IGNORED_CANCELLATIONS) throw run.cancellation
    run.forceCancellation()
    throw WITHHELD
  }
}
