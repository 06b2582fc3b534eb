import { z } from "zod"
import {
  callsOf,
  checkOutputSchema,
  checkToolSchema,
  demand,
  type Dialect,
  halves,
  sign,
  TOKENS,
  words,
} from "./Dialect.ts"
import { cacheKey, checkEffort, effort, format, imageUrl, name, object, pdf, shared, trailing } from "./openai.ts"

const summary = z.array(z.strictObject({ type: z.literal("summary_text"), text: z.string() }))
const phase = z.enum(["commentary", "final_answer"]).optional()
const assistant = { type: z.literal("message"), role: z.literal("assistant"), phase }

const ResponsesBody = z.strictObject({
  model: z.string(),
  stream: z.literal(true),
  store: z.literal(false),
  temperature: z.number().optional(),
  user: z.string().optional(),
  service_tier: z.string().optional(),
  instructions: z.string().optional(),
  prompt_cache_key: cacheKey,
  max_output_tokens: z.int().min(16).optional(),
  include: z.array(z.literal("reasoning.encrypted_content")).optional(),
  reasoning: z.strictObject({ effort, summary: z.enum(["auto", "detailed"]).optional() }).optional(),
  text: z.strictObject({ format: z.strictObject({ type: z.literal("json_schema"), ...format }) }).optional(),
  tools: z
    .array(
      z.union([
        z.strictObject({
          type: z.literal("function"),
          name,
          description: z.string(),
          parameters: object,
          strict: z.literal(false),
        }),
        z.strictObject({ type: z.literal("web_search") }),
      ]),
    )
    .optional(),
  input: z
    .array(
      z.union([
        z
          .strictObject({
            role: z.literal("user"),
            content: z.array(
              z.discriminatedUnion("type", [
                z.strictObject({ type: z.literal("input_text"), text: z.string() }),
                z.strictObject({
                  type: z.literal("input_image"),
                  image_url: imageUrl,
                  detail: z.literal("auto").optional(),
                }),
                z.strictObject({ type: z.literal("input_file"), ...pdf }),
              ]),
            ),
          })
          .transform((item) => ({ ...item, type: "user" as const })),
        z.strictObject({ type: assistant.type.default("message"), role: z.literal("developer"), content: z.string() }),
        z.strictObject({ ...assistant, type: assistant.type.default("message"), content: z.string() }),
        z.strictObject({
          ...assistant,
          id: z.string().startsWith("msg_"),
          status: z.literal("completed"),
          content: z.array(
            z.strictObject({ type: z.literal("output_text"), text: z.string(), annotations: z.tuple([]) }),
          ),
        }),
        z.strictObject({
          type: z.literal("reasoning"),
          id: z.string().startsWith("rs_"),
          summary,
          encrypted_content: z.string(),
        }),
        z.strictObject({
          type: z.literal("function_call"),
          id: z.string().startsWith("fc_").optional(),
          call_id: z.string().min(1).max(64),
          name,
          arguments: z.string(),
        }),
        z.strictObject({ type: z.literal("function_call_output"), call_id: z.string(), output: z.string() }),
      ]),
    )
    .min(1),
})

let responseCount = 0

