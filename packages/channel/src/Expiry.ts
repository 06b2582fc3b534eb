import { EvaError, type Principal } from "@evabus/core"
import * as Effect from "effect/Effect"
import { AsyncLocalStorage } from "node:async_hooks"
import { authenticate, type Authenticator, credentials } from "./Auth.ts"

/** Someone whom `auth` let in. */
export interface Identity {
  readonly principal: Principal
  /** Fails when their JWT expires. Absent if they showed none. */
  readonly expired?: Effect.Effect<never, EvaError> | undefined
}

// An authenticator returns only a principal, and a user's own may wrap `jwt` and change both its request and its result.
const checking = new AsyncLocalStorage<{ readonly tokens: Array<string>; readonly now: () => number }>()

/** Notes a JWT of the request that is being authenticated. */
export const noteJwt = (token: string): void => void checking.getStore()?.tokens.push(token)

/** The time that a signature's age is measured from: the clock of the runtime that got the request, which a test moves. */
export const authTime = (): number => checking.getStore()?.now() ?? Date.now()

/** In milliseconds since 1970, or NaN. The signature is not checked, since an expiry can only end a stream sooner. */
const expiryOf = (token: string): number => {
  try {
    return JSON.parse(Buffer.from(token.split(".")[1] ?? "", "base64url").toString()).exp * 1000
  } catch {
    return Number.NaN
  }
}

/** {@link authenticate}, with the time for which its answer holds, whichever authenticator verified the JWT. */
export const identify = async (
  auth: ReadonlyArray<Authenticator>,
  request: Request,
  warn: (message: string) => void,
  now: () => number,
): Promise<Identity | undefined> => {
  // A JWT's times are whole seconds.
  const began = Math.floor(now() / 1000) * 1000
  const bearer = credentials(request, "bearer")
  const tokens = bearer?.includes(".") ? [bearer] : []
  const principal = await checking.run({ tokens, now }, () => authenticate(auth, request, warn))
  if (!principal) return undefined
  // A JWT that had expired already is not what let the caller in.
  const expiries = tokens.map(expiryOf).filter((time) => time > began)
  if (expiries.length === 0) return { principal }
  const expired = Effect.andThen(
    Effect.suspend(() => Effect.sleep(Math.min(...expiries) - now())),
    () => new EvaError({ kind: "unauthenticated", message: "The JWT has expired. Send a new one." }),
  )
  return { principal, expired }
}
