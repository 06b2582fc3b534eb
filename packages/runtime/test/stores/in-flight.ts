import type * as Evabus from "../../src/index.ts"

/**
 * What wrote `format-2-in-flight.db.gz`, and goes on with it. It takes the library as an argument because the store is
 * written by release 0.1.0. Until `isFixed`, some of the work fails. `effects` gets each outside effect.
 */
export const inFlight = (
  { always, defineActor, defineAgent, defineTool, EvaError, scriptedModel }: typeof Evabus,
  isFixed: boolean,
  effects: Array<string>,
) => {
  const warehouse = (name: string) =>
    defineActor({
      handle: ({ payload }) => (effects.push(`${name} ${payload as string}`), `${payload as string} done`),
    })
  const step = (ctx: Evabus.ActorContext, name: string) => ctx.step(name, () => (effects.push(name), name))
  const calling = (tool: string) =>
    scriptedModel(({ toolResults: [result] }) => result?.text ?? { toolCalls: [{ name: tool }] })
  return {
    actors: {
      quick: warehouse("quick"),
      /** Paused, so that its callers wait. */
      slow: warehouse("slow"),
      order: defineActor({
        on: "/order",
        async handle(_, ctx) {
          const ask = (agent: string, input: string) => ctx.invoke({ target: { agent }, input })
          const first = [await step(ctx, "reserve"), await ask("quick", "label")]
          const items = isFixed ? ["shoes", "hat"] : ["hat", "shoes"]
          ctx.emit("/ordered", [...first, ...(await Promise.all(items.map((item) => ask("slow", item))))])
        },
      }),
      refund: defineActor({
        on: "/refund",
        onDead: "hold",
        async handle(_, ctx) {
          await step(ctx, "pay back")
          await ctx.invoke({ target: { agent: "quick" }, input: "notice", replyTo: "/noticed" })
          if (!isFixed) throw new EvaError({ kind: "invalid_argument", message: "Not yet." })
          ctx.emit("/refunded")
        },
      }),
      flaky: defineActor({
        on: "/flaky",
        retry: { delay: "1 minute" },
        async handle(_, ctx) {
          await ctx.step("nothing", () => void effects.push("nothing"))
          if (!isFixed) throw new Error("Down.")
          ctx.emit("/recovered", ctx.attempt)
        },
      }),
    },
    agents: {
      packer: defineAgent({
        on: "/pack",
        reply: "/packed",
        tools: {
          pack: defineTool({
            description: "Packs.",
            idempotent: true,
            execute: (_, ctx) => ctx.invoke({ target: { agent: "slow" }, input: "box" }),
          }),
        },
        model: calling("pack"),
      }),
      support: defineAgent({
        on: "/ticket",
        reply: "/answered",
        tools: {
          credit: defineTool({
            description: "Credits.",
            approval: always(),
            execute: () => (effects.push("credit"), "Credited."),
          }),
        },
        model: calling("credit"),
      }),
    },
  }
}
