import { defineActor } from "evabus"
import { seen } from "../lib/seen.ts"

export default defineActor({
  on: "/timed",
  handle: (_, ctx) => ctx.timer.set("t", 20),
  onTimer: () => seen.count++,
})
