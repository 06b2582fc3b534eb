import { MemoryApi } from "@evabus/api"
import { EventLog } from "@evabus/eventbus"
import { Executor, type Host } from "@evabus/scheduler"
import { Notes } from "@evabus/toolbox"
import * as Effect from "effect/Effect"
import { implement, type Route } from "./Router.ts"

const open = (host: Host) =>
  Notes.open.pipe(Effect.provideService(EventLog, host.log), Effect.provideService(Executor, host))

export const makeMemoryRoutes = (host: Host): ReadonlyArray<Route> =>
  implement(MemoryApi, ["operator"], {
    list: ({ query }) => Effect.flatMap(open(host), (notes) => notes.list(query)),
    delete: ({ params }) => Effect.flatMap(open(host), (notes) => notes.delete(params.id)),
  })
