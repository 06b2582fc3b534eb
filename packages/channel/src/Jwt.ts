import { readAtMost } from "@evabus/agent-runtime"
import {
  asGiven,
  invalid,
  type JsonObject,
  MAX_SHORT_ANSWER_BYTES,
  parseFields,
  type Parsers,
  type Principal,
} from "@evabus/core"
import type { JWTVerifyGetKey } from "jose"
import { type Authenticator, credentials } from "./Auth.ts"
import { offering, required } from "./Authenticators.ts"
import { authTime, noteJwt } from "./Expiry.ts"

const DISCOVERY_TIMEOUT_MILLIS = 5000
/** These mean that the keys could not be fetched, which is logged for the operator. Any other fault is the token's. */
const ISSUER_FAULTS = ["ERR_JWKS_TIMEOUT", "ERR_JWKS_INVALID", "ERR_JOSE_GENERIC"]

interface Claims {
  readonly issuer: string
  /** Required, since without it a token that the issuer made for any other service would open this one. */
  readonly audience: string
  /** Defaults to `{ id: claims.sub }`. */
  principal?(this: void, claims: JsonObject): Principal | undefined
}

/** `verifying` checks their values. */
const claimParsers: Parsers<Claims> = { issuer: asGiven, audience: asGiven, principal: asGiven }

const verifying = (name: string, options: Claims, getKey: () => Promise<JWTVerifyGetKey>): Authenticator => {
  const issuer = required(`The issuer of ${name}`, options.issuer)
  const audience = required(`The audience of ${name}`, options.audience)
  let key: Promise<JWTVerifyGetKey> | undefined
  return offering("Bearer", async (request) => {
    const token = credentials(request, "bearer")
    if (token?.split(".").length !== 3) return false
    const { jwtVerify, errors } = await import("jose")
    // A failure is not kept, so an issuer that was down is asked again.
    key ??= getKey().catch((error: unknown) => ((key = undefined), Promise.reject(error)))
    try {
      const { payload } = await jwtVerify(token, await key, {
        issuer,
        audience,
        requiredClaims: ["exp", "sub"],
        currentDate: new Date(authTime()),
      })
      noteJwt(token)
      // Claims are parsed JSON.
      return options.principal ? options.principal(payload as JsonObject) : { id: payload.sub! }
    } catch (error) {
      if (error instanceof errors.JOSEError && !ISSUER_FAULTS.includes(error.code)) return false
      throw error
    }
  })
}

/** The keys at a JWKS URL. `jose` alone would read an answer of any size. */
export const remoteKeys = async (url: string): Promise<JWTVerifyGetKey> => {
  const { createRemoteJWKSet, customFetch } = await import("jose")
  return createRemoteJWKSet(new URL(url), {
    async [customFetch](address: string, init: RequestInit) {
      const response = await fetch(address, init)
      if (response.status !== 200) return response
      return new Response(await readAtMost("The issuer's key set", response.body, MAX_SHORT_ANSWER_BYTES))
    },
  })
}

/** A JWT signed with a shared `secret`, or with one of the keys at `jwksUrl`. It must have `exp` and `sub`. */
export const jwt = (
  options: Claims & ({ readonly secret: string | undefined } | { readonly jwksUrl: string }),
): Authenticator => {
  if ("jwksUrl" in options) {
    parseFields("jwt", options, { ...claimParsers, jwksUrl: asGiven })
    if (!URL.canParse(options.jwksUrl)) throw invalid("The jwksUrl of jwt is not a URL.")
    return verifying("jwt", options, () => remoteKeys(options.jwksUrl))
  }
  parseFields("jwt", options, { ...claimParsers, secret: asGiven })
  const secret = new TextEncoder().encode(required("The secret of jwt", options.secret))
  return verifying("jwt", options, () => Promise.resolve(() => secret))
}

/** A JWT from an OpenID Connect provider, whose keys are found through its discovery document. */
export const oidc = (options: Claims): Authenticator => {
  parseFields("oidc", options, claimParsers)
  return verifying("oidc", options, async () => {
    const url = `${options.issuer.replace(/\/$/u, "")}/.well-known/openid-configuration`
    const { body } = await fetch(url, { signal: AbortSignal.timeout(DISCOVERY_TIMEOUT_MILLIS) })
    const document: unknown = JSON.parse(new TextDecoder().decode(await readAtMost(url, body, MAX_SHORT_ANSWER_BYTES)))
    const { issuer, jwks_uri: keys }: { issuer?: unknown; jwks_uri?: unknown } = Object(document)
    if (issuer !== options.issuer || typeof keys !== "string")
      throw invalid(`${url} does not describe the issuer ${options.issuer}.`)
    return remoteKeys(keys)
  })
}
