import { type KernelService, makeLogger } from "@evabus/agent-runtime"
import { authenticate, type Authenticator, challengesOf } from "@evabus/channel"
import { EvaError } from "@evabus/core"
import * as Effect from "effect/Effect"
import type { HttpServerRequest } from "effect/http/HttpServerRequest"
import type { Admit, Caller } from "./Access.ts"
import { toWebRequest } from "./Body.ts"

/** Asks the project's `auth` about callers whom `admit` does not know. It opens only the routes that users may call. */
export const admitUsers = (
  admit: Admit,
  auth: ReadonlyArray<Authenticator>,
  kernel: KernelService,
  maxBodyBytes: number,
): Admit => {
  if (auth.length === 0) return admit
  const log = makeLogger(kernel.host, {})
  const challenge = challengesOf([...auth, { challenge: "Bearer" }])

  const identify = Effect.fnUntraced(function* (request: HttpServerRequest): Effect.fn.Return<Caller, EvaError> {
    const web = yield* toWebRequest(request, maxBodyBytes)
    const principal = yield* Effect.promise((signal) => authenticate(auth, web(signal), log.warn))
    if (principal) return yield* kernel.dispatch().held() ?? Effect.succeed<Caller>({ kind: "user", principal })
    const message = "The request's credentials are missing, wrong or expired."
    return yield* new EvaError({ kind: "unauthenticated", message, context: { challenge } })
  })

  return (request, audience) =>
    Effect.catch(admit(request, audience), (error) =>
      error.kind === "unauthenticated" && audience.includes("user") ? identify(request) : Effect.fail(error),
    )
}
