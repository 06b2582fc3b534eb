import type { ApprovalAnswer, Awaitable, JsonSchema, Services } from "@evabus/agent-runtime"
import {
  type DurationInput,
  EvaError,
  type FilePart,
  type Json,
  type JsonObject,
  type Parsers,
  type Principal,
} from "@evabus/core"
import type { ApprovalRule, Risk } from "@evabus/policy"
import type { ToolContext } from "@evabus/session"

/** With none of these, an MCP server is asked where to sign in, and evabus registers itself there. */
export interface OAuthOptions {
  /** `client_credentials` needs no person. Defaults to `authorization_code`, with PKCE. */
  readonly grant?: "authorization_code" | "client_credentials" | undefined
  /** An authorization server that publishes its metadata. For one that does not, give the two URLs. */
  readonly issuer?: string | undefined
  readonly authorizationUrl?: string | undefined
  readonly tokenUrl?: string | undefined
  readonly clientId?: string | undefined
  readonly clientSecret?: string | undefined
  /** In place of a secret: a PKCS #8 key, and its algorithm, such as `ES256`. */
  readonly privateKey?: { readonly pem: string; readonly algorithm: string } | undefined
  /** In place of registering: where you publish this client's metadata. */
  readonly clientMetadataUrl?: string | undefined
  readonly scopes?: ReadonlyArray<string> | undefined
  /**
   * Whom tokens are for (RFC 8707). For MCP it defaults to the server, and for OpenAPI with `issuer` or `tokenUrl` to
   * none. `false` is for a provider that refuses any.
   */
  readonly resource?: string | false | undefined
}

export interface TokenContext {
  /** Absent with `per: "app"`. */
  readonly principal: Principal | undefined
  readonly services: Services
}

export type ConnectionApproval =
  | ApprovalRule
  | ((input: JsonObject, ctx: ToolContext, tool: Pick<RemoteTool, "name" | "risk">) => Awaitable<ApprovalAnswer>)

/** What every kind of connection takes. */
export interface ConnectionOptions {
  /** Tells the model what the connection is for. */
  readonly description?: string | undefined
  /** By the server's names for them. `*` stands for any text, and `block` wins. */
  readonly tools?: { readonly allow?: ReadonlyArray<string>; readonly block?: ReadonlyArray<string> } | undefined
  /** For all of its tools. Without one, those that are not marked read-only ask every time. */
  readonly approval?: ConnectionApproval | ReadonlyArray<ConnectionApproval> | undefined
  /** For one call. Defaults to 10 minutes. */
  readonly timeout?: DurationInput | undefined
  readonly headers?: Readonly<Record<string, string>> | undefined
  /** Gives the bearer token. It is asked before every request. */
  getToken?(this: void, ctx: TokenContext): Awaitable<string>
  readonly oauth?: OAuthOptions | undefined
  /** Whose the token is. Defaults to `user`, and for `client_credentials` to `app`. */
  readonly per?: "user" | "app" | undefined
  /** What relative paths start from. The loader sets it to the project's folder. */
  readonly baseDir?: string | undefined
}

export interface RemoteTool {
  readonly name: string
  /** What it does, in one line. The search weighs this most. */
  readonly summary?: string | undefined
  readonly description: string
  readonly inputSchema: JsonSchema
  readonly risk: Risk
}

export interface Dropped {
  readonly name: string
  readonly reason: string
}

export interface Listing {
  readonly tools: ReadonlyArray<RemoteTool>
  readonly dropped: ReadonlyArray<Dropped>
}

/** Adds a file to a call's result, and says whether it was kept. */
export type Attach = (file: FilePart) => boolean

/** What some model can look at or listen to. SVG would reach it as text, past the connection's redactor. */
const VIEWABLE = /^(?:image\/(?!svg)|audio\/|application\/pdf$)/u

/** The text that stands for a server's file in a result. The file is attached if a model could take it in. */
export const describeFile = (label: string, type: string, data: string, attach?: Attach): string => {
  const mediaType = type.replace(/;.*/su, "").trim().toLowerCase()
  const isAttached =
    VIEWABLE.test(mediaType) && attach?.({ type: mediaType.startsWith("image/") ? "image" : "file", mediaType, data })
  return `[${label}, ${Buffer.byteLength(data, "base64")} bytes: ${isAttached ? "attached" : "not shown"}]`
}

/** A connection that is open. */
export interface Link {
  list(signal: AbortSignal): Promise<Listing>
  /** Rejects with {@link outcomeUnknown} if it may have run, and with {@link linkLost} if a new link should try. */
  call(name: string, input: JsonObject, signal: AbortSignal, attach?: Attach): Promise<Json>
  close(): Promise<void>
}

export type Fetch = (url: string | URL, init?: RequestInit) => Promise<Response>

export interface LinkContext {
  /** Adds the credentials, and follows no redirect. An `EvaError` from it means that nothing ran. */
  readonly fetch: Fetch
  /** Aborts the opening of the link. */
  readonly signal: AbortSignal
  /** Keeps a URL that was learnt only now from the model and the log. */
  hide(this: void, url: string): void
  onToolsChanged(this: void): void
  onClosed(this: void): void
}

/** Where a connection leads. */
export interface Endpoint {
  /** Hidden from the model and the log. Stored tokens belong to these, so that none goes to a new address. */
  readonly urls: ReadonlyArray<string>
  /** Other settings to hide, by name. */
  readonly settings?: Readonly<Record<string, string>> | undefined
  /** The resource (RFC 8707) to name in every request for a token, if the protocol requires that. */
  readonly resource?: string | undefined
  open(context: LinkContext): Promise<Link>
}

/** The port for one kind of connection. */
export interface Protocol<Options extends ConnectionOptions = ConnectionOptions> {
  /** A parser for each option that this kind of connection takes beside the common ones. */
  readonly options: Parsers<Omit<Options, keyof ConnectionOptions>>
  /** Throws for options that are not well formed, and opens nothing. */
  endpoint(options: Options): Endpoint
}

export const outcomeUnknown = (message: string): EvaError =>
  new EvaError({ kind: "unavailable", message, context: { outcome: "unknown" } })

export const linkLost = (): EvaError =>
  new EvaError({ kind: "unavailable", message: "The server closed the connection.", context: { linkLost: true } })
