import { z } from "zod"
import {
  type Answer,
  callsOf,
  checkOutputSchema,
  checkToolSchema,
  demand,
  type Dialect,
  halves,
  sign,
  TOKENS,
  TOOL_NAME,
  words,
} from "./Dialect.ts"

const cache_control = z.strictObject({ type: z.literal("ephemeral") }).optional()
const id = z.string().regex(/^[\w-]+$/u)
const object = z.record(z.string(), z.unknown())
const source = (types: Array<string>) =>
  z.strictObject({ type: z.literal("base64"), media_type: z.enum(types), data: z.base64() })
const Text = z.strictObject({ type: z.literal("text"), text: z.string().regex(/\S/u), cache_control })

const Block = z.discriminatedUnion("type", [
  Text,
  z.strictObject({
    type: z.literal("image"),
    source: source(["image/png", "image/jpeg", "image/gif", "image/webp"]),
    cache_control,
  }),
  z.strictObject({
    type: z.literal("document"),
    source: source(["application/pdf"]),
    title: z.string().optional(),
    cache_control,
  }),
  z.strictObject({ type: z.literal("thinking"), thinking: z.string(), signature: z.string() }),
  z.strictObject({ type: z.literal("redacted_thinking"), data: z.string() }),
  z.strictObject({ type: z.literal("tool_use"), id, name: z.string().min(1).max(200), input: object, cache_control }),
  z.strictObject({
    type: z.literal("tool_result"),
    tool_use_id: id,
    content: z.string().min(1),
    is_error: z.boolean().optional(),
    cache_control,
  }),
])
type Turn = { role: string; content: Array<z.infer<typeof Block>> }

const Body = z.strictObject({
  model: z.string(),
  stream: z.literal(true),
  max_tokens: z.int().min(1).max(128_000),
  temperature: z.number().max(1).optional(),
  top_k: z.int().optional(),
  system: z.array(Text).optional(),
  messages: z.array(z.strictObject({ role: z.enum(["user", "assistant"]), content: z.array(Block).min(1) })).min(1),
  tools: z
    .array(
      z.union([
        z.strictObject({
          name: z.string().regex(TOOL_NAME),
          description: z.string(),
          input_schema: object,
          eager_input_streaming: z.boolean().optional(),
        }),
        z.strictObject({
          type: z.literal("web_search_20250305"),
          name: z.literal("web_search"),
          max_uses: z.int().min(1).optional(),
        }),
      ]),
    )
    .optional(),
  thinking: z
    .discriminatedUnion("type", [
      z.strictObject({ type: z.literal("disabled") }),
      z.strictObject({ type: z.literal("enabled"), budget_tokens: z.int().min(1024) }),
      z.strictObject({
        type: z.literal("adaptive"),
        display: z.enum(["summarized", "omitted"]).optional(),
        block_binding: z.strictObject({ prefix_mismatch_behavior: z.enum(["error", "drop_block"]) }).optional(),
      }),
    ])
    .optional(),
  output_config: z
    .strictObject({
      effort: z.enum(["low", "medium", "high"]).optional(),
      format: z.strictObject({ type: z.literal("json_schema"), schema: object }).optional(),
    })
    .optional(),
})
type Body = z.infer<typeof Body>

const joinTurns = (messages: Array<Turn>): Array<Turn> => {
  const turns: Array<Turn> = []
  for (const { role, content } of messages) {
    if (turns.at(-1)?.role === role) turns.at(-1)?.content.push(...content)
    else turns.push({ role, content: [...content] })
  }
  return turns
}

const callIds = (turn?: Turn): Array<string> =>
  turn?.content.flatMap((block) => (block.type === "tool_use" ? [block.id] : [])) ?? []
const hasResults = (turn: Turn): boolean => turn.content.some((block) => block.type === "tool_result")

