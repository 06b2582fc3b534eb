import { EvaError, handled, invalid, quote, withArticle } from "@evabus/core"
import { type Write, writing } from "@evabus/eventbus"
import type { Executor } from "@evabus/scheduler"
import { AsyncLocalStorage } from "node:async_hooks"
import { setImmediate } from "node:timers/promises"
import { Branches } from "./Branches.ts"
import { afterMicrotasks, type Caller, CallOrder, presentCall, type TracedCall } from "./CallOrder.ts"
import type { Ending, EntryOfKind, JournalEntry } from "./Entry.ts"
import { JournalRows, type Journals, type RunId } from "./Journals.ts"

/** The attempt that a journal serves. */
export interface Attempt {
  readonly ended: boolean
  readonly signal: AbortSignal
  /** Whether `signal` has aborted. Asking this does not create one, which is costly. */
  readonly isAborted: boolean
  /** Whether a workflow's run has failed or been cancelled, so that what its code makes of an error no longer counts. */
  readonly isUndoing?: boolean
  /** Whether its code has been called and has not yet come to an await. */
  readonly isStarting?: boolean
  /** Ends the attempt with `error`, whatever its code would do with that error. */
  abandon(error: EvaError, writes?: ReadonlyArray<Write>): void
}

export const endedError = (): EvaError =>
  new EvaError({
    kind: "cancelled",
    message: "This attempt has ended. Await every step and invocation in its handler.",
  })

/** An entry that has ended, and whose caller waits to be told. */
interface Due extends Ending {
  /** What must be read before the caller can be told. */
  reading: Promise<unknown> | undefined
  readonly call: TracedCall | undefined
  readonly resume: () => void
}

/** Entries with the same `order`, as all from format 2 have, end in the order of their calls. */
const latestFirst = (a: Due, b: Due): number => b.order - a.order || (b.call?.number ?? 0) - (a.call?.number ?? 0)

/** The step whose code is running. Timers keep this value alive, so it names its journal without holding it. */
const runningStep = new AsyncLocalStorage<{
  readonly journal: symbol
  readonly family: symbol
  readonly name: string
}>()

const kindName = (kind: JournalEntry["_tag"]): string => withArticle(kind.toLowerCase())

/** The run that a journal is for. */
interface Subject extends RunId {
  readonly mayHaveRun: boolean
  readonly time: number
  /** Given where the journal has been read already. */
  readonly rows?: JournalRows
  /** Shared by the journals of one attempt, where it has several. */
  readonly family?: symbol
}

/**
 * One attempt's use of a run's journal. It names the entries, and tells the handler of their ends one at a time, in
 * the order that is on record. A replay therefore makes its calls in the same order, and a race has the same winner.
 */
export class Journal {
  readonly attempt: Attempt
  readonly executor: Executor["Service"]
  readonly store: Journals["Service"]
  readonly rows: JournalRows
  /** Await it before using `rows`. A first attempt has none, and reads nothing. */
  readonly loading: Promise<void> | undefined
  isLoaded: boolean
  /** When the latest entry that the handler was told of ended. */
  time: number
  /** Once set, a result that is on record may be another call's. */
  hasRefused = false

  /** The `order` of the ending that the handler was told of last. */
  told = 0

  readonly #id = Symbol()
  readonly #family: symbol
  readonly #order = new CallOrder(this.#id)
  readonly #kinds = new Map<string, JournalEntry["_tag"]>()
  readonly #uses = new Map<string, number>()
  /** Newest first, once sorted. */
  readonly #due: Array<Due> = []
  #isSorted = true
  #draining: Promise<void> | undefined
  #lastTold = 0
  #branches: Branches | undefined

  constructor(executor: Executor["Service"], journals: Journals["Service"], run: Subject, attempt: Attempt) {
    const shared = run.rows ?? (run.mayHaveRun ? journals.inMemory(run).get(run.scope) : undefined)
    this.#family = run.family ?? this.#id
    this.executor = executor
    this.store = journals
    this.attempt = attempt
    this.time = run.time
    this.rows = shared ?? new JournalRows(run)
    this.isLoaded = !run.mayHaveRun || shared !== undefined
    this.loading = this.isLoaded
      ? undefined
      : handled(executor.run(journals.read(this.rows)).then(() => void (this.isLoaded = true)))
  }

