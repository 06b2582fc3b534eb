import { SpendingApi } from "@evabus/api"
import type { UsageField } from "@evabus/core"
import type { Spending } from "@evabus/session"
import * as Effect from "effect/Effect"
import { implement, type Route, withKey } from "../http/Router.ts"

export const makeSpendingRoutes = (spending: Spending["Service"]): ReadonlyArray<Route> =>
  implement(SpendingApi, ["operator"], {
    // The service checks each of the names.
    usage: ({ query }) =>
      spending.usage({ ...query, by: query.by?.split(",").filter(Boolean) as Array<UsageField> | undefined }),
    budgets: ({ query }) => Effect.map(spending.budgets(query), (items) => ({ items })),
    raise: ({ payload, headers }) => spending.raise(withKey(payload, headers)),
  })