/** What a signature is bound to. The real one covers the earlier messages as well. */
const prefixOf = ({ system, tools }: Body): string => sign(system?.[0]?.text, tools)

const checkThinking = (body: Body, turns: Array<Turn>, betas: string): void => {
  const { model, thinking, output_config } = body
  const takesBudget = model.includes("-4-5")
  const isBound = /-5-[1-9]/u.test(model) && !takesBudget
  demand(thinking?.type !== (takesBudget ? "adaptive" : "enabled"), "This type of thinking is not supported.")
  demand(
    !isBound || model.includes("haiku") || thinking?.type !== "disabled",
    "Thinking cannot be disabled on this model.",
  )
  demand(!model.includes("haiku-4-5") || !output_config?.effort, "This model does not support effort.")
  demand(
    body.temperature === undefined || (takesBudget && thinking?.type !== "enabled"),
    "temperature is not supported.",
  )
  const binding = thinking?.type === "adaptive" ? thinking.block_binding : undefined
  demand(!binding || betas.includes("thinking-binding-controls-2026-08-01"), "block_binding needs its beta header.")
  for (const block of turns.flatMap((turn) => turn.content)) {
    if (block.type !== "thinking") continue
    const [own, prefix] = block.signature.split(" ")
    demand(own === sign(model, block.thinking), "Invalid signature in thinking block.")
    demand(
      !isBound || prefix === prefixOf(body) || binding?.prefix_mismatch_behavior === "drop_block",
      "The block is bound to a different conversation.",
    )
  }
  if (thinking?.type !== "enabled") return
  demand(thinking.budget_tokens < body.max_tokens, "max_tokens must be greater than thinking.budget_tokens.")
  const opening = turns[turns.findLastIndex((turn) => turn.role === "user" && !hasResults(turn)) + 1]
  demand(
    !opening || opening.content[0]?.type.endsWith("thinking"),
    "The final assistant turn must start with thinking.",
  )
}

const error = (status: number, type: string, message: string, more = {}): Answer => ({
  status,
  body: { type: "error", error: { type, message, ...more } },
})

const block = (start: object, deltas: Array<object>) => ({ start, deltas })

