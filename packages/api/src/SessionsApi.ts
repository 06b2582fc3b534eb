import { ContentPart, Deleted, InputRequestId, Principal, Seq, SessionId, SessionSummary, TokenId } from "@evabus/core"
import * as HttpApiEndpoint from "effect/http-api/HttpApiEndpoint"
import * as HttpApiGroup from "effect/http-api/HttpApiGroup"
import * as HttpApiSchema from "effect/http-api/HttpApiSchema"
import * as OpenApi from "effect/http-api/OpenApi"
import * as Schema from "effect/Schema"
import { Bearer, Failure, idempotent } from "./Bearer.ts"
import { AFTER_HEADER, CONTINUATION_HEADER } from "./Wire.ts"

const { get, post } = HttpApiEndpoint
const { optionalKey, Natural, String: Text, Struct } = Schema

const accepted = HttpApiSchema.status(202)
const params = { id: Text }
const continuing = { continuationToken: optionalKey(Text) }
const proof = { [CONTINUATION_HEADER]: optionalKey(Text) }
const tenant = optionalKey(Text)
const page = { after: optionalKey(Text), limit: optionalKey(Natural) }

const Message = Schema.Union([Text, Schema.Array(ContentPart)])
const Grant = Struct({ sessionId: Text, continuationToken: Text })

const WaitingInput = Struct({
  sessionId: SessionId,
  agent: Text,
  owner: Text,
  tenant,
  key: optionalKey(Text),
  time: Natural,
  requestId: InputRequestId,
  kind: Schema.Literals(["approval", "question"]),
  callId: Text,
  tool: Text,
  input: Schema.Json,
  prompt: Text,
  options: optionalKey(Schema.Array(Text)),
  outcomeUnknown: optionalKey(Schema.Literal(true)),
  expiresAt: optionalKey(Natural),
  via: optionalKey(Struct({ sessionId: Text, requestId: Text })),
}).annotate({ identifier: "WaitingInput" })

const SessionEvent = Struct({ seq: Seq, type: Text, time: Natural, data: Schema.JsonObject }).annotate({
  identifier: "SessionEvent",
})

const SessionStream = HttpApiSchema.WithHeaders(
  HttpApiSchema.StreamNdjson({ schema: Schema.Union([SessionEvent, Failure]) }),
  { [AFTER_HEADER]: Seq },
)

const MessageReceipt = accepted(Struct({ id: Text, seq: Seq, duplicate: Schema.Boolean }))

const Sending = Struct({
  ...continuing,
  message: Message,
  id: optionalKey(Text),
  outputSchema: optionalKey(Schema.JsonObject),
  turnPolicy: optionalKey(Schema.Literals(["queue", "merge", "steer"])),
})

