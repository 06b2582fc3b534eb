import * as Schema from "effect/Schema"
import type { Deleted } from "../operator/Admin.ts"
import type { ContentPart } from "./Content.ts"
import { type IdOf, SessionId, type TokenId } from "../identity/Id.ts"
import type { Named } from "../Named.ts"
import type { Abortable, Idempotent } from "../parse/Options.ts"
import type { Paged, PageQuery } from "../calls/Paged.ts"
import type { Principal } from "../identity/Principal.ts"
import type { InputRequest, JsonObject, SessionEvent, TurnPolicy } from "./SessionEvent.ts"
import type { SessionStatus } from "./SessionState.ts"

/** Text, or a list of text, image and file parts. */
export type MessageInput = string | ReadonlyArray<ContentPart>

/** How an anonymous caller shows that a session is theirs. It does not rotate. */
export interface Continuing {
  readonly continuationToken?: string | undefined
}

export interface CreateSessionRequest<Name = string> extends Idempotent {
  /** May be left out where there is only one. */
  readonly agent?: Name | undefined
  readonly message?: MessageInput | undefined
  /** Defaults to the caller's. Only the operator can name another. */
  readonly tenant?: string | undefined
  /** Set by `eva acp`: the name of what it left in the data folder for this session. */
  readonly editor?: string | undefined
}

export interface SessionGrant {
  readonly sessionId: string
  readonly continuationToken: string
}

export interface SendOptions {
  /** Makes sending safe to repeat. */
  readonly id?: string | undefined
  /** A JSON Schema for this turn's answer, in place of the agent's. */
  readonly outputSchema?: JsonObject | undefined
  /** In place of the agent's. */
  readonly turnPolicy?: TurnPolicy | undefined
}

export interface SendRequest extends Continuing, SendOptions {
  readonly message: MessageInput
}

export interface MessageReceipt {
  readonly id: string
  readonly seq: number
  readonly duplicate: boolean
}

/** A `decision` for an approval, or an `answer` to a question. */
export interface InputAnswer {
  readonly requestId: IdOf<"InputRequestId">
  readonly decision?: "allow" | "deny" | undefined
  readonly answer?: string | undefined
}

export const SessionSummary = Schema.Struct({
  sessionId: SessionId,
  agent: Schema.String,
  owner: Schema.String,
  tenant: Schema.optionalKey(Schema.String),
  key: Schema.optionalKey(Schema.String),
  /** The ID under which its owner has it in `useChat`. */
  chat: Schema.optionalKey(Schema.String),
  /** The session that called this one as a subagent. */
  parent: Schema.optionalKey(SessionId),
  status: Schema.Literals(["idle", "running", "parked", "completed"]),
  turns: Schema.Natural,
  tokens: Schema.Natural,
  /** What they cost in US dollars. Absent where that is nothing, or the price is not known. */
  usd: Schema.optionalKey(Schema.Finite),
  createdAt: Schema.Natural,
  updatedAt: Schema.Natural,
  /** Only in a search by `words`: the text around one of them. */
  excerpt: Schema.optionalKey(Schema.String),
}).annotate({ identifier: "SessionSummary" })
export type SessionSummary = Named<typeof SessionSummary.Type>

export interface SessionQuery extends PageQuery {
  readonly agent?: string | undefined
  readonly status?: SessionStatus | undefined
  readonly key?: string | undefined
  /** The ID of a principal. */
  readonly owner?: string | undefined
  /**
   * Only sessions whose messages and replies contain each of these words, in any case. One call reads a
   * bounded number of sessions, so a page may be short or empty and still have a `next`.
   */
  readonly words?: string | undefined
  /** Only this tenant's. */
  readonly tenant?: string | undefined
}

export interface WaitingQuery extends PageQuery {
  /** Only this tenant's. */
  readonly tenant?: string | undefined
}

/** An approval or a question that waits, and where. */
export interface WaitingInput extends InputRequest {
  readonly sessionId: SessionId
  readonly agent: string
  readonly owner: string
  readonly tenant?: string
  /** The key of its session, or of the topmost session that waits for it. */
  readonly key?: string
  readonly time: number
}

export interface SessionStreamQuery {
  /** Defaults to 0, the session's start. */
  readonly after?: number | undefined
  /** Defaults to true. */
  readonly follow?: boolean | undefined
}

/** A message that is synced, and its session's events from that message on. */
export interface Sent {
  readonly id: string
  readonly seq: number
  events(this: void): AsyncIterable<SessionEvent>
}

/** What a model was sent. */
export interface PastRequest {
  /** Of its `context.built`, or for a summary, its `context.compacted`. */
  readonly seq: number
  readonly model: string
  /** The `ModelRequest` that the model's `generate` was given. */
  readonly request: JsonObject
}

/** The session routes, one method each. */
export interface SessionCalls {
  create(request: CreateSessionRequest): Promise<SessionGrant>
  send(sessionId: string, request: SendRequest): Promise<MessageReceipt>
  /** `send` and `stream` in one, where each would cost a request. */
  turn?(this: void, sessionId: string, request: SendRequest): Promise<Sent>
  /** Gives the `seq` of the `input.resolved` event. */
  answer(sessionId: string, request: InputAnswer & Continuing): Promise<{ readonly seq: number }>
  compact(sessionId: string, request: Continuing): Promise<MessageReceipt>
  cancel(sessionId: string, request: Continuing & Idempotent): Promise<void>
  end(sessionId: string, request: Continuing): Promise<void>
  delete(sessionId: string, request: Continuing): Promise<Deleted>
  fork(sessionId: string, request: Continuing & { readonly turn?: number | undefined }): Promise<SessionGrant>
  /** Only an anonymous caller needs the continuation token to read. */
  get(sessionId: string, request?: Continuing): Promise<SessionSummary>
  file(sessionId: string, fileId: string, request: Continuing): Promise<Uint8Array<ArrayBuffer>>
  request(sessionId: string, query: { readonly seq?: number | undefined }): Promise<PastRequest>
  list(query: SessionQuery): Promise<Paged<SessionSummary>>
  stream(sessionId: string, query: SessionStreamQuery & Continuing & Abortable): AsyncIterable<SessionEvent>
  waiting(query: WaitingQuery): Promise<Paged<WaitingInput>>
}

/** What a bearer token may do. Its holder has sessions only with the agents in `names`. */
export interface TokenScope {
  /** Patterns that it may publish to. */
  readonly publish?: ReadonlyArray<string> | undefined
  /** Patterns that it may read. Never anything under `/eva`. */
  readonly read?: ReadonlyArray<string> | undefined
  /** Actors and agents that it may target, invoke or talk to, and workers that it may pull. An agent's `access` applies too. */
  readonly names?: ReadonlyArray<string> | undefined
}

export interface TokenInfo {
  readonly id: TokenId
  readonly principal: Principal
  readonly scope?: TokenScope
  readonly createdAt: number
}

/** Bearer tokens for users. Only the operator manages them. */
export interface TokenCalls {
  /** The token itself is given out once, here: only its hash is stored. */
  create(request: {
    readonly principal: Principal
    readonly scope?: TokenScope | undefined
  }): Promise<TokenInfo & { readonly token: string }>
  list(): Promise<ReadonlyArray<TokenInfo>>
  revoke(id: IdOf<"TokenId">): Promise<void>
}
