import { type ContentPart, type ReplyPart, replyText } from "@evabus/core"
import type { ModelCall, ModelMessage, ModelReply, ModelRequest, ToolSpec } from "@evabus/session"
import { dataUrl, IMAGES, IMAGES_AND_PDF, PDF, userParts } from "./Attachments.ts"
import { addFragment, type CallFragment, closeCall, type OpenCall } from "./ChatCalls.ts"
import { Fault, unfinished } from "./Errors.ts"
import { finishOf, type FinishReasons } from "./Finish.ts"
import { BLANK, cacheKeyOf, callArguments, callId, callName, opaqueOf, opaqueText, resultText } from "./History.ts"
import { type JsonObject, memoize, patched, stringify, withList } from "./Json.ts"
import { setAsideFiles } from "./LargeFiles.ts"
import { openAiPost } from "./OpenAiClient.ts"
import { outputFormat, systemText } from "./OutputSchema.ts"
import { bodyOptions } from "./ProviderOptions.ts"
import type { Target } from "./Providers.ts"
import { effortFor, FOREIGN_SIGNATURE, type Quirks } from "./Quirks.ts"
import { type Connect, readEvents, usageOf } from "./Transport.ts"

import type OpenAI from "openai"

/** DeepSeek and Moonshot have their own names for the cached tokens. */
type Counts = OpenAI.CompletionUsage & { readonly prompt_cache_hit_tokens?: number; readonly cached_tokens?: number }

/** Mistral sends a list of these in place of text. */
interface Piece {
  readonly text?: string
  readonly thinking?: ReadonlyArray<Piece>
}

/** A chunk, with what compatible servers add to OpenAI's and leave out of it. */
interface Chunk {
  readonly error?: unknown
  readonly usage?: Counts | null
  readonly x_groq?: { readonly usage?: Counts | null } | null
  readonly choices?: ReadonlyArray<{
    /** Where Moonshot puts it. */
    readonly usage?: Counts | null
    readonly finish_reason?: string | null
    readonly delta?: {
      readonly content?: string | ReadonlyArray<Piece> | null
      readonly refusal?: string | null
      readonly reasoning?: string | null
      readonly reasoning_content?: string | null
      readonly reasoning_details?: ReadonlyArray<JsonObject> | null
      readonly tool_calls?: ReadonlyArray<CallFragment> | null
    } | null
  }> | null
}

/** OpenAI's, and those that Together, TGI, Z.ai and gateways to Claude send in their place. */
const FINISH_REASONS = {
  stop: ["stop", "end", "eos", "eos_token", "end_turn", "stop_sequence"],
  calls: ["tool_calls", "function_call", "tool_use"],
  length: ["length", "max_tokens"],
  refusal: ["content_filter", "sensitive", "refusal"],
} satisfies FinishReasons
const NORMAL_REASONS = new Set([undefined, ...FINISH_REASONS.stop, ...FINISH_REASONS.calls])

const NO_REPLY = stringify({ role: "assistant", content: BLANK })

/** Kimi takes an empty `reasoning_content` for a missing one. */
const NO_REASONING = " "

const userPart = (part: ContentPart): OpenAI.ChatCompletionContentPart => {
  if (part.type === "text") return { type: "text", text: part.text }
  if (part.mediaType !== PDF) return { type: "image_url", image_url: { url: dataUrl(part) } }
  return { type: "file", file: { filename: part.name ?? "document.pdf", file_data: dataUrl(part) } }
}

const assistantMessage = (content: ReadonlyArray<ReplyPart>, quirks: Quirks): OpenAI.ChatCompletionMessageParam => {
  const text = replyText(content)
  const calls = content
    .filter((part) => part.type === "tool-call")
    .map((call, index) => ({
      id: callId(call.id, quirks.callIds),
      type: "function" as const,
      function: { name: callName(call.name), arguments: callArguments(call.arguments) },
      extra_content:
        opaqueOf(call)["extra_content"] ??
        (quirks.signedCalls && index === 0 ? { google: { thought_signature: FOREIGN_SIGNATURE } } : undefined),
    }))
  // Reasoning goes back in the field that it came in, which is the one that this server knows.
  const thought = content.find((part) => part.type === "reasoning")
  const field = thought && opaqueText(thought, "field")
  const owesReasoning = quirks.reasonedReplies === "all" || (quirks.reasonedReplies === "calls" && calls.length > 0)
  return {
    role: "assistant",
    ...(calls.length > 0 ? { content: text || null, tool_calls: calls } : { content: text || BLANK }),
    ...(owesReasoning && !field && { reasoning_content: NO_REASONING }),
    ...(field && thought.type === "reasoning" && { [field]: thought.text }),
    ...(thought && { reasoning_details: opaqueOf(thought)["details"] }),
  }
}

