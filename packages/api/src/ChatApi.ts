import { SessionSummary } from "@evabus/core"
import * as HttpApiEndpoint from "effect/http-api/HttpApiEndpoint"
import * as HttpApiGroup from "effect/http-api/HttpApiGroup"
import * as HttpApiSchema from "effect/http-api/HttpApiSchema"
import * as OpenApi from "effect/http-api/OpenApi"
import * as Schema from "effect/Schema"
import { Bearer } from "./Bearer.ts"

const { get, post } = HttpApiEndpoint
const { optionalKey, String: Text, Struct } = Schema

const params = { agent: Text, chat: Text }

const Message = Struct({
  id: Text,
  role: Schema.Literals(["user", "assistant"]),
  parts: Schema.Array(Schema.Unknown),
  metadata: optionalKey(Schema.Unknown),
}).annotate({ identifier: "UIMessage" })

const Chunks = HttpApiSchema.StreamUint8Array({ contentType: "text/event-stream" })

/** The routes that the AI SDK's `useChat` calls, and those that a page needs beside them. */
export const ChatApi = HttpApiGroup.make("chat")
  .add(
    post("submit", "/v1/chat/:agent", {
      params: { agent: Text },
      payload: Struct({
        id: Text,
        messages: Schema.Array(Message),
        trigger: optionalKey(Schema.Literals(["submit-message", "regenerate-message"])),
        messageId: optionalKey(Text),
      }),
      success: Chunks,
    }).annotate(OpenApi.Summary, "Send, edit, regenerate or answer, and read the reply as a UI message stream"),
    get("history", "/v1/chat/:agent/:chat", {
      params,
      success: Struct({
        sessionId: optionalKey(Text),
        status: SessionSummary.fields.status,
        messages: Schema.Array(Message),
      }),
    }).annotate(OpenApi.Summary, "The messages of one of the caller's chats"),
    get("resume", "/v1/chat/:agent/:chat/stream", { params, success: Chunks }).annotate(
      OpenApi.Summary,
      "Read the reply under way from its start, or get 204",
    ),
    post("stop", "/v1/chat/:agent/:chat/stop", { params }).annotate(OpenApi.Summary, "Cancel the turn under way"),
  )
  .middleware(Bearer)
