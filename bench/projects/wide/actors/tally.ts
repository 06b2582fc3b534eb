import { setTimeout as sleep } from "node:timers/promises"
import { defineActor } from "evabus"
import { seen } from "../lib/seen.ts"

const POLL_MILLIS = 2

/** Waits until the count has reached its input, then gives it and starts it anew. */
export default defineActor({
  async handle({ payload }) {
    while (seen.count < Number(payload)) await sleep(POLL_MILLIS)
    const { count } = seen
    seen.count = 0
    return count
  },
})