const wireMessages = (message: ModelMessage, quirks: Quirks): Array<OpenAI.ChatCompletionMessageParam> => {
  if (message.role === "assistant") return [assistantMessage(message.content, quirks)]
  if (message.role === "tool") {
    return message.results.map((result) => ({
      role: "tool",
      tool_call_id: callId(result.id, quirks.callIds),
      content: resultText(result),
    }))
  }
  const parts = userParts(message.content, quirks.pdf ? IMAGES_AND_PDF : IMAGES)
  // Servers without vision may refuse a list of parts.
  const isText = parts.every((part) => part.type === "text")
  return [{ role: "user", content: isText ? parts.map((part) => part.text).join("\n\n") : parts.map(userPart) }]
}

/** A message as JSON, with a cache mark at its end. Gateways pass the mark on to Claude. */
const encodeMarked = (message: OpenAI.ChatCompletionMessageParam): string => {
  const { content } = message
  const parts = typeof content === "string" ? [{ type: "text", text: content }] : (content ?? [])
  // Some gateways refuse a mark on a file.
  const last = parts.findLast(({ type }) => type === "text")
  const marked = parts.map((part) => (part === last ? { ...part, cache_control: { type: "ephemeral" } } : part))
  return stringify({ ...message, content: marked })
}

const wireTool = ({ name, description, inputSchema }: ToolSpec): OpenAI.ChatCompletionTool => ({
  type: "function",
  function: { name, description, parameters: inputSchema },
})

const settings = (
  request: ModelRequest,
  { name, quirks }: Target,
): Omit<OpenAI.ChatCompletionCreateParamsStreaming, "messages"> => {
  const { reasoning, maxOutputTokens, tools } = request
  const format = outputFormat(request, quirks)
  const isSwitchedOff = quirks.thinkingSwitch && reasoning === "none"
  return {
    model: name,
    stream: true,
    stream_options: { include_usage: true },
    ...(tools.length > 0 && { tools: tools.map(wireTool) }),
    ...(format && { response_format: { type: "json_schema", json_schema: { name: "answer", ...format } } }),
    temperature: request.temperature,
    ...(reasoning && quirks.thinkingSwitch && { thinking: { type: isSwitchedOff ? "disabled" : "enabled" } }),
    ...(reasoning &&
      quirks.reasoning !== "refused" &&
      !isSwitchedOff && { reasoning_effort: effortFor(reasoning, quirks) }),
    ...(quirks.openAiFields
      ? { max_completion_tokens: maxOutputTokens, prompt_cache_key: cacheKeyOf(request) }
      : // oxlint-disable-next-line typescript/no-deprecated -- the only limit that every other server knows
        { max_tokens: maxOutputTokens }),
  }
}

/** OpenRouter streams a signed block in pieces, and wants it back whole. */
const addDetail = (details: Array<JsonObject>, piece: JsonObject): void => {
  const last = details.at(-1)
  const field = piece["type"] === "reasoning.summary" ? "summary" : "text"
  if (
    !last ||
    last["type"] !== piece["type"] ||
    last["index"] !== piece["index"] ||
    last["signature"] ||
    "data" in piece
  ) {
    return void details.push(piece)
  }
  const text = [last[field], piece[field]].filter((half) => typeof half === "string").join("")
  details[details.length - 1] = { ...last, ...piece, [field]: text }
}

const textOf = (pieces: ReadonlyArray<Piece>): string => pieces.map((piece) => piece.text ?? "").join("")

