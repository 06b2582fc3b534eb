import { loadPeer } from "@evabus/agent-runtime"
import type { ContentPart, ReplyPart } from "@evabus/core"
import type { ModelCall, ModelMessage, ModelReply, ModelRequest } from "@evabus/session"
import { IMAGES_AND_PDF, PDF, userParts } from "./Attachments.ts"
import { Fault, unfinished } from "./Errors.ts"
import { finishOf, type FinishReasons } from "./Finish.ts"
import { BLANK, callId, callName, canThink, isBlank, opaqueText } from "./History.ts"
import { memoize, parseObject, patched, stringify, withList } from "./Json.ts"
import { setAsideFiles } from "./LargeFiles.ts"
import { outputFormat, systemText } from "./OutputSchema.ts"
import { bodyOptions } from "./ProviderOptions.ts"
import type { Target } from "./Providers.ts"
import { PLAIN_CALL_ID, type Quirks, REASONING_BUDGET_TOKENS } from "./Quirks.ts"
import { type Connect, fetchFor, readEvents, SDK_OPTIONS, usageOf } from "./Transport.ts"

import type Anthropic from "@anthropic-ai/sdk"

const API_VERSION = "2023-06-01"
const BINDING_BETA = "thinking-binding-controls-2026-08-01"
const MIN_BUDGET_TOKENS = 1024
/** Few enough that the API does not pause the reply, and that one query has a known price. */
const MAX_SEARCHES = 5
const CACHED = { cache_control: { type: "ephemeral" } } as const

const FINISH_REASONS: FinishReasons = {
  stop: ["end_turn", "stop_sequence"],
  calls: ["tool_use"],
  length: ["max_tokens"],
  refusal: ["refusal"],
}

type Block = Anthropic.ContentBlockParam
type StreamEvent = Anthropic.RawMessageStreamEvent | Anthropic.ErrorResponse | { readonly type: "ping" }

const userBlock = (part: ContentPart): Block => {
  if (part.type === "text") return { type: "text", text: part.text }
  const { data, mediaType } = part
  if (mediaType === PDF)
    return { type: "document", source: { type: "base64", media_type: PDF, data }, title: part.name || undefined }
  // `userParts` lets no other type of image through.
  return {
    type: "image",
    source: { type: "base64", media_type: mediaType as Anthropic.Base64ImageSource["media_type"], data },
  }
}

const assistantBlocks = (part: ReplyPart): Array<Block> => {
  if (part.type === "tool-call") {
    return [
      {
        type: "tool_use",
        id: callId(part.id, PLAIN_CALL_ID),
        name: callName(part.name),
        input: parseObject(part.arguments) ?? {},
      },
    ]
  }
  if (part.type === "text") return isBlank(part.text) ? [] : [{ type: "text", text: part.text }]
  const data = opaqueText(part, "redacted")
  if (data) return [{ type: "redacted_thinking", data }]
  const signature = opaqueText(part, "signature")
  return signature ? [{ type: "thinking", thinking: part.text, signature }] : []
}

const blocksOf = (message: ModelMessage): Array<Block> => {
  if (message.role === "user") return userParts(message.content, IMAGES_AND_PDF).map(userBlock)
  if (message.role === "tool") {
    return message.results.map(({ id, text, isError }) => ({
      type: "tool_result",
      tool_use_id: callId(id, PLAIN_CALL_ID),
      content: isBlank(text) ? BLANK : text,
      is_error: isError,
    }))
  }
  const blocks = message.content.flatMap(assistantBlocks)
  const last = blocks.at(-1)?.type
  // A message may be neither empty nor end in thinking.
  return last === "text" || last === "tool_use" ? blocks : [...blocks, { type: "text", text: BLANK }]
}

/** The API joins neighbouring messages of one role, so tool results and a user's next words can stay apart. */
const encodeMessage = (message: ModelMessage, cached: boolean): string => {
  const content = blocksOf(message).map((block, index, all) =>
    cached && index === all.length - 1 ? { ...block, ...CACHED } : block,
  )
  return stringify({ role: message.role === "assistant" ? "assistant" : "user", content })
}

