import { defineActor } from "evabus"

export default defineActor({
  state: { count: 0 },
  async handle({ payload: steps }, ctx) {
    for (let step = 0; step < Number(steps); step++) await ctx.step(`step-${step}`, () => null)
    return ++ctx.state.count
  },
})
