import type { Runs } from "@evabus/agent-runtime"
import { RunsApi } from "@evabus/api"
import { implement, type Route, withKey } from "../http/Router.ts"

export const makeRunRoutes = (runs: Runs["Service"]): ReadonlyArray<Route> =>
  implement(RunsApi, ["operator"], {
    list: ({ query }) => runs.list(query),
    get: ({ params }) => runs.get(params.id),
    cancel: ({ params, headers }) => runs.cancel(params.id, withKey({}, headers)),
  })
