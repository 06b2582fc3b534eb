import { type ContentPart, type Message, type ReplyPart, resultText, type SessionState } from "@evabus/core"
import type { ModelMessage } from "./Model.ts"

/** Close enough for prose and for JSON, in any script, where the provider has given no count. */
export const BYTES_PER_TOKEN = 4
const IMAGE_TOKENS = 1600
/** A document's pages are far fewer tokens than its bytes. */
const FILE_CHARACTERS_PER_TOKEN = 40
const MESSAGE_TOKENS = 4

export const textTokens = (text: string): number => Math.ceil(Buffer.byteLength(text) / BYTES_PER_TOKEN)

const partTokens = (part: ContentPart): number => {
  if (part.type === "text") return textTokens(part.text)
  if (part.type === "image") return IMAGE_TOKENS
  return Math.ceil(
    part.data.length / (part.mediaType.startsWith("text/") ? BYTES_PER_TOKEN : FILE_CHARACTERS_PER_TOKEN),
  )
}

const count = (message: Message): Array<number> => {
  if (message.role === "user") return message.content.map(partTokens)
  if (message.role === "tool") return message.results.map((result) => textTokens(resultText(result)))
  return message.content.map((part) => textTokens(part.type === "tool-call" ? part.name + part.arguments : part.text))
}

// A message never changes, so what is derived from it is cached. A turn then pays only for its new messages.
const tokenCounts = new WeakMap<Message, number>()
const conversions = new WeakMap<Message, { readonly model: string; readonly converted: ModelMessage | undefined }>()

export const messageTokens = (message: Message): number => {
  let tokens = tokenCounts.get(message)
  if (tokens === undefined)
    tokenCounts.set(message, (tokens = count(message).reduce((sum, each) => sum + each, MESSAGE_TOKENS)))
  return tokens
}

const tokensFrom = (messages: ReadonlyArray<Message>, start: number): number => {
  let sum = 0
  for (let index = start; index < messages.length; index++) sum += messageTokens(messages[index]!)
  return sum
}

/** The size of the next request, given that of its instructions and tools. It errs on the large side. */
export const requestTokens = ({ messages, compaction, measured }: SessionState, fixedTokens: number): number =>
  Math.max(
    fixedTokens + textTokens(compaction?.summary ?? "") + tokensFrom(messages, compaction?.keptFrom ?? 0),
    measured ? measured.tokens + tokensFrom(messages, measured.messages) : 0,
  )

const convert = (message: Message, model: string): ModelMessage | undefined => {
  if (message.role === "user") return message
  if (message.role === "tool") {
    const results = message.results.map((result) => ({
      id: result.callId,
      name: result.tool,
      text: resultText(result),
      isError: result.status !== "ok",
    }))
    return { role: "tool", results }
  }
  const own: ReadonlyArray<ReplyPart> =
    message.model === model
      ? message.content
      : message.content.flatMap(({ opaque: _, ...part }) => (part.type === "reasoning" ? [] : [part]))
  const says = own.some((part) => part.type === "tool-call" || (part.type === "text" && part.text.trim() !== ""))
  const content = own.filter(
    (part) => part.type === "tool-call" || part.opaque !== undefined || part.text.trim() !== "",
  )
  return says ? { role: "assistant", content } : undefined
}

export const userText = (text: string): ModelMessage => ({ role: "user", content: [{ type: "text", text }] })

/**
 * Stored history as `model` may be sent it. Calls and results are paired by the fold already. What only another model
 * understands is left out, and the rest never changes between compactions, so that prompt caches hit.
 */
export const toModelMessages = ({ messages, compaction }: SessionState, model: string): Array<ModelMessage> => {
  const history = compaction
    ? [userText(`A summary of the conversation so far, which goes on from here:\n\n${compaction.summary}`)]
    : []
  for (let index = compaction?.keptFrom ?? 0; index < messages.length; index++) {
    const message = messages[index]!
    let known = conversions.get(message)
    if (known?.model !== model) conversions.set(message, (known = { model, converted: convert(message, model) }))
    if (known.converted) history.push(known.converted)
  }
  return history
}

/** The start of `text`, in at most `maxBytes` of UTF-8, never ending inside a character. */
export const clip = (text: string, maxBytes: number): string =>
  text.length * 3 <= maxBytes ? text : text.slice(0, new TextEncoder().encodeInto(text, new Uint8Array(maxBytes)).read)