export const openAiResponses: Dialect = {
  ...shared,
  path: /^\/v1\/responses(?:\?|$)/u,
  model: "gpt-5.5",
  namedEvents: true,

  accept(request) {
    const { model, input, tools, text, reasoning, include, instructions, temperature } = ResponsesBody.parse(
      request.body,
    )
    demand(
      temperature === undefined || model.startsWith("gpt-4") || reasoning?.effort === "none",
      "temperature is not supported.",
    )
    checkEffort(model, reasoning?.effort)
    demand(!model.startsWith("gpt-4") || !include, "Encrypted content is not supported with this model.")
    const open = new Set<string>()
    for (const [index, item] of input.entries()) {
      const id = "id" in item ? item.id : undefined
      if (item.type === "function_call") open.add(item.call_id)
      if (item.type === "function_call_output") demand(open.delete(item.call_id), "No tool call found for this output.")
      if (item.type === "reasoning") {
        const next = input[index + 1]
        demand(
          item.encrypted_content === sign(model, item.id, item.summary),
          "The encrypted content could not be verified.",
        )
        demand(next && next.type !== "user", `${item.id} was provided without its required following item.`)
      } else if (id?.endsWith("_reasoned")) {
        const previous = input[index - 1]
        demand(previous && "id" in previous, `${id} was provided without its required reasoning item.`)
      }
    }
    demand(open.size === 0, "No tool output found for a function call.")
    for (const tool of tools ?? []) if (tool.type === "function") checkToolSchema(tool.parameters)
    if (text) checkOutputSchema(text.format.schema, text.format.strict)
    const said = input.findLast((item) => item.type === "user")?.content ?? []
    return {
      model,
      system: instructions ?? input.find((item) => item.type === "message" && item.role === "developer")?.content ?? "",
      tools: tools?.map((tool) => (tool.type === "function" ? tool.name : "(search)")) ?? [],
      lastText: said.findLast((part) => part.type === "input_text")?.text ?? "",
      toolResults: trailing(input, (item) => (item.type === "function_call_output" ? item.output : undefined)),
    }
  },

  stream(reply, request) {
    const { model, include } = ResponsesBody.parse(request.body)
    const { reasoning, text, finish } = reply
    const suffix = `${++responseCount}${reasoning === undefined ? "" : "_reasoned"}`
    const output: Array<object> = []
    const content: Array<object> = [
      {
        type: "response.created",
        response: { id: `resp_${suffix}`, created_at: 1, model, status: "in_progress", output: [] },
      },
    ]
    const add = (
      item: { id: string; type: string; [field: string]: unknown },
      type: string,
      deltas: Array<string>,
    ): void => {
      const output_index = output.push(item) - 1
      content.push(
        {
          type: "response.output_item.added",
          output_index,
          item: {
            id: item.id,
            type: item.type,
            ...(item.type === "function_call" && { call_id: item["call_id"], name: item["name"], arguments: "" }),
          },
        },
        ...deltas.map((delta) => ({
          type: `response.${type}.delta`,
          output_index,
          item_id: item.id,
          summary_index: 0,
          delta,
        })),
        { type: "response.output_item.done", output_index, item },
      )
    }
    if (reasoning !== undefined) {
      const item = { id: `rs_${suffix}`, type: "reasoning", summary: [{ type: "summary_text", text: reasoning }] }
      add(
        { ...item, encrypted_content: include ? sign(model, item.id, item.summary) : null },
        "reasoning_summary_text",
        words(reasoning),
      )
    }
    if (reply.sources)
      output.push({ id: `ws_${suffix}`, type: "web_search_call", status: "completed", action: { type: "search" } })
    const annotations = (reply.sources ?? []).map((source) => ({
      type: "url_citation",
      start_index: 0,
      end_index: 1,
      ...source,
    }))
    if (text) {
      const part =
        finish === "refusal" ? { type: "refusal", refusal: text } : { type: "output_text", text, annotations }
      add(
        {
          id: `msg_${suffix}`,
          type: "message",
          role: "assistant",
          phase: reply.toolCalls ? "commentary" : "final_answer",
          content: [part],
        },
        part.type,
        words(text),
      )
    }
    for (const [index, call] of callsOf(reply).entries()) {
      add(
        {
          id: `fc_${index}_${suffix}`,
          type: "function_call",
          call_id: call.id,
          name: call.name,
          arguments: call.text,
          status: "completed",
        },
        "function_call_arguments",
        halves(call.text),
      )
    }
    const usage = {
      input_tokens: TOKENS.input,
      output_tokens: TOKENS.output,
      input_tokens_details: { cached_tokens: TOKENS.cached },
      output_tokens_details: { reasoning_tokens: TOKENS.reasoning },
    }
    const status = finish === "length" ? "incomplete" : "completed"
    return {
      content,
      ending: [
        {
          type: `response.${status}`,
          response: {
            status,
            output,
            usage,
            incomplete_details: finish === "length" ? { reason: "max_output_tokens" } : null,
          },
        },
      ],
      error: {
        type: "response.failed",
        sequence_number: content.length,
        response: { status: "failed", error: { code: "server_error", message: "The server had an error." } },
      },
    }
  },
}
