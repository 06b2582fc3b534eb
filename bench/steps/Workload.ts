import assert from "node:assert/strict"
import type { Job } from "../harness/Job.ts"
import { millisOf } from "../harness/Measure.ts"

/** A keyed handler that runs some steps, adds one to its key's count, and answers with that count. */
export interface Counter {
  add(key: string): Promise<unknown>
  /** The count in a key's stored state. */
  read(key: string): Promise<unknown>
}

/** Callers with a key each, who await one answer before making the next call, and check every answer. */
export class Callers {
  readonly #counter: Counter
  readonly #counts = new Map<string, number>()

  constructor(counter: Counter) {
    this.#counter = counter
  }

  async call(key: string): Promise<void> {
    const count = (this.#counts.get(key) ?? 0) + 1
    this.#counts.set(key, count)
    assert.equal(await this.#counter.add(key), count)
  }

  /** Each of `callers` calls at least once, and again while `goesOn`, which is given its calls so far. Gives calls a second. */
  async run(callers: number, goesOn: (calls: number) => boolean): Promise<number> {
    let total = 0
    const work = async (key: string): Promise<void> => {
      let calls = 0
      do await this.call(key)
      while (goesOn(++calls))
      total += calls
    }
    const millis = await millisOf(() => Promise.all(Array.from({ length: callers }, (_, n) => work(`k${n}`))))
    return total / (millis / 1000)
  }

  /** Calls a second, where no call starts after `millis` and the clock stops at the last answer. */
  runFor(callers: number, millis: number): Promise<number> {
    const end = performance.now() + millis
    return this.run(callers, () => performance.now() < end)
  }

  async assertStates(): Promise<void> {
    for (const [key, count] of this.#counts) assert.equal(await this.#counter.read(key), count)
  }
}

export const HTTP_STEPS = 3

const FULL = { warmUpCallsEach: 20, togetherMillis: 3000, aloneMillis: 1500 }
const QUICK = { warmUpCallsEach: 1, togetherMillis: 50, aloneMillis: 50 }

/** The workload of the contenders that are called over HTTP. */
export const measureServed = async (job: Job, counter: Counter): Promise<void> => {
  const { warmUpCallsEach, togetherMillis, aloneMillis } = job.quick ? QUICK : FULL
  const callers = new Callers(counter)
  // A number of calls and not a time, so that a slower contender's code gets as hot as a faster one's.
  await callers.run(256, (calls) => calls < warmUpCallsEach)
  // The most callers go first, so that no connection has been idle for long enough to close before it is timed.
  job.record("callsPerSecond256", await callers.runFor(256, togetherMillis))
  job.record("callsPerSecond64", await callers.runFor(64, togetherMillis))
  job.record("callsPerSecond1", await callers.runFor(1, aloneMillis))
  await callers.assertStates()
}
