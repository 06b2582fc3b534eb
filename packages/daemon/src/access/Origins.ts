import { foreignOrigin, PREFLIGHT_SECONDS } from "@evabus/channel"
import { denied, type EvaError, quote } from "@evabus/core"
import * as Effect from "effect/Effect"
import type { HttpServerRequest } from "effect/http/HttpServerRequest"
import * as Response from "effect/http/HttpServerResponse"
import { hostOf } from "./Access.ts"

// A browser sends a user's cookies with another site's requests too, so those are refused before anyone is identified.

export const foreignOriginOf = (request: HttpServerRequest): string | undefined => {
  const { method, headers } = request
  return foreignOrigin({ method, host: hostOf(request), origin: headers["origin"], site: headers["sec-fetch-site"] })
}

type Answered<E> = Effect.Effect<Response.HttpServerResponse, E>

/** Refuses a page of another origin, unless `allowed` names it. Such a page may send cookies, and read every header. */
export const guardOrigin = (
  request: HttpServerRequest,
  allowed: ReadonlyArray<string>,
  answer: Answered<never>,
): Answered<EvaError> => {
  const origin = foreignOriginOf(request)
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
