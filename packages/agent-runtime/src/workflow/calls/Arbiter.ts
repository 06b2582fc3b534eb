import type { Commit } from "@evabus/eventbus"
import type { Condition } from "@evabus/scheduler"
import type { Journal } from "../../journal/Journal.ts"
import type { Activity } from "../Activity.ts"
import type { Tracked } from "./Tracked.ts"

/** A sleep, a wait for an event or an invocation that has not ended. */
export interface OpenWait {
  readonly promise: Tracked<unknown>
  /** The events and the time that can end it. */
  readonly condition?: Condition | undefined
  readonly until?: number | undefined
  /** Begins to look for its end, and to offer what it finds. Gives the function that stops this. */
  watch(): () => void
  /** Called when nothing awaits it any more. */
  onIdle?(): void
  /** Stores how far it has looked, because the run is leaving memory. */
  onSuspend?(commit: Commit): void
  /** Ends it at once, because the run is cancelled. */
  readonly cancel?: () => void
}

/** Something that has happened and may end a wait. A time that has come has the `seq` 0. */
export interface Offer {
  readonly time: number
  readonly seq: number
  /** Ends a wait and gives true, or gives false if no wait wants it any more. */
  take(): boolean
}

/** What an arbiter needs of its scope. */
interface Owner {
  readonly journal: Journal
  readonly activity: Activity
  /** Whether waits may end. */
  readonly isOpen: boolean
  readonly isCancelled: boolean
  /** Waits until this process has seen every event that is stored by now. */
  catchUp(): Promise<unknown>
  /** Counts the things that the scope's code is blocked on. */
  countBlocked(change: 1 | -1): void
}

const isLater = (a: Offer, b: Offer): boolean =>
  a.seq > 0 && b.seq > 0 ? a.seq > b.seq : a.time > b.time || (a.time === b.time && a.seq > b.seq)

/**
 * Ends the waits of one scope, one at a time, in the order in which their events and times came. It lets the code run
 * between two, so the outcome of a race is the same whether the run was in memory, asleep or paused meanwhile.
 */
export class Arbiter {
  /** The waits that code wants, each with the function that stops its watch. */
  readonly wanted = new Map<OpenWait, () => void>()
  readonly #owner: Owner
  readonly #changed = new Set<OpenWait>()
  /** Latest first. */
  readonly #offers: Array<Offer> = []
  #searches = 0
  #isDeciding = false
  /** Every event that was stored before this time has been seen. */
  #seenUpTo = 0

  constructor(owner: Owner) {
    this.#owner = owner
  }

  add(wait: OpenWait): void {
    wait.promise.onChange = () => {
      this.#changed.add(wait)
      this.decide()
    }
    wait.promise.onChange()
  }

  remove(wait: OpenWait): void {
    wait.promise.onChange = undefined
    this.#changed.delete(wait)
    this.#stop(wait)
  }

  close(): void {
    for (const wait of this.wanted.keys()) this.remove(wait)
  }

  offer(offer: Offer): void {
    let [low, high] = [0, this.#offers.length]
    while (low < high) {
      const middle = (low + high) >>> 1
      if (isLater(this.#offers[middle]!, offer)) low = middle + 1
      else high = middle
    }
    this.#offers.splice(low, 0, offer)
    this.decide()
  }

  /** Ends no wait until the returned function is called, since the search may find something earlier. */
  search(): () => void {
    const done = this.#owner.activity.begin()
    let isOver = false
    this.#searches++
    return () => {
      if (isOver) return
      isOver = true
      this.#searches--
      this.decide()
      done()
    }
  }

  /** Looks, soon, at what has changed. */
  decide(): void {
    if (this.#isDeciding || !this.#owner.isOpen) return
    this.#isDeciding = true
    this.#owner.activity.fork(this.#decideAll())
  }

  async #decideAll(): Promise<void> {
    const { journal, activity } = this.#owner
    for (;;) {
      await journal.quiet()
      if (activity.placed) await activity.placed
      else if (!this.#owner.isOpen || !(await this.#decideNext())) break
    }
    this.#isDeciding = false
    if (this.#changed.size > 0 || (this.#offers.length > 0 && this.#searches === 0)) this.decide()
  }

  /** False if there is nothing more to do for now. */
  #decideNext(): boolean | Promise<true> {
    const owner = this.#owner
    for (const wait of this.#changed) this.#update(wait)
    this.#changed.clear()
    const cancelled = owner.isCancelled ? [...this.wanted.keys()].filter((wait) => wait.cancel) : []
    for (const wait of cancelled) wait.cancel!()
    if (cancelled.length > 0) return true

    while (this.#searches === 0 && this.#offers.length > 0) {
      const { seq, time } = this.#offers.at(-1)!
      // An event that was stored before this time may still be on its way here, and would come first.
      if (seq === 0 && time > this.#seenUpTo && this.wanted.keys().some(({ condition }) => condition)) {
        const now = Math.max(time, owner.journal.executor.now())
        return owner.catchUp().then(() => ((this.#seenUpTo = now), true))
      }
      if (this.#offers.pop()!.take()) return true
    }
    return false
  }

  #update(wait: OpenWait): void {
    if (!wait.promise.isWanted) {
      this.#stop(wait)
      wait.onIdle?.()
    } else if (!this.wanted.has(wait)) {
      this.#owner.countBlocked(1)
      this.wanted.set(wait, wait.watch())
    }
  }

  #stop(wait: OpenWait): void {
    const stop = this.wanted.get(wait)
    if (!stop) return
    this.wanted.delete(wait)
    this.#owner.countBlocked(-1)
    stop()
  }
}
