import { EvaError, handled, invalid, quote, withArticle } from "@evabus/core"
import { type Write, writing } from "@evabus/eventbus"
import type { Executor } from "@evabus/scheduler"
import { AsyncLocalStorage } from "node:async_hooks"
import { setImmediate } from "node:timers/promises"
import { Branches } from "./Branches.ts"
import type { Ending, EntryOfKind, JournalEntry } from "./Entry.ts"
import { JournalRows, type Journals, type RunId } from "./Journals.ts"
import { type Origin, readOrigin } from "./Origin.ts"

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
  readonly resume: () => void
}

/** Resolves once no microtask is left, and so once each caller that was resumed has got as far as it can. */
export const afterMicrotasks = (): Promise<void> =>
  new Promise((resolve) => queueMicrotask(() => process.nextTick(resolve)))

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
  /** True while the handler's code runs because an entry has ended, which a replay repeats. */
  isResuming = false

  /** The `order` of the ending that the handler was told of last. */
  told = 0

  readonly #id = Symbol()
  readonly #family: symbol
  readonly #kinds = new Map<string, JournalEntry["_tag"]>()
  readonly #uses = new Map<string, number>()
  /** Newest first, once sorted. */
  readonly #due: Array<Due> = []
  #isSorted = true
  #draining: Promise<void> | undefined
  #lastTold = 0
  #hasSeenBranch = false
  readonly #isReplay: boolean
  /** By label, how many calls a replay has made. */
  #calls: Map<string, number> | undefined
  /** Shared, so that the calls which wait for it keep their order. */
  #replaying: Promise<void> | undefined
  /** Null if no origin was on record when the first call was named. */
  #branches: Branches | null | undefined

  constructor(executor: Executor["Service"], journals: Journals["Service"], run: Subject, attempt: Attempt) {
    const shared = run.rows ?? (run.mayHaveRun ? journals.inMemory(run).get(run.scope) : undefined)
    this.#family = run.family ?? this.#id
    this.executor = executor
    this.store = journals
    this.attempt = attempt
    this.time = run.time
    this.rows = shared ?? new JournalRows(run)
    this.#isReplay = run.mayHaveRun || this.rows.byName.size > 0
    this.isLoaded = !run.mayHaveRun || shared !== undefined
    this.loading = this.isLoaded
      ? undefined
      : handled(executor.run(journals.read(this.rows)).then(() => void (this.isLoaded = true)))
  }

  /** What earlier attempts have recorded of their branches, if anything. Await `loading` first. */
  get branches(): Branches | null {
    if (this.#branches === undefined) this.#branches = this.rows.origins ? new Branches(this) : null
    return this.#branches
  }

  /**
   * The origin of the present call. Reading one is costly, and needless while every replay has the same order of calls:
   * until a branch makes a call after an await that the journal knows nothing of.
   */
  origin(label: string): Origin | undefined {
    // Until its first await, the stack of a map's item shows the branch of whatever started the item.
    if (this.attempt.isStarting || (this.isResuming && !this.#hasSeenBranch && !this.rows.origins)) return undefined
    const origin = readOrigin(label)
    this.#hasSeenBranch ||= origin !== undefined
    return origin
  }

  /** The name of a call's entry, which is that of its own branch where one is on record. Await `loading` first. */
  nameFor(label: string, kind: JournalEntry["_tag"], given: Origin | undefined): string | Promise<string> {
    if (!this.#isReplay) return this.#nameNow(label, kind, given)
    const position = (this.#calls ??= new Map<string, number>()).get(label) ?? 0
    this.#calls.set(label, position + 1)
    const origin = given && { ...given, position }
    const replay = origin && !this.rows.origins?.has(this.#freeName(label, false)[0]) ? this.replayAhead() : undefined
    return replay ? replay.then(() => this.#nameNow(label, kind, origin)) : this.#nameNow(label, kind, origin)
  }

  /**
   * For a branch that calls after an await that the journal knows nothing of. Calls that directly follow recorded entries
   * may have no origin on record, so the branch waits for the replay to make those. Undefined if it need not wait.
   */
  replayAhead(): Promise<void> | undefined {
    if (!this.#isReplay || this.isResuming || this.isInStep) return undefined
    return (this.#replaying ??= this.quiet().then(() => (this.#replaying = undefined)))
  }

  /** Has a new entry stored with its origin. */
  noteOrigin(name: string, origin: Origin | undefined): string {
    if (this.rows.byName.has(name) || this.attempt.ended) return name
    if (origin) (this.rows.origins ??= new Map()).set(name, origin)
    else this.rows.origins?.delete(name)
    return name
  }

  expectLive(): void {
    if (this.attempt.ended) throw endedError()
  }

  /**
   * The name of the next entry with this label. A label that is used again, as in a loop, gets a number.
   * `skipsRecorded` leaves the names that have an origin to their own branches.
   */
  nextName(label: string, kind: JournalEntry["_tag"], skipsRecorded = false): string {
    const first = this.#kinds.get(label) ?? kind
    if (first !== kind) {
      const both = [first, kind].map(kindName).sort().join(" and ")
      throw invalid(`The name ${quote(label)} is used for both ${both}. Rename one.`)
    }
    const [name, uses] = this.#freeName(label, skipsRecorded)
    if (uses > 1) this.#uses.set(label, uses)
    return this.claimName(name, kind)
  }

  claimName(name: string, kind: JournalEntry["_tag"]): string {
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
      this.#due.push({ order, time, reading, resume })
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

  #nameNow(label: string, kind: JournalEntry["_tag"], origin: Origin | undefined): string | Promise<string> {
    const name = this.branches?.name(label, kind, origin) ?? this.nextName(label, kind)
    return typeof name === "string" ? this.noteOrigin(name, origin) : name.then((each) => this.noteOrigin(each, origin))
  }

  #freeName(label: string, skipsRecorded: boolean): readonly [name: string, uses: number] {
    let name = label
    let uses = this.#uses.get(label) ?? 1
    while (this.#kinds.has(name) || (skipsRecorded && this.rows.origins?.has(name))) name = `${label}#${++uses}`
    // The numbers before this one are taken, so the next search need not try them again.
    if (uses > 2 && !skipsRecorded) this.#uses.set(label, uses - 1)
    return [name, uses]
  }

  async #drain(): Promise<void> {
    for (let hasPaused = false; ;) {
      await afterMicrotasks()
      this.isResuming = false
      if (!this.#isSorted) this.#due.sort((a, b) => b.order - a.order)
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
        this.isResuming = true
        next.resume()
      }
    }
    this.#draining = undefined
  }
}
