import {
  createRuntime,
  defineActor,
  defineAgent,
  defineCapability,
  defineTopic,
  defineWorkflow,
  responseOf,
} from "evabus"
import { z } from "zod"

export const Placed = defineTopic("/orders/{shop}/placed", z.object({ cents: z.int(), note: z.string().default("") }))
export const Charged = defineTopic("/charged", responseOf(z.object({ total: z.number() })))
export const Pinged = defineTopic("/pinged", z.object({ at: z.number() }))

export const billing = defineActor({
  on: Placed,
  state: { total: 0, owner: "" },
  view: (state, { principal }) => (state.owner === principal.id ? { due: state.total } : undefined),
  handle: async (event, ctx) => ({ total: (ctx.state.total += event.payload.cents) }),
})

export const counter = defineActor({ state: { count: 0 }, handle: (_event, ctx) => void ctx.state.count++ })

export const fulfil = defineWorkflow({
  on: Placed,
  view: (run) => ({ isDone: run.status === "completed" }),
  run: (_event, ctx) => ctx.step("ship", () => ({ parcel: "p1" })),
})

export const eva = await createRuntime({
  actors: { billing, counter },
  workflows: { fulfil },
  agents: { triage: defineAgent({ outputSchema: z.object({ urgent: z.boolean() }) }), support: defineAgent({}) },
  capabilities: {
    "text.count": defineCapability({ inputSchema: z.object({ text: z.string() }), execute: ({ text }) => text.length }),
  },
})
