import {
  ActorsApi,
  ChatApi,
  EventsApi,
  fromSegment,
  IDEMPOTENCY_HEADER,
  type ParamsOf,
  type PayloadOf,
  type QueryOf,
  SessionsApi,
  type SuccessOf,
  takesFiles,
  WatchApi,
} from "@evabus/api"
import { type ErrorJson, EvaError, type Idempotent, invalid, quote, type Redact } from "@evabus/core"
import { errorFor } from "@evabus/session"
import * as Effect from "effect/Effect"
import type * as HttpApiEndpoint from "effect/http-api/HttpApiEndpoint"
import * as FindMyWay from "effect/http/FindMyWay"
import type { HttpServerRequest } from "effect/http/HttpServerRequest"
import * as Response from "effect/http/HttpServerResponse"
import * as Predicate from "effect/Predicate"
import * as Record from "effect/Record"
import * as Schema from "effect/Schema"
import type { Admit, Audience, Caller, Traits } from "../access/Access.ts"
import { readJson } from "./Body.ts"
import { isCloudEvent } from "../routes/CloudEvents.ts"
import { decodeFields, readQuery } from "./Query.ts"

/** One request to the endpoint `E`. */
export interface Call<E> {
  readonly params: ParamsOf<E>
  readonly query: QueryOf<E>
  readonly headers: HttpApiEndpoint.Headers<E>["Type"]
  /** Straight from `JSON.parse`, and not checked: the service that it is passed to checks it, once. */
  readonly payload: PayloadOf<E>
  readonly caller: Caller
  readonly request: HttpServerRequest
  /** An error as this caller may see it, for one that goes out in a body that is otherwise a success. */
  readonly shown: (error: EvaError) => ErrorJson
}

export type Answer = Effect.Effect<Response.HttpServerResponse, EvaError>

/** One part of what the daemon serves. */
export interface Router {
  /** All that it answers, each as `<method> <path>`, where the method `*` stands for any. */
  readonly routes: ReadonlyArray<string>
  /** Gives `undefined` for a request that is not its own. */
  answer(request: HttpServerRequest): Answer | undefined
}

export type Handler<E> = (call: Call<E>) => Effect.Effect<SuccessOf<E> | Response.HttpServerResponse, EvaError>

export interface Route {
  readonly endpoint: HttpApiEndpoint.Top
  readonly audience: Audience
  readonly handle: Handler<HttpApiEndpoint.Top>
}

/** Pairs every endpoint of a group of the contract with its handler. One that is missing does not compile. */
export const implement = <Endpoints extends object>(
  group: { readonly endpoints: Endpoints },
  audience: Audience,
  handlers: { readonly [Name in keyof Endpoints]: Handler<Endpoints[Name]> },
): Array<Route> =>
  Object.entries(group.endpoints).map(([name, endpoint]: [string, HttpApiEndpoint.Top]) => ({
    endpoint,
    audience,
    // The signature has matched each handler to its endpoint; a list of routes cannot keep their types apart.
    handle: Reflect.get(handlers, name) as Route["handle"],
  }))

/** A body with the request's idempotency key in it. One that is no object is left for the service to refuse. */
export const withKey = <Body extends object>(
  body: Body,
  headers: { readonly [IDEMPOTENCY_HEADER]?: string },
): Body & Idempotent => {
  const idempotencyKey = headers[IDEMPOTENCY_HEADER]
  return idempotencyKey !== undefined && Predicate.isObject(body) ? { ...body, idempotencyKey } : body
}

const challengeOf = ({ context: { challenge } = {} }: EvaError): string =>
  typeof challenge === "string" ? challenge : "Bearer"

const headersOf = (error: EvaError): Record<string, string> => {
  if (error.kind === "unauthenticated") return { "www-authenticate": challengeOf(error) }
  if (error.kind !== "resource_exhausted") return {}
  return { "retry-after": String(Math.ceil(Number(error.context?.["retryAfterMs"]) / 1000) || 1) }
}

/** An error as its response, whose body holds only what may be `shown` of it. */
export const failure = (error: EvaError, shown: ErrorJson): Response.HttpServerResponse =>
  Response.jsonUnsafe({ error: shown }, { status: error.status, headers: headersOf(error) })

