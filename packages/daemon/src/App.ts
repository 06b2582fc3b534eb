import { Metrics } from "@evabus/adapter-telemetry"
import { Admin, Triage } from "@evabus/admin"
import {
  type ActorServices,
  Bus,
  Generation,
  lateBound,
  makeScheduleCalls,
  OpenRoutes,
  Runs,
  Watches,
} from "@evabus/agent-runtime"
import { DEFAULT_MAX_BODY_BYTES } from "@evabus/api"
import { Tokens } from "@evabus/auth"
import { AgentChannels, UserAuth, UserOrigins } from "@evabus/channel"
import { EvaError, operator, publicError } from "@evabus/core"
import { Executor } from "@evabus/scheduler"
import { Sessions, Spending } from "@evabus/session"
import * as Context from "effect/Context"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as HttpEffect from "effect/http/HttpEffect"
import { HttpServerRequest } from "effect/http/HttpServerRequest"
import { type HttpServerResponse, setHeaders } from "effect/http/HttpServerResponse"
import * as Option from "effect/Option"
import type * as Scope from "effect/Scope"
import { makeA2aRouter } from "./routes/A2aRoutes.ts"
import { type Caller, makeAdmit, refuseForeignHost } from "./access/Access.ts"
import { makeAdminRoutes } from "./routes/AdminRoutes.ts"
import { underBasePath } from "./http/BasePath.ts"
import { largestBody, releaseBody } from "./http/Body.ts"
import { makeChatRoutes } from "./routes/ChatRoutes.ts"
import { consolePages, makeConsoleRoutes } from "./console/ConsoleRoutes.ts"
import { makeMemoryRoutes } from "./routes/MemoryRoutes.ts"
import { makeMetricsRoutes } from "./routes/MetricsRoutes.ts"
import { makeOpenRouter } from "./routes/OpenRoutes.ts"
import { guardOrigin } from "./access/Origins.ts"
import { type Editors, makeProtocolRouter } from "./routes/ProtocolRoutes.ts"
import { makeReloadRoutes, perGeneration, type Reloading } from "./Reloading.ts"
import { type Answer, failure, makeRouter, type Router } from "./http/Router.ts"
import { makeRoutes, type StateFor } from "./routes/BusRoutes.ts"
import { makeRunRoutes } from "./routes/RunRoutes.ts"
import { makeScheduleRoutes } from "./routes/ScheduleRoutes.ts"
import { type ScopedBus, scopedBus } from "./access/ScopedBus.ts"
import { makeSessionRoutes } from "./routes/SessionRoutes.ts"
import { showingErrorsTo } from "./access/ShownErrors.ts"
import { makeSpendingRoutes } from "./routes/SpendingRoutes.ts"
import { makeTriageRoutes } from "./routes/TriageRoutes.ts"
import { ActingFor, admitUsers, admitVouched, type Vouched } from "./access/Users.ts"
import { firstValue, makeWatchRoutes } from "./routes/WatchRoutes.ts"

/** What the daemon serves. */
export type Served = Runs | Watches | Bus | ActorServices | Sessions | Tokens

/** Room in a body for what surrounds the largest payload. */
const ENVELOPE_BYTES = 64 * 1024

const everyResponse = { "cache-control": "no-store", "x-content-type-options": "nosniff" }

const ownFault = (defect: unknown): Effect.Effect<never, EvaError> =>
  Effect.andThen(
    Effect.logError("A request failed", defect),
    new EvaError({ kind: "internal", message: "The daemon failed to answer. Its log has the cause." }),
  )

interface Options {
  readonly token: string
  readonly servesHost: (hostname: string) => boolean
  readonly reloading?: Reloading<Served> | undefined
  /** What comes before every route's path, such as `/api/eva`. */
  readonly basePath?: string | undefined
}

type Handler = Effect.Effect<HttpServerResponse, never, HttpServerRequest>

