import { defineActor } from "evabus"
import { Placed } from "../../lib/topics.ts"

export default defineActor({
  on: Placed,
  capabilities: "text.count",
  state: { total: 0 },
  view: (state) => ({ due: state.total }),
  async handle(event, ctx) {
    ctx.state.total += event.payload.cents
    return { letters: await ctx.invoke({ target: { capability: "text.count" }, input: { text: "paid" } }) }
  },
})
