import { defineWorkflow } from "evabus"
import { seen } from "../lib/seen.ts"

export default defineWorkflow({
  on: "/by-field/placed",
  async run({ key = "" }, ctx) {
    const paid = await ctx.waitFor("payment", "/by-field/paid", { key: null, where: { order: key }, timeout: "1 day" })
    await ctx.step("ship", () => paid?.key === key && seen.count++)
  },
})
