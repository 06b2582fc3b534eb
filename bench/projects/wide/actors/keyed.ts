import { defineActor } from "evabus"
import { seen } from "../lib/seen.ts"

export default defineActor({
  on: "/keyed",
  state: 0,
  handle(_, ctx) {
    // Only the second event of a key counts, which shows that its state was kept.
    if (++ctx.state === 2) seen.count++
  },
})
