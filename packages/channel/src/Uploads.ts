import { readAtMost } from "@evabus/agent-runtime"
import { type ContentPart, EvaError, invalid, type MessageInput, quote, tooLarge } from "@evabus/core"
import { isUint8Array } from "node:util/types"
import type { ChannelOptions, FileLink, InboundMessage } from "./Channel.ts"

type Options = Pick<ChannelOptions<unknown, unknown>, "uploadPolicy" | "fetchFile">

const download = async ({ fetchFile }: Options, { url }: FileLink, maxBytes: number): Promise<string> => {
  if (!fetchFile) throw invalid("A message links to a file, but this channel has no fetchFile to get it with.")
  const fetched = await fetchFile(url)
  if (!(fetched instanceof Response) && !isUint8Array(fetched))
    throw new EvaError({ kind: "internal", message: "fetchFile must return a Response or a Uint8Array." })
  if (fetched instanceof Response && !fetched.ok) {
    throw new EvaError({ kind: "unavailable", message: `A file could not be fetched: status ${fetched.status}.` })
  }
  return (await readAtMost("A file", fetched instanceof Response ? fetched.body : [fetched], maxBytes)).toString(
    "base64",
  )
}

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
    parts.push({ type, mediaType, data, ...(name !== undefined && { name }) })
  }
  return parts
}
