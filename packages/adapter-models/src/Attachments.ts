import { type ContentPart, type FilePart, quote } from "@evabus/core"
import { BLANK, isBlank } from "./History.ts"

export const PDF = "application/pdf"
export const IMAGES = /^image\/(?:png|jpeg|gif|webp)$/u
export const IMAGES_AND_PDF = /^(?:image\/(?:png|jpeg|gif|webp)|application\/pdf)$/u
export const GEMINI_MEDIA = /^(?:image\/(?:png|jpeg|webp|heic|heif)|application\/pdf|audio\/.*|video\/.*)$/u
const TEXT = /^text\/|[/+](?:json|xml|yaml|x-yaml|x-ndjson|javascript|toml|sql)$/u

export const isTextFile = ({ mediaType }: FilePart): boolean => TEXT.test(mediaType.toLowerCase())

export const dataUrl = ({ mediaType, data }: FilePart): string => `data:${mediaType};base64,${data}`

const labelOf = ({ name, mediaType }: FilePart): string =>
  `Attached file${name === undefined ? "" : ` ${quote(name)}`} (${mediaType})`

const leftOut = (file: FilePart, why: string): ContentPart => ({
  type: "text",
  text: `[${labelOf(file)} was left out: ${why}. Tell the user.]`,
})

const readable = (part: ContentPart, accepted: RegExp): ContentPart => {
  if (part.type === "text") return part
  const file = { ...part, mediaType: part.mediaType.toLowerCase().replace(/^image\/jpg$/u, "image/jpeg") }
  if (accepted.test(file.mediaType)) return file
  if (!isTextFile(file)) return leftOut(file, "you cannot read this type")
  return { type: "text", text: `${labelOf(file)}:\n${new TextDecoder().decode(Buffer.from(part.data, "base64"))}` }
}

/** A user's parts, none blank, in which every file that is not of an `accepted` type has become text. */
export const userParts = (content: ReadonlyArray<ContentPart>, accepted: RegExp): Array<ContentPart> => {
  const parts = content.filter((part) => part.type !== "text" || !isBlank(part.text))
  return parts.length > 0 ? parts.map((part) => readable(part, accepted)) : [{ type: "text", text: BLANK }]
}
