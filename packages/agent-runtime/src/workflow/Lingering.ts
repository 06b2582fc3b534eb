import type { Executor } from "@evabus/scheduler"

const LINGER_MILLIS = 1000
const MAX_LINGERING_RUNS = 1024
/** A journal of this weight takes a few milliseconds to replay. */
const CHEAP_WEIGHT = 256
/** The most that the runs which stay in memory may weigh together, for each workflow: about 100 MB. */
const MAX_KEPT_WEIGHT = 200_000

/** A run that waits in memory. */
interface Waiting {
  /** Its journal's entries, plus one for each 512 characters of results. */
  readonly weight: number
  /** That of the journal which this attempt replayed. */
  readonly replayedWeight: number
  /** Ends the attempt, and leaves the run to the store. */
  leave(): void
}

/**
 * Decides when a workflow's waiting runs leave memory. Most do after a second. But each wake replays the journal, which
 * in a long loop would take quadratic time. So a run with a long journal stays until that has doubled, or until others
 * need the room.
 */
export class Lingering {
  readonly #executor: Executor["Service"]
  /** With the time at which each leaves, soonest first. */
  readonly #brief = new Map<Waiting, number>()
  /** With their weights, oldest first. */
  readonly #kept = new Map<Waiting, number>()
  #keptWeight = 0
  #isArmed = false

  constructor(executor: Executor["Service"]) {
    this.#executor = executor
  }

  /** `isKept`: its code awaits something that is not in its journal, and only memory holds that. */
  add(run: Waiting, isKept: boolean): void {
    const { weight, replayedWeight } = run
    if (isKept || (weight > CHEAP_WEIGHT && weight < 2 * replayedWeight)) {
      this.#kept.set(run, Math.max(weight, CHEAP_WEIGHT))
      this.#keptWeight += this.#kept.get(run)!
      for (const oldest of this.#kept.keys()) {
        if (this.#keptWeight <= MAX_KEPT_WEIGHT || oldest === run) break
        this.#evict(oldest)
      }
      return
    }
    this.#brief.set(run, this.#executor.now() + LINGER_MILLIS)
    if (this.#brief.size > MAX_LINGERING_RUNS) this.#evict(this.#brief.keys().next().value!)
    this.#arm()
  }

  remove(run: Waiting): void {
    this.#brief.delete(run)
    this.#keptWeight -= this.#kept.get(run) ?? 0
    this.#kept.delete(run)
  }

  has(run: Waiting): boolean {
    return this.#brief.has(run) || this.#kept.has(run)
  }

  #evict(run: Waiting): void {
    this.remove(run)
    run.leave()
  }

  #arm(): void {
    const first = this.#brief.values().next().value
    if (this.#isArmed || first === undefined) return
    this.#isArmed = true
    this.#executor.after(Math.min(first - this.#executor.now(), LINGER_MILLIS), () => {
      this.#isArmed = false
      const now = this.#executor.now()
      for (const [run, time] of this.#brief) {
        // A time further ahead than that is from before the clock was set back.
        if (time > Math.max(first, now) && time <= now + LINGER_MILLIS) break
        this.#evict(run)
      }
      this.#arm()
    })
  }
}
