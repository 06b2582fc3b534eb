import {
  ContentPart,
  type EvaError,
  exceedsBytes,
  FilePart,
  invalid,
  type MessageInput,
  type SessionData,
  type StoredFile,
  type StoredPart,
  tooLarge,
} from "@evabus/core"
import * as Effect from "effect/Effect"
import type * as Result from "effect/Result"
import * as Stream from "effect/Stream"
import * as Schema from "effect/Schema"
import { type Blob, blobId } from "./Blobs.ts"

// Checks messages and tools' files, and takes the bytes out of them.

const MAX_FILES = 1000
/** RFC 6838 gives a type and its subtype 127 characters each. */
const MAX_MEDIA_TYPE_CHARACTERS = 255
const MAX_NAME_BYTES = 4096
const MAX_REASON_CHARACTERS = 300

const FILE_SHAPE = `{ type: "image" or "file", mediaType, data in base64, name? }`

/** A file as an event holds it, and the blob to store with that event. */
export const splitFile = ({ data, ...file }: FilePart): { readonly file: StoredFile; readonly blob: Blob } => {
  const content = Buffer.from(data, "base64")
  const id = blobId("f", content)
  return { file: { ...file, id, bytes: content.length }, blob: { id, mediaType: file.mediaType, content } }
}

/** Collects the files of one message, or of one tool's result. */
export class FileSet {
  readonly files: Array<StoredFile> = []
  readonly blobs: Array<Blob> = []
  #bytesLeft: number
  readonly #maxBytes: number

  constructor(maxBytes: number) {
    this.#bytesLeft = this.#maxBytes = maxBytes
  }

  /** Throws for a file that is malformed or past a limit. */
  add(given: FilePart): StoredFile {
    if (this.files.length >= MAX_FILES) throw invalid(`A message or a result holds at most ${MAX_FILES} files.`)
    // The size comes first, since the check of the base64 reads all of it.
    if (typeof given?.data === "string" && Buffer.byteLength(given.data, "base64") > this.#bytesLeft)
      throw tooLarge("The size of the files (limits.fileBytes)", this.#maxBytes)
    const { file, blob } = splitFile(checked(decodeFile(given), `A file is ${FILE_SHAPE}.`))
    if (file.mediaType.length > MAX_MEDIA_TYPE_CHARACTERS) throw tooLarge("A mediaType", MAX_MEDIA_TYPE_CHARACTERS)
    if (exceedsBytes(file.name ?? "", MAX_NAME_BYTES)) throw tooLarge("A file's name", MAX_NAME_BYTES)
    this.#bytesLeft -= file.bytes
    this.files.push(file)
    this.blobs.push(blob)
    return file
  }
}

const strictly = { onExcessProperty: "error" } as const
const decodeFile = Schema.decodeUnknownResult(FilePart, strictly)
const decodePart = Schema.decodeUnknownResult(ContentPart, strictly)

const checked = <A>(result: Result.Result<A, { readonly message: string }>, expected: string): A => {
  if (result._tag === "Success") return result.success
  throw invalid(`${expected} ${result.failure.message.slice(0, MAX_REASON_CHARACTERS)}`)
}

export interface ParsedMessage {
  readonly said: Pick<SessionData["user.message"], "text" | "content">
  /** To be stored with the message. */
  readonly blobs: ReadonlyArray<Blob>
}

/** Checks a message, and gives it as a `user.message` holds it. */
export const parseMessage = (
  message: MessageInput,
  { messageBytes, fileBytes }: { readonly messageBytes: number; readonly fileBytes: number },
): ParsedMessage => {
  if (typeof message !== "string" && !Array.isArray(message))
    throw invalid("A message must be text, or a list of parts.")
  const sizable =
    typeof message === "string" ? message : message.map((part) => `${part?.text ?? ""}${part?.name ?? ""}`).join("")
  if (exceedsBytes(sizable, messageBytes)) throw tooLarge("The message", messageBytes)
  const files = new FileSet(fileBytes)
  const toStored = (given: ContentPart): StoredPart => {
    const isFile = given?.type === "image" || given?.type === "file"
    const part = isFile ? given : checked(decodePart(given), `A part is { type: "text", text } or ${FILE_SHAPE}.`)
    return part.type === "text" ? part : files.add(part)
  }
  const parts = typeof message === "string" ? undefined : Array.from(message, toStored)
  const content = parts?.filter((part) => part.type !== "text" || part.text.trim() !== "")
  const text = content?.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n\n") ?? sizable
  const hasFiles = files.blobs.length > 0
  if (text.trim() === "" && !hasFiles) throw invalid("The message is empty.")
  return { said: { text, ...(hasFiles && { content }) }, blobs: files.blobs }
}

/** The bytes of a file that `Sessions.file` has opened. */
export const wholeFile = ({
  stream,
}: {
  readonly stream: Stream.Stream<Buffer, EvaError>
}): Effect.Effect<Uint8Array<ArrayBuffer>, EvaError> =>
  Effect.map(Stream.runCollect(stream), (parts) => new Uint8Array(Buffer.concat(parts)))