  /** Await `loading` first. */
  get branches(): Branches {
    return (this.#branches ??= new Branches(this))
  }

  /** True while the handler's code runs because an entry has ended, which a replay repeats. */
  get isResuming(): boolean {
    return this.#order.resumed !== undefined
  }

  /** Call it before the first await of a call. `overlaps`: another call with this label is under way. */
  trace(label: string, overlaps = false): Caller {
    return this.#order.trace(label, this.attempt.isStarting === true, overlaps)
  }

  /** The name of a call's entry, once that is known to be no other call's. Await `loading` first. */
  nameFor(label: string, kind: JournalEntry["_tag"], caller: Caller): string | Promise<string> {
    const name = this.nextName(label, kind)
    return this.attempt.ended ? name : this.branches.admit(label, name, caller)
  }

  expectLive(): void {
    if (this.attempt.ended) throw endedError()
  }

  /** The name of the next entry with this label. A label that is used again, as in a loop, gets a number. */
  nextName(label: string, kind: JournalEntry["_tag"]): string {
    const first = this.#kinds.get(label) ?? kind
    if (first !== kind) {
      const both = [first, kind].map(kindName).sort().join(" and ")
      throw invalid(`The name ${quote(label)} is used for both ${both}. Rename one.`)
    }
    let name = label
    let uses = this.#uses.get(label) ?? 1
    while (this.#kinds.has(name)) name = `${label}#${++uses}`
    if (uses > 1) this.#uses.set(label, uses)
    this.#kinds.set(name, kind)
    return name
  }

  /** Runs a step's code, so that `enclosingStep` tells which calls it makes. */
  inStep<A>(name: string, code: () => A): A {
    return runningStep.run({ journal: this.#id, family: this.#family, name }, code)
  }

  /** The step whose code is making the present call, if one is. */
  enclosingStep(): string | undefined {
    const step = runningStep.getStore()
    return step?.journal === this.#id ? step.name : undefined
  }

  /** Whether the present call comes from the code of a step of this attempt, in any of its journals. */
  get isInStep(): boolean {
    return runningStep.getStore()?.family === this.#family
  }

  /** Whether an entry was made inside a step that has ended. That step does not run again, so no call repeats the entry. */
  isSkipped(name: string): boolean {
    const within = this.rows.byName.get(name)?.entry.within
    return within !== undefined && (this.rows.byName.get(within)?.entry.ended !== undefined || this.isSkipped(within))
  }

  /** What is on record under `name`. If that is of another kind, the code has changed, and the attempt ends. */
  recorded<Kind extends JournalEntry["_tag"]>(name: string, kind: Kind): EntryOfKind<Kind> | undefined {
    const entry = this.rows.byName.get(name)?.entry
    // The tag was just compared, which does not narrow a type parameter.
    if (!entry || entry._tag === kind) return entry as EntryOfKind<Kind> | undefined
    const message = `${quote(name)} is on record as ${kindName(entry._tag)}, and the code now uses that name for something else. Rename the new one.`
    return this.refuse(new EvaError({ kind: "conflict", message }))
  }

  /** Ends the attempt as a dead letter, because its calls cannot be matched to the journal. */
  refuse(error: EvaError, writes?: ReadonlyArray<Write>): never {
    this.hasRefused = true
    this.attempt.abandon(error, writes)
    throw error
  }

  /** Stores `writes` with the next commit, without waiting for it. */
  write(writes: ReadonlyArray<Write>): void {
    this.store.log.writer.record(writing(writes))
  }

  /** The place of an entry that ends now. */
  nextEnding(): Ending {
    return { order: ++this.rows.lastOrder, time: this.executor.now() }
  }

  /** Resolves when it is the turn of the entry that has this ending, and `reading` has settled. */
  turn({ order, time }: Ending, reading?: Promise<unknown>): Promise<void> {
    return new Promise((resume) => {
      this.#isSorted &&= this.#due.length === 0 || order < this.#due.at(-1)!.order
      this.#due.push({ order, time, reading, call: presentCall(), resume })
      this.#draining ??= this.#drain()
    })
  }

  /** Tells the handler of no ending after `place` until `work`, which is to end there, has settled. */
  keeping<A>(place: Ending | undefined, work: Promise<A>): Promise<A> {
    if (place) void this.turn(place, work)
    return work
  }

  /** Resolves once the handler has been told of every ending that it has asked for, and has got as far as it can. */
  async quiet(): Promise<void> {
    for (let order = -1; this.#draining || order !== this.rows.lastOrder;) {
      await this.#draining
      order = this.rows.lastOrder
      await afterMicrotasks()
    }
  }

  async #drain(): Promise<void> {
    for (let hasPaused = false; ;) {
      await afterMicrotasks()
      this.#order.resumed = undefined
      if (!this.#isSorted) this.#due.sort(latestFirst)
      this.#isSorted = true
      const next = this.#due.at(-1)
      if (!next) break
      if (next.reading) {
        await Promise.allSettled([next.reading])
        next.reading = undefined
      } else if (next.order > this.#lastTold + 1 && !hasPaused) {
        // An earlier entry has not been asked for. The code may be about to, or may no longer have that call.
        await setImmediate()
        hasPaused = true
      } else {
        hasPaused = false
        this.#due.pop()
        this.#lastTold = Math.max(this.#lastTold, next.order)
        if (Number.isInteger(next.order)) this.told = next.order
        this.time = Math.max(this.time, next.time)
        this.#order.resumed = next.call
        next.resume()
      }
    }
    this.#draining = undefined
  }
}
