import { channel } from "node:diagnostics_channel"
import { defineActor } from "evabus"

const seen = { count: 0, sum: 0 }
const handled = channel("bench.handled")

export default defineActor({
  on: "/bench/*",
  handle({ payload }) {
    if (payload === "tally") return { ...seen }
    seen.count++
    // Only the benchmark publishes here, and it checks the sum.
    seen.sum += (payload as { n: number }).n
    return handled.publish(undefined)
  },
})