export const anthropic: Dialect = {
  basePath: "",
  path: /^\/v1\/messages$/u,
  model: "claude-sonnet-5-5",
  namedEvents: true,
  keyOf: (headers) => headers["x-api-key"],

  accept({ body: raw, headers }) {
    demand(headers["anthropic-version"] === "2023-06-01", "The anthropic-version header is required.")
    const body = Body.parse(raw)
    const turns = joinTurns(body.messages)
    demand(
      turns[0]?.role === "user" && turns.at(-1)?.role === "user",
      "The first and last messages must be the user's.",
    )
    for (const [index, turn] of turns.entries()) {
      const asked = callIds(turns[index - 1])
      const answered = turn.content.flatMap((part, at) =>
        part.type === "tool_result" ? [at < asked.length && part.tool_use_id] : [],
      )
      demand(
        asked.length === answered.length && asked.every((one) => answered.includes(one)),
        "Each tool_use needs its tool_result at the start of the next message.",
      )
      demand(turn.content.at(-1)?.type !== "thinking", "The final block of a message cannot be thinking.")
    }
    const ids = turns.flatMap(callIds)
    demand(new Set(ids).size === ids.length, "tool_use ids must be unique.")
    demand(JSON.stringify(raw).split('"cache_control":').length <= 5, "At most 4 blocks may have cache_control.")
    checkThinking(body, turns, String(headers["anthropic-beta"]))
    for (const tool of body.tools ?? []) {
      if (!("input_schema" in tool)) continue
      checkToolSchema(tool.input_schema)
      const names = Object.keys(object.parse(tool.input_schema["properties"]))
      demand(
        names.every((name) => /^[\w.-]{1,64}$/u.test(name)),
        "Property keys should match the pattern.",
      )
    }
    if (body.output_config?.format) checkOutputSchema(body.output_config.format.schema, false)
    const said = turns.flatMap((turn) => (turn.role === "user" ? turn.content : []))
    return {
      model: body.model,
      system: body.system?.[0]?.text ?? "",
      tools: body.tools?.map((tool) => ("type" in tool ? "(search)" : tool.name)) ?? [],
      lastText: said.findLast((part) => part.type === "text")?.text ?? "",
      toolResults:
        body.messages.at(-1)?.content.flatMap((part) => (part.type === "tool_result" ? [part.content] : [])) ?? [],
    }
  },

  stream(reply, request) {
    const body = Body.parse(request.body)
    const { reasoning, text, finish } = reply
    const calls = callsOf(reply)
    const signature = `${sign(body.model, reasoning)} ${prefixOf(body)}`
    const thoughts = [
      ...words(reasoning).map((thinking) => ({ type: "thinking_delta", thinking })),
      { type: "signature_delta", signature },
    ]
    const blocks = [
      ...(reasoning === undefined ? [] : [block({ type: "thinking", thinking: "", signature: "" }, thoughts)]),
      ...(reply.sources
        ? [
            block({ type: "server_tool_use", id: "srvtoolu_1", name: "web_search", input: {} }, [
              { type: "input_json_delta", partial_json: '{"query":"q"}' },
            ]),
            block(
              {
                type: "web_search_tool_result",
                tool_use_id: "srvtoolu_1",
                content: reply.sources.map((source) => ({
                  type: "web_search_result",
                  encrypted_content: "x",
                  ...source,
                })),
              },
              [],
            ),
          ]
        : []),
      ...(text
        ? [
            block(
              { type: "text", text: "" },
              words(text).map((word) => ({ type: "text_delta", text: word })),
            ),
          ]
        : []),
      ...calls.map((call) =>
        block(
          { type: "tool_use", id: call.id, name: call.name, input: {} },
          halves(call.text).map((partial_json) => ({ type: "input_json_delta", partial_json })),
        ),
      ),
    ]
    const usage = {
      input_tokens: TOKENS.input - TOKENS.cached - 10,
      cache_read_input_tokens: TOKENS.cached,
      cache_creation_input_tokens: 10,
      output_tokens: 1,
    }
    const stop_reason = finish === "length" ? "max_tokens" : (finish ?? (calls.length > 0 ? "tool_use" : "end_turn"))
    return {
      content: [
        { type: "message_start", message: { id: "msg_1", type: "message", role: "assistant", content: [], usage } },
        { type: "ping" },
        ...blocks.flatMap(({ start, deltas }, index) => [
          { type: "content_block_start", index, content_block: start },
          ...deltas.map((delta) => ({ type: "content_block_delta", index, delta })),
          { type: "content_block_stop", index },
        ]),
      ],
      ending: [
        {
          type: "message_delta",
          delta: { stop_reason },
          usage: {
            input_tokens: null,
            output_tokens: TOKENS.output,
            output_tokens_details: { thinking_tokens: TOKENS.reasoning },
          },
        },
        { type: "message_stop" },
      ],
      error: { type: "error", error: { type: "overloaded_error", message: "Overloaded" } },
    }
  },

  refusal: (message) => error(400, "invalid_request_error", message),

  failure: (kind, { seconds }) =>
    ({
      "wrong-key": error(401, "authentication_error", "invalid x-api-key"),
      "rate-limit": {
        ...error(429, "rate_limit_error", "Too many requests."),
        headers: { "retry-after": `${seconds}` },
      },
      quota: error(429, "rate_limit_error", "The monthly cap is reached.", {
        details: { error_code: "enforced_spend_limit_reached" },
      }),
      overflow: error(400, "invalid_request_error", "prompt is too long: 200251 tokens > 200000 maximum"),
      overloaded: error(529, "overloaded_error", "Overloaded"),
    })[kind],
}
