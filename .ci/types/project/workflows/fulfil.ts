import { defineWorkflow } from "evabus"
import { Placed } from "../lib/topics.ts"

export default defineWorkflow({
  on: Placed,
  run: (event, ctx) => ctx.invoke({ target: { agent: "billing.charge" }, input: event.payload }),
})
