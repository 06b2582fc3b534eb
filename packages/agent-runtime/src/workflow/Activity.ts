import type { Delivery } from "@evabus/scheduler"

/** What `Activity` tells its run. */
interface Owner {
  /** Called in a later turn of the event loop than the last work ended in, if no more has begun. */
  onRest(): void
  /** Called when the run has a place again. */
  onResume(): void
  /** Called with what went wrong in work that no caller awaits. */
  onError(thrown: unknown): void
}

/** Counts the work that a run has under way, and has it hold a place under `concurrency` only while there is some. */
export class Activity {
  /** Set from when the run asks for a place until it has one. */
  placed: Promise<void> | undefined
  readonly #delivery: Delivery
  readonly #owner: Owner
  #count = 0
  #reclaim: ((resume: () => void) => void) | undefined
  #isChecking = false

  constructor(delivery: Delivery, owner: Owner) {
    this.#delivery = delivery
    this.#owner = owner
  }

  get isResting(): boolean {
    return this.#count === 0
  }

  /** Counts work until the returned function is called. */
  begin(): () => void {
    let isOver = false
    this.#count++
    this.#resume()
    return () => {
      if (isOver) return
      isOver = true
      this.#count--
      this.check()
    }
  }

  during<A>(work: Promise<A>): Promise<A> {
    const done = this.begin()
    work.then(done, done)
    return work
  }

  fork(work: Promise<unknown>): void {
    this.during(work).catch((thrown: unknown) => this.#owner.onError(thrown))
  }

  /** Calls `onRest` soon, if the run is at rest then. The delay lets its code make its next call. */
  check(): void {
    if (this.#count > 0 || this.#isChecking || this.#delivery.ended) return
    this.#isChecking = true
    setImmediate(() => {
      this.#isChecking = false
      if (this.#count === 0 && !this.#delivery.ended && !this.placed) this.#owner.onRest()
    })
  }

  /** Gives up the run's place. False if it had none. */
  yieldPlace(): boolean {
    if (this.#reclaim) return false
    this.#reclaim = this.#delivery.yieldPlace()
    return true
  }

  #resume(): void {
    const reclaim = this.#reclaim
    if (!reclaim || this.#delivery.ended) return
    this.#reclaim = undefined
    this.placed = new Promise((resolve) =>
      reclaim(() => {
        this.placed = undefined
        this.#owner.onResume()
        this.check()
        resolve()
      }),
    )
  }
}
