import { z } from "zod"
import {
  type Answer,
  callsOf,
  checkOutputSchema,
  checkToolSchema,
  demand,
  type Dialect,
  sign,
  TOKENS,
  words,
} from "./Dialect.ts"

const object = z.record(z.string(), z.unknown())
const name = z.string().regex(/^[A-Za-z_][\w.:-]{0,127}$/u)
const id = z.string().optional()

const Part = z
  .strictObject({
    text: z.string().optional(),
    thought: z.boolean().optional(),
    thoughtSignature: z.string().optional(),
    inlineData: z
      .strictObject({
        mimeType: z.string().regex(/^(?:image\/(?:png|jpeg|webp|hei[cf])|application\/pdf|audio\/|video\/)/u),
        data: z.base64(),
      })
      .optional(),
    functionCall: z.strictObject({ id, name, args: object }).optional(),
    functionResponse: z.strictObject({ id, name, response: z.record(z.string(), z.string()) }).optional(),
  })
  .refine(
    (part) => part.text || part.thoughtSignature || part.inlineData || part.functionCall || part.functionResponse,
    "A part must have data.",
  )
const Content = z.strictObject({ role: z.enum(["user", "model"]), parts: z.array(Part).min(1) })

const Body = z.strictObject({
  contents: z.array(Content).min(1),
  systemInstruction: Content.partial({ role: true }).optional(),
  tools: z
    .array(
      z.union([
        z.strictObject({
          functionDeclarations: z
            .array(z.strictObject({ name, description: z.string(), parametersJsonSchema: object }))
            .min(1),
        }),
        z.strictObject({ googleSearch: z.strictObject({}) }),
      ]),
    )
    .optional(),
  generationConfig: z
    .strictObject({
      temperature: z.number().optional(),
      topK: z.int().optional(),
      maxOutputTokens: z.int().optional(),
      responseMimeType: z.literal("application/json").optional(),
      responseJsonSchema: object.optional(),
      thinkingConfig: z
        .strictObject({
          includeThoughts: z.boolean().optional(),
          thinkingBudget: z.int().max(24_576).optional(),
          thinkingLevel: z
            .string()
            .regex(/^(?:low|medium|high)$/iu)
            .optional(),
        })
        .optional(),
    })
    .optional(),
})

const PATH = /^\/v1beta\/models\/([^:]+):streamGenerateContent\?alt=sse$/u
const modelOf = (path: string): string => PATH.exec(path)?.[1] ?? ""

const error = (
  code: number,
  status: string,
  message: string,
  details: Array<object> = [],
): Answer & { body: object } => ({ status: code, body: { error: { code, message, status, details } } })

const exhausted = (quotaId: string, seconds: number): Answer =>
  error(429, "RESOURCE_EXHAUSTED", "You exceeded your current quota.", [
    { "@type": "type.googleapis.com/google.rpc.QuotaFailure", violations: [{ quotaId, quotaValue: "10" }] },
    { "@type": "type.googleapis.com/google.rpc.RetryInfo", retryDelay: `${seconds}s` },
  ])

const chunk = (parts: Array<object>, more = {}): object => ({
  candidates: [{ content: { role: "model", parts }, ...more }],
})

