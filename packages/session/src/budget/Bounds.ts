import type { HistoryMessage } from "../model/History.ts"
import type { Model, ModelRequest } from "../model/Model.ts"

/** How large a call can be, in tokens. */
export interface Bounds {
  readonly input: number
  readonly searches: number
  /** The lowest output limit that is worth a call, and the one to ask for. */
  readonly least: number
  readonly most: number
  /** The limit that the call would have without a budget. A reply that is cut off at a lower one is made again. */
  readonly ceiling: number
}

/** What a vendor puts around a conversation and each message, and the instructions that it adds for tools or a schema. */
const [REQUEST_TOKENS, MESSAGE_TOKENS, TOOL_USE_TOKENS] = [64, 8, 1024]
/** Above what gpt-4o-mini, which counts the most, takes for the largest image. */
const IMAGE_TOKENS = 50_000
const LEAST_OUTPUT_TOKENS = 256
/** Where a provider needs no output limit, a budget does. Some models refuse a high one, so it is doubled as needed. */
const [FIRST_OUTPUT_TOKENS, MAX_OUTPUT_TOKENS] = [8192, 65_536]
/** A provider's search adds what it finds to the input, and only some APIs limit the number of searches. */
const [SEARCH_TOKENS, SEARCHES] = [200_000, 5]

// No token is shorter than a byte. An estimate would be closer, but text can always be found that passes it.
const bytesOf = (value: unknown): number => Buffer.byteLength(JSON.stringify(value))

const sizes = new WeakMap<object, number>()

/** Infinity for a message with a document, a sound or a film, whose size does not bound its tokens. */
const sizeOf = (message: HistoryMessage): number => {
  let size = sizes.get(message)
  if (size !== undefined) return size
  size = MESSAGE_TOKENS + bytesOf(message)
  for (const part of message.role === "user" ? message.content : []) {
    if (part.type === "image") size += IMAGE_TOKENS
    else if (part.type === "file") size += part.mediaType.startsWith("text/") ? part.bytes : Infinity
  }
  sizes.set(message, size)
  return size
}

/** A request before its files are read. */
export interface Outline extends Pick<ModelRequest, "tools" | "outputSchema" | "webSearch"> {
  readonly instructions: ReadonlyArray<string>
  readonly messages: ReadonlyArray<HistoryMessage>
  /** The agent's own limit. */
  readonly maxOutputTokens?: number | undefined
  /** An estimate of the input. */
  readonly tokens: number
}

/** `cutOffAt` is the limit that has turned out to be too low for this call. */
export const boundsOf = (model: Model, outline: Outline, cutOffAt = 0): Bounds => {
  const { instructions, messages, tools, outputSchema, webSearch, tokens } = outline
  const { contextWindowTokens: window } = model
  const schemas = tools.length > 0 || outputSchema ? TOOL_USE_TOKENS + bytesOf([tools, outputSchema]) : 0
  const found = webSearch ? Math.min(window, SEARCH_TOKENS) : 0
  const sum = messages.reduce((total, each) => total + sizeOf(each), REQUEST_TOKENS + bytesOf(instructions) + schemas)

  const own = outline.maxOutputTokens ?? model.maxOutputTokens
  // Some servers refuse a limit that the window has no room for.
  const ceiling = own ?? Math.max(LEAST_OUTPUT_TOKENS, Math.min(MAX_OUTPUT_TOKENS, Math.floor((window - tokens) / 2)))
  return {
    input: sum === Infinity ? Math.max(window, tokens) : sum + found,
    searches: webSearch ? SEARCHES : 0,
    least: Math.min(ceiling, Math.max(LEAST_OUTPUT_TOKENS, 2 * cutOffAt)),
    most: own ?? Math.min(ceiling, Math.max(FIRST_OUTPUT_TOKENS, 2 * cutOffAt)),
    ceiling,
  }
}
