import { defineWorkflow } from "evabus"
import { seen } from "../lib/seen.ts"

export default defineWorkflow({
  on: "/by-key/placed",
  async run({ key }, ctx) {
    const paid = await ctx.waitFor("payment", "/by-key/paid", { timeout: "1 day" })
    await ctx.step("ship", () => paid?.key === key && seen.count++)
  },
})
