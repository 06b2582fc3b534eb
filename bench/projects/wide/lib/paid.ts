import { defineAgent, scriptedModel } from "evabus"
import { seen } from "./seen.ts"

/** An agent whose every reply is one token, at this many dollars. */
export const paid = (on: string, usd: number): unknown =>
  defineAgent({
    on,
    model: scriptedModel(() => (seen.count++, { text: "Noted.", usage: { input: 1, output: 1 } }), {
      label: on.slice(1),
      prices: { input: 0, output: usd * 1e6 },
    }),
  })