/** All that one generation serves, in the order that it is tried. The `open` routers check the origins of pages themselves. */
export const makeRouters = Effect.fnUntraced(function* (
  { token, reloading, basePath = "" }: Omit<Options, "servesHost">,
  closing: Effect.Effect<never, EvaError>,
  editors: Editors,
): Effect.fn.Return<{ readonly open: Array<Router>; readonly sameOrigin: Array<Router> }, never, Served> {
  const [bus, sessions, tokens] = [yield* Bus, yield* Sessions, yield* Tokens]
  const { now, redact } = yield* Executor
  const maxBodyBytes = Math.max(DEFAULT_MAX_BODY_BYTES, bus.maxPayloadBytes + ENVELOPE_BYTES)
  const maxFileBytes = sessions.fileBytes()
  const maxMessageBodyBytes = largestBody({ maxBytes: maxBodyBytes, fileBytes: maxFileBytes })
  const channels = yield* AgentChannels
  const operatorsBus = showingErrorsTo(operator, bus, redact)
  const busOf = ({ kind, principal, scope = {} }: Caller): ScopedBus =>
    kind === "operator"
      ? operatorsBus
      : showingErrorsTo(principal, scopedBus({ bus, sessions, channels }, principal, scope), redact)
  const [watches, { program }] = [yield* Watches, yield* Generation]
  // Where there is a `view`, only the operator gets more than that.
  const stateFor: StateFor = (caller, actor, { key, tenant }) =>
    caller.kind === "user" || (caller.kind === "scoped" && program.actors.get(actor)?.view)
      ? firstValue(watches, caller, { actor, key, tenant })
      : busOf(caller).state(actor, key, { tenant })
  const routes = [
    ...makeRoutes(bus, { busOf, stateFor, closing, maxBodyBytes, maxMessageBodyBytes }),
    ...makeSessionRoutes(sessions, tokens, closing),
    ...makeChatRoutes(sessions, basePath, closing),
    ...(yield* makeConsoleRoutes(token)),
    ...makeReloadRoutes(reloading),
    ...makeRunRoutes(yield* Runs),
    ...makeWatchRoutes(watches, sessions, closing),
    ...makeScheduleRoutes(yield* makeScheduleCalls),
    ...Option.toArray(yield* Effect.serviceOption(Metrics)).flatMap((metrics) => makeMetricsRoutes(bus, metrics)),
    ...Option.toArray(yield* Effect.serviceOption(Admin)).flatMap(makeAdminRoutes),
    ...Option.toArray(yield* Effect.serviceOption(Spending)).flatMap(makeSpendingRoutes),
    ...Option.toArray(yield* Effect.serviceOption(Triage)).flatMap((triage) => makeTriageRoutes(triage, redact)),
    ...(yield* makeMemoryRoutes),
  ]
  const admit = yield* admitVouched(yield* admitUsers(makeAdmit(token, tokens, now), yield* UserAuth, maxBodyBytes))
  return {
    open: [makeOpenRouter((yield* OpenRoutes).all, maxBodyBytes), consolePages],
    sameOrigin: [
      yield* makeProtocolRouter({ admit, busOf, closing, maxBodyBytes, editors }),
      yield* makeA2aRouter({ admit, basePath, closing, maxBodyBytes }),
      makeRouter(routes, admit, { maxBodyBytes, maxFileBytes }, redact),
    ],
  }
})

const firstAnswer = (routers: ReadonlyArray<Router>, request: HttpServerRequest): Answer | undefined =>
  routers.reduce<Answer | undefined>((answer, router) => answer ?? router.answer(request), undefined)

/** The API of one generation. It has no scope, so that it is gone with its last request. */
const makeHandler = Effect.fnUntraced(function* (
  options: Options,
  closed: Deferred.Deferred<never, EvaError>,
  editors: Editors,
): Effect.fn.Return<Handler, never, Served> {
  const closing = Deferred.await(closed)
  const { open, sameOrigin } = yield* makeRouters(options, closing, editors)
  const [{ redact }, origins] = [yield* Executor, yield* UserOrigins]
  // Who is asking may not be known here, so nobody gets a stack.
  const orFailure = <R>(
    answer: Effect.Effect<HttpServerResponse, EvaError, R>,
  ): Effect.Effect<HttpServerResponse, never, R> =>
    Effect.catch(Effect.catchDefect(answer, ownFault), (error) =>
      Effect.succeed(failure(error, publicError(error, redact))),
    )

  return Effect.gen(function* () {
    const received = yield* HttpServerRequest
    yield* refuseForeignHost(received, options.servesHost)
    if (Deferred.isDoneUnsafe(closed)) return yield* closing
    const request = yield* underBasePath(received, options.basePath ?? "")
    // The last router answers every request.
    const answer =
      firstAnswer(open, request) ?? guardOrigin(request, origins, orFailure(firstAnswer(sameOrigin, request)!))
    return yield* Effect.onExitPrimitive(answer, () => releaseBody(request))
  }).pipe(
    orFailure,
    Effect.map(setHeaders(everyResponse)),
    // A caller that hangs up must stop waiting, or a pull would lease events to nobody.
    Effect.interruptible,
  )
})

/** The whole API as one handler. Closing the scope ends its streams and waits, and refuses what comes after. */
export const makeApp = Effect.fnUntraced(function* (
  options: Options,
): Effect.fn.Return<Handler, never, Served | Scope.Scope> {
  const closed = yield* Effect.acquireRelease(Deferred.make<never, EvaError>(), (deferred) =>
    Deferred.fail(deferred, new EvaError({ kind: "unavailable", message: "The daemon is closing." })),
  )
  const first = yield* Effect.context<Served>()
  const current = (): typeof first => options.reloading?.current() ?? first
  const editors: Editors = { sessions: lateBound(() => Context.get(current(), Sessions)) }
  yield* Effect.addFinalizer(() => Effect.promise(async () => editors.server?.close()))
  return perGeneration(current, makeHandler(options, closed, editors))
})

/** Answers a request. `as` does so for that user, whatever credentials the request has. */
export interface Fetch {
  (request: Request): Promise<Response>
  as(user: Vouched, request: Request): Promise<Response>
}

/** The API as a function to mount in another server, which then decides what Host names it answers to. */
export const makeFetch: (options: Omit<Options, "servesHost">) => Effect.Effect<Fetch, never, Served | Scope.Scope> =
  Effect.fnUntraced(function* (options) {
    const app = yield* makeApp({ ...options, servesHost: () => true })
    const handler = HttpEffect.toWebHandlerWith<never, HttpServerRequest>(yield* Effect.context())(app)
    // Servers pass their own second argument, which the handler would take for a context.
    return Object.assign((request: Request) => handler(request), {
      as: (user: Vouched, request: Request) => handler(request, Context.make(ActingFor, user)),
    })
  })
