import { defineActor } from "evabus"
import { seen } from "../lib/seen.ts"

const SIZE = 10

export default defineActor({
  on: "/batched",
  batch: { size: SIZE, wait: "1 hour" },
  handleBatch(events) {
    if (events.length === SIZE && events.every(({ key }) => key === events[0]?.key)) seen.count++
  },
})