export const google: Dialect = {
  basePath: "",
  path: PATH,
  model: "gemini-3.5-flash",
  namedEvents: false,
  keyOf: (headers) => headers["x-goog-api-key"],

  accept(request) {
    const { contents, systemInstruction, tools, generationConfig: config } = Body.parse(request.body)
    const model = modelOf(request.path)
    const isOld = model.startsWith("gemini-2")
    demand(!isOld || !tools || !config?.responseMimeType, "Function calling with a JSON response type is unsupported.")
    demand(!isOld || !config?.thinkingConfig?.thinkingLevel, "Thinking level is not supported for this model.")
    demand(
      !model.includes("pro") || config?.thinkingConfig?.thinkingBudget !== 0,
      "This model only works in thinking mode.",
    )
    demand(
      contents[0]?.role === "user" && contents.at(-1)?.role === "user",
      "The first and last turns must be the user's.",
    )
    for (const [index, { parts }] of contents.entries()) {
      const asked =
        contents[index - 1]?.parts.flatMap(({ functionCall: call }) => (call ? [[call.id, call.name]] : [])) ?? []
      const answered = parts.flatMap(({ functionResponse: result }) => (result ? [[result.id, result.name]] : []))
      demand(String(asked) === String(answered), "Function responses must match the calls of the turn before.")
      const firstCall = parts.find((part) => part.functionCall)
      demand(isOld || !firstCall || firstCall.thoughtSignature, "Function call is missing a thought_signature.")
      for (const { thoughtSignature: signature, functionCall } of parts) {
        demand(
          [undefined, "skip_thought_signature_validator", sign(model, functionCall?.name)].includes(signature),
          "Corrupted thought signature.",
        )
      }
    }
    const declarations = tools?.flatMap((tool) => ("googleSearch" in tool ? [] : tool.functionDeclarations)) ?? []
    const searches = tools?.some((tool) => "googleSearch" in tool)
    demand(!searches || declarations.length === 0, "Search cannot be combined with function calling as it stands.")
    for (const declaration of declarations) checkToolSchema(declaration.parametersJsonSchema)
    if (config?.responseJsonSchema) checkOutputSchema(config.responseJsonSchema, false)
    return {
      model,
      system: systemInstruction?.parts[0]?.text ?? "",
      tools: searches ? ["(search)"] : declarations.map((declaration) => declaration.name),
      lastText:
        contents.flatMap(({ role, parts }) => (role === "user" ? parts : [])).findLast((part) => part.text)?.text ?? "",
      toolResults:
        contents.at(-1)?.parts.flatMap((part) => Object.values(part.functionResponse?.response ?? {}).slice(-1)) ?? [],
    }
  },

  /** Gemini's arguments are always an object, and its calls have an ID only where the script gives one. */
  stream(reply, request) {
    const model = modelOf(request.path)
    const calls = callsOf(reply).map((call, index) => ({
      functionCall: {
        id: reply.toolCalls?.[index]?.id,
        name: call.name,
        args: object.parse(JSON.parse(call.text || "{}")),
      },
      ...(index === 0 && { thoughtSignature: sign(model, call.name) }),
    }))
    const last = {
      text: "",
      ...(reply.reasoning !== undefined && calls.length === 0 && { thoughtSignature: sign(model, undefined) }),
    }
    const finishReason = reply.finish === "length" ? "MAX_TOKENS" : reply.finish ? "SAFETY" : "STOP"
    const usageMetadata = {
      promptTokenCount: TOKENS.input,
      cachedContentTokenCount: TOKENS.cached,
      candidatesTokenCount: TOKENS.output - TOKENS.reasoning,
      thoughtsTokenCount: TOKENS.reasoning,
    }
    return {
      content: [
        ...words(reply.reasoning).map((text) => ({ text, thought: true })),
        ...words(reply.text).map((text) => ({ text })),
        ...calls,
      ].map((part) => chunk([part])),
      ending: [
        {
          ...chunk([last], {
            finishReason,
            ...(reply.sources && {
              groundingMetadata: {
                groundingChunks: reply.sources.map(({ url, title }) => ({ web: { uri: url, title } })),
              },
            }),
          }),
          usageMetadata,
        },
      ],
      error: error(503, "UNAVAILABLE", "The model is overloaded.").body,
    }
  },

  refusal: (message) => error(400, "INVALID_ARGUMENT", message),

  failure: (kind, { seconds }) =>
    ({
      "wrong-key": error(400, "INVALID_ARGUMENT", "API key not valid.", [
        { "@type": "type.googleapis.com/google.rpc.ErrorInfo", reason: "API_KEY_INVALID" },
      ]),
      "rate-limit": exhausted("GenerateRequestsPerMinutePerProjectPerModel", seconds),
      quota: exhausted("GenerateRequestsPerDayPerProjectPerModel", seconds),
      overflow: error(
        400,
        "INVALID_ARGUMENT",
        "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).",
      ),
      overloaded: error(503, "UNAVAILABLE", "The model is overloaded."),
    })[kind],
}
