import { makeLogger } from "@evabus/agent-runtime"
import type { Grant } from "@evabus/auth"
import { type Authenticator, challengesOf, identify, type Identity } from "@evabus/channel"
import { EvaError, isAnonymous, type Principal } from "@evabus/core"
import { Executor, Subscriptions } from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import { type Admit, type Caller, notForUsers, userCaller } from "./Access.ts"
import { toWebRequest } from "../http/Body.ts"

export interface Vouched extends Grant {
  /** The request is a browser's, which the program's own sign-in has let through. */
  readonly isRelayed?: boolean
}

const RECHECK_MILLIS = 60_000

/** It may be retried, since the browser may have a newer cookie than the one that began the stream. */
const askAgain = (message: string): EvaError => new EvaError({ kind: "unauthenticated", message, retryable: true })

/** Only the program can say whether a relayed user is still signed in, and it is asked only by a new request. */
const whenLapsed = Effect.andThen(Effect.sleep(RECHECK_MILLIS), () =>
  askAgain("Ask again, to show that you are still signed in."),
)

/** The user for whom the embedding program makes a request. Nothing in a request can set it. */
export const ActingFor = Context.Reference<Vouched | undefined>("evabus/ActingFor", { defaultValue: () => undefined })

/** Takes the embedding program's word for who is calling, where it has given one, in place of any credentials. */
export const admitVouched = Effect.fnUntraced(function* (admit: Admit): Effect.fn.Return<Admit, never, Subscriptions> {
  const { held } = yield* Subscriptions
  return (request, audience, traits) =>
    Effect.withFiber((fiber) => {
      const grant = fiber.getRef(ActingFor)
      if (!grant || audience === "anyone") return admit(request, audience, traits)
      const caller = userCaller(grant, grant.isRelayed && traits?.isEndless ? whenLapsed : undefined)
      return audience.includes(caller.kind) ? (held() ?? Effect.succeed(caller)) : Effect.fail(notForUsers(audience))
    })
})

const rightsOf = ({ id, tenant, roles }: Principal): string => JSON.stringify([id, tenant, roles])

/** Fails once `ask` no longer finds this user with these rights, as after a sign-out. */
const whenSignedOut = Effect.fnUntraced(function* (
  principal: Principal,
  ask: Effect.Effect<Identity | undefined>,
): Effect.fn.Return<never, EvaError> {
  for (;;) {
    const now = yield* Effect.delay(ask, RECHECK_MILLIS)
    if (!now || rightsOf(now.principal) !== rightsOf(principal))
      return yield* askAgain("The sign-in has ended or changed.")
  }
})

/** Asks the project's `auth` about callers whom `admit` does not know. It opens only the routes that users may call. */
export const admitUsers = Effect.fnUntraced(function* (
  admit: Admit,
  auth: ReadonlyArray<Authenticator>,
  maxBodyBytes: number,
): Effect.fn.Return<Admit, never, Executor | Subscriptions> {
  if (auth.length === 0) return admit
  const executor = yield* Executor
  const log = makeLogger(executor, {})
  const { held } = yield* Subscriptions
  const challenge = challengesOf([...auth, { challenge: "Bearer" }])

  return (request, audience, { isEndless, ...traits } = {}) =>
    Effect.catchIf(
      admit(request, audience),
      ({ kind }) => kind === "unauthenticated",
      Effect.fnUntraced(function* (refusal): Effect.fn.Return<Caller, EvaError> {
        const web = yield* toWebRequest(request, { ...traits, maxBytes: maxBodyBytes, budget: "brief" })
        const ask = Effect.promise((signal) => identify(auth, web(signal), log.warn, executor.now))
        const user = yield* ask
        // An anonymous caller has shown no credentials, and other ones might open the route.
        if (!audience.includes("user"))
          return yield* user && !isAnonymous(user.principal) ? notForUsers(audience) : refusal
        if (user) {
          // A page keeps such a stream open for days, and a cookie does not say when it stops being good.
          const { principal, expired = isEndless ? whenSignedOut(principal, ask) : undefined } = user
          return yield* held() ?? Effect.succeed(userCaller({ principal }, expired))
        }
        const message = "The request's credentials are missing, wrong or expired."
        return yield* new EvaError({ kind: "unauthenticated", message, context: { challenge } })
      }),
    )
})
