import { ChatId, type ContentPart, EventId, type InputAnswer, invalid, quote } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import type { Asked } from "./Reply.ts"

// `useChat` posts its whole list of messages. Only the last is read, and the IDs of those before it.

/** A file that the chat has already, named by the URL that its history gave. */
export interface KnownFile {
  readonly type: "known"
  readonly id: string
  readonly name: string | undefined
}

export interface SubmittedMessage {
  /** A regeneration is an edit too, since a page may have changed the message first, or be retrying an edit that failed. */
  readonly kind: "new" | "edit"
  readonly id: string
  readonly content: ReadonlyArray<ContentPart | KnownFile>
  /** The IDs of the messages before it. A page also keeps those that were refused, or never arrived. */
  readonly follows: ReadonlyArray<unknown>
}

export interface SubmittedAnswers {
  readonly kind: "answers"
  /** Of the reply that asked. */
  readonly id: string
  readonly parts: ReadonlyArray<unknown>
}

const field = (value: unknown, name: string): unknown => (Predicate.hasProperty(value, name) ? value[name] : undefined)

const BASE64_URL = /^data:[^,]{0,1024};base64,/u
const FILE_URL = /\/v1\/session\/[^/]+\/files\/(f_\w+)$/u
/** Providers take no other type as an image. */
const IMAGE_TYPE = /^image\/(?:png|jpeg|gif|webp)$/u

export const toFilePart = (mediaType: string, data: string, name: string | undefined): ContentPart => ({
  type: IMAGE_TYPE.test(mediaType) ? "image" : "file",
  mediaType,
  data,
  ...(name !== undefined && { name }),
})

const parseFile = (part: unknown): ContentPart | KnownFile => {
  const [url, type, filename] = [field(part, "url"), field(part, "mediaType"), field(part, "filename")]
  if (typeof url !== "string" || typeof type !== "string") throw invalid("A file part needs a url and a mediaType.")
  const name = typeof filename === "string" ? filename : undefined
  const prefix = BASE64_URL.exec(url)?.[0]
  if (prefix === undefined) {
    const id = FILE_URL.exec(url.slice(-256))?.[1]
    if (id !== undefined) return { type: "known", id, name }
    throw invalid(`Send a file as a data URL in base64, as useChat does for a FileList. ${quote(url)} is not fetched.`)
  }
  if (url.length === prefix.length) throw invalid(`The file ${quote(name ?? type)} is empty.`)
  // A browser gives no type for a file whose extension it does not know.
  const mediaType = type.split(";", 1)[0]!.trim().toLowerCase() || "application/octet-stream"
  return toFilePart(mediaType, url.slice(prefix.length), name)
}

const parsePart = (part: unknown): Array<ContentPart | KnownFile> => {
  const [type, text] = [field(part, "type"), field(part, "text")]
  if (type === "text" && typeof text === "string") return [{ type, text }]
  if (type === "file") return [parseFile(part)]
  // These are for the page, and the SDK sends none to a model either.
  if (typeof type === "string" && type.startsWith("data-")) return []
  throw invalid(`A user's message has parts { type: "text", text } and { type: "file", mediaType, url }.`)
}

/** Checks the body of a request from the SDK's transport. Its other fields are the app's own. */
export const parseSubmission = (body: unknown): { readonly chat: string } & (SubmittedMessage | SubmittedAnswers) => {
  const messages = field(body, "messages") ?? [field(body, "message")]
  const last: unknown = Array.isArray(messages) ? messages.at(-1) : undefined
  const [id, role, parts] = [field(last, "id"), field(last, "role"), field(last, "parts")]
  if (!Array.isArray(messages) || typeof id !== "string" || !Array.isArray(parts))
    throw invalid("The body must be { id, messages } as useChat sends it, and the last message { id, role, parts }.")
  const chat = ChatId.parse(field(body, "id"))
  const isRegeneration = field(body, "trigger") === "regenerate-message"
  if (role === "assistant" && !isRegeneration) return { chat, kind: "answers", id, parts }
  if (role !== "user")
    throw invalid(`The last message must be the user's, not one with the role ${quote(String(role))}.`)
  return {
    chat,
    kind: isRegeneration || field(body, "messageId") === id ? "edit" : "new",
    id: EventId.parse(id),
    content: parts.flatMap(parsePart),
    follows: messages.slice(0, -1).map((message) => field(message, "id")),
  }
}

/** What the page has answered to a request that the session really made. */
export const answerTo = ({ request, toolCallId }: Asked, { parts }: SubmittedAnswers): InputAnswer | undefined => {
  const { requestId, kind } = request
  const part = parts.findLast((each) => field(each, "toolCallId") === toolCallId)
  if (kind === "question") {
    if (field(part, "state") !== "output-available" || field(part, "providerExecuted") === true) return undefined
    const answer = field(part, "output")
    if (typeof answer === "string") return { requestId, answer }
    throw invalid("The output that answers a question must be text.")
  }
  const approval = field(part, "approval")
  const approved = field(approval, "approved")
  const isAnswer = field(part, "state") === "approval-responded" && field(approval, "id") === requestId
  return isAnswer && typeof approved === "boolean" ? { requestId, decision: approved ? "allow" : "deny" } : undefined
}
