import { defineActor, defineTopic } from "evabus"
import { z } from "zod"

// It returns what it gets from itself, so it must state its result, as a recursive function must.
export default defineActor({
  on: defineTopic("/countdown", z.int()),
  async handle({ payload }, ctx): Promise<number> {
    return payload === 0 ? 0 : ctx.invoke({ target: { agent: "countdown" }, key: `${payload}`, input: payload - 1 })
  },
})
