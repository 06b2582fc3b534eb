import { defineActor } from "evabus"
import { expect, test } from "vitest"
import { setUp } from "./kit.ts"

test.each(["flow", "between"])(
  "an actor with one place that awaits a workflow through %s still handles the event that the run waits for",
  async (agent) => {
    const desk = defineActor({
      on: "/desk",
      concurrency: 1,
      async handle({ payload }, ctx) {
        if (payload === "approve") ctx.emit("/approved", null, { key: "asker" })
        else ctx.emit("/answer", await ctx.invoke({ target: { agent } }))
      },
    })
    const between = defineActor({ handle: (_, ctx) => ctx.invoke({ target: { agent: "flow" } }) })
    const { eva, send, payloads } = await setUp(
      async (_, ctx) => (await ctx.waitFor("approval", "/approved"), "approved"),
      {},
      { actors: { desk, between } },
    )
    await send("/desk", "ask", "asker")
    await eva.advance("1 minute")
    await send("/desk", "approve", "approver")
    expect(await payloads("/answer")).toEqual(["approved"])
  },
)
