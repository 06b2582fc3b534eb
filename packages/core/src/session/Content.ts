import * as Schema from "effect/Schema"
import type { Named } from "../Named.ts"

const TextPart = Schema.Struct({ type: Schema.Literal("text"), text: Schema.String })

/** An image or a document, with its bytes in base64. */
export const FilePart = Schema.Struct({
  type: Schema.Literals(["image", "file"]),
  mediaType: Schema.String.check(Schema.isPattern(/^[\w.+-]+\/[\w.+-]+$/u)),
  data: Schema.String.check(Schema.isPattern(/^[A-Za-z0-9+/]+={0,2}$/u)),
  name: Schema.optionalKey(Schema.String),
})
export type FilePart = Named<typeof FilePart.Type>

/** A piece of a user's message. */
export const ContentPart = Schema.Union([TextPart, FilePart]).annotate({ identifier: "ContentPart" })
export type ContentPart = typeof ContentPart.Type

/** A file as a session's events hold it. `session.file(id)` gives its bytes. */
export interface StoredFile extends Omit<FilePart, "data"> {
  /** Follows from the bytes alone: `f_` and the first 32 hex digits of their SHA-256. */
  readonly id: string
  readonly bytes: number
}

/** A piece of a message as a session's events hold it. */
export type StoredPart = typeof TextPart.Type | StoredFile

/** What a provider needs back unchanged, such as a reasoning signature. Only the model that made it ever sees it. */
const opaque = Schema.optionalKey(Schema.Json)

export const ToolCallPart = Schema.Struct({
  type: Schema.Literal("tool-call"),
  id: Schema.String,
  name: Schema.String,
  /** The text that the model wrote, which may not be JSON at all. */
  arguments: Schema.String,
  opaque,
})
export type ToolCallPart = Named<typeof ToolCallPart.Type>

/** A piece of a model's reply. */
export const ReplyPart = Schema.Union([
  Schema.Struct({ type: Schema.Literals(["text", "reasoning"]), text: Schema.String, opaque }),
  ToolCallPart,
]).annotate({ identifier: "ReplyPart" })
export type ReplyPart = typeof ReplyPart.Type

/** What a reply says, without its reasoning and its calls. */
export const replyText = (content: ReadonlyArray<ReplyPart>): string =>
  content.map((part) => (part.type === "text" ? part.text : "")).join("")

/** Tokens. `input` counts the whole request, cached parts included; `output` includes reasoning. */
export const Usage = Schema.Struct({
  input: Schema.Natural,
  output: Schema.Natural,
  cacheRead: Schema.optionalKey(Schema.Natural),
  cacheWrite: Schema.optionalKey(Schema.Natural),
  reasoning: Schema.optionalKey(Schema.Natural),
  /** What they cost, in US dollars. Absent where that is nothing, or the price is not known. */
  usd: Schema.optionalKey(Schema.Finite.check(Schema.isGreaterThanOrEqualTo(0))),
}).annotate({ identifier: "Usage" })
export type Usage = Named<typeof Usage.Type>

const MEDIA_TYPES = new Map([
  ["csv", "text/csv"],
  ["gif", "image/gif"],
  ["jpeg", "image/jpeg"],
  ["jpg", "image/jpeg"],
  ["md", "text/markdown"],
  ["pdf", "application/pdf"],
  ["png", "image/png"],
  ["txt", "text/plain"],
  ["webp", "image/webp"],
])

/** The media type of a file that a model may be able to read, by its name or extension. */
export const mediaTypeOfName = (name: string): string =>
  MEDIA_TYPES.get(name.slice(name.lastIndexOf(".") + 1).toLowerCase()) ?? "application/octet-stream"
