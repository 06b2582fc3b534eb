import { crc32 } from "node:zlib"
import { z } from "zod"
import {
  type Answer,
  callsOf,
  checkToolSchema,
  demand,
  type Dialect,
  halves,
  sign,
  TOKENS,
  TOOL_NAME,
  words,
} from "./Dialect.ts"

const object = z.record(z.string(), z.unknown())
const text = z.string().regex(/\S/u)
const toolUseId = z.string().regex(/^[\w-]{1,64}$/u)
const name = z.string().regex(TOOL_NAME)
const source = z.strictObject({ bytes: z.base64() })
const cachePoint = z.strictObject({ type: z.literal("default") })

const Block = z
  .strictObject({
    text,
    cachePoint,
    image: z.strictObject({ format: z.enum(["png", "jpeg", "gif", "webp"]), source }),
    document: z.strictObject({ format: z.literal("pdf"), name: z.string().regex(/^[A-Za-z\d ()[\]-]+$/u), source }),
    reasoningContent: z.strictObject({ reasoningText: z.strictObject({ text: z.string(), signature: z.string() }) }),
    toolUse: z.strictObject({ toolUseId, name, input: object }),
    toolResult: z.strictObject({
      toolUseId,
      content: z.tuple([z.strictObject({ text })]),
      status: z.literal("error").optional(),
    }),
  })
  .partial()

const Body = z.object({
  system: z.array(z.strictObject({ text, cachePoint }).partial()).optional(),
  messages: z.array(z.strictObject({ role: z.enum(["user", "assistant"]), content: z.array(Block).min(1) })).min(1),
  toolConfig: z
    .object({
      tools: z.array(z.object({ toolSpec: z.object({ name, inputSchema: z.object({ json: object }) }) })).min(1),
    })
    .optional(),
})

const PATH = /^\/model\/([^/]+)\/converse-stream$/u
const STRING_HEADER = 7

const bigEndian = (value: number, bytes: number): Buffer => {
  const buffer = Buffer.alloc(bytes)
  buffer.writeUIntBE(value, 0, bytes)
  return buffer
}
const checksummed = (...pieces: Array<Buffer>): Buffer => {
  const bytes = Buffer.concat(pieces)
  return Buffer.concat([bytes, bigEndian(crc32(bytes), 4)])
}
const header = (key: string, value: string): Buffer =>
  Buffer.concat([
    Buffer.of(key.length),
    Buffer.from(key),
    Buffer.of(STRING_HEADER),
    bigEndian(value.length, 2),
    Buffer.from(value),
  ])

const error = (status: number, type: string, message: string): Answer => ({
  status,
  body: { message },
  headers: { "x-amzn-errortype": type },
})

