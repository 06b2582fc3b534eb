import type * as Clock from "effect/Clock"
import * as Duration from "effect/Duration"
import * as Effect from "effect/Effect"

interface Sleeper {
  readonly due: number
  readonly wake: () => void
}

/** Time that moves only when it is told to. Unlike Effect's TestClock, it says when its next sleeper is due. */
export class VirtualClock {
  now: number
  /** By due time, and then by age. */
  readonly #sleepers: Array<Sleeper> = []

  constructor(now: number) {
    this.now = now
  }

  /** Infinity while nothing sleeps. */
  get next(): number {
    return this.#sleepers[0]?.due ?? Infinity
  }

  /** Calls `wake` once `millis` have passed, and gives the function that calls it off. */
  after(millis: number, wake: () => void): () => void {
    const sleeper = { due: this.now + Math.ceil(millis), wake }
    this.#sleepers.splice(this.#sleepers.findLastIndex(({ due }) => due <= sleeper.due) + 1, 0, sleeper)
    return () => {
      const index = this.#sleepers.indexOf(sleeper)
      if (index >= 0) this.#sleepers.splice(index, 1)
    }
  }

  /** Moves to the next due time, and wakes all who are due then. */
  tick(): void {
    this.now = this.next
    while (this.next <= this.now) this.#sleepers.shift()!.wake()
  }

  /** This clock as Effect's. `around` gets each sleep. */
  service(around = (sleep: Effect.Effect<void>): Effect.Effect<void> => sleep): Clock.Clock {
    const millis = (): number => this.now
    const nanos = (): bigint => BigInt(this.now) * 1_000_000n
    return {
      currentTimeMillisUnsafe: millis,
      currentTimeMillis: Effect.sync(millis),
      currentTimeNanosUnsafe: nanos,
      currentTimeNanos: Effect.sync(nanos),
      monotonicTimeNanosUnsafe: nanos,
      monotonicTimeNanos: Effect.sync(nanos),
      sleep: (duration) =>
        Duration.toMillis(duration) <= 0
          ? Effect.yieldNow
          : around(
              Effect.callback((resume) =>
                Effect.sync(this.after(Duration.toMillis(duration), () => resume(Effect.void))),
              ),
            ),
    }
  }
}
