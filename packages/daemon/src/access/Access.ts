import type { Grant, Tokens } from "@evabus/auth"
import { bus, denied, EvaError, operator, type Principal, quote, type TokenScope } from "@evabus/core"
import { withAdmission } from "@evabus/session"
import * as Effect from "effect/Effect"
import type { HttpServerRequest } from "effect/http/HttpServerRequest"
import { hash } from "node:crypto"
import type { BodyRules } from "../http/Body.ts"
import { readPass } from "./Passes.ts"

/** Who is asking. */
export interface Caller {
  /** `unknown` has shown no credentials that hold. `scoped` is a user whose token opens only what its scope names. */
  readonly kind: "unknown" | "operator" | "user" | "scoped"
  readonly principal: Principal
  readonly scope?: TokenScope | undefined
  /** Fails when the token is revoked, or expires. */
  readonly revoked?: Effect.Effect<never, EvaError> | undefined
}

/** The kinds of caller that a route answers. */
export type Audience = "anyone" | ReadonlyArray<Caller["kind"]>

/** What sets a route's requests apart from most. */
export interface Traits extends Pick<BodyRules, "fileBytes" | "hasHistory"> {
  /** Its response goes on for as long as it is read. */
  readonly isEndless?: boolean
}

/** Gives the request's caller, or refuses it. */
export type Admit = (request: HttpServerRequest, audience: Audience, traits?: Traits) => Effect.Effect<Caller, EvaError>

const UNKNOWN: Caller = { kind: "unknown", principal: bus }
const OPERATOR: Caller = { kind: "operator", principal: operator }

/** Fails when a wait or a stream must end: with `closing`, or because the caller's token is revoked. */
export const cutOff = ({ revoked }: Caller, closing: Effect.Effect<never, EvaError>): Effect.Effect<never, EvaError> =>
  revoked ? Effect.raceFirst(closing, revoked) : closing

// The time that it takes to compare digests gives away neither the token's bytes nor its length.
const digest = (token: string): string => hash("sha256", token)

/** For a caller who is known, but not of the route's audience. */
export const notForUsers = (audience: Audience): EvaError =>
  denied(`This route takes the operator's token${audience.includes("scoped") ? ", or one with a scope" : ""}.`)

const unauthenticated = (message: string): EvaError => new EvaError({ kind: "unauthenticated", message })

/** A user's rights are the same whether a token, `auth` or the embedding program has said who they are. */
export const userCaller = ({ principal, scope }: Grant, revoked?: Caller["revoked"]): Caller =>
  scope
    ? { kind: "scoped", principal: withAdmission(principal, { names: scope.names ?? [] }), scope, revoked }
    : { kind: "user", principal, revoked }

export const makeAdmit = (operatorToken: string, tokens: Tokens["Service"], now: () => number): Admit => {
  const expected = digest(operatorToken)
  const identify = (token: string): Effect.Effect<Caller, EvaError> =>
    digest(token) === expected
      ? Effect.succeed(OPERATOR)
      : Effect.map(tokens.identify(token), (info) => {
          if (!info) return UNKNOWN
          const revoked = Effect.andThen(tokens.whenRevoked(info.id), () => unauthenticated("The token was revoked."))
          return userCaller(info, revoked)
        })

  const asConsole = (token: string): Caller | undefined => {
    const pass = readPass(operatorToken, "console", token, now())
    if (!pass) return undefined
    const expired = Effect.andThen(Effect.sleep(pass.expiresAt - now()), () => unauthenticated("The sign-in expired."))
    return { ...OPERATOR, revoked: expired }
  }

  return Effect.fnUntraced(function* (request, audience) {
    if (audience === "anyone") return UNKNOWN
    const token = /^Bearer +(\S+)$/iu.exec(request.headers["authorization"] ?? "")?.[1]
    const caller = token === undefined ? UNKNOWN : (asConsole(token) ?? (yield* identify(token)))
    if (audience.includes(caller.kind)) return caller
    if (caller.kind !== "unknown") return yield* notForUsers(audience)
    const problem =
      token === undefined ? `Add the header "Authorization: Bearer <token>".` : "The token is wrong, or was revoked."
    return yield* unauthenticated(
      `${problem} The operator's token is EVA_TOKEN, or else the file "token" in the data folder.`,
    )
  })
}

export const hostOf = ({ headers, originalUrl }: HttpServerRequest): string =>
  headers["host"] ?? URL.parse(originalUrl)?.host ?? ""

/** Refuses a web page that has pointed its own name at this machine. */
export const refuseForeignHost = (
  request: HttpServerRequest,
  servesHost: (hostname: string) => boolean,
): Effect.Effect<void, EvaError> => {
  const host = hostOf(request)
  return servesHost(host.replace(/:\d*$/u, "").toLowerCase())
    ? Effect.void
    : denied(`The Host ${quote(host)} is not this daemon's. To serve that name, add it to allowedHosts.`)
}
