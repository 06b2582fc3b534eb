import type { Authenticator, FileLink } from "@evabus/channel"
import { invalid } from "@evabus/core"
import * as Result from "effect/Result"
import * as Schema from "effect/Schema"
import type { ChatUser } from "./Options.ts"

interface Spoken {
  /** The thread or chat, in a form that `post` takes. */
  readonly address: string
  readonly user: ChatUser
  /** Gives the webhook's response. `refusal` is for the user, who has not got what they asked for. */
  readonly respond?: (refusal: string | undefined) => Response | Promise<Response>
}

export interface Message extends Spoken {
  /** The same on every delivery of this message. */
  readonly id: string
  readonly text: string
  readonly files: ReadonlyArray<FileLink>
  /** It does not name the bot, so it counts only in a thread that has a session. */
  readonly isOverheard?: boolean
}

export interface Press extends Spoken {
  readonly button: string
}

export interface Button {
  readonly label: string
  /** At most 64 bytes, which is all that Telegram carries. */
  readonly value: string
}

export interface Part {
  readonly text: string
  /** A person decides by it, so no markup may hide any of it. */
  readonly verbatim: boolean
  readonly buttons: ReadonlyArray<Button>
}

/** One try at posting a part. */
export interface Attempt {
  readonly signal?: AbortSignal | undefined
  /** The same on every try. Absent where the part is not a step. */
  readonly idempotencyKey?: string | undefined
}

/** All that differs between platforms. None of it stores, deduplicates or retries. */
export interface Platform<Target> {
  readonly name: string
  readonly auth: Authenticator
  /** The most text in one part, in UTF-16 units, with room left for what `post` adds. */
  readonly maxCharacters: number
  /** What a part counts for, where escaping makes it longer. */
  readonly sizeOf?: (text: string) => number
  /** Reads a verified request. A response answers a handshake, and nothing means that it is not for us. */
  read(request: Request): Promise<Message | Press | Response | undefined>
  addressOf(target: Target): string
  post(address: string, part: Part, attempt: Attempt): Promise<void>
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
