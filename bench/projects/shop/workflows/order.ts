import { defineWorkflow } from "evabus"

export default defineWorkflow({
  on: "/orders/large",
  async run(_event, ctx) {
    await ctx.step("reserve", () => null)
    const paid = await ctx.waitFor("payment", "/orders/paid")
    await ctx.step("ship", () => null)
    return paid.payload
  },
})
