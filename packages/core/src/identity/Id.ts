import type * as Brand from "effect/Brand"
import * as Schema from "effect/Schema"
import { MAX_ID_CHARACTERS, MAX_KEY_BYTES } from "../Limits.ts"
import { type Diagnose, textParser, textSchema } from "../parse/Parser.ts"
import { exceedsBytes, quote } from "../parse/Text.ts"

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

// The IDs below have no one shape, so their brands check nothing.

/** Names one run of a workflow. */
export const RunId = Schema.String.pipe(Schema.brand("RunId"))
export type RunId = typeof RunId.Type

/** Names one dead letter. */
export const DeadLetterId = Schema.String.pipe(Schema.brand("DeadLetterId"))
export type DeadLetterId = typeof DeadLetterId.Type

/** Names a worker's hold on one event. */
export const LeaseId = Schema.String.pipe(Schema.brand("LeaseId"))
export type LeaseId = typeof LeaseId.Type

/** Names a user's token, and is not the token itself. */
export const TokenId = Schema.String.pipe(Schema.brand("TokenId"))
export type TokenId = typeof TokenId.Type

/** Names an approval or a question that waits for a person. */
export const InputRequestId = Schema.String.pipe(Schema.brand("InputRequestId"))
export type InputRequestId = typeof InputRequestId.Type

/** Names one action on many dead letters or runs. */
export const BulkActionId = Schema.String.pipe(Schema.brand("BulkActionId"))
export type BulkActionId = typeof BulkActionId.Type

/** Names one note in an agent's memory. */
export const NoteId = Schema.String.pipe(Schema.brand("NoteId"))
export type NoteId = typeof NoteId.Type

type IdKind = Brand.Brand.Keys<
  EventId & RequestId & SessionId & RunId & DeadLetterId & LeaseId & TokenId & InputRequestId & BulkActionId & NoteId
>

type NoIdBut<Kind> = { readonly [Other in Exclude<IdKind, Kind>]?: never }

// With `object`, a brand that is not listed fits too: a key's, or one of the user's own.
type Branding<Kind> = { readonly "~effect/Brand"?: NoIdBut<Kind> & object }

/** An ID of this kind, or text from elsewhere, such as a URL. An ID of another kind does not fit. */
export type IdOf<Kind extends IdKind> = string & Branding<Kind>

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
