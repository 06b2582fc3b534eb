import { type ContentPart, EvaError, type FilePart, quote } from "@evabus/core"
import type { Model, ModelMessage } from "@evabus/session"
import { BLANK, isBlank } from "./History.ts"
import { memoize } from "./Json.ts"

export const PDF = "application/pdf"
export const IMAGES = /^image\/(?:png|jpeg|gif|webp)$/u
export const IMAGES_AND_PDF = /^(?:image\/(?:png|jpeg|gif|webp)|application\/pdf)$/u
export const GEMINI_MEDIA = /^(?:image\/(?:png|jpeg|webp|heic|heif)|application\/pdf|audio\/.*|video\/.*)$/u
const TEXT = /^text\/|[/+](?:json|xml|yaml|x-yaml|x-ndjson|javascript|toml|sql)$/u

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
  if (!TEXT.test(file.mediaType)) return leftOut(file, "you cannot read this type")
  return { type: "text", text: `${labelOf(file)}:\n${new TextDecoder().decode(Buffer.from(part.data, "base64"))}` }
}

/** A user's parts, none blank, in which every file that is not of an `accepted` type has become text. */
export const userParts = (content: ReadonlyArray<ContentPart>, accepted: RegExp): Array<ContentPart> => {
  const parts = content.filter((part) => part.type !== "text" || !isBlank(part.text))
  return parts.length > 0 ? parts.map((part) => readable(part, accepted)) : [{ type: "text", text: BLANK }]
}

const isMedia = (part: ContentPart): part is FilePart =>
  part.type !== "text" && !TEXT.test(part.mediaType.toLowerCase())
const hasMedia = (message: ModelMessage): boolean => message.role === "user" && message.content.some(isMedia)

const withoutMedia = memoize((message: ModelMessage): ModelMessage => {
  if (message.role !== "user" || !hasMedia(message)) return message
  const why = "your provider refused a request that held it"
  return { ...message, content: message.content.map((part) => (isMedia(part) ? leftOut(part, why) : part)) }
})

/** OpenRouter answers 404 for a model without vision. An overflow is the session's to mend. */
const isRefusal = (thrown: unknown): boolean => {
  const { kind, retryable, context } = EvaError.from(thrown)
  return (kind === "invalid_argument" || kind === "not_found") && !retryable && !context?.["overflow"]
}

/**
 * A file that is damaged, mislabelled or too large stays in the history, and would end every later turn as well. So a
 * refused request is sent again with only its newest files, and then with none.
 */
export const survivingBadFiles =
  (generate: Model["generate"]): Model["generate"] =>
  async (request, call) => {
    try {
      return await generate(request, call)
    } catch (refusal) {
      const holders = isRefusal(refusal) ? request.messages.filter(hasMedia) : []
      if (holders.length === 0) throw refusal
      for (const kept of holders.length > 1 ? [holders.at(-1), undefined] : [undefined]) {
        const messages = request.messages.map((message) => (message === kept ? message : withoutMedia(message)))
        try {
          return await generate({ ...request, messages }, call)
        } catch (thrown) {
          if (!isRefusal(thrown)) throw thrown
        }
      }
      throw refusal
    }
  }
