import { defineActor } from "evabus"
import { seen } from "../lib/seen.ts"

export default defineActor({
  on: "/limited",
  state: 0,
  concurrency: { limit: 128, perTenant: 2 },
  rate: { limit: 100, per: "1 minute", by: "tenant" },
  handle(_, ctx) {
    // All tenants use the same keys, so a state that two of them shared would spoil the count.
    if (++ctx.state === 2) seen.count++
  },
})
