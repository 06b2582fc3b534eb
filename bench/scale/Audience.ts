import type { Eva } from "evabus"
import { until } from "../harness/Measure.ts"

export interface Audience {
  /** Waits until every watcher has a state with this count, and gives how many values they have had in all. */
  reach(count: number): Promise<number>
  leave(): Promise<void>
}

/** One watcher of the actor "sink" for each key. */
export const gather = (keys: ReadonlyArray<string>, evaFor: (index: number) => Pick<Eva, "watch">): Audience => {
  const counts = keys.map(() => -1)
  const leaving = keys.map(() => new AbortController())
  let values = 0
  const watching = keys.map(async (key, index) => {
    for await (const state of evaFor(index).watch("sink", key, { signal: leaving[index]!.signal })) {
      // It is the sink's state.
      counts[index] = (state as { count: number }).count
      values++
    }
  })
  return {
    reach: (count) =>
      Promise.race([until(() => counts.every((each) => each === count)), ...watching]).then(() => values),
    async leave() {
      for (const each of leaving) each.abort()
      await Promise.all(watching)
    },
  }
}
