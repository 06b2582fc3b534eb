import * as Schema from "effect/Schema"
import { MAX_ID_CHARACTERS, MAX_KEY_BYTES } from "./Limits.ts"
import { type Diagnose, textParser, textSchema } from "./Parser.ts"
import { exceedsBytes, quote } from "./Text.ts"

// `..` and `__proto__` fit this shape, so an ID is never a file name or a plain object's key as it stands.
const idShape = new RegExp(`^[A-Za-z0-9._:-]{1,${MAX_ID_CHARACTERS}}$`, "u")

const diagnoseId =
  (what: string): Diagnose =>
  (text) =>
    idShape.test(text)
      ? undefined
      : `${what} ${quote(text)} must be 1 to ${MAX_ID_CHARACTERS} ASCII letters, digits, ".", "_", ":" or "-".`

const identifier = <const Name extends string>(
  name: Name,
  what: string,
): Schema.brand<Schema.String, Name> & { parse: (input: unknown) => Schema.brand<Schema.String, Name>["Type"] } =>
  Object.assign(textSchema(name, diagnoseId(what), idShape), {
    parse: textParser<Schema.brand<Schema.String, Name>["Type"]>(what, diagnoseId(what)),
  })

/** Names an actor or an agent, and with it a subscription: they share one namespace. */
export const AgentId = identifier("AgentId", "The name")
export type AgentId = typeof AgentId.Type

/** Names a configured adapter. */
export const AdapterId = identifier("AdapterId", "The adapter name")
export type AdapterId = typeof AdapterId.Type

/** Ties a response to its request. */
export const RequestId = identifier("RequestId", "The request ID")
export type RequestId = typeof RequestId.Type

/** Names one event. A sender that chooses it can publish again without making a second one. */
export const EventId = identifier("EventId", "The event ID")
export type EventId = typeof EventId.Type

/** Names one conversation. Safe to show: it opens the session to nobody but its owner. */
export const SessionId = identifier("SessionId", "The session ID")
export type SessionId = typeof SessionId.Type

/** Names one of a user's chats with an agent. The browser chooses it. */
export const ChatId = identifier("ChatId", "The chat ID")
export type ChatId = typeof ChatId.Type

/** Names one loaded version of a project's code. */
export const GenerationId = identifier("GenerationId", "The generation ID")
export type GenerationId = typeof GenerationId.Type

const capabilityShape = /^[A-Za-z0-9_-]+(?:\.[A-Za-z0-9_-]+)*$/u

/** Names something that an adapter can do, such as `repo.summary`. */
export const CapabilityName = textSchema(
  "CapabilityName",
  (text) =>
    text.length <= MAX_ID_CHARACTERS && capabilityShape.test(text)
      ? undefined
      : `The capability ${quote(text)} must be words of ASCII letters, digits, "_" or "-", joined by dots, ` +
        `${MAX_ID_CHARACTERS} characters at most.`,
  capabilityShape,
)
export type CapabilityName = typeof CapabilityName.Type

const diagnoseKey: Diagnose = (text) => {
  if (exceedsBytes(text, MAX_KEY_BYTES)) return `The key ${quote(text)} is longer than ${MAX_KEY_BYTES} bytes.`
  return text.isWellFormed() ? undefined : `The key ${quote(text)} has a lone surrogate.`
}

/** What orders events and owns state: any text, such as `org/repo#1`. The empty key is the same as none. */
export const Key = Schema.String.check(Schema.makeFilter(diagnoseKey))

export const parseKey: (input: unknown) => string = textParser("A key", diagnoseKey)
