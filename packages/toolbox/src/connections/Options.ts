import { expectFunction, listOf, oneOf } from "@evabus/agent-runtime"
import {
  asGiven,
  expectHttpUrl,
  expectText,
  expectTextRecord,
  expectTexts,
  ifGiven,
  invalid,
  parseFields,
  parseMillis,
  type Parsers,
  quote,
} from "@evabus/core"
import * as Predicate from "effect/Predicate"
import type { ConnectionOptions, OAuthOptions } from "./Connection.ts"

const httpUrl = (what: string) => ifGiven((url: string) => expectHttpUrl(what, url))

const checkOAuth = (oauth: OAuthOptions): void => {
  // A field that is present but undefined usually comes from a variable that is not set.
  const text = (name: keyof OAuthOptions) => (value: unknown) => name in oauth && expectText(`oauth.${name}`, value)
  const { grant } = parseFields("oauth", oauth, {
    grant: (value) => oneOf("oauth.grant", value ?? "authorization_code", ["authorization_code", "client_credentials"]),
    issuer: httpUrl("oauth.issuer"),
    authorizationUrl: httpUrl("oauth.authorizationUrl"),
    tokenUrl: httpUrl("oauth.tokenUrl"),
    clientMetadataUrl: httpUrl("oauth.clientMetadataUrl"),
    resource: (resource) => resource === false || httpUrl("oauth.resource")(resource),
    clientId: text("clientId"),
    clientSecret: text("clientSecret"),
    scopes: (scopes) => expectTexts("oauth.scopes", scopes),
    privateKey: ifGiven((key) =>
      parseFields("oauth.privateKey", key, {
        pem: (pem) => expectText("oauth.privateKey.pem", pem),
        algorithm: (algorithm) => expectText("oauth.privateKey.algorithm", algorithm),
      }),
    ),
  })
  const { issuer, authorizationUrl, tokenUrl, clientId, clientSecret, privateKey } = oauth
  if (issuer && tokenUrl) throw invalid("oauth takes an issuer or a tokenUrl, not both.")
  if (Boolean(authorizationUrl) !== Boolean(tokenUrl && grant === "authorization_code"))
    throw invalid("oauth.authorizationUrl and oauth.tokenUrl go together; client_credentials takes only tokenUrl.")
  if (!clientId && (tokenUrl || clientSecret || privateKey || grant === "client_credentials"))
    throw invalid("oauth needs a clientId here.")
}

/** The options that every kind of connection takes. */
export const commonParsers: Parsers<ConnectionOptions & { readonly _tag?: string }> = {
  _tag: asGiven,
  description: ifGiven((description) => expectText("description", description)),
  tools: (tools = {}) =>
    parseFields("tools", tools, {
      allow: (names) => expectTexts("tools.allow", names),
      block: (names) => expectTexts("tools.block", names),
    }),
  approval(approval) {
    if (!listOf(approval).every((each) => typeof each === "function" || Predicate.isTagged(each, "Approval")))
      throw invalid("approval must be always(), once(), never() or a function.")
  },
  timeout: (timeout) => parseMillis("timeout", timeout ?? 0),
  headers(headers = {}) {
    expectTextRecord("headers", headers)
    for (const header of Object.entries(headers)) {
      try {
        new Headers().set(...header)
      } catch {
        throw invalid(`The header ${quote(header[0])} has a character that HTTP does not allow.`)
      }
    }
  },
  getToken: (getToken) => expectFunction("getToken", getToken),
  oauth: ifGiven(checkOAuth),
  per: ifGiven((per) => oneOf("per", per, ["user", "app"])),
  baseDir: asGiven,
}

/** Throws for options that are each well formed, but do not go together. */
export const checkCombination = ({ getToken, oauth, per }: ConnectionOptions): void => {
  if (getToken && oauth) throw invalid("Give getToken or oauth, not both.")
  if (per === "user" && !getToken && (!oauth || oauth.grant === "client_credentials"))
    throw invalid(`per: "user" needs getToken, or oauth with a person who signs in.`)
}

export const isPerUser = ({ per, getToken, oauth }: ConnectionOptions): boolean =>
  per ? per === "user" : Boolean(getToken ?? (oauth && oauth.grant !== "client_credentials"))