export const SessionsApi = HttpApiGroup.make("sessions")
  .add(
    post("create", "/v1/session", {
      headers: idempotent,
      payload: Struct({ agent: optionalKey(Text), message: optionalKey(Message), tenant, editor: optionalKey(Text) }),
      success: accepted(Grant),
    }).annotate(OpenApi.Summary, "Start a session with an agent"),
    get("list", "/v1/session", {
      query: {
        agent: optionalKey(Text),
        status: optionalKey(SessionSummary.fields.status),
        key: optionalKey(Text),
        owner: optionalKey(Text),
        words: optionalKey(Text),
        tenant,
        ...page,
      },
      success: Struct({ items: Schema.Array(SessionSummary), next: optionalKey(Text) }),
    }).annotate(OpenApi.Summary, "A page of the caller's sessions, newest activity first"),
    get("get", "/v1/session/:id", { params, headers: proof, success: SessionSummary }).annotate(
      OpenApi.Summary,
      "Where a session stands",
    ),
    post("send", "/v1/session/:id", {
      params,
      payload: Sending,
      success: MessageReceipt,
    }).annotate(OpenApi.Summary, "Send a message"),
    post("turn", "/v1/session/:id/turn", { params, payload: Sending, success: SessionStream }).annotate(
      OpenApi.Summary,
      "Send a message, and read the session's events from it until the session waits",
    ),
    post("answer", "/v1/session/:id/input", {
      params,
      payload: Struct({
        ...continuing,
        requestId: Text,
        decision: optionalKey(Schema.Literals(["allow", "deny"])),
        answer: optionalKey(Text),
      }),
      success: accepted(Struct({ seq: Seq })),
    }).annotate(OpenApi.Summary, "Decide an approval, or answer a question"),
    post("compact", "/v1/session/:id/compact", {
      params,
      payload: Struct(continuing),
      success: MessageReceipt,
    }).annotate(OpenApi.Summary, "Queue a turn that replaces the history with a summary"),
    post("cancel", "/v1/session/:id/cancel", {
      headers: idempotent,
      params,
      payload: Struct(continuing),
      success: accepted(Struct({})),
    }).annotate(OpenApi.Summary, "End the turn under way"),
    post("end", "/v1/session/:id/end", { params, payload: Struct(continuing), success: accepted(Struct({})) }).annotate(
      OpenApi.Summary,
      "End the session for good",
    ),
    HttpApiEndpoint.delete("delete", "/v1/session/:id", { params, headers: proof, success: Deleted }).annotate(
      OpenApi.Summary,
      "End a session and erase it",
    ),
    post("fork", "/v1/session/:id/fork", {
      params,
      payload: Struct({ ...continuing, turn: optionalKey(Natural) }),
      success: accepted(Grant),
    }).annotate(OpenApi.Summary, "Start a session with this one's history up to a turn"),
    get("stream", "/v1/session/:id/stream", {
      params,
      query: {
        after: optionalKey(Seq),
        follow: optionalKey(Schema.Boolean),
        until: optionalKey(Schema.Literal("waiting")),
        // An EventSource can set no header.
        ...continuing,
      },
      headers: { "last-event-id": optionalKey(Seq), ...proof },
      success: SessionStream,
    }).annotate(OpenApi.Summary, "Read a session's events as NDJSON, or as SSE with Accept: text/event-stream"),
    get("file", "/v1/session/:id/files/:file", {
      params: { ...params, file: Text },
      headers: proof,
      success: HttpApiSchema.StreamUint8Array(),
    }).annotate(OpenApi.Summary, "Download a file that a session's events name"),
    get("request", "/v1/session/:id/request", {
      params,
      query: { seq: optionalKey(Seq) },
      success: Struct({ seq: Seq, model: Text, request: Schema.JsonObject }),
    }).annotate(OpenApi.Summary, "What the model was sent in a session's last request, or the last up to seq"),
    get("waiting", "/v1/approvals", {
      query: { tenant, ...page },
      success: Struct({ items: Schema.Array(WaitingInput), next: optionalKey(Text) }),
    }).annotate(OpenApi.Summary, "A page of the approvals and questions that the caller may answer, oldest first"),
  )
  .middleware(Bearer)

const names = Schema.optional(Schema.Array(Text))
const grant = { principal: Principal, scope: optionalKey(Struct({ publish: names, read: names, names })) }
const tokenInfo = { id: TokenId, ...grant, createdAt: Natural }

export const TokensApi = HttpApiGroup.make("tokens")
  .add(
    post("create", "/v1/tokens", {
      payload: Struct(grant),
      success: HttpApiSchema.status(201)(Struct({ ...tokenInfo, token: Text })),
    }).annotate(OpenApi.Summary, "Make a user's bearer token, which is shown only here"),
    get("list", "/v1/tokens", { success: Struct({ items: Schema.Array(Struct(tokenInfo)) }) }).annotate(
      OpenApi.Summary,
      "Every user's token, oldest first",
    ),
    HttpApiEndpoint.delete("revoke", "/v1/tokens/:id", { params }).annotate(OpenApi.Summary, "Revoke a token at once"),
  )
  .middleware(Bearer)
