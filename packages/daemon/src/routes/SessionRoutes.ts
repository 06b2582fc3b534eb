import { CONTINUATION_HEADER, isResting, SessionsApi, TokensApi } from "@evabus/api"
import type { Tokens } from "@evabus/auth"
import type { EvaError, SessionEvent } from "@evabus/core"
import type { Sessions } from "@evabus/session"
import * as Arr from "effect/Array"
import * as Effect from "effect/Effect"
import * as Response from "effect/http/HttpServerResponse"
import * as Option from "effect/Option"
import * as Stream from "effect/Stream"
import { cutOff } from "../access/Access.ts"
import { implement, type Route, withKey } from "../http/Router.ts"
import { streamResponse } from "../http/Streams.ts"

type Events = Stream.Stream<SessionEvent, EvaError>

/** A file's type is its sender's word, so a browser must not run one as a page of this origin. */
const DOWNLOAD_HEADERS = {
  "content-disposition": "attachment",
  "content-security-policy": "sandbox; default-src 'none'",
  "x-content-type-options": "nosniff",
  "cache-control": "no-store",
}

// A reader that hangs up loses its connection; one whose stream ends can use it for the next turn.
const untilResting = (
  events: Events,
  isLatest: (seq: number) => Effect.Effect<boolean, EvaError> = () => Effect.succeed(true),
): Events =>
  Stream.chunks(events).pipe(
    Stream.takeUntilEffect((chunk) => {
      const last = Arr.lastNonEmpty(chunk)
      return isResting(last) ? isLatest(last.seq) : Effect.succeed(false)
    }),
    Stream.flattenArray,
  )

/** The routes of sessions and tokens. `Sessions` decides what each principal may do. */
export const makeSessionRoutes = (
  sessions: Sessions["Service"],
  tokens: Tokens["Service"],
  closing: Effect.Effect<never, EvaError>,
): ReadonlyArray<Route> => [
  ...implement(SessionsApi, ["operator", "user", "scoped"], {
    create: ({ caller, payload, headers }) => sessions.create(caller.principal, withKey(payload, headers)),
    list: ({ caller, query }) => sessions.list(caller.principal, query),
    get: ({ caller, params, headers }) =>
      sessions.get(caller.principal, params.id, { continuationToken: headers[CONTINUATION_HEADER] }),
    send: ({ caller, params, payload }) => sessions.send(caller.principal, params.id, payload),
    turn: ({ caller, params, payload, ...call }) => {
      // No closure may name `payload`, or its files would stay in memory for as long as the stream runs.
      const continuationToken = payload?.continuationToken
      return sessions.send(caller.principal, params.id, payload).pipe(
        Effect.flatMap(({ seq }) =>
          sessions.stream(caller.principal, params.id, { after: seq - 1, continuationToken }),
        ),
        Effect.map(({ after, stream }) =>
          streamResponse(call, {
            after,
            mayIdle: false,
            stream: untilResting(stream),
            cutOff: cutOff(caller, closing),
          }),
        ),
      )
    },
    answer: ({ caller, params, payload }) => sessions.answer(caller.principal, params.id, payload),
    compact: ({ caller, params, payload }) => sessions.compact(caller.principal, params.id, payload),
    cancel: ({ caller, params, payload, headers }) =>
      Effect.as(sessions.cancel(caller.principal, params.id, withKey(payload, headers)), {}),
    end: ({ caller, params, payload }) => Effect.as(sessions.end(caller.principal, params.id, payload), {}),
    delete: ({ caller, params, headers }) =>
      sessions.delete(caller.principal, params.id, { continuationToken: headers[CONTINUATION_HEADER] }),
    fork: ({ caller, params, payload }) => sessions.fork(caller.principal, params.id, payload),
    file: ({ caller, params, headers }) =>
      Effect.map(
        sessions.file(caller.principal, params.id, params.file, { continuationToken: headers[CONTINUATION_HEADER] }),
        ({ mediaType, stream }) => Response.stream(stream, { contentType: mediaType, headers: DOWNLOAD_HEADERS }),
      ),
    request: ({ caller, params, query }) => sessions.request(caller.principal, params.id, query),
    waiting: ({ caller, query }) => sessions.waiting(caller.principal, query),
    stream: ({ caller, params, query: { follow = true, until, ...query }, headers, ...call }) => {
      const continuationToken = headers[CONTINUATION_HEADER] ?? query.continuationToken
      const read = (from: { after: number | undefined; follow: boolean }): ReturnType<typeof sessions.stream> =>
        sessions.stream(caller.principal, params.id, { ...from, continuationToken })
      // A page of a long history may happen to end where an earlier turn did.
      const isLatest = (after: number): Effect.Effect<boolean, EvaError> =>
        Effect.flatMap(read({ after, follow: false }), ({ stream }) =>
          Effect.map(Stream.runHead(stream), Option.isNone),
        )
      return Effect.map(read({ after: headers["last-event-id"] ?? query.after, follow }), ({ after, stream }) =>
        streamResponse(call, {
          after,
          mayIdle: follow,
          stream: until && follow ? untilResting(stream, isLatest) : stream,
          cutOff: cutOff(caller, closing),
        }),
      )
    },
  }).map((route): Route =>
    route.endpoint === SessionsApi.endpoints.request ? { ...route, audience: ["operator"] } : route,
  ),
  ...implement(TokensApi, ["operator"], {
    create: ({ payload }) => tokens.create(payload),
    list: () => Effect.map(tokens.list, (items) => ({ items })),
    revoke: ({ params }) => tokens.revoke(params.id),
  }),
]