const readReply = async (target: Target, response: Response, call: ModelCall): Promise<ModelReply> => {
  const { onDelta } = call
  const calls: Array<OpenCall> = []
  const details: Array<JsonObject> = []
  const seen: {
    text: string
    reasoning: string
    field?: string
    refused?: true
    finish?: string
    usage?: Counts
  } = { text: "", reasoning: "" }
  await readEvents<Chunk>(target, response, call, (chunk) => {
    if (chunk.error) throw new Fault(chunk.error)
    const choice = chunk.choices?.[0]
    seen.usage = chunk.usage ?? choice?.usage ?? chunk.x_groq?.usage ?? seen.usage
    // A gateway may close every stream with a "stop" of its own, which must not hide how the reply ended.
    if (choice?.finish_reason && NORMAL_REASONS.has(seen.finish)) seen.finish = choice.finish_reason.toLowerCase()
    const delta = choice?.delta
    if (!delta) return onDelta("text", "")
    const written = delta.content || delta.refusal || ""
    const pieces = typeof written === "string" ? undefined : written
    const given = delta.reasoning_content || delta.reasoning
    if (given) seen.field = delta.reasoning_content ? "reasoning_content" : "reasoning"
    const thought = given || (pieces && textOf(pieces.flatMap((piece: Piece) => piece.thinking ?? [])))
    if (thought) {
      seen.reasoning += thought
      onDelta("reasoning", thought)
    }
    if (delta.refusal) seen.refused = true
    if (delta.reasoning_details) for (const piece of delta.reasoning_details) addDetail(details, piece)
    if (delta.tool_calls) for (const fragment of delta.tool_calls) addFragment(calls, fragment)
    const text = typeof written === "string" ? written : textOf(written)
    seen.text += text
    if (text || !thought) onDelta("text", text)
  })

  const { text, reasoning, field, refused, finish, usage } = seen
  if (finish === undefined) throw unfinished()
  const content: Array<ReplyPart> = []
  if (reasoning || details.length > 0) {
    content.push({
      type: "reasoning",
      text: reasoning,
      opaque: { ...(field && { field }), ...(details.length > 0 && { details }) },
    })
  }
  if (text) content.push({ type: "text", text })
  content.push(...calls.filter((call) => call.name || call.arguments).map(closeCall))
  return {
    content,
    finish: refused ? "refusal" : finishOf(FINISH_REASONS, finish, content),
    usage: usageOf({
      input: usage?.prompt_tokens,
      // xAI and Gemini count reasoning only in the total.
      output: Math.max(usage?.completion_tokens ?? 0, (usage?.total_tokens ?? 0) - (usage?.prompt_tokens ?? 0)),
      cacheRead: usage?.prompt_tokens_details?.cached_tokens ?? usage?.prompt_cache_hit_tokens ?? usage?.cached_tokens,
      cacheWrite: usage?.prompt_tokens_details?.cache_write_tokens,
      reasoning: usage?.completion_tokens_details?.reasoning_tokens,
    }),
  }
}

/** Chat completions, as OpenAI, Ollama, llama.cpp, vLLM and gateways serve them. */
export const connect: Connect = (target) => {
  const post = openAiPost(target, "/chat/completions")
  const encode = memoize((message: ModelMessage) => wireMessages(message, target.quirks).map(stringify).join(","))
  const { alternating, cacheMarks } = target.quirks
  const encodeNewest = (message: ModelMessage): string =>
    wireMessages(message, target.quirks)
      .map((each, index, all) => (index === all.length - 1 ? encodeMarked(each) : stringify(each)))
      .join(",")
  return async (request, call) => {
    const { messages: history, toBody } = setAsideFiles(request.messages)
    const messages = history.map((message, index, all) => {
      const text = cacheMarks && index === all.length - 1 ? encodeNewest(message) : encode(message)
      const needsReply = alternating && message.role === "user" && index > 0 && all[index - 1]?.role !== "assistant"
      return needsReply ? `${NO_REPLY},${text}` : text
    })
    const system = systemText(request)
    if (system) messages.unshift((cacheMarks ? encodeMarked : stringify)({ role: "system", content: system }))
    const body = withList(patched(settings(request, target), bodyOptions(request, target)), "messages", messages)
    return readReply(target, await post(toBody(body), call.signal), call)
  }
}
