import { defineActor } from "evabus"
import { seen } from "../lib/seen.ts"

export default defineActor({
  on: "/awaiting",
  async handle() {
    await new Promise(setImmediate)
    seen.count++
  },
})
