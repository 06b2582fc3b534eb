import { loadPeer } from "@evabus/agent-runtime"
import type { ReplyPart } from "@evabus/core"
import type { ModelCall, ModelMessage, ModelReply, ModelRequest, Source } from "@evabus/session"
import type * as Gemini from "@google/genai"
import { Fault, unfinished } from "./Errors.ts"
import { finishOf, type FinishReasons } from "./Finish.ts"
import { GEMINI_MEDIA, userParts } from "./Attachments.ts"
import { BLANK, callId, callName, opaqueText } from "./History.ts"
import { type JsonObject, memoize, parseObject, patched, stringify } from "./Json.ts"
import { type SetAside, setAsideFiles } from "./LargeFiles.ts"
import { outputFormat, systemText } from "./OutputSchema.ts"
import { bodyOptions } from "./ProviderOptions.ts"
import { FOREIGN_SIGNATURE, PLAIN_CALL_ID, type Quirks, REASONING_BUDGET_TOKENS } from "./Quirks.ts"
import { type Connect, fetchFor, PLACEHOLDER_KEY, usageOf } from "./Transport.ts"

const API_VERSION = "v1beta"
const { ApiError, GoogleGenAI, ThinkingLevel } = loadPeer<typeof Gemini>("@google/genai")

const LEVELS = { low: ThinkingLevel.LOW, medium: ThinkingLevel.MEDIUM, high: ThinkingLevel.HIGH }

const FINISH_REASONS: FinishReasons = {
  stop: ["STOP"],
  length: ["MAX_TOKENS", "CONTINUATION"],
  refusal: [
    "SAFETY",
    "RECITATION",
    "LANGUAGE",
    "BLOCKLIST",
    "PROHIBITED_CONTENT",
    "SPII",
    "IMAGE_SAFETY",
    "IMAGE_PROHIBITED_CONTENT",
    "IMAGE_RECITATION",
    "ESCALATION",
    "PUP_LIMITED_DISABLED",
    "MODEL_ARMOR",
  ],
}

// A function's name must start with a letter or "_". No user's tool may start with this prefix, so none collides.
const wireName = (name: string): string => callName(name).replace(/^(?=[\d-])/u, "eva__")
const ownName = (name: string): string => name.replace(/^eva__(?=[\d-])/u, "")

const modelParts = (content: ReadonlyArray<ReplyPart>, quirks: Quirks): Array<Gemini.Part> => {
  const firstCall = content.find((part) => part.type === "tool-call")
  const parts = content.flatMap((part): Array<Gemini.Part> => {
    const thoughtSignature =
      opaqueText(part, "signature") ?? (quirks.signedCalls && part === firstCall ? FOREIGN_SIGNATURE : undefined)
    if (part.type === "tool-call") {
      return [
        {
          functionCall: {
            id: callId(part.id, PLAIN_CALL_ID),
            name: wireName(part.name),
            args: parseObject(part.arguments) ?? {},
          },
          thoughtSignature,
        },
      ]
    }
    if (part.type === "reasoning") return thoughtSignature ? [{ text: part.text, thought: true, thoughtSignature }] : []
    return part.text || thoughtSignature ? [{ text: part.text, thoughtSignature }] : []
  })
  return parts.length > 0 ? parts : [{ text: BLANK }]
}

const wireContent = (message: ModelMessage, quirks: Quirks): Gemini.Content => {
  if (message.role === "assistant") return { role: "model", parts: modelParts(message.content, quirks) }
  const parts =
    message.role === "user"
      ? userParts(message.content, GEMINI_MEDIA).map((part) =>
          part.type === "text" ? { text: part.text } : { inlineData: { mimeType: part.mediaType, data: part.data } },
        )
      : message.results.map(({ id, name, text, isError }) => ({
          functionResponse: {
            id: callId(id, PLAIN_CALL_ID),
            name: wireName(name),
            response: isError ? { error: text } : { output: text },
          },
        }))
  return { role: "user", parts }
}

const thinkingOf = ({ reasoning }: ModelRequest, quirks: Quirks): Gemini.ThinkingConfig | undefined => {
  if (reasoning === undefined || quirks.reasoning === "refused") return undefined
  const includeThoughts = reasoning !== "none"
  if (quirks.reasoning === "effort")
    return { includeThoughts, thinkingLevel: LEVELS[includeThoughts ? reasoning : "low"] }
  const effort = includeThoughts || quirks.leastEffort === "none" ? reasoning : "low"
  return { includeThoughts, thinkingBudget: REASONING_BUDGET_TOKENS[effort] }
}

const settings = (request: ModelRequest, quirks: Quirks): Gemini.GenerateContentConfig => {
  const format = outputFormat(request, quirks)
  const functionDeclarations = request.tools.map((tool) => ({
    name: wireName(tool.name),
    description: tool.description,
    parametersJsonSchema: tool.inputSchema,
  }))
  return {
    systemInstruction: systemText(request).toWellFormed() || undefined,
    maxOutputTokens: request.maxOutputTokens,
    temperature: request.temperature,
    thinkingConfig: thinkingOf(request, quirks),
    automaticContinuation: false,
    ...(functionDeclarations.length > 0 && { tools: [{ functionDeclarations }] }),
    ...(request.webSearch && { tools: [{ googleSearch: {} }] }),
    ...(format && { responseMimeType: "application/json", responseJsonSchema: format.schema }),
  }
}

