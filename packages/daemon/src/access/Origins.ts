import { denied, type EvaError, quote } from "@evabus/core"
import * as Effect from "effect/Effect"
import type { HttpServerRequest } from "effect/http/HttpServerRequest"
import * as Response from "effect/http/HttpServerResponse"
import { hostOf } from "./Access.ts"

// A browser sends a user's cookies with another site's requests too, so those are refused before anyone is identified.

const PREFLIGHT_SECONDS = 600

/** The origin of the page that sent a request, if that is not the server's own. */
export const foreignOrigin = (request: HttpServerRequest): string | undefined => {
  const { origin, "sec-fetch-site": site } = request.headers
  // No page can set this header, and it holds behind a proxy that rewrites the Host.
  if (site === "same-origin") return undefined
  const isFromElsewhere = site === "cross-site" || site === "same-site"
  // A link or an image sends no Origin. It can change nothing, and its page cannot read the answer.
  if (origin === undefined) return isFromElsewhere && !/^(?:GET|HEAD)$/u.test(request.method) ? "null" : undefined
  return !isFromElsewhere && URL.parse(origin)?.host === hostOf(request).toLowerCase() ? undefined : origin
}

type Answered<E> = Effect.Effect<Response.HttpServerResponse, E>

/** Refuses a page of another origin, unless `allowed` names it. Such a page may send cookies, and read every header. */
export const guardOrigin = (
  request: HttpServerRequest,
  allowed: ReadonlyArray<string>,
  answer: Answered<never>,
): Answered<EvaError> => {
  const origin = foreignOrigin(request)
  if (origin === undefined) return answer
  if (!allowed.includes(origin)) {
    return denied(
      `The Origin ${quote(origin)} is refused: only a page served from ${quote(hostOf(request))} may call it, ` +
        "or one that cors.origins names.",
    )
  }
  const headers = { "access-control-allow-origin": origin, "access-control-allow-credentials": "true", vary: "Origin" }
  const { "access-control-request-method": method, "access-control-request-headers": asked = "" } = request.headers
  if (request.method !== "OPTIONS" || method === undefined) {
    return Effect.map(answer, (response) =>
      Response.setHeaders(response, {
        ...headers,
        "access-control-expose-headers": Object.keys(response.headers).join(", "),
      }),
    )
  }
  return Effect.succeed(
    Response.empty({
      headers: {
        ...headers,
        "access-control-allow-methods": method,
        "access-control-allow-headers": asked,
        "access-control-max-age": String(PREFLIGHT_SECONDS),
      },
    }),
  )
}
