import type { Viewer, Watches } from "@evabus/agent-runtime"
import { MAX_SUBSCRIPTIONS, WatchApi } from "@evabus/api"
import { attempt, type EvaError, expectKeys, invalid, isList, type Json, type WatchTarget } from "@evabus/core"
import type { Sessions } from "@evabus/session"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import * as Stream from "effect/Stream"
import { type Caller, cutOff } from "../access/Access.ts"
import { multiplex } from "./Multiplex.ts"
import { implement, type Route } from "../http/Router.ts"
import { linesResponse } from "../http/Streams.ts"

const viewerOf = ({ principal, scope }: Caller): Viewer => ({ principal, names: scope && (scope.names ?? []) })

/** What a watch would give `caller` first, with null for nothing. */
export const firstValue = (
  watches: Watches["Service"],
  caller: Caller,
  target: WatchTarget,
): Effect.Effect<Json, EvaError> =>
  Effect.map(Stream.runHead(watches.stream(viewerOf(caller), target)), (first) => Option.getOrNull(first) ?? null)

/** The routes of live values. `Watches` and `Sessions` decide what each caller may see. */
export const makeWatchRoutes = (
  watches: Watches["Service"],
  sessions: Sessions["Service"],
  closing: Effect.Effect<never, EvaError>,
): ReadonlyArray<Route> =>
  implement(WatchApi, ["operator", "user", "scoped"], {
    one: ({ caller, query, ...call }) =>
      attempt(() => {
        if ((query.actor === undefined) === (query.run === undefined)) throw invalid("Give either actor or run.")
        // It has one of the two, and `open` checks the rest, so that a refusal has its own status.
        const target = query as WatchTarget
        watches.open(viewerOf(caller), target).close()
        const lines = Stream.map(watches.stream(viewerOf(caller), target), (value) => JSON.stringify({ value }))
        return linesResponse(call, lines, cutOff(caller, closing))
      }),
    many: ({ caller, payload, ...call }) =>
      attempt(() => {
        expectKeys("The request", payload, ["subscriptions"])
        const { subscriptions } = payload
        if (!isList(subscriptions) || subscriptions.length > MAX_SUBSCRIPTIONS)
          throw invalid(`subscriptions must be an array of at most ${MAX_SUBSCRIPTIONS} states, runs and sessions.`)
        const lines = multiplex({ watches, sessions, viewer: viewerOf(caller), shown: call.shown }, subscriptions)
        return linesResponse(call, lines, cutOff(caller, closing))
      }),
  })
