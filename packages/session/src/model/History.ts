import { type Message, type ReplyPart, resultText, type SessionState, type StoredPart } from "@evabus/core"
import type { ModelMessage } from "./Model.ts"
import { isShared, withSpeaker } from "./Speakers.ts"

/** A {@link ModelMessage} whose files have not been read yet. */
export type HistoryMessage = Exclude<ModelMessage, { role: "user" }> | Extract<Message, { role: "user" }>

/** Close enough for prose and for JSON, in any script, where the provider has given no count. */
export const BYTES_PER_TOKEN = 4
const IMAGE_TOKENS = 1600
/** A document's pages are far fewer tokens than its bytes. */
const DOCUMENT_BYTES_PER_TOKEN = 30
/** A large document is mostly pictures, so its size tells little. The provider's own count corrects this after one call. */
const MAX_DOCUMENT_TOKENS = 20_000
const TEXT_FILE_BYTES_PER_TOKEN = 3
const MESSAGE_TOKENS = 4

export const textTokens = (text: string): number => Math.ceil(Buffer.byteLength(text) / BYTES_PER_TOKEN)

const partTokens = (part: StoredPart): number => {
  if (part.type === "text") return textTokens(part.text)
  if (part.type === "image") return IMAGE_TOKENS
  if (part.mediaType.startsWith("text/")) return Math.ceil(part.bytes / TEXT_FILE_BYTES_PER_TOKEN)
  return Math.min(MAX_DOCUMENT_TOKENS, Math.ceil(part.bytes / DOCUMENT_BYTES_PER_TOKEN))
}

const count = (message: Message): Array<number> => {
  if (message.role === "user") return message.content.map(partTokens)
  if (message.role === "tool")
    return message.results.flatMap((result) => [
      textTokens(resultText(result)),
      ...(result.files ?? []).map(partTokens),
    ])
  return message.content.map((part) => textTokens(part.type === "tool-call" ? part.name + part.arguments : part.text))
}

// A message never changes, so what is derived from it is cached. A turn then pays only for its new messages.
const tokenCounts = new WeakMap<Message, number>()
const conversions = new WeakMap<Message, { readonly model: string; readonly converted: Array<HistoryMessage> }>()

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

const NOT_FROM_USER = "It is not from the user."

/** Whether a user message only carries the files of the tool message before it. */
export const carriesToolFiles = (message: ModelMessage): boolean =>
  message.role === "user" && message.content[0]?.type === "text" && message.content[0].text.endsWith(NOT_FROM_USER)

const convert = (message: Message, model: string): Array<HistoryMessage> => {
  if (message.role === "user") return [message]
  if (message.role === "tool") {
    const results = message.results.map((result) => ({
      id: result.callId,
      name: result.tool,
      text: resultText(result),
      isError: result.status !== "ok",
    }))
    // Most APIs take only text in a result, and all take files in a user's message.
    const content = message.results.flatMap(({ tool, callId, files }): Array<StoredPart> => {
      const text = `The tool ${tool} attached this to the result of its call ${callId}. ${NOT_FROM_USER}`
      return files ? [{ type: "text", text }, ...files] : []
    })
    return [{ role: "tool", results }, ...(content.length > 0 ? [{ role: "user", content } as const] : [])]
  }
  const own: ReadonlyArray<ReplyPart> =
    message.model === model
      ? message.content
      : message.content.flatMap(({ opaque: _, ...part }) => (part.type === "reasoning" ? [] : [part]))
  const says = own.some((part) => part.type === "tool-call" || (part.type === "text" && part.text.trim() !== ""))
  const content = own.filter(
    (part) => part.type === "tool-call" || part.opaque !== undefined || part.text.trim() !== "",
  )
  return says ? [{ role: "assistant", content }] : []
}

export const userText = (text: string): ModelMessage & HistoryMessage => ({
  role: "user",
  content: [{ type: "text", text }],
})

/**
 * Stored history as `model` may be sent it. Calls and results are paired by the fold already. What only another model
 * understands is left out, and the rest never changes between compactions, so that prompt caches hit.
 */
export const toModelMessages = (state: SessionState, model: string): Array<HistoryMessage> => {
  const { messages, compaction, owner } = state
  const showsSpeakers = isShared(state)
  const history: Array<HistoryMessage> = compaction
    ? [userText(`A summary of the conversation so far, which goes on from here:\n\n${compaction.summary}`)]
    : []
  for (let index = compaction?.keptFrom ?? 0; index < messages.length; index++) {
    const message = messages[index]!
    if (showsSpeakers && message.role === "user") {
      history.push(withSpeaker(message, owner))
      continue
    }
    let known = conversions.get(message)
    if (known?.model !== model) conversions.set(message, (known = { model, converted: convert(message, model) }))
    for (const each of known.converted) history.push(each)
  }
  return history
}

/** The start of `text`, in at most `maxBytes` of UTF-8, never ending inside a character. */
export const clip = (text: string, maxBytes: number): string =>
  text.length * 3 <= maxBytes ? text : text.slice(0, new TextEncoder().encodeInto(text, new Uint8Array(maxBytes)).read)
