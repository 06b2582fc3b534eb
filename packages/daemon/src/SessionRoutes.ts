import { CONTINUATION_HEADER, isResting, SessionsApi, TokensApi } from "@evabus/api"
import type { EvaError, SessionEvent } from "@evabus/core"
import type { Tokens } from "@evabus/auth"
import type { Sessions } from "@evabus/session"
import * as Arr from "effect/Array"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import { cutOff } from "./Access.ts"
import { implement, type Route } from "./Router.ts"
import { streamResponse } from "./Streams.ts"

type Events = Stream.Stream<SessionEvent, EvaError>

// A reader that hangs up loses its connection; one whose stream ends can use it for the next turn.
const untilResting = (events: Events): Events =>
  Stream.chunks(events).pipe(
    Stream.takeUntil((chunk) => isResting(Arr.lastNonEmpty(chunk))),
    Stream.flattenArray,
  )

/** The routes of sessions and tokens. `Sessions` decides what each principal may do. */
export const makeSessionRoutes = (
  sessions: Sessions["Service"],
  tokens: Tokens["Service"],
  closing: Effect.Effect<never, EvaError>,
): ReadonlyArray<Route> => [
  ...implement(SessionsApi, ["operator", "user", "scoped"], {
    create: ({ caller, payload }) => sessions.create(caller.principal, payload),
    list: ({ caller, query }) => sessions.list(caller.principal, query),
    get: ({ caller, params, headers }) =>
      sessions.get(caller.principal, params.id, { continuationToken: headers[CONTINUATION_HEADER] }),
    send: ({ caller, params, payload }) => sessions.send(caller.principal, params.id, payload),
    turn: ({ caller, params, payload, ...call }) =>
      sessions.send(caller.principal, params.id, payload).pipe(
        Effect.flatMap(({ seq }) =>
          sessions.stream(caller.principal, params.id, {
            after: seq - 1,
            continuationToken: payload.continuationToken,
          }),
        ),
        Effect.map(({ after, stream }) =>
          streamResponse(call, {
            after,
            mayIdle: false,
            stream: untilResting(stream),
            cutOff: cutOff(caller, closing),
          }),
        ),
      ),
    answer: ({ caller, params, payload }) => sessions.answer(caller.principal, params.id, payload),
    cancel: ({ caller, params, payload }) => Effect.as(sessions.cancel(caller.principal, params.id, payload), {}),
    end: ({ caller, params, payload }) => Effect.as(sessions.end(caller.principal, params.id, payload), {}),
    fork: ({ caller, params, payload }) => sessions.fork(caller.principal, params.id, payload),
    waiting: ({ caller, query }) => sessions.waiting(caller.principal, query),
    stream: ({ caller, params, query: { follow = true, until, ...query }, headers, ...call }) =>
      Effect.map(
        sessions.stream(caller.principal, params.id, {
          follow,
          after: headers["last-event-id"] ?? query.after,
          continuationToken: headers[CONTINUATION_HEADER] ?? query.continuationToken,
        }),
        ({ after, stream }) =>
          streamResponse(call, {
            after,
            mayIdle: follow,
            stream: until && follow ? untilResting(stream) : stream,
            cutOff: cutOff(caller, closing),
          }),
      ),
  }),
  ...implement(TokensApi, ["operator"], {
    create: ({ payload }) => tokens.create(payload),
    list: () => Effect.map(tokens.list, (items) => ({ items })),
    revoke: ({ params }) => tokens.revoke(params.id),
  }),
]
