import type * as Sdk from "@ai-sdk/provider"
import { decodeJson, type ReplyPart } from "@evabus/core"
import type { ModelCall, ModelReply } from "@evabus/session"
import { unfinished } from "../Errors.ts"
import { finishOf, type FinishReasons } from "../Finish.ts"
import type { JsonObject } from "../Json.ts"
import { usageOf } from "../Transport.ts"

const FINISH_REASONS: FinishReasons = {
  stop: ["stop"],
  calls: ["tool-calls"],
  length: ["length"],
  // Bedrock's provider passes Claude's own word on.
  refusal: ["content-filter", "refusal"],
}

type Metadata = Sdk.SharedV4ProviderMetadata | undefined

/** A piece of text or reasoning, as far as it has come. */
interface Block {
  readonly type: "text" | "reasoning"
  text: string
  metadata?: Metadata
}

/** A part's metadata holds its signatures, and goes back as the part's `providerOptions`. */
const keep = (metadata: Metadata): Pick<ReplyPart, "opaque"> =>
  metadata ? { opaque: { metadata: decodeJson<JsonObject>(JSON.stringify(metadata)) } } : {}

const closeBlock = ({ type, text, metadata }: Block): Array<ReplyPart> =>
  text || (metadata && type === "reasoning") ? [{ type, text, ...keep(metadata) }] : []

export const readReply = async (
  stream: ReadableStream<Sdk.LanguageModelV4StreamPart>,
  { signal, onDelta }: ModelCall,
): Promise<ModelReply> => {
  const parts: Array<Block | Sdk.LanguageModelV4ToolCall> = []
  const open = new Map<string, Block>()
  let end: Extract<Sdk.LanguageModelV4StreamPart, { type: "finish" }> | undefined

  const add = (
    type: Block["type"],
    { id, providerMetadata }: { id: string; providerMetadata?: Metadata },
    text = "",
  ): void => {
    let block = open.get(`${type} ${id}`)
    if (!block) parts.push((block = { type, text: "" }))
    open.set(`${type} ${id}`, block)
    block.text += text
    block.metadata = providerMetadata ?? block.metadata
    onDelta(type, text)
  }

  // Piped with the signal, since a provider of the user's own may not watch it.
  for await (const part of stream.pipeThrough(
    new TransformStream<Sdk.LanguageModelV4StreamPart, Sdk.LanguageModelV4StreamPart>(),
    { signal },
  )) {
    switch (part.type) {
      case "text-start":
      case "reasoning-start":
        add(part.type === "text-start" ? "text" : "reasoning", part)
        break
      case "text-delta":
      case "reasoning-delta":
        add(part.type === "text-delta" ? "text" : "reasoning", part, part.delta)
        break
      case "text-end":
      case "reasoning-end": {
        const type = part.type === "text-end" ? "text" : "reasoning"
        add(type, part)
        // A later block may have the same ID.
        open.delete(`${type} ${part.id}`)
        break
      }
      case "error":
        throw part.error
      default:
        if (part.type === "tool-call" && !part.providerExecuted) parts.push(part)
        if (part.type === "finish") end = part
        onDelta("text", "")
    }
  }

  if (!end) throw unfinished()
  const content = parts.flatMap((part): Array<ReplyPart> => {
    if (part.type !== "tool-call") return closeBlock(part)
    const { toolCallId: id, toolName: name, input, providerMetadata } = part
    return [{ type: "tool-call", id, name, arguments: input, ...keep(providerMetadata) }]
  })
  const { unified, raw } = end.finishReason
  const isKnown = Object.values(FINISH_REASONS).some((reasons) => reasons.includes(unified))
  if (!isKnown && raw === undefined) throw unfinished()
  const { inputTokens, outputTokens } = end.usage
  return {
    content,
    finish: finishOf(FINISH_REASONS, isKnown ? unified : (raw ?? unified), content),
    usage: usageOf({
      input: inputTokens.total,
      output: outputTokens.total,
      cacheRead: inputTokens.cacheRead,
      cacheWrite: inputTokens.cacheWrite,
      reasoning: outputTokens.reasoning,
    }),
  }
}
