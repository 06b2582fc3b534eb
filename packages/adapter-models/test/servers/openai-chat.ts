import { z } from "zod"
import { callsOf, checkOutputSchema, checkToolSchema, demand, type Dialect, halves, TOKENS, words } from "./Dialect.ts"
import {
  cacheKey,
  checkEffort,
  effort,
  format,
  imageUrl,
  name,
  object,
  objectText,
  pdf,
  shared,
  trailing,
} from "./openai.ts"

const Text = z.strictObject({
  type: z.literal("text"),
  text: z.string(),
  cache_control: z.strictObject({ type: z.literal("ephemeral") }).optional(),
})
const text = z.string().or(z.array(Text).transform((parts) => parts.map((part) => part.text).join("")))

const ChatBody = z.strictObject({
  model: z.string(),
  stream: z.literal(true),
  stream_options: z.strictObject({ include_usage: z.boolean() }).optional(),
  temperature: z.number().optional(),
  top_k: z.int().optional(),
  thinking: z.strictObject({ type: z.enum(["enabled", "disabled"]) }).optional(),
  max_tokens: z.int().optional(),
  max_completion_tokens: z.int().optional(),
  prompt_cache_key: cacheKey,
  reasoning_effort: effort.optional(),
  response_format: z.strictObject({ type: z.literal("json_schema"), json_schema: z.strictObject(format) }).optional(),
  tools: z
    .array(
      z.strictObject({
        type: z.literal("function"),
        function: z.strictObject({ name, description: z.string(), parameters: object }),
      }),
    )
    .min(1)
    .optional(),
  messages: z
    .array(
      z.discriminatedUnion("role", [
        z.strictObject({ role: z.literal("system"), content: text }),
        z.strictObject({ role: z.literal("tool"), tool_call_id: z.string(), content: text }),
        z.strictObject({
          role: z.literal("user"),
          content: z
            .string()
            .or(
              z.array(
                z.discriminatedUnion("type", [
                  Text,
                  z.strictObject({ type: z.literal("image_url"), image_url: z.strictObject({ url: imageUrl }) }),
                  z.strictObject({ type: z.literal("file"), file: z.strictObject(pdf) }),
                ]),
              ),
            ),
        }),
        z.strictObject({
          role: z.literal("assistant"),
          content: z.string().nullable(),
          reasoning_content: z.string().optional(),
          reasoning: z.string().optional(),
          reasoning_details: z.array(object).optional(),
          tool_calls: z
            .array(
              z.strictObject({
                id: z.string().min(1),
                type: z.literal("function"),
                function: z.strictObject({ name, arguments: objectText }),
                extra_content: object.optional(),
              }),
            )
            .min(1)
            .optional(),
        }),
      ]),
    )
    .min(1),
})

export const chatChunk = (delta: object, finish_reason: string | null = null): object => ({
  id: "chatcmpl-1",
  object: "chat.completion.chunk",
  choices: [{ index: 0, delta, finish_reason }],
})

/** OpenAI's rules, and those of the servers that imitate it, by the model's name. */
export const openAiChat: Dialect = {
  ...shared,
  path: /^\/v1\/chat\/completions(?:\?|$)/u,
  model: "qwen3",
  namedEvents: false,

  accept(request) {
    const body = ChatBody.parse(request.body)
    const { model, messages, tools, response_format } = body
    const isOpenAi = /^(?:gpt-\d|o\d)/u.test(model)
    const isMistral = model.startsWith("mistral")
    demand(
      isOpenAi ? !body.max_tokens : !body.max_completion_tokens && !body.prompt_cache_key,
      "Unsupported parameter.",
    )
    demand(
      isOpenAi || model.startsWith("gemini-3") || !tools || !response_format,
      "A response format cannot be combined with tools.",
    )
    demand(
      model.includes("claude") || !JSON.stringify(request.body).includes('"cache_control"'),
      "Unknown field cache_control.",
    )
    checkEffort(model, body.reasoning_effort)
    const open = new Set<string>()
    for (const [index, message] of messages.entries()) {
      if (message.role === "tool") demand(open.delete(message.tool_call_id), "A tool message must answer a call.")
      else demand(open.size === 0, "Every tool call must be answered before the next message.")
      demand(
        !isMistral || message.role !== "user" || !/user|tool/u.test(messages[index - 1]?.role ?? ""),
        "Roles must alternate.",
      )
      if (message.role !== "assistant") continue
      demand(message.content || message.tool_calls, "An assistant message needs content or tool calls.")
      demand(
        !(message.tool_calls ? /^(?:deepseek|kimi)/u : /^deepseek-v4/u).test(model) || message.reasoning_content,
        "reasoning_content must be passed back.",
      )
      demand(
        !model.startsWith("gemini-3") || !message.tool_calls || message.tool_calls[0]?.extra_content,
        "A function call is missing a thought_signature.",
      )
      for (const { id } of message.tool_calls ?? []) {
        demand(!open.has(id) && (!isMistral || /^[A-Za-z0-9]{9}$/u.test(id)), `Invalid tool call id ${id}.`)
        demand(id.length <= 40 || model.startsWith("kimi"), "The tool call id is too long.")
        open.add(id)
      }
    }
    demand(open.size === 0, "Every tool call must be answered.")
    for (const tool of tools ?? []) checkToolSchema(tool.function.parameters)
    if (response_format) checkOutputSchema(response_format.json_schema.schema, response_format.json_schema.strict)
    const said = messages.findLast((message) => message.role === "user")?.content ?? ""
    return {
      model,
      system: messages.find((message) => message.role === "system")?.content ?? "",
      tools: tools?.map((tool) => tool.function.name) ?? [],
      lastText: typeof said === "string" ? said : (said.findLast((part) => part.type === "text")?.text ?? ""),
      toolResults: trailing(messages, (message) => (message.role === "tool" ? message.content : undefined)),
    }
  },

  stream(reply, request) {
    const calls = callsOf(reply)
    const usage = {
      prompt_tokens: TOKENS.input,
      completion_tokens: TOKENS.output,
      prompt_tokens_details: { cached_tokens: TOKENS.cached },
      completion_tokens_details: { reasoning_tokens: TOKENS.reasoning },
    }
    const reason =
      reply.finish === "refusal" ? "content_filter" : (reply.finish ?? (calls.length > 0 ? "tool_calls" : "stop"))
    return {
      content: [
        { role: "assistant", content: "" },
        ...words(reply.reasoning).map((word) => ({ reasoning_content: word })),
        ...words(reply.text).map((word) => ({ content: word })),
        ...calls.flatMap((call, index) => [
          { tool_calls: [{ index, id: call.id, type: "function", function: { name: call.name, arguments: "" } }] },
          ...halves(call.text).map((half) => ({ tool_calls: [{ index, function: { arguments: half } }] })),
        ]),
      ].map((delta) => chatChunk(delta)),
      ending: [
        chatChunk({}, reason),
        ...(ChatBody.parse(request.body).stream_options?.include_usage ? [{ choices: [], usage }] : []),
        "[DONE]",
      ],
      error: { error: { message: "The server had an error.", type: "server_error", code: null } },
    }
  },
}
