import { type ErrorInit, type ErrorKind, EvaError, isEvaError, retryAfterMillis } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import type { Target } from "./Providers.ts"

/** What a provider said went wrong, in the shape that OpenAI's and Anthropic's SDKs throw. In a stream it has no status. */
export class Fault extends Error {
  readonly error: unknown
  readonly status: number | undefined
  readonly headers: Headers | undefined

  constructor(error: unknown, status?: number, headers?: Headers) {
    super("The provider reported an error.")
    this.error = error
    this.status = status
    this.headers = headers
  }
}

/** The provider is up, and this reply of its model is of no use. */
export class BadReply extends Fault {}

export const unfinished = (): Fault => new Fault({ message: "The reply ended before its finish marker." })

/** Who was called, and with which secrets. An AI SDK provider does not always tell its address. */
type Callee = Pick<Target, "id" | "apiKey" | "keySource" | "headers"> & { readonly baseUrl: string | undefined }

const MAX_DETAIL_CHARACTERS = 600
/** Anything shorter is a placeholder for a server that checks no key, and would blot out ordinary words. */
const MIN_SECRET_CHARACTERS = 4

const QUOTA_CODE =
  /^(?:insufficient_quota|billing_\w+|credit_balance_\w+|\w*(?:spend|usage)_limit_(?:reached|exceeded))$/u
/** Anthropic has no code for spent credit, or for a cap that the user set. Consulted only on a 400. */
const QUOTA_TEXT = /credit balance is too low|reached your specified (?:workspace )?API usage limits/iu
const OVERFLOW_CODES = new Set([
  "context_length_exceeded",
  "exceed_context_size_error",
  "model_context_window_exceeded",
  "model_length",
])
/** Most providers have no code for an overflow. Knowing their words only saves attempts: a session finds any overflow. */
const OVERFLOW_TEXT = [
  /(?:prompt|input) (?:is )?too long/iu, // Anthropic, Bedrock, Ollama
  /(?:input|prompt) token count.*exceeds/iu, // Gemini, Copilot
  /context (?:length|window|size|limit)/iu, // vLLM, LM Studio, OpenRouter, Mistral
  /maximum (?:model|prompt|allowed input) length/iu, // vLLM, xAI, OpenRouter
  /reduce the length of the messages/iu, // Groq
  /exceeded model token limit|range of input length/iu, // Kimi, DashScope
]
/** OpenAI answers 429 for a request that is larger than a whole minute's allowance, which no wait would mend. */
const OVER_ALLOWANCE_TEXT = /^Request too large for /u
/** The codes with which a response fails for what the request holds. */
const REFUSED_CODE = /^invalid_(?:request_error|prompt)$|(?:^|_)image(?:_|$)|_policy(?:_violation)?$|^data_residency_/u

/** The codes of a 400 that is about what the model sampled, and not about the request. These are Groq's. */
const BAD_SAMPLE_CODES = new Set(["tool_use_failed", "json_validate_failed", "output_parse_failed"])

/** The status that an error inside a stream would have had, by its code. */
const statusByCode = new Map([
  ["authentication_error", 401],
  ["invalid_api_key", 401],
  ["permission_error", 403],
  ["not_found_error", 404],
  ["request_too_large", 413],
  ["rate_limit_error", 429],
  ["rate_limit_exceeded", 429],
  ["timeout_error", 504],
])

const kindByStatus = new Map<number, ErrorKind>([
  [403, "permission_denied"],
  [404, "not_found"],
  [408, "timeout"],
  [409, "unavailable"],
  [429, "resource_exhausted"],
  [501, "unsupported"],
  [504, "timeout"],
])

const field = (value: unknown, name: string): unknown => (Predicate.hasProperty(value, name) ? value[name] : undefined)
const list = (value: unknown): Array<unknown> => (Array.isArray(value) ? value : [value])
const unwrap = (body: unknown): unknown => {
  const inner = field(list(body)[0], "error")
  return Predicate.isObjectOrArray(inner) || (inner && !field(body, "message")) ? unwrap(inner) : list(body)[0]
}

const headerOf = (thrown: unknown, name: string): string | null => {
  const headers = field(thrown, "headers")
  return headers instanceof Headers ? headers.get(name) : null
}

const waitMillis = (thrown: unknown, details: Array<unknown>, text: string): number | undefined => {
  const delay = details.map((detail) => field(detail, "retryDelay")).find(Predicate.isString)
  // Inside a stream there are no headers, and OpenAI names the wait only in its message.
  const [, amount, unit] = /try again in ([\d.]+) ?(ms|s)/iu.exec(text) ?? []
  const millis = [
    Number.parseFloat(headerOf(thrown, "retry-after-ms") ?? ""),
    retryAfterMillis(headerOf(thrown, "retry-after"), Date.now()),
    Number.parseFloat(delay ?? "") * 1000,
    Number(amount) * (unit === "ms" ? 1 : 1000),
  ].find(Number.isFinite)
  return millis === undefined ? undefined : Math.max(0, Math.ceil(millis))
}

/** Gemini answers 429 alike for a minute's quota and for a day's. */
const isSpent = (violation: unknown): boolean =>
  String(field(violation, "quotaId")).includes("PerDay") || field(violation, "quotaValue") === "0"

