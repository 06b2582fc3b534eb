import type { ContentPart, ReplyPart } from "@evabus/core"
import type { ModelCall, ModelMessage, ModelReply, ModelRequest } from "@evabus/session"
import type { Responses } from "openai/resources/responses/responses"
import { dataUrl, IMAGES_AND_PDF, PDF, userParts } from "./Attachments.ts"
import { Fault, unfinished } from "./Errors.ts"
import { finishOf, type FinishReasons } from "./Finish.ts"
import { BLANK, cacheKeyOf, callArguments, callId, callName, opaqueOf, opaqueText, resultText } from "./History.ts"
import { type JsonObject, memoize, patched, stringify, withList } from "./Json.ts"
import { openAiPost } from "./OpenAiClient.ts"
import { outputFormat, systemText } from "./OutputSchema.ts"
import { bodyOptions } from "./ProviderOptions.ts"
import type { Target } from "./Providers.ts"
import { effortFor } from "./Quirks.ts"
import { type Connect, readEvents, usageOf } from "./Transport.ts"

const CALL_ID = /^[\w-]{1,64}$/u
const MIN_OUTPUT_TOKENS = 16

/** A response's status, or the reason why it is incomplete. */
const FINISH_REASONS: FinishReasons = {
  stop: ["completed"],
  length: ["max_output_tokens"],
  refusal: ["content_filter"],
}

const userPart = (part: ContentPart): Responses.ResponseInputContent => {
  if (part.type === "text") return { type: "input_text", text: part.text }
  if (part.mediaType !== PDF) return { type: "input_image", image_url: dataUrl(part), detail: "auto" }
  return { type: "input_file", filename: part.name ?? "document.pdf", file_data: dataUrl(part) }
}

const assistantItems = (content: ReadonlyArray<ReplyPart>): Array<Responses.ResponseInputItem | JsonObject> => {
  // OpenAI refuses reasoning without the item that followed it, and that item's ID without the reasoning.
  const said = content.filter((part) => part.type !== "text" || part.text !== "")
  const parts = said.slice(0, said.findLastIndex((part) => part.type !== "reasoning") + 1)
  if (parts.length === 0) return [{ role: "assistant", content: BLANK }]
  const reasoned = parts.some((part) => part.type === "reasoning" && part.opaque !== undefined)
  return parts.flatMap((part): Array<Responses.ResponseInputItem | JsonObject> => {
    if (part.type === "reasoning") return part.opaque === undefined ? [] : [{ type: "reasoning", ...opaqueOf(part) }]
    const id = reasoned ? opaqueText(part, "id") : undefined
    if (part.type === "tool-call") {
      return [
        {
          type: "function_call",
          id,
          call_id: callId(part.id, CALL_ID),
          name: callName(part.name),
          arguments: callArguments(part.arguments),
        },
      ]
    }
    const phase = opaqueText(part, "phase")
    const message = { type: "message", role: "assistant", ...(phase && { phase }) }
    if (id === undefined) return [{ ...message, content: part.text }]
    return [
      { ...message, id, status: "completed", content: [{ type: "output_text", text: part.text, annotations: [] }] },
    ]
  })
}

const wireItems = (message: ModelMessage): Array<Responses.ResponseInputItem | JsonObject> => {
  if (message.role === "assistant") return assistantItems(message.content)
  if (message.role === "user")
    return [{ role: "user", content: userParts(message.content, IMAGES_AND_PDF).map(userPart) }]
  return message.results.map((result) => ({
    type: "function_call_output",
    call_id: callId(result.id, CALL_ID),
    output: resultText(result),
  }))
}

const settings = (request: ModelRequest, { name, quirks }: Target): Responses.ResponseCreateParamsStreaming => {
  const { reasoning, maxOutputTokens, tools } = request
  const format = outputFormat(request, quirks)
  return {
    model: name,
    stream: true,
    store: false,
    temperature: request.temperature,
    instructions: systemText(request) || undefined,
    prompt_cache_key: cacheKeyOf(request),
    max_output_tokens: maxOutputTokens && Math.max(maxOutputTokens, MIN_OUTPUT_TOKENS),
    // Left to its default, `strict` would make every optional property a required one.
    ...(tools.length > 0 && {
      tools: tools.map((tool) => ({
        type: "function",
        name: tool.name,
        description: tool.description,
        parameters: tool.inputSchema,
        strict: false,
      })),
    }),
    ...(request.webSearch && { tools: [{ type: "web_search" }] }),
    ...(format && { text: { format: { type: "json_schema", name: "answer", ...format } } }),
    ...(quirks.reasoning !== "refused" && {
      include: ["reasoning.encrypted_content"],
      reasoning: reasoning && {
        effort: effortFor(reasoning, quirks),
        ...(reasoning !== "none" && { summary: "auto" }),
      },
    }),
  }
}

