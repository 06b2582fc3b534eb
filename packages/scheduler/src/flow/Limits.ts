import * as MutableList from "effect/MutableList"

/**
 * A subscription's `concurrency`. A handler that awaits an invocation lends its place, but only to work that a caller
 * awaits. If fresh work could take it, a long backlog would turn into as many invocations, which would all time out.
 */
export class Places {
  #taken = 0
  #lent = 0
  /** Handlers that have their answer, and wait to get their place back. */
  #returning: Array<() => void> = []
  /** Handlers that gave their place up, and want one again. */
  readonly #resuming = MutableList.make<() => void>()

  /** Which work may start now. `long` of the lenders wait for a workflow, which may take weeks, so they lend to any work. */
  openTo(limit: number, long = 0): "any" | "awaited" | "none" {
    return this.#taken - Math.min(long, this.#lent) < limit
      ? "any"
      : this.#taken - this.#lent < limit
        ? "awaited"
        : "none"
  }

  take(): void {
    this.#taken++
  }

  free(wasLent: boolean): void {
    this.#taken--
    if (wasLent) this.#lent--
  }

  lend(): void {
    this.#lent++
  }

  /** Queues a handler that wants its place back. `resume` must call `reclaim`, unless the place is no longer needed. */
  request(resume: () => void): void {
    this.#returning.push(resume)
  }

  reclaim(): void {
    this.#lent--
  }

  /** Queues a handler that has no place. `resume` must call `take`, unless the place is no longer needed. */
  requestFree(resume: () => void): void {
    MutableList.append(this.#resuming, resume)
  }

  /** Gives free places to the handlers that asked for one, which come before any new work. */
  giveFree(limit: number): void {
    while (this.#resuming.length > 0 && this.#taken < limit) MutableList.takeN(this.#resuming, 1)[0]!()
  }

  /** Returns places to the handlers that lent them, which come before any new work. */
  giveBack(limit: number): void {
    let served = 0
    while (served < this.#returning.length && this.#taken - this.#lent < limit) this.#returning[served++]!()
    if (served > 0) this.#returning = this.#returning.slice(served)
  }
}

export interface Rate {
  readonly limit: number
  readonly perMillis: number
}

/** Allows `limit` starts in any window of `perMillis`, exactly: there is no burst beyond it. */
export class RateLimit {
  readonly #rate: Rate
  readonly #starts = MutableList.make<number>()
  /** The time of the start that must leave the window before the next one is allowed. */
  #blocker = -Infinity

  constructor(rate: Rate) {
    this.#rate = rate
  }

  /**
   * Takes a start and gives 0, or gives the milliseconds until one is free. A node has the `share` of the limit that
   * it has of the partitions. Where that is less than one start, it has one in a longer window.
   */
  take(now: number, share: number): number {
    const allowance = this.#rate.limit * (share || 1)
    const window = this.#rate.perMillis / Math.min(1, allowance)
    const wait = Math.min(this.#blocker + window - now, window)
    if (wait > 0) return wait
    MutableList.append(this.#starts, now)
    const surplus = this.#starts.length + 1 - Math.max(1, Math.floor(allowance))
    if (surplus > 0) this.#blocker = MutableList.takeN(this.#starts, surplus).at(-1)!
    return 0
  }
}

/** How long handlers may keep the event loop from commits, sockets and timers. */
const SLICE_MILLIS = 8

/** Shares the event loop among the subscriptions, and between them and everything else. */
export class Pacer {
  readonly #now: () => number
  readonly #waiting = new Set<() => void>()
  #sliceEnd: number | undefined
  #scheduled = false

  constructor(now: () => number) {
    this.#now = now
  }

  isWaiting(pump: () => void): boolean {
    return this.#waiting.has(pump)
  }

  /** Whether another handler may start in this turn of the event loop. */
  hasTime(): boolean {
    if (this.#sliceEnd !== undefined) return this.#now() < this.#sliceEnd
    this.#sliceEnd = this.#now() + SLICE_MILLIS
    setImmediate(() => {
      this.#sliceEnd = undefined
      this.#run()
    })
    return true
  }

  /** Calls `pump` soon, after those that were requested earlier, and never synchronously. */
  request(pump: () => void): void {
    this.#waiting.add(pump)
    if (this.#scheduled) return
    this.#scheduled = true
    void Promise.resolve().then(this.#run)
  }

  readonly #run = (): void => {
    this.#scheduled = true
    for (const pump of this.#waiting) {
      if (!this.hasTime()) break
      this.#waiting.delete(pump)
      pump()
    }
    this.#scheduled = false
  }
}
