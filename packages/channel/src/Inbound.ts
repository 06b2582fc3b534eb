import { makeLogger, type OpenRoute } from "@evabus/agent-runtime"
import { denied, EvaError, invalid, parseForeignJson, publicError, quote } from "@evabus/core"
import type { Executor } from "@evabus/scheduler"
import * as Stream from "effect/Stream"
import type { MakeArgs } from "./Args.ts"
import { challengesOf } from "./Auth.ts"
import type { Route } from "./Channel.ts"
import { identify, type Identity } from "./Expiry.ts"
import { foreignOrigin, PREFLIGHT_SECONDS } from "./Origins.ts"
import type { ChannelSpec } from "./Spec.ts"

/** The headers that let a page read the response. It throws for a page that may not call this channel. */
const corsHeaders = ({ definition }: ChannelSpec, { method, url, headers }: Request): Record<string, string> => {
  const origin = foreignOrigin({
    method,
    host: new URL(url).host,
    origin: headers.get("origin") ?? undefined,
    site: headers.get("sec-fetch-site") ?? undefined,
  })
  if (origin === undefined) return {}
  const origins = definition.options.cors?.origins ?? []
  if (origins === "*" || origins.includes(origin)) return { "access-control-allow-origin": origin, vary: "Origin" }
  throw denied(`The Origin ${quote(origin)} is not in this channel's cors.origins.`)
}

/** A webhook's 64-bit ID reaches the route as its digits, where the platform's `json()` would round it. */
const withExactJson = (request: Request): Request =>
  Object.defineProperty(request, "json", { value: async () => parseForeignJson(await request.text()) })

/** The handler's response. What else it returns, such as a receipt, answers 202 only if it has started something. */
const responseOf = (result: unknown, hasStarted: boolean): Response => {
  if (!(result instanceof Response)) {
    if (result === undefined || hasStarted) return new Response(null, { status: 202 })
    const type = result === null ? "null" : `a value of type ${typeof result}`
    throw new TypeError(`It returned ${type}. Return a Response, or nothing for 202.`)
  }
  if (result.type === "error") throw new TypeError("It returned Response.error(), which has no status to send.")
  if (result.bodyUsed || result.body?.locked) throw new TypeError("It returned a Response whose body was read already.")
  return result
}

/** The same response, cut off when `expired` fails. */
const until = (response: Response, expired: Identity["expired"]): Response => {
  const { body } = response
  if (!body || !expired) return response
  const bytes = Stream.fromReadableStream({ evaluate: () => body, onError: EvaError.from })
  return new Response(Stream.toReadableStream(Stream.interruptWhen(bytes, expired)), response)
}

/** The error that the handler meant its caller to read, if `thrown` is one. */
const meantForCaller = (thrown: unknown): EvaError | undefined => {
  const error = EvaError.from(thrown)
  if (error === thrown) return error
  // `cause` is there only for a real `Error`, so a value that throws when it is touched is never asked for its class.
  const isBadJson = error.cause !== undefined && thrown instanceof SyntaxError && error.message.includes("JSON")
  return isBadJson ? invalid("The body is not valid JSON.") : undefined
}

/** Verify, commit, then answer. */
const serve = async (
  executor: Executor["Service"],
  makeArgs: MakeArgs,
  spec: ChannelSpec,
  route: Route<unknown>,
  request: Request,
  params: Readonly<Record<string, string>>,
): Promise<Response> => {
  const log = makeLogger(executor, { channel: spec.name })
  const refusal = (error: EvaError, headers: Record<string, string> = {}): Response =>
    Response.json(
      { error: publicError(error, executor.redact) },
      { status: error.status, headers: error.kind === "resource_exhausted" ? { "retry-after": "1" } : headers },
    )

  const identity = await identify(spec.auth, request, log.warn, executor.now)
  if (!identity) {
    const error = new EvaError({
      kind: "unauthenticated",
      message: "The request's credentials or signature are missing, wrong or stale.",
    })
    return refusal(error, { "www-authenticate": challengesOf(spec.auth) })
  }
  const { args, commit, wasUsed } = makeArgs(spec, identity)
  try {
    const result = await commit(() => route.handle(withExactJson(request), { ...args, params }))
    return until(responseOf(result, wasUsed()), identity.expired)
  } catch (thrown) {
    const meant = meantForCaller(thrown)
    if (meant) return refusal(meant)
    const { message, cause } = EvaError.from(thrown)
    log.error(`${route.method} ${route.path} failed: ${message}`, { cause })
    return refusal(new EvaError({ kind: "internal", message: "The route failed. The daemon's log says why." }))
  }
}

/** A channel's routes as the daemon serves them, with a preflight for each path where it has `cors`. */
export const inboundRoutes = (
  executor: Executor["Service"],
  makeArgs: MakeArgs,
  spec: ChannelSpec,
  fileBytes: number | undefined,
): Array<OpenRoute> => {
  const { routes = [], cors } = spec.definition.options
  const served = routes.map((route): OpenRoute => ({
    method: route.method,
    path: route.path,
    fileBytes,
    async handle(request, params) {
      const headers = Object.entries(corsHeaders(spec, request))
      const response = await serve(executor, makeArgs, spec, route, request, params)
      // A copy, since a response's own headers may be frozen.
      return headers.length === 0
        ? response
        : new Response(response.body, { status: response.status, headers: [...response.headers, ...headers] })
    },
  }))
  const preflights = [...Map.groupBy(cors ? routes : [], ({ path }) => path)].map(([path, group]): OpenRoute => ({
    method: "OPTIONS",
    path,
    handle: async (request) =>
      new Response(null, {
        status: 204,
        headers: {
          ...corsHeaders(spec, request),
          "access-control-allow-methods": group.map(({ method }) => method).join(", "),
          "access-control-allow-headers": ["authorization", "content-type", ...(cors?.headers ?? [])].join(", "),
          "access-control-max-age": String(PREFLIGHT_SECONDS),
        },
      }),
  }))
  return [...served, ...preflights]
}
