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