const addPart = (content: Array<ReplyPart>, part: Gemini.Part, { onDelta }: ModelCall): void => {
  const { functionCall: call, thoughtSignature: signature, text = "" } = part
  const signed = signature ? { opaque: { signature } } : {}
  if (call) {
    content.push({
      type: "tool-call",
      id: call.id ?? "",
      name: ownName(call.name ?? ""),
      arguments: JSON.stringify(call.args ?? {}),
      ...signed,
    })
    return
  }
  const type = part.thought ? "reasoning" : "text"
  onDelta(type, text)
  const last = content.at(-1)
  // A signature must go back on the very part that it came on, so a signed part is never joined to another.
  if (!signature && last?.type === type && !last.opaque) content[content.length - 1] = { type, text: last.text + text }
  else if (text || signature) content.push({ type, text, ...signed })
}

const readReply = async (
  chunks: AsyncIterable<Gemini.GenerateContentResponse>,
  call: ModelCall,
): Promise<ModelReply> => {
  const content: Array<ReplyPart> = []
  const sources: Array<Source> = []
  let reason: string | undefined
  let usage: Gemini.GenerateContentResponseUsageMetadata | undefined
  for await (const { candidates, promptFeedback, usageMetadata } of chunks) {
    for (const part of candidates?.[0]?.content?.parts ?? []) addPart(content, part, call)
    for (const { web } of candidates?.[0]?.groundingMetadata?.groundingChunks ?? [])
      if (web?.uri) sources.push({ url: web.uri, title: web.title })
    reason = promptFeedback?.blockReason ? "SAFETY" : (candidates?.[0]?.finishReason ?? reason)
    usage = usageMetadata ?? usage
  }
  if (reason === undefined) throw unfinished()
  return {
    content,
    ...(sources.length > 0 && { sources }),
    finish: finishOf(FINISH_REASONS, reason, content),
    usage: usageOf({
      input: (usage?.promptTokenCount ?? 0) + (usage?.toolUsePromptTokenCount ?? 0),
      output: (usage?.candidatesTokenCount ?? 0) + (usage?.thoughtsTokenCount ?? 0),
      cacheRead: usage?.cachedContentTokenCount,
      reasoning: usage?.thoughtsTokenCount,
    }),
  }
}

/** Google's Gemini API, which caches a repeated prefix by itself. */
export const connect: Connect = (target) => {
  const send = fetchFor(target, { "x-goog-api-key": target.apiKey })
  const fetchWith =
    (options: JsonObject, toBody: SetAside["toBody"], { onDelta }: ModelCall): typeof send =>
    async (url, init) => {
      const given = init?.body
      const isChanged = typeof given === "string" && Object.keys(options).length > 0
      const json = isChanged ? stringify(patched(JSON.parse(given), options)) : given
      const response = await send(url, { ...init, body: typeof json === "string" ? toBody(json) : json })
      if (!response.ok) {
        // The SDK's own error drops the headers, and Retry-After with them.
        const text = await response.text()
        throw new Fault(parseObject(text) ?? text, response.status, response.headers)
      }
      // The SDK passes over the comments that a gateway sends while its model is still at work.
      const watch = new TransformStream<Uint8Array, Uint8Array>({
        transform(bytes, controller) {
          onDelta("text", "")
          controller.enqueue(bytes)
        },
      })
      return new Response(response.body?.pipeThrough(watch), response)
    }
  // The SDK adds the version to the URL, so one that is there already is moved.
  const [, baseUrl = target.baseUrl, apiVersion = API_VERSION] = /^(.*)\/(v\d\w*)\/?$/u.exec(target.baseUrl) ?? []
  const client = new GoogleGenAI({
    apiKey: PLACEHOLDER_KEY,
    vertexai: false,
    apiVersion,
    httpOptions: { baseUrl },
  })
  const encode = memoize((message: ModelMessage): Gemini.Content =>
    JSON.parse(stringify(wireContent(message, target.quirks))),
  )
  return async (request, call) => {
    const { messages: history, toBody } = setAsideFiles(request.messages)
    const httpOptions = { fetch: fetchWith(bodyOptions(request, target), toBody, call) }
    const config = { ...settings(request, target.quirks), httpOptions, abortSignal: call.signal }
    try {
      return await readReply(
        await client.models.generateContentStream({
          model: target.name,
          contents: history.map(encode),
          config,
        }),
        call,
      )
    } catch (thrown) {
      if (!(thrown instanceof ApiError)) throw thrown
      // For an error inside a stream, the SDK keeps the body only as the end of its message.
      throw new Fault(parseObject(thrown.message.slice(thrown.message.indexOf("{"))) ?? thrown.message, thrown.status)
    }
  }
}
