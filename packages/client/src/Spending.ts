import type { Eva } from "@evabus/core"
import type { Shared } from "./Sessions.ts"
import { keyed, send } from "./Transport.ts"

export const spendingCalls = ({ connection, run }: Shared): Pick<Eva, "usage" | "budgets"> => ({
  usage: ({ by, ...query } = {}) =>
    run(() => send(connection, "GET /v1/usage", { query: { ...query, by: by && String(by) }, manner: "patient" })),
  budgets: {
    list: (query = {}) => run(async () => (await send(connection, "GET /v1/budgets", { query })).items),
    raise: (request) =>
      run(() => send(connection, "POST /v1/budgets/raise", { ...keyed("A raise", request), manner: "once" })),
  },
})
