import { defineActor, type Json } from "evabus"
import { typeOf } from "../../Exact.ts"

export default defineActor({
  async handle(_event, ctx) {
    typeOf(await ctx.invoke({ target: { agent: "fulfil" }, input: { cents: 1 } })).is<{ letters: number }>()
    typeOf(await ctx.invoke({ target: { agent: "triage" }, input: "Help" })).is<{ urgent: boolean }>()
    typeOf(await ctx.invoke({ target: { agent: "plain" }, input: "Help" })).is<string>()
    typeOf(await ctx.invoke({ target: { agent: "mailer" }, input: 1 })).is<Json>()
    typeOf(await ctx.invoke<number>({ target: { agent: "mailer" } })).is<number>()
    // error: Did you mean '"billing.charge"'?
    await ctx.invoke({ target: { agent: "billing.chrge" }, input: { cents: 1 } })
    // error: Type 'string' is not assignable to type 'number'
    await ctx.invoke({ target: { agent: "billing.charge" }, input: { cents: "1" } })
    // error: Type 'number' is not assignable to type 'string'
    await ctx.invoke({ target: { capability: "text.count" }, input: { text: 1 } })
  },
})