const thinkingOf = (
  request: ModelRequest,
  quirks: Quirks,
  maxTokens: number,
): { thinking?: Anthropic.Beta.BetaThinkingConfigParam; effort?: "low" | "medium" | "high" } => {
  const { reasoning } = request
  if (quirks.reasoning !== "effort") {
    const budget = Math.min(REASONING_BUDGET_TOKENS[reasoning ?? "none"], maxTokens - MIN_BUDGET_TOKENS)
    return budget >= MIN_BUDGET_TOKENS && canThink(request.messages)
      ? { thinking: { type: "enabled", budget_tokens: budget } }
      : {}
  }
  if (reasoning === "none" && quirks.leastEffort === "none") return { thinking: { type: "disabled" } }
  if (reasoning === undefined && !quirks.boundReasoning) return {}
  // Compaction and deploys change what came before a thinking block. That may cost the block, but not the session.
  const binding = quirks.boundReasoning && { block_binding: { prefix_mismatch_behavior: "drop_block" as const } }
  return {
    thinking: { type: "adaptive", display: "summarized", ...binding },
    effort: reasoning === "none" ? "low" : reasoning,
  }
}

const settings = (
  request: ModelRequest,
  { name, quirks }: Target,
): Omit<Anthropic.Beta.Messages.MessageCreateParamsStreaming, "messages"> => {
  const maxTokens = request.maxOutputTokens ?? quirks.maxOutputTokens
  const { thinking, effort } = thinkingOf(request, quirks, maxTokens)
  const format = outputFormat(request, quirks)
  const system = systemText(request)
  return {
    model: name,
    stream: true,
    max_tokens: maxTokens,
    thinking,
    // The SDK's types have dropped this field, which older models and other servers still take.
    ...(request.temperature !== undefined && { temperature: request.temperature }),
    ...(system && { system: [{ type: "text", text: system, ...CACHED }] }),
    ...(request.tools.length > 0 && {
      tools: request.tools.map((tool) => ({
        name: tool.name,
        description: tool.description,
        input_schema: { ...tool.inputSchema, type: "object" },
      })),
    }),
    ...(request.webSearch && { tools: [{ type: "web_search_20250305", name: "web_search", max_uses: MAX_SEARCHES }] }),
    ...((effort || format) && {
      output_config: { effort, ...(format && { format: { type: "json_schema", schema: format.schema } }) },
    }),
  }
}

interface OpenBlock {
  readonly start: Anthropic.ContentBlock
  text: string
  signature: string
}

const closeBlock = ({ start, text, signature }: OpenBlock): Array<ReplyPart> => {
  switch (start.type) {
    case "text":
      return start.text + text ? [{ type: "text", text: start.text + text }] : []
    case "thinking": {
      const signed = signature || start.signature
      return [{ type: "reasoning", text: start.thinking + text, ...(signed && { opaque: { signature: signed } }) }]
    }
    case "redacted_thinking":
      return [{ type: "reasoning", text: "", opaque: { redacted: start.data } }]
    case "tool_use":
      return [
        {
          type: "tool-call",
          id: start.id ?? "",
          name: start.name,
          arguments: text || JSON.stringify(start.input ?? {}),
        },
      ]
    default:
      return []
  }
}

const sourcesOf = (blocks: ReadonlyArray<OpenBlock>): Pick<ModelReply, "sources" | "searches"> => {
  const results = blocks.flatMap(({ start }) => (start.type === "web_search_tool_result" ? [start.content] : []))
  const [first] = results
  if (!first) return {}
  // A search that fails still gets a 200, and the model would then answer from memory.
  if (!Array.isArray(first) && !results.some(Array.isArray))
    throw new Fault({ code: first.error_code, message: `The web search failed: ${first.error_code}.` })
  const searches = results.filter((each) => Array.isArray(each)).length
  return {
    ...(searches > 1 && { searches }),
    sources: results
      .filter((each) => Array.isArray(each))
      .flat()
      .map(({ url, title }) => ({ url, title })),
  }
}

