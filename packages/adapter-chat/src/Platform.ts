import type { Authenticator, FileLink, HeldConnection } from "@evabus/channel"
import { invalid, parseForeignJson } from "@evabus/core"
import * as Result from "effect/Result"
import * as Schema from "effect/Schema"
import type { ChatUser } from "./Options.ts"

interface FromUser {
  /** The thread or chat, in a form that `post` takes. */
  readonly address: string
  readonly user: ChatUser
  /** Gives the webhook's response. `refusal` is for the user, who has not got what they asked for. */
  readonly respond?: (refusal: string | undefined) => Response | Promise<Response>
}

export interface Message extends FromUser {
  /** The same on every delivery of this message. */
  readonly id: string
  readonly text: string
  readonly files: ReadonlyArray<FileLink>
  /** It does not name the bot, so it counts only in a thread that has a session. */
  readonly isOverheard?: boolean
  /** It is in a thread under a post of the bot's own, which `threadStart` can fetch. */
  readonly isUnderOwnPost?: boolean
  /** Where a command of the platform's own carried it: what to try before `text`. If none makes a command, it is a message. */
  readonly prefixes?: ReadonlyArray<string> | undefined
}

export interface Press extends FromUser {
  readonly button: string
}

export interface Button {
  readonly label: string
  /** At most 64 bytes, which is all that Telegram carries. */
  readonly value: string
}

export interface Part {
  readonly text: string
  /** A person decides by it, so no markup may hide any of it. Otherwise `text` is Markdown. */
  readonly verbatim: boolean
  readonly buttons: ReadonlyArray<Button>
}

export interface OutboundFile {
  readonly name: string
  readonly mediaType: string
  readonly bytes: Uint8Array<ArrayBuffer>
}

/** What a platform's `connect` gets. */
export interface Link extends Pick<HeldConnection<unknown>, "signal" | "cursor"> {
  /**
   * Stores what `read` finds, and then gives what a webhook would have answered. Acknowledge only after that. Calls take
   * their turn, and one that fails aborts `signal`.
   */
  accept(this: void, read: () => Incoming | Promise<Incoming>): Promise<Response>
}

/** A response answers a handshake, and nothing means that it is not for us. */
export type Incoming = Message | Press | Response | undefined

/** One try at posting a part. */
export interface Attempt {
  readonly signal?: AbortSignal | undefined
  /** The same on every try. Absent where the part is not a step. */
  readonly idempotencyKey?: string | undefined
}

export interface Profile {
  readonly name?: string | undefined
  readonly timeZone?: string | undefined
}

/** All that differs between platforms. None of it stores, deduplicates or retries. */
export interface Platform<Target> {
  readonly name: string
  /** `read` gets only requests that `auth` has verified. */
  readonly webhook: { readonly auth: Authenticator; read(this: void, request: Request): Promise<Incoming> } | undefined
  /** Holds one connection until it ends. The channel opens the next. */
  readonly connect?: ((link: Link) => Promise<void>) | undefined
  /** Elsewhere a table becomes a code block. */
  readonly hasTables?: true
  /** The most text in one part, in UTF-16 units, with room left for what `post` adds. */
  readonly maxCharacters: number
  /** What a part counts for, where escaping makes it longer. */
  readonly sizeOf?: (part: Part) => number
  addressOf(target: Target): string
  post(address: string, part: Part, attempt: Attempt): Promise<void>
  /** Absent where a bot cannot post a file. */
  upload?(this: void, address: string, file: OutboundFile, attempt: Attempt): Promise<void>
  /** A typing sign, which fades unless it is sent again. */
  readonly typing?: { readonly everyMillis: number; send(address: string, signal: AbortSignal): Promise<unknown> }
  /** Marks a message as being worked on, and gives the function that takes the mark off. */
  react?(this: void, address: string, messageId: string): Promise<(() => Promise<unknown>) | undefined>
  /** Where messages do not carry it. */
  profileOf?(this: void, userId: string): Promise<Profile | undefined>
  /** The text of the post that a thread hangs from. */
  threadStart?(this: void, address: string): Promise<string | undefined>
  readonly fetchFile?: (url: string) => Promise<Response>
}

/** A field of text that may be absent. */
export const Text = Schema.optional(Schema.String)

/** Parses what comes from outside, and ignores the fields that `schema` does not name. */
export const parser = <S extends Schema.Decoder<unknown>>(what: string, schema: S): ((input: unknown) => S["Type"]) => {
  const decode = Schema.decodeUnknownResult(schema)
  return (input) => Result.getOrThrowWith(decode(input), ({ message }) => invalid(`${what} is malformed: ${message}`))
}

export const fileLink = (url: string, mediaType = "application/octet-stream", name?: string): FileLink => ({
  type: /^image\/(?:png|jpeg|gif|webp)$/u.test(mediaType) ? "image" : "file",
  mediaType,
  url,
  ...(name !== undefined && { name }),
})

/** A body of JSON, or a form whose field `payload` holds that. Any other form gives its fields. */
export const jsonOrPayload = async (request: Request): Promise<unknown> => {
  const body = await request.text()
  if (body.trimStart().startsWith("{")) return parseForeignJson(body)
  const form = Object.fromEntries(new URLSearchParams(body))
  return form["payload"] === undefined ? form : parseForeignJson(form["payload"])
}
