import { parseUser } from "@evabus/auth"
import {
  anonymous,
  asGiven,
  chooseTenant,
  invalid,
  isAnonymous,
  parseFields,
  type Principal,
  rememberSecret,
  tenantField,
} from "@evabus/core"
import { createHmac, hash, timingSafeEqual } from "node:crypto"
import { type Auth, authenticate, type Authenticator, challengesOf, credentials, parseAuth } from "./Auth.ts"
import { authTime } from "./Expiry.ts"

const MAX_SKEW_MILLIS = 300_000

// Digests have one length, so comparing them gives away neither a secret's bytes nor its length.
export const same = (given: string, expected: string): boolean =>
  timingSafeEqual(hash("sha256", given, "buffer"), hash("sha256", expected, "buffer"))

/** A secret usually comes from a variable, and an unset variable must not let everyone in. */
export const required = (what: string, secret: string | undefined): string => {
  if (typeof secret !== "string" || secret === "")
    throw invalid(`${what} is missing or empty. Is its environment variable set?`)
  // A secret stays in a closure, where the redactor cannot find it. Names and IDs come through here too.
  if (/token|secret|password/iu.test(what)) rememberSecret(secret)
  return secret
}

export const offering = (challenge: string, check: Authenticator): Authenticator => Object.assign(check, { challenge })

interface Named {
  /** Who the holder of the secret is. */
  readonly principal?: Principal | undefined
}

/** Lets anyone in, as `anonymous`. Such a caller reaches a session only with its continuation token. */
export const none = (): Authenticator => () => anonymous

export const bearer = (options: Named & { readonly token: string | undefined }): Authenticator => {
  const { token } = parseFields("bearer", options, {
    token: (given) => required("The token of bearer", given),
    principal: asGiven,
  })
  // Holders of different tokens must not be one user, who could read the sessions of both.
  const principal = parseUser(options.principal ?? { id: `bearer:${hash("sha256", token).slice(0, 8)}` })
  return offering("Bearer", (request) => same(credentials(request, "bearer") ?? "", token) && principal)
}

export const basic = (
  options: Named & { readonly username: string; readonly password: string | undefined },
): Authenticator => {
  const { username, password, principal } = parseFields("basic", options, {
    username: (given) => required("The username of basic", given),
    password: (given) => required("The password of basic", given),
    principal: (given) => parseUser(given ?? { id: options.username }),
  })
  return offering('Basic realm="evabus", charset="UTF-8"', (request) => {
    const given = Buffer.from(credentials(request, "basic") ?? "", "base64").toString()
    return same(given, `${username}:${password}`) && principal
  })
}

/** GitHub signs no time, so a delivery can be replayed: publish it with its `X-GitHub-Delivery` as the ID. */
export const githubSignature = (options: Named & { readonly secret: string | undefined }): Authenticator => {
  const { secret, principal } = parseFields("githubSignature", options, {
    secret: (given) => required("The secret of githubSignature", given),
    principal: (given) => parseUser(given ?? { id: "github" }),
  })
  return offering("X-Hub-Signature-256", async (request) => {
    const expected = `sha256=${createHmac("sha256", secret)
      .update(await request.bytes())
      .digest("hex")}`
    return same(request.headers.get("x-hub-signature-256") ?? "", expected) && principal
  })
}

/** Standard Webhooks. A timestamp more than five minutes off is refused. */
export const standardWebhooks = (options: Named & { readonly secret: string | undefined }): Authenticator => {
  const { secret, principal } = parseFields("standardWebhooks", options, {
    secret: (given) => required("The secret of standardWebhooks", given),
    principal: (given) => parseUser(given ?? { id: "webhook" }),
  })
  if (!/^(?:whsec_)?[A-Za-z\d+/]+={0,2}$/u.test(secret.trim()))
    throw invalid("The secret of standardWebhooks must be base64, which may follow whsec_.")
  return offering("Webhook-Signature", async (request) => {
    const header = (name: string): string => request.headers.get(`webhook-${name}`) ?? ""
    // The library's `verify` reads the real clock, so it only signs here.
    const time = /^\d+$/u.test(header("timestamp")) ? Number(header("timestamp")) * 1000 : Infinity
    if (header("id") === "" || Math.abs(authTime() - time) > MAX_SKEW_MILLIS) return false
    const { Webhook } = await import("standardwebhooks")
    const expected = new Webhook(secret).sign(header("id"), new Date(time), await request.bytes())
    return (
      header("signature")
        .split(" ")
        .some((given) => same(given, expected)) && principal
    )
  })
}

/** Takes the principal from a header, as JSON or as a bare ID, but only from a caller that `by` lets in. */
export const forwarded = (options: { readonly by: Auth; readonly header?: string | undefined }): Authenticator => {
  const { by, header } = parseFields("forwarded", options, { by: parseAuth, header: (name) => name ?? "eva-principal" })
  return offering(challengesOf(by), async (request) => {
    const stated = request.headers.get(header)
    if (!stated) return false
    const faults: Array<string> = []
    const forwarder = await authenticate(by, request, (fault) => faults.push(fault))
    if (!forwarder && faults.length > 0) throw invalid(faults.join(" "))
    if (!forwarder || isAnonymous(forwarder)) return false
    const user = parseUser(stated.startsWith("{") ? JSON.parse(stated) : { id: stated })
    // A forwarder that has a tenant speaks only for those in it.
    return { ...user, ...tenantField(chooseTenant(forwarder.tenant, user.tenant)) }
  })
}
