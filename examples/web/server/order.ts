import { defineActor, defineTopic } from "evabus"
import { z } from "zod"
import { STAGES, type Tracking } from "../shared.ts"

const Placed = defineTopic("/orders/placed", z.object({ owner: z.string() }))
const Refunded = defineTopic("/orders/refunded", z.object({}))

const initial: Tracking & { owner: string | null } = { owner: null, stages: [] }

/** Tracks one order. Its timers stand in for a warehouse and a courier. */
export const order = defineActor({
  on: [Placed, Refunded],
  state: initial,
  handle(event, { state, timer }) {
    if (Placed.is(event)) {
      state.owner = event.payload.owner
      state.stages.push("placed")
      timer.set("next-stage", "3 seconds")
    } else {
      state.stages.push("refunded")
      timer.cancel("next-stage")
    }
  },
  onTimer(_, { state, timer }) {
    state.stages.push(STAGES[state.stages.length] ?? "delivered")
    if (!state.stages.includes("delivered")) timer.set("next-stage", "3 seconds")
  },
  // Order numbers can be guessed, so anyone else sees the same as for an order that does not exist.
  view: ({ owner, stages }, { principal }): Tracking | undefined => (owner === principal.id ? { stages } : undefined),
})
