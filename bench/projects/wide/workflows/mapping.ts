import { defineWorkflow } from "evabus"

/** Gives the numbers below `count`, each by way of a step, an invocation or a wait. */
export default defineWorkflow({
  run({ key, payload }, ctx) {
    // The shape "map" is its only caller.
    const { count, by } = payload as { count: number; by: "step" | "invoke" | "wait" }
    const numbers = Array.from({ length: count }, (_, n) => n)
    return ctx.map(
      "numbers",
      numbers,
      async (n, item) => {
        if (by === "step") return item.step("copy", () => n)
        if (by === "invoke") return item.invoke({ target: { agent: "echo" }, input: n })
        return (await item.waitFor("number", "/number", { key: `${key}${n}` })).payload
      },
      by === "wait" ? { concurrency: count } : {},
    )
  },
})
