import type { ScheduleCalls } from "@evabus/agent-runtime"
import { SchedulesApi } from "@evabus/api"
import * as Effect from "effect/Effect"
import { implement, type Route, withKey } from "../http/Router.ts"

export const makeScheduleRoutes = (schedules: ScheduleCalls): ReadonlyArray<Route> =>
  implement(SchedulesApi, ["operator"], {
    list: () => Effect.map(schedules.list, (items) => ({ items })),
    run: ({ params, headers }) => schedules.run(params.name, withKey({}, headers)),
  })
