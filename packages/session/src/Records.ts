import {
  ContentPart,
  decodeJson,
  exceedsBytes,
  invalid,
  type Lineage,
  type MessageInput,
  type SessionData,
  type SessionEvent,
  type SessionFact,
  tooLarge,
  type Topic,
} from "@evabus/core"
import { type Draft, type Entry, RUNTIME, type Write } from "@evabus/eventbus"
import * as Schema from "effect/Schema"
import type { Control } from "./Inputs.ts"
import { ADDRESSES, sessionOrigins, sessionProgress } from "./Tables.ts"

/** One session's place on the bus. */
export interface Address {
  readonly agent: string
  readonly id: string
}

// An agent's name and an event's type are both fit to be segments.
const topicOf = (kind: "session" | "control" | "wake", agent: string, type?: string): Topic =>
  `/eva/${kind}/${agent}${type ? `/${type}` : ""}` as Topic

export const messageTopic = (agent: string): Topic => topicOf("session", agent, "user.message")
export const controlTopic = (agent: string): Topic => topicOf("control", agent)
export const wakeTopic = (agent: string): Topic => topicOf("wake", agent)

const draft = (
  topic: Topic,
  key: string,
  json: string,
  { correlationId, causationId, hops, traceparent }: Lineage,
): Draft => ({
  topic,
  key,
  json,
  source: RUNTIME,
  correlationId,
  causationId,
  hops,
  traceparent,
})

export const factDraft = ({ agent, id }: Address, { type, data }: SessionFact, lineage: Lineage): Draft =>
  draft(topicOf("session", agent, type), id, JSON.stringify(data), lineage)

export const controlDraft = ({ agent, id }: Address, control: Control, lineage: Lineage): Draft =>
  draft(controlTopic(agent), id, JSON.stringify(control), lineage)

/** Has a session take up work that did not come with a message, once there is room for it. */
export const wakeDraft = ({ agent, id }: Address, lineage: Lineage): Draft =>
  draft(wakeTopic(agent), id, "null", lineage)

export const toSessionEvent = ({
  seq,
  topic,
  time,
  json,
}: Pick<Entry, "seq" | "topic" | "time" | "json">): SessionEvent =>
  // Only the runtime publishes under /eva, and it wrote this data for this type.
  ({ seq, type: topic.slice(topic.lastIndexOf("/") + 1), time, data: decodeJson(json) }) as SessionEvent

export const addressId = (agent: string, key: string): string => `${agent} ${key}`

/** What to record to make a session. */
export const creation = (
  id: string,
  origin: SessionData["session.created"],
  { now, lineage, tokenHash }: { readonly now: number; readonly lineage: Lineage; readonly tokenHash?: string },
): { readonly events: Array<Draft>; readonly writes: Array<Write> } => {
  const { agent, owner, key, parent, fork } = origin
  const writes: Array<Write> = [
    sessionOrigins.put([id], [agent, owner.id, key ?? null, parent?.sessionId ?? null, tokenHash ?? null, now]),
    sessionProgress.put([id], ["idle", fork?.turn ?? 0, 0, now]),
  ]
  if (key !== undefined) writes.push({ dictionary: ADDRESSES, id: addressId(agent, key), value: id })
  return { events: [factDraft({ agent, id }, { type: "session.created", data: origin }, lineage)], writes }
}

const decodeParts = Schema.decodeUnknownResult(Schema.NonEmptyArray(ContentPart), { onExcessProperty: "error" })

/** Checks a message, and gives it as a `user.message` holds it. */
export const parseMessage = (
  message: MessageInput,
  maxBytes: number,
): Pick<SessionData["user.message"], "text" | "content"> => {
  if (typeof message !== "string" && !Array.isArray(message))
    throw invalid("A message must be text, or a list of parts.")
  const sizable =
    typeof message === "string"
      ? message
      : message.map((part) => `${part?.text ?? ""}${part?.data ?? ""}${part?.name ?? ""}`).join("")
  if (exceedsBytes(sizable, maxBytes)) throw tooLarge("The message", maxBytes)
  const parts = typeof message === "string" ? undefined : decodeParts(message)
  if (parts?._tag === "Failure") {
    throw invalid(
      `A part is { type: "text", text } or { type: "image" or "file", mediaType, data in base64, name? }. ${parts.failure.message.slice(0, 300)}`,
    )
  }
  const content = parts?.success.filter((part) => part.type !== "text" || part.text.trim() !== "")
  const text = content?.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n\n") ?? sizable
  const hasFiles = content?.some((part) => part.type !== "text")
  if (text.trim() === "" && !hasFiles) throw invalid("The message is empty.")
  return { text, ...(hasFiles && { content }) }
}

/** The event that lets a call go on which waits for a sign-in, or with `refusal`, fails it. */
export const authorizedDraft = (session: Address, callId: string, refusal?: string): Draft =>
  controlDraft(session, { _tag: "Authorized", callId, refusal }, { hops: 0 })
