import { defineActor, defineTopic } from "evabus"
import { z } from "zod"

const Ended = z.object({ run: z.string(), error: z.object({ message: z.string() }) })

/** A run's end is published after its undo, and whatever the cause, so a model that is down pages someone too. */
export default defineActor({
  on: [defineTopic("/eva/run/incident/cancelled", Ended), defineTopic("/eva/run/incident/failed", Ended)],
  async handle({ key, payload: { run, error } }, ctx) {
    const text = `${key} needs a person (${run}). ${error.message}`
    const { page } = ctx.services.of(ctx.tenant)
    await ctx.step("page", ({ idempotencyKey }) => page(text, idempotencyKey), { idempotent: true })
  },
})