const readReply = async (target: Target, response: Response, call: ModelCall): Promise<ModelReply> => {
  const { onDelta } = call
  const blocks: Array<OpenBlock> = []
  const byIndex = new Map<number, OpenBlock>()
  const usage: Partial<Anthropic.MessageDeltaUsage> = {}
  const seen: { reason?: Anthropic.StopReason | null; stopped?: true } = {}
  // Counts are running totals, and null where they have not changed.
  const count = (counts: object | undefined): void =>
    void Object.assign(usage, Object.fromEntries(Object.entries(counts ?? {}).filter(([, value]) => value !== null)))
  await readEvents<StreamEvent>(target, response, call, (event) => {
    if (event.type === "error") throw new Fault(event.error)
    if (event.type === "message_stop") return (seen.stopped = true)
    if (event.type === "message_start") count(event.message.usage)
    if (event.type === "message_delta") {
      count(event.usage)
      seen.reason = event.delta.stop_reason
    }
    if (event.type === "content_block_start") {
      const block = { start: event.content_block, text: "", signature: "" }
      blocks.push(block)
      byIndex.set(event.index, block)
    }
    const block = event.type === "content_block_delta" && byIndex.get(event.index)
    if (!block) return onDelta("text", "")
    const { delta } = event
    if (delta.type === "signature_delta") block.signature += delta.signature
    if (delta.type === "input_json_delta") block.text += delta.partial_json
    const shown = delta.type === "text_delta" ? delta.text : delta.type === "thinking_delta" ? delta.thinking : ""
    block.text += shown
    return onDelta(delta.type === "thinking_delta" ? "reasoning" : "text", shown)
  })
  const { reason, stopped } = seen
  if (!stopped || !reason) throw unfinished()
  const content = blocks.flatMap(closeBlock)
  const { input_tokens, cache_read_input_tokens: cacheRead, cache_creation_input_tokens: cacheWrite } = usage
  return {
    content,
    ...sourcesOf(blocks),
    finish: finishOf(FINISH_REASONS, reason, content),
    usage: usageOf({
      input: (input_tokens ?? 0) + (cacheRead ?? 0) + (cacheWrite ?? 0),
      output: usage.output_tokens,
      cacheRead,
      cacheWrite,
      reasoning: usage.output_tokens_details?.thinking_tokens,
    }),
  }
}

/** Anthropic's Messages API. The instructions and the newest message are marked for its prompt cache. */
export const connect: Connect = (target) => {
  const headers = new Headers(target.headers)
  if (target.quirks.boundReasoning) headers.append("anthropic-beta", BINDING_BETA)
  const fetch = fetchFor(
    { ...target, headers: Object.fromEntries(headers) },
    { "x-api-key": target.apiKey, "anthropic-version": API_VERSION },
  )
  const sdk = loadPeer<{ Anthropic: typeof Anthropic }>("@anthropic-ai/sdk")
  const client = new sdk.Anthropic({
    ...SDK_OPTIONS,
    baseURL: target.baseUrl,
    fetch,
    streamIdleTimeout: null,
    openTelemetry: false,
  })
  const encode = memoize((message: ModelMessage) => encodeMessage(message, false))
  return async (request, call) => {
    const { messages: history, toBody } = setAsideFiles(request.messages)
    const messages = history.map((message, index, all) =>
      index === all.length - 1 ? encodeMessage(message, true) : encode(message),
    )
    const body = withList(patched(settings(request, target), bodyOptions(request, target)), "messages", messages)
    const options = {
      body: toBody(body),
      headers: { "content-type": "application/json" },
      signal: call.signal,
      stream: true,
    }
    return readReply(target, await client.post("/v1/messages", options).asResponse(), call)
  }
}
