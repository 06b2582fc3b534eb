import { type ContentPart, type EvaError, quote, type StoredFile, type StoredPart } from "@evabus/core"
import { type Database, retryStorage } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { readBlob } from "../Blobs.ts"
import type { HistoryMessage } from "./History.ts"
import type { ModelMessage } from "./Model.ts"

const isFile = (part: StoredPart): part is StoredFile => part.type !== "text"

/** Whether a model can be sent `message` as it stands. */
export const hasNoFiles = (message: HistoryMessage): message is HistoryMessage & ModelMessage =>
  message.role !== "user" || !message.content.some(isFile)

const leftOut = ({ name, mediaType }: StoredFile, why: string): ContentPart => ({
  type: "text",
  text: `[Attached file${name === undefined ? "" : ` ${quote(name)}`} (${mediaType}) is not shown: ${why}.]`,
})

/** The files that a request carries: those of the newest message that has any, and older ones up to `maxBytes` in all. */
const chooseFiles = (messages: ReadonlyArray<HistoryMessage>, maxBytes: number): Set<StoredFile> => {
  const [newest = [], ...older] = messages
    .flatMap((message) => (message.role !== "user" || hasNoFiles(message) ? [] : [message.content.filter(isFile)]))
    .toReversed()
  let bytes = newest.reduce((sum, file) => sum + file.bytes, 0)
  const fitting = older.flatMap((files) => files.toReversed()).filter((file) => (bytes += file.bytes) <= maxBytes)
  return new Set([...newest, ...fitting])
}

/** How many bytes {@link loadFiles} would read. */
export const bytesOfFiles = (messages: ReadonlyArray<HistoryMessage>, maxBytes: number): number =>
  messages.every(hasNoFiles)
    ? 0
    : chooseFiles(messages, maxBytes)
        .values()
        .reduce((sum, { bytes }) => sum + bytes, 0)

/** `messages` with their files' bytes. A note takes the place of each file that there is no room for. */
export const loadFiles = Effect.fnUntraced(function* (
  database: Database["Service"],
  messages: ReadonlyArray<HistoryMessage>,
  maxBytes: number,
): Effect.fn.Return<Array<ModelMessage>, EvaError> {
  const chosen = chooseFiles(messages, maxBytes)
  const load = (part: StoredPart): Effect.Effect<ContentPart, EvaError> => {
    if (!isFile(part)) return Effect.succeed(part)
    if (!chosen.has(part)) return Effect.succeed(leftOut(part, "newer files have taken its room"))
    const { id, bytes: _, ...file } = part
    return retryStorage(readBlob(database, id)).pipe(
      Effect.map((content): ContentPart => ({ ...file, data: content.toString("base64") })),
      // A session can be deleted while it is being forked.
      Effect.catchIf(
        ({ kind }) => kind === "not_found",
        () => Effect.succeed(leftOut(part, "it has been deleted")),
      ),
    )
  }
  const loaded: Array<ModelMessage> = []
  for (const message of messages) {
    if (hasNoFiles(message)) loaded.push(message)
    else if (message.role === "user")
      loaded.push({ role: "user", content: yield* Effect.forEach(message.content, load) })
  }
  return loaded
})
