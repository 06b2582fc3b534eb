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

  /** Which work may start now. */
  openTo(limit: number): "any" | "awaited" | "none" {
    return this.#taken < limit ? "any" : this.#taken - this.#lent < limit ? "awaited" : "none"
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

  /** Queues a lender for `giveBack`. When `resume` is called, it must call `reclaim` unless it no longer needs the place. */
  request(resume: () => void): void {
    this.#returning.push(resume)
  }

  reclaim(): void {
    this.#lent--
  }

  /** Returns places to their lenders, who come before any new work. */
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
  /** When the start that must leave the window before the next may begin took place. */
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
