import { expectFunction, listOf, oneOf } from "@evabus/agent-runtime"
import { expectKeys, invalid, parseMillis, quote } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import type { ConnectionOptions, OAuthOptions } from "./Connection.ts"

export const COMMON_OPTIONS = [
  "_tag",
  "description",
  "tools",
  "approval",
  "timeout",
  "headers",
  "getToken",
  "oauth",
  "per",
  "baseDir",
]

const OAUTH_URLS = ["issuer", "authorizationUrl", "tokenUrl", "clientMetadataUrl"] as const
const OAUTH_OPTIONS = [...OAUTH_URLS, "resource", "grant", "clientId", "clientSecret", "privateKey", "scopes"]

// None of these messages shows the value, which may be a secret.

export const expectText = (what: string, value: unknown): void => {
  if (typeof value !== "string" || value === "") throw invalid(`${what} must be text that is not empty.`)
}

export const expectTexts = (what: string, value: unknown = []): void => {
  if (!Array.isArray(value) || !value.every(Predicate.isString)) throw invalid(`${what} must be a list of strings.`)
}

export const expectTextRecord = (what: string, record: unknown = {}): void => {
  if (!Predicate.isObject(record)) throw invalid(`${what} must be an object whose values are strings.`)
  for (const [name, value] of Object.entries(record)) {
    if (typeof value !== "string")
      throw invalid(`${what}.${name} must be a string.${value === undefined ? " Is its variable set?" : ""}`)
  }
}

export const expectHttpUrl = (what: string, value: unknown): void => {
  const url = typeof value === "string" ? URL.parse(value) : null
  if (!url || !/^https?:$/u.test(url.protocol)) throw invalid(`${what} must be a URL that starts with http or https.`)
  if (url.username || url.password) throw invalid(`${what} cannot hold a user name or a password. Use headers.`)
}

const checkOAuth = (oauth: OAuthOptions): void => {
  expectKeys("oauth", oauth, OAUTH_OPTIONS)
  const { issuer, authorizationUrl, tokenUrl, clientId, clientSecret, privateKey } = oauth
  const grant = oneOf("oauth.grant", oauth.grant ?? "authorization_code", ["authorization_code", "client_credentials"])
  for (const name of OAUTH_URLS) if (oauth[name] !== undefined) expectHttpUrl(`oauth.${name}`, oauth[name])
  if (oauth.resource !== undefined && oauth.resource !== false) expectHttpUrl("oauth.resource", oauth.resource)
  for (const name of ["clientId", "clientSecret"] as const) if (name in oauth) expectText(`oauth.${name}`, oauth[name])
  expectTexts("oauth.scopes", oauth.scopes)
  if (privateKey !== undefined) {
    expectKeys("oauth.privateKey", privateKey, ["pem", "algorithm"])
    expectText("oauth.privateKey.pem", privateKey.pem)
    expectText("oauth.privateKey.algorithm", privateKey.algorithm)
  }
  if (issuer && tokenUrl) throw invalid("oauth takes an issuer or a tokenUrl, not both.")
  if (Boolean(authorizationUrl) !== Boolean(tokenUrl && grant === "authorization_code"))
    throw invalid("oauth.authorizationUrl and oauth.tokenUrl go together; client_credentials takes only tokenUrl.")
  if (!clientId && (tokenUrl || clientSecret || privateKey || grant === "client_credentials"))
    throw invalid("oauth needs a clientId here.")
}

export const checkCommon = (options: ConnectionOptions): void => {
  const { tools = {}, headers = {}, getToken, oauth, per } = options
  expectText("description", options.description)
  expectKeys("tools", tools, ["allow", "block"])
  expectTexts("tools.allow", tools.allow)
  expectTexts("tools.block", tools.block)
  if (!listOf(options.approval).every((each) => typeof each === "function" || Predicate.isTagged(each, "Approval")))
    throw invalid("approval must be always(), once(), never() or a function.")
  parseMillis("timeout", options.timeout ?? 0)
  expectTextRecord("headers", headers)
  for (const header of Object.entries(headers)) {
    try {
      new Headers().set(...header)
    } catch {
      throw invalid(`The header ${quote(header[0])} has a character that HTTP does not allow.`)
    }
  }
  expectFunction("getToken", getToken)
  if (oauth !== undefined) checkOAuth(oauth)
  if (getToken && oauth) throw invalid("Give getToken or oauth, not both.")
  if (per === undefined) return
  if (oneOf("per", per, ["user", "app"]) === "user" && !getToken && (!oauth || oauth.grant === "client_credentials"))
    throw invalid(`per: "user" needs getToken, or oauth with a person who signs in.`)
}

export const isPerUser = ({ per, getToken, oauth }: ConnectionOptions): boolean =>
  per ? per === "user" : Boolean(getToken ?? (oauth && oauth.grant !== "client_credentials"))
