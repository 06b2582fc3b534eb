import type * as Sdk from "@ai-sdk/provider"
import type { ContentPart, ReplyPart } from "@evabus/core"
import type { ModelMessage, ModelRequest } from "@evabus/session"
import { GEMINI_MEDIA, IMAGES_AND_PDF, userParts } from "../Attachments.ts"
import { BLANK, cacheKeyOf, callId, callName, canThink, isBlank, opaqueOf } from "../History.ts"
import { isJsonObject, memoize, parseObject, patched, stringify } from "../Json.ts"
import { outputFormat, systemText } from "../OutputSchema.ts"
import { PLAIN_CALL_ID, type Quirks } from "../Quirks.ts"

type Message = Sdk.LanguageModelV4Message
type AssistantPart = Extract<Message, { role: "assistant" }>["content"][number]

/** Each provider reads only its own name. */
const CACHE_MARK = { anthropic: { cacheControl: { type: "ephemeral" } }, bedrock: { cachePoint: { type: "default" } } }

/** The AI SDK's JSON types are mutable, so it gets a copy. That also mends half of a surrogate pair, which vendors refuse. */
// oxlint-disable-next-line typescript/no-unnecessary-type-parameters -- the copy has the shape of the value
const copy = <A>(value: object): A => JSON.parse(stringify(value))

const assistantParts = (part: ReplyPart, toId: (id: string) => string): Array<AssistantPart> => {
  const metadata = opaqueOf(part)["metadata"]
  const own = isJsonObject(metadata) && { providerOptions: copy<Sdk.SharedV4ProviderOptions>(metadata) }
  if (part.type === "tool-call") {
    const input = parseObject(part.arguments) ?? {}
    return [{ type: "tool-call", toolCallId: toId(part.id), toolName: callName(part.name), input, ...own }]
  }
  return isBlank(part.text) && !own ? [] : [{ type: part.type, text: part.text.toWellFormed(), ...own }]
}

/** Translates requests for one model. */
export const callOptions = (
  provider: string,
  quirks: Quirks,
): ((request: ModelRequest) => Sdk.LanguageModelV4CallOptions) => {
  const isBedrock = provider.includes("bedrock")
  const toId = (id: string): string => callId(id, isBedrock ? PLAIN_CALL_ID : quirks.callIds)
  const accepted = quirks.audioAndVideo ? GEMINI_MEDIA : IMAGES_AND_PDF
  const userPart = (part: ContentPart): Sdk.LanguageModelV4TextPart | Sdk.LanguageModelV4FilePart => {
    if (part.type === "text") return { type: "text", text: part.text.toWellFormed() }
    // Bedrock refuses two documents of one name, and most punctuation in a name.
    const filename = isBedrock ? undefined : part.name
    return { type: "file", mediaType: part.mediaType, data: { type: "data", data: part.data }, filename }
  }

  const encode = memoize((message: ModelMessage): Message => {
    if (message.role === "user") return { role: "user", content: userParts(message.content, accepted).map(userPart) }
    if (message.role === "tool") {
      const content = message.results.map(({ id, name, text, isError }): Sdk.LanguageModelV4ToolResultPart => ({
        type: "tool-result",
        toolCallId: toId(id),
        toolName: callName(name),
        output: { type: isError ? "error-text" : "text", value: isBlank(text) ? BLANK : text.toWellFormed() },
      }))
      return { role: "tool", content }
    }
    const content = message.content.flatMap((part) => assistantParts(part, toId))
    const says = content.some(({ type }) => type !== "reasoning")
    return { role: "assistant", content: says ? content : [{ type: "text", text: BLANK }] }
  })

  /** Without `store: false`, OpenAI keeps each reply and the history only refers to it, which fails once it is dropped. */
  const providerOptions = (request: ModelRequest): Sdk.SharedV4ProviderOptions => {
    const given = request.providerOptions ?? {}
    // Azure's provider reads the first of these two names that it finds.
    const name = provider.startsWith("azure") && "azure" in given ? "azure" : "openai"
    const defaults = {
      ...(provider.endsWith(".responses") && { store: false }),
      ...(quirks.openAiFields && { promptCacheKey: cacheKeyOf(request) }),
      // The provider cannot tell this from the name of a deployment.
      ...(quirks.openAiFields &&
        quirks.reasoning === "effort" &&
        provider.startsWith("azure") && { forceReasoning: true }),
    }
    return copy(Object.keys(defaults).length > 0 ? patched({ [name]: defaults }, given) : given)
  }

  return (request) => {
    const system = systemText(request).toWellFormed()
    const prompt: Array<Message> = request.messages.map(encode)
    if (system) prompt.unshift({ role: "system", content: system })
    const isMarked = (index: number): boolean => index === prompt.length - 1 || prompt[index]?.role === "system"
    const format = outputFormat(request, quirks)
    const isHalfway = quirks.reasoning === "budget" && !canThink(request.messages)
    return {
      prompt: quirks.cacheMarks
        ? prompt.map((message, index) => (isMarked(index) ? { ...message, providerOptions: CACHE_MARK } : message))
        : prompt,
      ...(request.tools.length > 0 && {
        tools: request.tools.map(({ name, description, inputSchema }) => ({
          type: "function",
          name,
          description,
          inputSchema,
          // Left to its default, OpenAI would make every optional property a required one.
          ...(provider.endsWith(".responses") && { strict: false }),
        })),
      }),
      // OpenAI's provider always asks for strict mode, which has no optional properties.
      ...(format &&
        (format.strict || !quirks.openAiFields) && {
          responseFormat: { type: "json", name: "answer", schema: format.schema },
        }),
      reasoning: isHalfway || quirks.reasoning === "refused" ? undefined : request.reasoning,
      maxOutputTokens: request.maxOutputTokens,
      temperature: request.temperature,
      providerOptions: providerOptions(request),
      // Every chunk then gives a part, and so counts as a sign of life.
      includeRawChunks: true,
    }
  }
}
