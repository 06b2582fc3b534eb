import { EvaError } from "@evabus/core"
import { type Entry, retryStorage } from "@evabus/eventbus"
import type { Search } from "./Taken.ts"
import type { ScopeView } from "../Views.ts"

/** A wait, as its feed sees it. */
export interface Taker {
  readonly label: string
  /** Greater for a wait that the code awaited later, and the same for waits that it awaited together. */
  readonly awaited: number
  /** The same for when it was made. */
  readonly began: number
  /** False if it has lost a race. After `true`, `take` must follow at once. */
  confirm(): boolean
  /** Throws for an event that the wait's typed topic does not allow. */
  present(entry: Entry): unknown
  /** Ends the wait: with the event, or with a time-out if the event came too late for it. */
  take(entry: Entry): void
}

/** Finds the events that meet one condition, in the order of the log, for the waits of one scope that want them. */
export class Feed {
  readonly #scope: ScopeView
  readonly #search: Search
  readonly #id: string
  readonly #takers = new Set<Taker>()
  #found: Array<Entry> = []
  /** How far the log has been read. While the feed watches, that is its head. */
  #through = 0
  #stopWatching: (() => void) | undefined
  /** Whether a search or an offer is under way. */
  #isBusy = false

  constructor(scope: ScopeView, search: Search, id: string) {
    this.#scope = scope
    this.#search = search
    this.#id = id
  }

  /** The run has taken every event up to this `seq` that meets the condition. */
  get searched(): number {
    const [next] = this.#found
    return next ? next.seq - 1 : this.#stopWatching ? this.#scope.run.workflow.log.writer.head : this.#through
  }

  /** The next event, if it has been found and its `seq` is at most `last`. */
  nextUpTo(last: number): Entry | undefined {
    const [next] = this.#found
    return next && next.seq <= last && !this.#scope.run.taken.has(next) ? next : undefined
  }

  /** Gives the function that takes the wait out again. */
  add(taker: Taker): () => void {
    this.#takers.add(taker)
    this.#advance()
    return () => {
      this.#takers.delete(taker)
      if (this.#takers.size === 0) this.#pause(this.#scope.run.workflow.log.writer.head)
    }
  }

  #pause(through: number): void {
    if (this.#stopWatching) this.#through = through
    this.#stopWatching?.()
    this.#stopWatching = undefined
    this.#scope.run.taken.advance(this.#search, this.searched, this.#id)
  }

  #advance(): void {
    const { run, arbiter } = this.#scope
    const { log, subscriptions } = run.workflow
    const [taker] = this.#takers
    if (this.#isBusy || this.#stopWatching || !taker) return
    while (this.#found[0] && !this.#isFor(taker, this.#found[0])) this.#found.shift()
    const [next] = this.#found
    this.#through = Math.max(this.#through, run.taken.searched(this.#id))
    if (next) {
      this.#isBusy = true
      arbiter.offer({ time: next.time, seq: next.seq, take: () => this.#give(next) })
    } else if (this.#through < log.writer.head) run.activity.fork(this.#read())
    else {
      this.#stopWatching = subscriptions.watch(this.#search.condition, (entry) => {
        const done = arbiter.search()
        this.#found.push(entry)
        this.#pause(entry.seq)
        // A schema is user code, which must not run while a commit is announced.
        queueMicrotask(() => (this.#advance(), done()))
      })
    }
  }

  #isFor(taker: Taker, entry: Entry): boolean {
    if (this.#scope.run.taken.has(entry)) return false
    try {
      if (this.#search.isTyped) taker.present(entry)
      return true
    } catch (thrown) {
      this.#scope.run.log.warn(
        `The wait "${taker.label}" passed over the event ${entry.id}. ${EvaError.from(thrown).message}`,
      )
      return false
    }
  }

  /**
   * The wait that the code awaited last gets the event, and of several, the oldest. One that it awaited earlier may be
   * inside a function that lost a race, where nothing shows that it has lost.
   */
  #give(entry: Entry): boolean {
    const takers = this.#scope.run.taken.has(entry)
      ? []
      : [...this.#takers].sort((a, b) => b.awaited - a.awaited || a.began - b.began)
    takers.find((each) => each.confirm())?.take(entry)
    this.#isBusy = false
    this.#advance()
    return takers.length > 0
  }

  async #read(): Promise<void> {
    const { subscriptions, executor } = this.#scope.run.workflow
    const done = this.#scope.arbiter.search()
    this.#isBusy = true
    const page = retryStorage(subscriptions.search(this.#search.condition, this.#through))
    const { entries, through } = await executor.run(page)
    this.#found = [...entries]
    this.#through = through
    this.#isBusy = false
    this.#advance()
    done()
  }
}
