import { defineActor } from "evabus"

// ping and pong call each other, and neither states a type.
export default defineActor({
  state: { calls: 0 },
  async handle(event, ctx) {
    if (event.payload) await ctx.invoke({ target: { agent: "pong" }, key: "other" })
    return { calls: ++ctx.state.calls }
  },
})
