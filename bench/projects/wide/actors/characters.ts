import { defineActor } from "evabus"
import { seen } from "../lib/seen.ts"

export default defineActor({
  on: "/text",
  handle({ payload }) {
    if (typeof payload === "string") seen.count += payload.length
  },
})
