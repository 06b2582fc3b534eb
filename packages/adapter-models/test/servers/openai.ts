import { z } from "zod"
import { type Answer, demand, type Dialect, TOOL_NAME } from "./Dialect.ts"

export const object = z.record(z.string(), z.unknown())
export const name = z.string().regex(TOOL_NAME)
export const imageUrl = z.string().regex(/^data:image\/(?:png|jpeg|gif|webp);base64,/u)
export const pdf = { filename: z.string(), file_data: z.string().startsWith("data:application/pdf;base64,") }
export const effort = z.enum(["none", "minimal", "low", "medium", "high"])
export const format = { name, schema: object, strict: z.boolean() }
export const cacheKey = z.string().max(64).optional()
export const objectText = z.string().refine((text) => object.safeParse(JSON.parse(text)).success)

const error = (status: number, type: string, code: string | null, message: string): Answer => ({
  status,
  body: { error: { message, type, param: null, code } },
})

export const shared = {
  basePath: "/v1",
  keyOf: (headers) => headers.authorization?.replace(/^Bearer /u, ""),
  refusal: (message) => error(400, "invalid_request_error", null, message),
  failure: (kind, { key, seconds }) =>
    ({
      "wrong-key": error(
        401,
        "invalid_request_error",
        "invalid_api_key",
        `Incorrect API key provided: ${key.slice(0, 8)}***${key.slice(-4)}.`,
      ),
      "rate-limit": {
        ...error(429, "tokens", "rate_limit_exceeded", "Rate limit reached."),
        headers: { "retry-after-ms": `${seconds * 1000}`, "retry-after": `${Math.ceil(seconds)}` },
      },
      quota: error(429, "insufficient_quota", "insufficient_quota", "You exceeded your current quota."),
      overflow: error(400, "invalid_request_error", "context_length_exceeded", "Your input is too long."),
      overloaded: error(503, "server_error", null, "The engine is overloaded."),
    })[kind],
} satisfies Partial<Dialect>

export const checkEffort = (model: string, asked: string | undefined): void => {
  demand(!model.startsWith("gpt-4") || asked === undefined, "This model does not reason.")
  demand(!/^(?:o\d|gpt-5$|gpt-6-astra|gpt-oss)/u.test(model) || asked !== "none", "This model cannot stop reasoning.")
  demand(model !== "gpt-5-pro" || (asked ?? "high") === "high", "This model takes only high effort.")
}

export const trailing = <A>(items: Array<A>, textOf: (item: A) => string | undefined): Array<string> =>
  items.slice(items.findLastIndex((item) => textOf(item) === undefined) + 1).flatMap((item) => textOf(item) ?? [])
