import type { OpenRoute } from "@evabus/agent-runtime"
import { isEvaError } from "@evabus/core"
import * as Effect from "effect/Effect"
import * as FindMyWay from "effect/http/FindMyWay"
import type { HttpServerRequest } from "effect/http/HttpServerRequest"
import { fromWeb } from "effect/http/HttpServerResponse"
import * as Record from "effect/Record"
import { toWebRequest } from "../http/Body.ts"
import { pathOf, type Router, routerOptions } from "../http/Router.ts"

const answer = Effect.fnUntraced(function* (
  { handle, fileBytes }: OpenRoute,
  request: HttpServerRequest,
  params: Readonly<Record<string, string>>,
  maxBodyBytes: number,
) {
  const web = yield* toWebRequest(request, { maxBytes: maxBodyBytes, fileBytes, budget: "lasting" })
  return yield* Effect.tryPromise((signal) => handle(web(signal), params)).pipe(
    // Only an `EvaError` was written for the caller to read.
    Effect.catch(({ cause }) => (isEvaError(cause) ? Effect.fail(cause) : Effect.die(cause))),
    Effect.map((response) => fromWeb(response)),
  )
})

/** Serves `routes`, which check their own callers. */
export const makeOpenRouter = (routes: ReadonlyArray<OpenRoute>, maxBodyBytes: number): Router => {
  const router = FindMyWay.make<OpenRoute>(routerOptions)
  // Whoever adds a route has checked that its path starts with a slash.
  for (const route of routes) router.on(route.method, route.path as `/${string}`, route)
  return {
    routes: routes.map(({ method, path }) => `${method} ${path}`),
    answer(request) {
      const found = router.find(request.method, pathOf(request))
      if (!found) return undefined
      const params = Record.map(found.params, (segment = "") => segment)
      return answer(found.handler, request, params, maxBodyBytes)
    },
  }
}
