import { type EvaError, notFound, quote } from "@evabus/core"
import * as Effect from "effect/Effect"
import type { HttpServerRequest } from "effect/http/HttpServerRequest"
import { pathOf } from "./Router.ts"

/** The request as the routes see it: without `basePath` in front of its path. */
export const underBasePath = (
  request: HttpServerRequest,
  basePath: string,
): Effect.Effect<HttpServerRequest, EvaError> => {
  if (basePath === "") return Effect.succeed(request)
  if (request.url.startsWith(`${basePath}/`))
    return Effect.succeed(request.modify({ url: request.url.slice(basePath.length) }))
  const message = `No route ${quote(pathOf(request))}. Every route is under the basePath, as in ${basePath}/v1/health.`
  return Effect.fail(notFound(message))
}