const success = (endpoint: HttpApiEndpoint.Top, value: unknown): Response.HttpServerResponse => {
  if (Response.isHttpServerResponse(value)) return value
  const [schema] = endpoint.success
  if (schema === undefined) return Response.empty()
  return Response.jsonUnsafe(value, { status: Number(schema.ast.context?.annotations?.["httpApiStatus"] ?? 200) })
}

const readPayload = Effect.fnUntraced(function* (
  route: Route,
  request: HttpServerRequest,
  maxBytes: number,
  { fileBytes, hasHistory }: Traits,
) {
  const schema = route.endpoint.payload.get("application/json")?.schemas[0]
  if (schema === undefined) return undefined
  // Its handler reads such a body.
  if (route.endpoint === EventsApi.endpoints.publish && isCloudEvent(request)) return undefined
  const payload = yield* readJson(request, {
    maxBytes,
    fileBytes,
    hasHistory,
    budget: route.endpoint === ActorsApi.endpoints.invoke ? "lasting" : "brief",
  })
  if (payload !== undefined) return payload
  return Schema.is(schema)({}) ? {} : yield* invalid("The request body is empty, but this route takes JSON.")
})

const ENDLESS = new Set<unknown>([WatchApi.endpoints.one, WatchApi.endpoints.many, SessionsApi.endpoints.stream])

const traitsOf = ({ endpoint }: Route, maxFileBytes: number): Traits => ({
  fileBytes: takesFiles(`${endpoint.method} ${endpoint.path}`) ? maxFileBytes : 0,
  hasHistory: endpoint === ChatApi.endpoints.submit,
  isEndless: ENDLESS.has(endpoint),
})

/** Past Node's own limit on a request line, so that an overlong name is refused as one, not as an unknown route. */
const MAX_SEGMENT_CHARACTERS = 16_384

export const routerOptions = { caseSensitive: true, maxParamLength: MAX_SEGMENT_CHARACTERS }

export const pathOf = ({ url }: HttpServerRequest): string => url.split("?", 1)[0]!

/** Answers every request: with the one of `routes` that it names, or else with 404. */
export const makeRouter = (
  routes: ReadonlyArray<Route>,
  admit: Admit,
  { maxBodyBytes, maxFileBytes }: { readonly maxBodyBytes: number; readonly maxFileBytes: number },
  redact: Redact,
): Router => {
  const router = FindMyWay.make<Route & { readonly traits: Traits }>(routerOptions)
  // Every path of the contract starts with a slash, which `Top` does not record.
  for (const route of routes)
    router.on(route.endpoint.method, route.endpoint.path as `/${string}`, {
      ...route,
      traits: traitsOf(route, maxFileBytes),
    })
  const methods = [...new Set(routes.map(({ endpoint }) => endpoint.method))]

  const noRoute = (method: string, path: string, shown: Call<never>["shown"]): Response.HttpServerResponse => {
    const allow = methods.filter((other) => router.find(other, path)).join(", ")
    const hint = allow === "" ? "GET /v1/openapi.json lists the routes." : `That path takes ${allow}.`
    const error = new EvaError({ kind: "not_found", message: `No route ${method} ${quote(path)}. ${hint}` })
    const response = failure(error, shown(error))
    return allow === "" ? response : Response.setHeader(response, "allow", allow)
  }

  const answer = Effect.fnUntraced(function* (request: HttpServerRequest) {
    const path = pathOf(request)
    const found = router.find(request.method === "HEAD" ? "GET" : request.method, path)
    const caller = yield* admit(
      request,
      found?.handler.audience ?? ["operator", "user", "scoped"],
      found?.handler.traits,
    )
    const shown = (error: EvaError): ErrorJson => errorFor(caller.principal, error, redact)
    if (!found) return noRoute(request.method, path, shown)

    const { endpoint, handle, traits } = found.handler
    const names = Record.map(found.params, (segment = "") => fromSegment(segment))
    return yield* handle({
      params: yield* decodeFields("path", endpoint.params, names),
      query: yield* readQuery(endpoint.query, request.url.slice(path.length)),
      headers: yield* decodeFields("header", endpoint.headers, request.headers),
      payload: yield* readPayload(found.handler, request, maxBodyBytes, traits),
      caller,
      request,
      shown,
    }).pipe(
      Effect.match({
        onFailure: (error) => failure(error, shown(error)),
        onSuccess: (value) => success(endpoint, value),
      }),
    )
  })
  return { routes: routes.map(({ endpoint: { method, path } }) => `${method} ${path}`), answer }
}
