import type { Partitions } from "../cluster/Partitions.ts"
import type { RetryState } from "../delivery/Retry.ts"
import type { Executor } from "../time/Executor.ts"

// Finds an event that kills the process. After one death, starts are stored before they run, which counts the later
// deaths against the events that were running. Those then run one at a time, and an event is blamed only for a death
// that came while nothing else was running.

/** How many starts a subscription stores after a crash. It is more than can have been running at the crash. */
const SUSPECTED_STARTS = 2048
const FIRST_TURN_MILLIS = 1000
const MAX_TURN_MILLIS = 32_000
/** An event that takes longer than the longest turn to kill the process is never seen alone, and is blamed at this count. */
const MAX_CRASHES = 20

/** A subscription's events that may have been running when a process died: only those of that process's partitions. */
export class Suspects {
  readonly #partitions: Partitions
  readonly #upTo = new Map<number, number>()
  #latest = 0
  #startsLeft = 0

  constructor(partitions: Partitions) {
    this.#partitions = partitions
  }

  add(partition: number, upTo: number): void {
    this.#upTo.set(partition, upTo)
    this.#latest = upTo
    this.#startsLeft = SUSPECTED_STARTS
  }

  /** Call this once for each start, since it counts them. */
  includes(seq: number, key: string): boolean {
    return seq <= this.#latest && seq <= (this.#upTo.get(this.#partitions.of(key)) ?? 0) && this.#startsLeft-- > 0
  }
}

export type CrashPlan =
  | { readonly _tag: "Poison" }
  /** `isDecisive`: another crash would make the event a dead letter, so nothing else may start during its turn. */
  | { readonly _tag: "Isolate"; readonly isDecisive: boolean; readonly turnMillis: number }

/** What to do with an event that was running when the process died. */
export const planAfterCrash = ({ crashes = 0, isolation }: RetryState, attemptsLeft: number): CrashPlan => {
  const surplus = crashes - Math.max(2, attemptsLeft)
  if (surplus >= 0 && (isolation === "alone" || crashes >= MAX_CRASHES)) return { _tag: "Poison" }
  const turnMillis = Math.min(FIRST_TURN_MILLIS * 2 ** Math.max(0, surplus + 1), MAX_TURN_MILLIS)
  return { _tag: "Isolate", isDecisive: surplus >= -1, turnMillis }
}

export interface Turn extends Extract<CrashPlan, { _tag: "Isolate" }> {
  /** The event outlasted an earlier turn. It goes last, or it would keep the other suspects from running alone. */
  readonly isSlow: boolean
  releaseIfDraining(): void
  /** `isAlone`: no other handler is running, and none will start before the turn ends. */
  start(isAlone: boolean): void
  /** The turn's time is up and the handler is still running. Call `leave` once that is stored. */
  expire(): void
}

/** Gives suspects their turns, one at a time across all subscriptions. No turn holds other work up for longer than it lasts. */
export class Isolation {
  /** Handlers that are running their own code, and not waiting for something else. */
  #active = 0
  readonly #executor: Executor["Service"]
  readonly #resume: () => void
  readonly #waiting = new Set<Turn>()
  #current: { readonly turn: Turn; hasStarted: boolean; cancel: () => void } | undefined

  /** `resume` is called when other work may start again. */
  constructor(executor: Executor["Service"], resume: () => void) {
    this.#executor = executor
    this.#resume = resume
  }

  get blocksStarts(): boolean {
    return this.#current?.turn.isDecisive === true
  }

  countActive(change: 1 | -1): void {
    if ((this.#active += change) === 0 && this.#current) queueMicrotask(this.#startIfAlone)
  }

  enter(turn: Turn): void {
    this.#waiting.add(turn)
    this.#schedule()
  }

  /** Gives back the events that wait for a turn and whose keys are being drained. */
  drain(): void {
    for (const turn of this.#waiting) turn.releaseIfDraining()
    if (this.#current?.hasStarted === false) this.#current.turn.releaseIfDraining()
  }

  leave(turn: Turn): void {
    this.#waiting.delete(turn)
    if (this.#current?.turn !== turn) return
    this.#current.cancel()
    this.#current = undefined
    this.#resume()
    this.#schedule()
  }

  // Not at once, so that the other suspects can be loaded first, and other work can start between two turns.
  #schedule(): void {
    setImmediate(() => this.#current ?? this.#next())
  }

  #next(): void {
    const all = [...this.#waiting]
    const turn = all.find(({ isSlow }) => !isSlow) ?? all[Math.floor(this.#executor.chance() * all.length)]
    if (!turn) return
    this.#waiting.delete(turn)
    this.#current = { turn, hasStarted: false, cancel: this.#executor.after(turn.turnMillis, () => this.#start(false)) }
    if (turn.isDecisive) this.#startIfAlone()
    else this.#start(false)
  }

  readonly #startIfAlone = (): void => {
    if (this.#active === 0 && this.#current?.hasStarted === false) this.#start(true)
  }

  #start(isAlone: boolean): void {
    const current = this.#current!
    current.hasStarted = true
    current.cancel()
    current.cancel = this.#executor.after(current.turn.turnMillis, () => current.turn.expire())
    current.turn.start(isAlone)
  }
}
