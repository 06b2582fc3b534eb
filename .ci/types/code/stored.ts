// What is stored must be JSON, and plain ways to write a state or a duration work.
import { type ActorContext, defineActor, defineWorkflow, type Json } from "evabus"
import { typeOf } from "../Exact.ts"

interface Charge {
  readonly id: string
  readonly lines: Array<{ cents: number; note?: string }>
}
declare const pay: () => Promise<Charge>

defineActor({
  async handle(_event, ctx) {
    typeOf(await ctx.step("pay", pay)).is<Charge>()
    await ctx.step("nothing", async () => {})
    await ctx.step("untyped", () => ctx.services.anything())
    // error: NotJson<"a Date">
    await ctx.step("when", () => new Date())
    // error: NotJson<"a Date">
    await ctx.step("row", async () => ({ rows: [{ at: new Date() }] }))
    // error: NotJson<"a Map or a Set">
    await ctx.step("seen", () => new Set([1]))
  },
})

export const logged = <T extends Json>(ctx: ActorContext, work: () => Promise<T>): Promise<T> => ctx.step("work", work)

defineWorkflow({
  async run(_event, ctx) {
    await ctx.sleep("rest", "1.5h")
    // error: NotJson<"a Date">
    await ctx.step("when", () => new Date())
    // error: NotJson<"a Date">
    await ctx.map("each", [1], (at) => new Date(at))
  },
})

defineActor({
  state: { items: [], byName: {}, last: null, tags: [] as Array<string> },
  timeout: "30s",
  retry: { delay: "250ms" },
  handle(event, ctx) {
    ctx.state.items.push(event.payload)
    ctx.state.byName["a"] = 1
    ctx.state.last = event.payload
    typeOf(ctx.state.items).is<Array<Json>>()
    typeOf(ctx.state.tags).is<Array<string>>()
    ctx.timer.set("soon", "1s")
    // error: DurationInput
    ctx.timer.set("soon", "1 sec")
  },
})

defineActor({
  // error: NotJson<"a Date">
  state: { since: new Date() },
  handle() {},
})