const replyParts = (item: Responses.ResponseOutputItem): Array<ReplyPart> => {
  if (item.type === "function_call") {
    return [
      {
        type: "tool-call",
        id: item.call_id ?? "",
        name: item.name,
        arguments: item.arguments ?? "",
        ...(item.id && { opaque: { id: item.id } }),
      },
    ]
  }
  if (item.type === "message") {
    const text = item.content.map((part) => (part.type === "refusal" ? part.refusal : part.text)).join("")
    const opaque = { ...(item.id && { id: item.id }), ...(item.phase && { phase: item.phase }) }
    return text ? [{ type: "text", text, opaque }] : []
  }
  if (item.type !== "reasoning") return []
  const { id, encrypted_content } = item
  const summary = (item.summary ?? []).map(({ type, text }) => ({ type, text }))
  const content = (item.content ?? []).map(({ type, text }) => ({ type, text }))
  const text = [...summary, ...content].map((part) => part.text).join("\n\n")
  // Nothing is stored at OpenAI, so an item that is only an ID cannot be sent back.
  const body: JsonObject | false = encrypted_content ? { encrypted_content } : content.length > 0 && { content }
  return [{ type: "reasoning", text, ...(body && { opaque: { id, summary, ...body } }) }]
}

const readReply = async (target: Target, response: Response, call: ModelCall): Promise<ModelReply> => {
  const { onDelta } = call
  const done: Array<Responses.ResponseOutputItem> = []
  const seen: { final?: Responses.Response } = {}
  await readEvents<Responses.ResponseStreamEvent>(target, response, call, (event) => {
    switch (event.type) {
      case "response.output_text.delta":
      case "response.refusal.delta":
        return onDelta("text", event.delta)
      case "response.reasoning_summary_text.delta":
      case "response.reasoning_text.delta":
        return onDelta("reasoning", event.delta)
      case "response.reasoning_summary_part.added":
        return onDelta("reasoning", event.summary_index > 0 ? "\n\n" : "")
      case "response.output_item.done":
        done.push(event.item)
        return onDelta("text", "")
      case "response.completed":
      case "response.incomplete":
        seen.final = { status: event.type === "response.completed" ? "completed" : "incomplete", ...event.response }
        return true
      case "response.failed":
        throw new Fault(event.response.error ?? { message: "The response failed." })
      default:
        if (event.type === "error" || "error" in event) throw new Fault(event)
        return onDelta("text", "")
    }
  })
  if (!seen.final) throw unfinished()
  const { output, status, incomplete_details, usage } = seen.final
  // Some gateways leave the final event's output empty.
  const items = output?.length ? output : done
  const refused = items.some((item) => item.type === "message" && item.content.some((part) => part.type === "refusal"))
  const searches = items.filter(({ type }) => type === "web_search_call").length
  const sources = items
    .flatMap((item) => (item.type === "message" ? item.content : []))
    .flatMap((part) => (part.type === "output_text" ? (part.annotations ?? []) : []))
    .flatMap((note) => (note.type === "url_citation" ? [{ url: note.url, title: note.title }] : []))
  const content = items.flatMap(replyParts)
  return {
    content,
    ...(sources.length > 0 && { sources }),
    finish: refused
      ? "refusal"
      : finishOf(FINISH_REASONS, incomplete_details?.reason ?? status ?? "completed", content),
    ...(searches > 1 && { searches }),
    usage: usageOf({
      input: usage?.input_tokens,
      output: usage?.output_tokens,
      cacheRead: usage?.input_tokens_details?.cached_tokens,
      cacheWrite: usage?.input_tokens_details?.cache_write_tokens,
      reasoning: usage?.output_tokens_details?.reasoning_tokens,
    }),
  }
}

/** OpenAI's Responses API. It stores nothing there: reasoning comes back encrypted, and travels in the history. */
export const connect: Connect = (target) => {
  const post = openAiPost(target, "/responses")
  const encode = memoize((message: ModelMessage) => wireItems(message).map(stringify).join(","))
  return async (request, call) => {
    const body = withList(
      patched(settings(request, target), bodyOptions(request, target)),
      "input",
      request.messages.map(encode),
    )
    return readReply(target, await post(body, call.signal), call)
  }
}