/** Amazon Bedrock's Converse API, with its binary stream. It checks who signed a request, and not the signature. */
export const bedrock: Dialect = {
  basePath: "",
  path: PATH,
  model: "us.anthropic.claude-sonnet-5-5",
  namedEvents: false,
  keyOf: (headers) => /^AWS4-HMAC-SHA256 Credential=([^/]+)/u.exec(headers.authorization ?? "")?.[1],

  frame(event) {
    const [type = "", payload] = Object.entries(event)[0] ?? []
    const kind = type.endsWith("Exception") ? "exception" : "event"
    const headers = Buffer.concat([header(":message-type", kind), header(`:${kind}-type`, type)])
    const body = Buffer.from(JSON.stringify(payload))
    // Two lengths and two checksums take 16 bytes.
    const prelude = checksummed(bigEndian(headers.length + body.length + 16, 4), bigEndian(headers.length, 4))
    return checksummed(prelude, headers, body)
  },

  accept(request) {
    const { system, messages, toolConfig } = Body.parse(request.body)
    for (const [index, { role, content }] of messages.entries()) {
      demand(role === (index % 2 === 0 ? "user" : "assistant"), "Roles must alternate, and the user's comes first.")
      const asked = messages[index - 1]?.content.flatMap(({ toolUse }) => toolUse?.toolUseId ?? []) ?? []
      const answered = content.flatMap(({ toolResult }) => toolResult?.toolUseId ?? [])
      demand(String(asked) === String(answered), "Each toolUse needs its toolResult in the next message.")
      demand(toolConfig || asked.length === 0, "toolConfig must be defined when toolUse blocks are used.")
      for (const thought of content.flatMap(({ reasoningContent }) => reasoningContent?.reasoningText ?? []))
        demand(thought.signature === sign(thought.text), "Invalid signature in thinking block.")
    }
    const documents = messages.flatMap(({ content }) => content.flatMap(({ document }) => document?.name ?? []))
    demand(new Set(documents).size === documents.length, "Messages can't contain duplicate document names.")
    const tools = toolConfig?.tools.map(({ toolSpec }) => toolSpec) ?? []
    for (const tool of tools) checkToolSchema(tool.inputSchema.json)
    const said = messages.flatMap(({ role, content }) => (role === "user" ? content : []))
    return {
      model: decodeURIComponent(PATH.exec(request.path)?.[1] ?? ""),
      system: system?.[0]?.text ?? "",
      tools: tools.map((tool) => tool.name),
      lastText: said.findLast((block) => block.text)?.text ?? "",
      toolResults: messages.at(-1)?.content.flatMap(({ toolResult }) => toolResult?.content[0].text ?? []) ?? [],
    }
  },

  stream(reply) {
    const { reasoning, text: answer, finish } = reply
    const calls = callsOf(reply)
    const thoughts = [...words(reasoning).map((word) => ({ text: word })), { signature: sign(reasoning) }]
    const blocks: Array<{ start?: object; deltas: Array<object> }> = [
      ...(reasoning ? [{ deltas: thoughts.map((reasoningContent) => ({ reasoningContent })) }] : []),
      ...(answer ? [{ deltas: words(answer).map((word) => ({ text: word })) }] : []),
      ...calls.map((call) => ({
        start: { toolUse: { toolUseId: call.id, name: call.name } },
        deltas: halves(call.text).map((input) => ({ toolUse: { input } })),
      })),
    ]
    const stopReason =
      finish === "length" ? "max_tokens" : finish ? "guardrail_intervened" : calls.length > 0 ? "tool_use" : "end_turn"
    const usage = {
      inputTokens: TOKENS.input - TOKENS.cached,
      cacheReadInputTokens: TOKENS.cached,
      outputTokens: TOKENS.output,
      totalTokens: TOKENS.input + TOKENS.output,
    }
    return {
      content: [
        { messageStart: { role: "assistant" } },
        ...blocks.flatMap(({ start, deltas }, contentBlockIndex) => [
          ...(start ? [{ contentBlockStart: { contentBlockIndex, start } }] : []),
          ...deltas.map((delta) => ({ contentBlockDelta: { contentBlockIndex, delta } })),
          { contentBlockStop: { contentBlockIndex } },
        ]),
      ],
      ending: [{ messageStop: { stopReason } }, { metadata: { usage } }],
      error: { serviceUnavailableException: { message: "Bedrock is unable to process your request." } },
    }
  },

  refusal: (message) => error(400, "ValidationException", message),

  failure: (kind, { key, seconds }) =>
    ({
      "wrong-key": error(
        403,
        "InvalidSignatureException",
        `The request signature we calculated does not match.\n\nThe Canonical String for this request should have been\n'x-amz-security-token:${key}'`,
      ),
      "rate-limit": {
        ...error(429, "ThrottlingException", "Too many requests."),
        headers: { "retry-after": `${seconds}` },
      },
      quota: error(400, "ServiceQuotaExceededException", "Your request exceeds the service quota for your account."),
      overflow: error(400, "ValidationException", "Input is too long for requested model."),
      overloaded: error(503, "ServiceUnavailableException", "Bedrock is unable to process your request."),
    })[kind],
}
