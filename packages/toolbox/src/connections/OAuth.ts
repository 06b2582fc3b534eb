import { readAtMost } from "@evabus/agent-runtime"
import { EvaError, MAX_SHORT_ANSWER_BYTES } from "@evabus/core"
import type * as Sdk from "@modelcontextprotocol/client"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import type { Mutable } from "effect/Types"
import type { OAuthOptions } from "./Connection.ts"

const OAUTH_REQUEST_MILLIS = 30_000

/** What a server asked for when it refused a request. */
export const Challenge = Schema.Struct({
  serverUrl: Schema.String,
  scope: Schema.optional(Schema.String),
  resourceMetadataUrl: Schema.optional(Schema.String),
})
export type Challenge = typeof Challenge.Type

/** A record whose fields belong to the SDK, which checked them when the provider sent them. */
const sdkRecord = <A>(): Schema.declare<A> => Schema.declare((value): value is A => Predicate.isObject(value))

export const OAuthClient = sdkRecord<Sdk.StoredOAuthClientInformation>()

/** What one account's OAuth flow remembers between its steps. It is JSON, and is always stored encrypted. */
export const Grant = Schema.Struct({
  challenge: Challenge,
  redirectUrl: Schema.optional(Schema.String),
  discovery: Schema.optional(sdkRecord<Sdk.OAuthDiscoveryState>()),
  client: Schema.optional(OAuthClient),
  verifier: Schema.optional(Schema.String),
  tokens: Schema.optional(sdkRecord<Sdk.StoredOAuthTokens>()),
  /** JSON writes null for a time too large to hold. */
  expiresAt: Schema.optional(Schema.NullOr(Schema.Number)),
})
export type Grant = Mutable<typeof Grant.Type>

export const loadSdk = (): Promise<typeof Sdk> => import("@modelcontextprotocol/client")

/** Whether the options say where to sign in. Otherwise the server does, when it refuses a request. */
export const namesServer = ({ issuer, tokenUrl }: OAuthOptions): boolean => Boolean(issuer ?? tokenUrl)

const configuredDiscovery = (options: OAuthOptions, resource: string): Sdk.OAuthDiscoveryState | undefined => {
  const { issuer, tokenUrl, authorizationUrl = "" } = options
  const resourceMetadata = { resource }
  if (!tokenUrl) return issuer ? { authorizationServerUrl: issuer, resourceMetadata } : undefined
  const { origin } = new URL(tokenUrl)
  return {
    authorizationServerUrl: origin,
    resourceMetadata,
    authorizationServerMetadata: {
      issuer: origin,
      authorization_endpoint: authorizationUrl,
      token_endpoint: tokenUrl,
      response_types_supported: ["code"],
    },
  }
}

/** The SDK alone would wait for any time, and read an answer of any size. */
const boundedFetch: Sdk.FetchLike = async (url, init) => {
  const response = await fetch(url, { ...init, signal: AbortSignal.timeout(OAUTH_REQUEST_MILLIS) })
  if (!response.body) return response
  return new Response(await readAtMost("The provider's answer", response.body, MAX_SHORT_ANSWER_BYTES), response)
}

/** Throws unless a refusal came from the provider that the person was sent to (RFC 9207). */
export const expectIssuer = async ({ discovery }: Grant, iss: string | undefined): Promise<void> => {
  const { issuer, authorization_response_iss_parameter_supported: isStated } =
    discovery?.authorizationServerMetadata ?? {}
  if (issuer !== undefined && (iss === undefined ? isStated === true : iss !== issuer))
    throw new EvaError({ kind: "unauthenticated", message: "Signing in failed: the answer is not the provider's." })
}

export interface FlowStep {
  readonly now: number
  readonly state?: string
  readonly code?: string
  readonly iss?: string | undefined
}

/**
 * Takes `grant` one step further, in place: it trades a code, refreshes, or fetches a client's own token. Where a person
 * must sign in first, it gives the provider's page for that.
 */
