import { MemoryApi } from "@evabus/api"
import type { EventLog } from "@evabus/eventbus"
import type { Executor } from "@evabus/scheduler"
import { Notes } from "@evabus/toolbox"
import * as Effect from "effect/Effect"
import { implement, type Route } from "../http/Router.ts"

export const makeMemoryRoutes: Effect.Effect<ReadonlyArray<Route>, never, EventLog | Executor> = Effect.gen(
  function* () {
    const open = Effect.provideContext(Notes.open, yield* Effect.context<EventLog | Executor>())
    return implement(MemoryApi, ["operator"], {
      list: ({ query }) => Effect.flatMap(open, (notes) => notes.list(query)),
      delete: ({ params }) => Effect.flatMap(open, (notes) => notes.delete(params.id)),
    })
  },
)
