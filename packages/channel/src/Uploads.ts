import { readAtMost } from "@evabus/agent-runtime"
import { type ContentPart, EvaError, invalid, type MessageInput, quote, tooLarge, unavailable } from "@evabus/core"
import { isUint8Array } from "node:util/types"
import type { ChannelOptions, FileLink, InboundMessage } from "./Channel.ts"

type Options = Pick<ChannelOptions<unknown, unknown>, "uploadPolicy" | "fetchFile">

const download = async ({ fetchFile }: Options, { url }: FileLink, maxBytes: number): Promise<string> => {
  if (!fetchFile) throw invalid("A message links to a file, but this channel has no fetchFile to get it with.")
  const fetched = await fetchFile(url)
  if (!(fetched instanceof Response) && !isUint8Array(fetched))
    throw new EvaError({ kind: "internal", message: "fetchFile must return a Response or a Uint8Array." })
  if (fetched instanceof Response && !fetched.ok) {
    throw unavailable(`A file could not be fetched: status ${fetched.status}.`)
  }
  return (await readAtMost("A file", fetched instanceof Response ? fetched.body : [fetched], maxBytes)).toString(
    "base64",
  )
}

/** How each format's bytes begin, in base64. */
const IMAGE_STARTS = { iVBORw0KGg: "image/png", "/9j/": "image/jpeg", R0lGOD: "image/gif", UklGR: "image/webp" }

/** Some platforms do not say what format a picture has, and a model refuses one that is labelled wrongly. */
const imageTypeOf = (data: string): string | undefined =>
  Object.entries(IMAGE_STARTS).find(([start]) => data.startsWith(start))?.[1]

/**
 * The message with its linked files fetched. It throws for a file that the channel's `uploadPolicy` does not allow, and
 * stops fetching at `fileBytes` in all.
 */
export const withFiles = async (
  options: Options,
  message: InboundMessage,
  fileBytes: number,
): Promise<MessageInput> => {
  if (typeof message === "string") return message
  const { maxBytes = fileBytes, mediaTypes } = options.uploadPolicy ?? {}
  let total = 0
  const parts: Array<ContentPart> = []
  for (const part of message) {
    if (part.type === "text") {
      parts.push(part)
      continue
    }
    const { type, mediaType, name } = part
    const allows = (allowed: string): boolean =>
      allowed.endsWith("/*") ? mediaType.startsWith(allowed.slice(0, -1)) : mediaType === allowed
    if (mediaTypes && !mediaTypes.some(allows))
      throw invalid(`This channel takes no files of type ${quote(mediaType)}.`)
    const data = "url" in part ? await download(options, part, maxBytes) : part.data
    const bytes = Buffer.byteLength(data, "base64")
    if (bytes > maxBytes) throw tooLarge("A file", maxBytes)
    if ((total += bytes) > fileBytes) throw tooLarge("The size of the files (limits.fileBytes)", fileBytes)
    const known = type === "image" && "url" in part ? imageTypeOf(data) : undefined
    parts.push({ type, mediaType: known ?? mediaType, data, ...(name !== undefined && { name }) })
  }
  return parts
}
