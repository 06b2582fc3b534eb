import type { Part } from "@a2a-js/sdk"
import { type ContentPart, type FilePart, mediaTypeOfName, type StoredPart } from "@evabus/core"

export const part = (content: Part["content"], mediaType = "", filename = ""): Part => ({
  content,
  mediaType,
  filename,
  metadata: undefined,
})

export const textPart = (text: string): Part => part({ $case: "text", value: text })

export const filePart = ({ mediaType, name }: Pick<FilePart, "mediaType" | "name">, bytes: Uint8Array): Part =>
  part({ $case: "raw", value: Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length) }, mediaType, name)

/** A part as a session holds it, or undefined if it has no content. A URL is never fetched, since its sender chose it. */
export const toContent = ({ content, filename, mediaType: given }: Part): ContentPart | undefined => {
  if (!content) return undefined
  if (content.$case === "text") return { type: "text", text: content.value }
  if (content.$case === "data") return { type: "text", text: JSON.stringify(content.value ?? null) }
  const mediaType = given.replace(/;.*/su, "").trim().toLowerCase() || mediaTypeOfName(filename)
  const label = [filename || "A file", given && `(${mediaType})`].filter(Boolean).join(" ")
  if (content.$case === "url") return { type: "text", text: `[${label} is at ${content.value}]` }
  if (content.value.length === 0) return { type: "text", text: `[${label} is empty.]` }
  const type = mediaType.startsWith("image/") ? "image" : "file"
  return { type, mediaType, data: content.value.toString("base64"), ...(filename && { name: filename }) }
}

/** The text among `parts`, without their files. */
export const textOf = (parts: ReadonlyArray<ContentPart | StoredPart | undefined>, separator = "\n\n"): string =>
  parts.flatMap((each) => (each?.type === "text" ? [each.text] : [])).join(separator)
