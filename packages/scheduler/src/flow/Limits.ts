import * as MutableList from "effect/MutableList"

export interface Rate {
  readonly limit: number
  readonly perMillis: number
  /** Gives each tenant or each key a limit of its own. */
  readonly by?: "tenant" | "key" | undefined
}

/** Allows `limit` starts in any window of `perMillis`, exactly: there is no burst beyond it. */
export class RateLimit {
  readonly #rate: Rate
  readonly #starts = MutableList.make<number>()
  #newest = -Infinity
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
    if (this.#newest > now) this.#backdate(now)
    const allowance = this.#rate.limit * (share || 1)
    const window = this.#rate.perMillis / Math.min(1, allowance)
    const wait = this.#blocker + window - now
    if (wait > 0) return wait
    MutableList.append(this.#starts, (this.#newest = now))
    const surplus = this.#starts.length + 1 - Math.max(1, Math.floor(allowance))
    if (surplus > 0) this.#blocker = MutableList.takeN(this.#starts, surplus).at(-1)!
    return 0
  }

  /** The clock has been set back, and no start may hold others up for longer than one window. */
  #backdate(now: number): void {
    for (const time of MutableList.takeAll(this.#starts)) MutableList.append(this.#starts, Math.min(time, now))
    this.#blocker = Math.min(this.#blocker, now)
    this.#newest = now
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
    setImmediate(this.#endSlice)
    return true
  }

  /** Starts no handler until a commit that is asked for in this turn of the event loop has begun. */
  waitForCommit(): void {
    if (this.#sliceEnd !== undefined) return
    this.#sliceEnd = -Infinity
    // That commit begins in an immediate too, which may be set after this one.
    setImmediate(() => setImmediate(this.#endSlice))
  }

  /** Calls `pump` soon, after those that were requested earlier, and never synchronously. */
  request(pump: () => void): void {
    this.#waiting.add(pump)
    if (this.#scheduled) return
    this.#scheduled = true
    void Promise.resolve().then(this.#run)
  }

  readonly #endSlice = (): void => {
    this.#sliceEnd = undefined
    this.#run()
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
