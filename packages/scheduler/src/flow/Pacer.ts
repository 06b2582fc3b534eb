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

  /** Rpc `pump` soon, after all that asked before it, and never inside the caller. */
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
