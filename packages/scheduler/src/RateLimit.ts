import * as MutableList from "effect/MutableList"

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
