import { makeLogger } from "@evabus/agent-runtime"
import { type Authenticator, challengesOf, identify } from "@evabus/channel"
import { EvaError, isAnonymous } from "@evabus/core"
import { Executor, Subscriptions } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { type Admit, type Caller, notForUsers } from "./Access.ts"
import { toWebRequest } from "./Body.ts"

/** Asks the project's `auth` about callers whom `admit` does not know. It opens only the routes that users may call. */
export const admitUsers = Effect.fnUntraced(function* (
  admit: Admit,
  auth: ReadonlyArray<Authenticator>,
  maxBodyBytes: number,
): Effect.fn.Return<Admit, never, Executor | Subscriptions> {
  if (auth.length === 0) return admit
  const log = makeLogger(yield* Executor, {})
  const { held } = yield* Subscriptions
  const challenge = challengesOf([...auth, { challenge: "Bearer" }])

  return (request, audience, fileBytes) =>
    Effect.catchIf(
      admit(request, audience),
      ({ kind }) => kind === "unauthenticated",
      Effect.fnUntraced(function* (refusal): Effect.fn.Return<Caller, EvaError> {
        const web = yield* toWebRequest(request, { maxBytes: maxBodyBytes, fileBytes, budget: "brief" })
        const user = yield* Effect.promise((signal) => identify(auth, web(signal), log.warn))
        // An anonymous caller has shown no credentials, and other ones might open the route.
        if (!audience.includes("user"))
          return yield* user && !isAnonymous(user.principal) ? notForUsers(audience) : refusal
        if (user) {
          const caller: Caller = { kind: "user", principal: user.principal, revoked: user.expired }
          return yield* held() ?? Effect.succeed(caller)
        }
        const message = "The request's credentials are missing, wrong or expired."
        return yield* new EvaError({ kind: "unauthenticated", message, context: { challenge } })
      }),
    )
})
