import { makeLogger, type OpenRoute } from "@evabus/agent-runtime"
import { EvaError, isEvaError, parseForeignJson, quote } from "@evabus/core"
import { makeArgs, type Ports } from "./Args.ts"
import { authenticate, challengesOf } from "./Auth.ts"
import type { Route } from "./Channel.ts"
import type { ChannelSpec } from "./Spec.ts"

const PREFLIGHT_SECONDS = 600

const refusal = (error: EvaError, headers: Record<string, string> = {}): Response => {
  const { cause: _, ...shown } = error.toJSON()
  return Response.json({ error: shown }, { status: error.status, headers })
}

/** The headers that let a page read the response. It throws for a page that may not call this channel. */
const corsHeaders = ({ definition }: ChannelSpec, request: Request): Record<string, string> => {
  const origin = request.headers.get("origin")
  if (origin === null || URL.parse(origin)?.host === new URL(request.url).host) return {}
  const origins = definition.options.cors?.origins ?? []
  if (origins === "*" || origins.includes(origin)) return { "access-control-allow-origin": origin, vary: "Origin" }
  throw new EvaError({
    kind: "permission_denied",
    message: `The Origin ${quote(origin)} is not in this channel's cors.origins.`,
  })
}

/** A webhook's 64-bit ID reaches the route as its digits, where the platform's `json()` would round it. */
const withExactJson = (request: Request): Request =>
  Object.defineProperty(request, "json", { value: async () => parseForeignJson(await request.text()) })

/** Verify, commit, then answer. */
const serve = async (
  ports: Ports,
  spec: ChannelSpec,
  route: Route<unknown>,
  request: Request,
  params: Readonly<Record<string, string>>,
): Promise<Response> => {
  const log = makeLogger(ports.kernel.host, { channel: spec.name })
  const principal = await authenticate(spec.auth, request, log.warn)
  if (!principal) {
    const error = new EvaError({
      kind: "unauthenticated",
      message: "The request's credentials or signature are missing, wrong or stale.",
    })
    return refusal(error, { "www-authenticate": challengesOf(spec.auth) })
  }
  const { args, committed } = makeArgs(ports, spec, principal)
  try {
    const response = await route.handle(withExactJson(request), { ...args, params })
    await committed()
    return response instanceof Response ? response : new Response(null, { status: 202 })
  } catch (error) {
    if (isEvaError(error)) return refusal(error)
    if (error instanceof SyntaxError && error.message.includes("JSON"))
      return refusal(new EvaError({ kind: "invalid_argument", message: "The body is not valid JSON." }))
    const { message, cause } = EvaError.from(error)
    log.error(`${route.method} ${route.path} failed: ${message}`, { cause })
    return refusal(new EvaError({ kind: "internal", message: "The route failed. The daemon's log says why." }))
  }
}

/** A channel's routes as the daemon serves them, with a preflight for each path where it has `cors`. */
export const inboundRoutes = (ports: Ports, spec: ChannelSpec): Array<OpenRoute> => {
  const { routes = [], cors } = spec.definition.options
  const served = routes.map((route): OpenRoute => ({
    method: route.method,
    path: route.path,
    async handle(request, params) {
      const headers = Object.entries(corsHeaders(spec, request))
      const response = await serve(ports, spec, route, request, params)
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