const redact = ({ apiKey = "", headers, baseUrl }: Callee, text: string): string =>
  [
    apiKey,
    ...Object.values(headers).flatMap((value) => value.trim().split(" ").slice(-1)),
    ...(baseUrl ? new URL(baseUrl).searchParams.values() : []),
  ]
    .filter((secret) => secret.length >= MIN_SECRET_CHARACTERS)
    .reduce((clean, secret) => clean.replaceAll(secret, "[hidden]"), text)
    .replaceAll(/[\s\p{Cc}]+/gu, " ")
    .slice(0, MAX_DETAIL_CHARACTERS)
    .toWellFormed()

const rootCause = (thrown: unknown): unknown =>
  thrown instanceof Error && thrown.cause ? rootCause(thrown.cause) : thrown

const connectionFailure = (target: Callee, thrown: unknown): ErrorInit => {
  const cause = rootCause(thrown)
  const reason = [field(cause, "message"), field(cause, "code")].find((text) => Predicate.isString(text) && text !== "")
  const where = target.baseUrl ? ` at ${new URL(target.baseUrl).origin}` : ""
  const message = `The connection to ${target.id}${where} failed: ${redact(target, String(reason))}`
  // `fetch` has no code for a redirect, which another attempt would only meet again.
  return { kind: "unavailable", message, retryable: reason !== "unexpected redirect" }
}

/** A provider's error, in terms that are the same for all of them. */
interface ProviderError {
  readonly status: number
  /** The most particular first. */
  readonly codes: Array<string>
  readonly text: string
  readonly details: Array<unknown>
}

const readProviderError = (thrown: unknown): ProviderError => {
  const body = unwrap(field(thrown, "error"))
  const details = list(field(body, "details"))
  const codes = [
    ...details.flatMap((detail) => [field(detail, "error_code"), field(detail, "reason")]),
    ...["code", "type", "status"].map((name) => field(body, name)),
  ].filter(Predicate.isString)
  const implied = codes.map((code) => statusByCode.get(code) ?? (REFUSED_CODE.test(code) && 400))
  const status = [field(thrown, "status"), field(body, "code"), ...implied]
    .filter(Predicate.isNumber)
    .find((code) => code >= 300 && code < 600)
  const own = [field(body, "message"), body, JSON.stringify(body), field(thrown, "message")].find(Predicate.isString)
  // OpenRouter's own message is only "Provider returned error".
  const relayed = field(field(body, "metadata"), "raw")
  return { status: status ?? 500, codes, details, text: [own, relayed].filter(Predicate.isString).join(": ") }
}

const isQuota = ({ status, codes, text, details }: ProviderError): boolean =>
  status === 402 ||
  (status === 400 && QUOTA_TEXT.test(text)) ||
  codes.some((code) => QUOTA_CODE.test(code)) ||
  details.some((detail) => list(field(detail, "violations")).some(isSpent))

const isOverflow = ({ status, codes, text }: ProviderError): boolean =>
  status === 413 ||
  // An error inside a stream has no status, and counts as a 500.
  ((status === 400 || status === 500) && OVERFLOW_TEXT.some((wording) => wording.test(text))) ||
  (status === 429 && OVER_ALLOWANCE_TEXT.test(text)) ||
  codes.some((code) => OVERFLOW_CODES.has(code))

const judge = (target: Callee, thrown: unknown): ErrorInit => {
  const { id, keySource, apiKey } = target
  const given = field(thrown, "status")
  if (given === undefined && field(thrown, "error") === undefined) return connectionFailure(target, thrown)
  const reported = readProviderError(thrown)
  const { status, codes, text, details } = reported
  const known = {
    message: `${id} failed${Predicate.isNumber(given) ? ` with HTTP ${given}` : ""}: ${redact(target, text)}`,
    ...(codes[0] !== undefined && { providerCode: redact(target, codes[0]) }),
  }

  if (status === 401 || codes.includes("API_KEY_INVALID")) {
    // The provider's own words are left out, since they often quote part of the key.
    const message =
      apiKey === undefined
        ? `${id} needs an API key. Set ${keySource}.`
        : `${id} refused the API key. Check ${keySource}.`
    return { ...known, kind: "unauthenticated", message }
  }
  if (codes.some((code) => BAD_SAMPLE_CODES.has(code)))
    return { ...known, kind: "unavailable", context: { badReply: true } }
  if (isQuota(reported)) return { ...known, kind: "resource_exhausted", retryable: false }
  if (isOverflow(reported)) return { ...known, kind: "invalid_argument", context: { overflow: true } }
  const advice = headerOf(thrown, "x-should-retry")
  const wait = waitMillis(thrown, details, text)
  return {
    ...known,
    kind: kindByStatus.get(status) ?? (status < 500 ? "invalid_argument" : "unavailable"),
    ...((advice === "true" || advice === "false") && { retryable: advice === "true" }),
    ...(thrown instanceof BadReply && { context: { badReply: true } }),
    ...(wait !== undefined && { context: { retryAfterMs: wait } }),
  }
}

/** Whatever a model call threw, as an EvaError that holds no key. It has no `cause`, which nobody has redacted. */
export const classify = (target: Callee, thrown: unknown): EvaError =>
  isEvaError(thrown) ? thrown : new EvaError(judge(target, thrown))