export const advance = async (options: OAuthOptions, grant: Grant, step: FlowStep): Promise<URL | undefined> => {
  const { auth, createPrivateKeyJwtAuth, OAuthError } = await loadSdk()
  const { clientId, clientSecret, privateKey, clientMetadataUrl, resource } = options
  const { serverUrl, scope, resourceMetadataUrl } = grant.challenge
  const isMachine = options.grant === "client_credentials"
  let page: URL | undefined

  const provider: Sdk.OAuthClientProvider = {
    redirectUrl: grant.redirectUrl,
    clientMetadata: {
      client_name: "evabus",
      redirect_uris: grant.redirectUrl ? [grant.redirectUrl] : [],
      grant_types: isMachine ? ["client_credentials"] : ["authorization_code", "refresh_token"],
    },
    // The SDK's warnings quote the provider's answers.
    sdkLogger: {},
    state: () => step.state ?? "",
    clientInformation: () => {
      if (!clientId) return grant.client
      const issuer = grant.client?.issuer
      return { client_id: clientId, ...(clientSecret && { client_secret: clientSecret }), ...(issuer && { issuer }) }
    },
    saveClientInformation(client) {
      // A configured client is bound to the first issuer that it used, so a server cannot send its secret elsewhere.
      if (clientId && client.client_id !== clientId)
        throw new Error("The server names another provider than before. If that is right, set oauth.issuer.")
      grant.client = client
    },
    tokens: () => grant.tokens,
    saveTokens(tokens) {
      grant.tokens = tokens
      grant.expiresAt = tokens.expires_in ? step.now + tokens.expires_in * 1000 : undefined
      grant.verifier = undefined
    },
    codeVerifier: () => grant.verifier ?? "",
    saveCodeVerifier: (verifier) => void (grant.verifier = verifier),
    discoveryState: () => grant.discovery ?? configuredDiscovery(options, serverUrl),
    saveDiscoveryState: (discovery) => void (grant.discovery = discovery),
    redirectToAuthorization(url) {
      // MCP requires this, and the SDK lets it pass. A provider without PKCE would ignore our challenge in silence.
      const metadata = grant.discovery?.authorizationServerMetadata
      if (metadata && !metadata.code_challenge_methods_supported && !namesServer(options))
        throw new Error("The provider does not say that it has PKCE. If you know that it does, set oauth.issuer.")
      page = url
    },
    invalidateCredentials(part) {
      if (part === "client" || part === "all") grant.client = undefined
      if (part === "tokens" || part === "all") grant.tokens = undefined
    },
    ...(clientMetadataUrl && { clientMetadataUrl }),
    // A provider that was not found through MCP's metadata may refuse a `resource` that it does not know.
    ...((resource !== undefined || namesServer(options)) && {
      validateResourceURL: async () => (resource ? new URL(resource) : undefined),
    }),
    ...(isMachine && {
      prepareTokenRequest: (wanted?: string) =>
        new URLSearchParams({ grant_type: "client_credentials", ...(wanted && { scope: wanted }) }),
    }),
    ...(privateKey &&
      clientId && {
        addClientAuthentication: createPrivateKeyJwtAuth({
          issuer: clientId,
          subject: clientId,
          privateKey: privateKey.pem,
          alg: privateKey.algorithm,
        }),
      }),
  }

  try {
    await auth(provider, {
      serverUrl,
      fetchFn: boundedFetch,
      ...(scope && { scope }),
      ...(resourceMetadataUrl && { resourceMetadataUrl: new URL(resourceMetadataUrl) }),
      ...(step.code && { authorizationCode: step.code }),
      ...(step.iss && { iss: step.iss }),
    })
    return page
  } catch (error) {
    // The provider's own words may repeat a code or a secret.
    const said = error instanceof OAuthError ? `the provider said ${error.code}` : EvaError.from(error).message
    const message = `Signing in failed: ${said.replaceAll(/https?:\/\/\S+/gu, "[hidden]")}`
    throw new EvaError({ kind: "unauthenticated", message })
  }
}
