import { readAtMost } from "@evabus/agent-runtime"
import {
  EvaError,
  invalid,
  MAX_SHORT_ANSWER_BYTES,
  parseForeignJson,
  retryAfterMillis,
  unavailable,
} from "@evabus/core"
import * as Effect from "effect/Effect"
import * as Exit from "effect/Exit"
import * as Predicate from "effect/Predicate"
import { text } from "node:stream/consumers"
import type { OutboundFile } from "./Platform.ts"

const CALL_TIMEOUT_MILLIS = 30_000
const MAX_SHOWN_BODY_CHARACTERS = 300
const GITHUB_SECONDARY_WAIT_MILLIS = 60_000
/** Failures after which a request may have arrived all the same. */
const CUT_OFF = /^(?:ECONNRESET|EPIPE|UND_ERR_(?:SOCKET|HEADERS_TIMEOUT|BODY_TIMEOUT))$/u

/** The wait that a refusal asks for, in whichever way its platform says so. */
const askedWaitMillis = ({ headers }: Response, body: string): number | undefined => {
  // Feishu has a header of its own, and Telegram states it only in the body.
  const asked =
    headers.get("retry-after") ?? headers.get("x-ogw-ratelimit-reset") ?? /"retry_after": *([\d.]+)/u.exec(body)?.[1]
  if (asked) return retryAfterMillis(asked, Date.now()) ?? 0
  if (!headers.has("x-github-request-id")) return undefined
  if (headers.get("x-ratelimit-remaining") === "0") return Number(headers.get("x-ratelimit-reset")) * 1000 - Date.now()
  // Only its words tell GitHub's other limit from a missing permission.
  return body.includes("secondary rate limit") ? GITHUB_SECONDARY_WAIT_MILLIS : undefined
}

const kindOf = (status: number, asksToWait: boolean): EvaError["kind"] => {
  if (status === 429 || (status === 403 && asksToWait)) return "resource_exhausted"
  // Teams answers 412 when two writes to one conversation collide, and asks for another try.
  if (status >= 500 || status === 412) return "unavailable"
  return status === 401 ? "unauthenticated" : status === 403 ? "permission_denied" : "invalid_argument"
}

/** Fails as it is read if the body is too large, so that the status is known all the same. */
const boundedBody = async function* (platform: string, { body }: Response): AsyncGenerator<Uint8Array> {
  yield await readAtMost(`The answer of ${platform}`, body, MAX_SHORT_ANSWER_BYTES)
}

const refusal = async (platform: string, response: Response): Promise<EvaError> => {
  const { status } = response
  const body = await text(boundedBody(platform, response)).catch((thrown: unknown) => EvaError.from(thrown).message)
  const retryAfterMs = askedWaitMillis(response, body)
  return new EvaError({
    kind: kindOf(status, retryAfterMs !== undefined),
    message: `${platform} answered ${status}: ${body.slice(0, MAX_SHOWN_BODY_CHARACTERS)}`,
    context: { status, ...(retryAfterMs !== undefined && { retryAfterMs }) },
    providerCode: /^\{\s*"code": *(\d+)/u.exec(body)?.[1],
  })
}

interface CallOptions {
  readonly posts?: boolean
  readonly downloads?: boolean
  readonly signal?: AbortSignal | undefined
}

/**
 * A `fetch` whose failures tell the scheduler whether and when to try again. They never show the URL, since
 * Telegram's holds the token. A call that `posts` is not retried if it may have arrived. The answer to a call that
 * `downloads` is left to the channel's `uploadPolicy`, and any other must be short.
 */
export const caller =
  (platform: string, { posts = false, downloads = false, signal }: CallOptions = {}): typeof fetch =>
  async (url, init) => {
    const deadline = AbortSignal.any([AbortSignal.timeout(CALL_TIMEOUT_MILLIS), ...(signal ? [signal] : [])])
    const response = await fetch(url, { ...init, signal: deadline }).catch(({ cause, name }: Error) => {
      const code = Predicate.hasProperty(cause, "code") ? String(cause.code) : name
      if (!posts || !(deadline.aborted || CUT_OFF.test(code)))
        throw unavailable(`${platform} could not be reached (${code}).`)
      throw new EvaError({
        kind: "unavailable",
        retryable: false,
        message: `Outcome unknown: ${platform} did not answer (${code}). See whether the message is there before you retry.`,
      })
    })
    if (!response.ok) throw await refusal(platform, response)
    if (downloads || !response.body) return response
    return new Response(ReadableStream.from(boundedBody(platform, response)), response)
  }

interface Call extends Pick<CallOptions, "posts" | "signal"> {
  /** Defaults to POST with a body, and to GET without. */
  readonly method?: string
  /** JSON, or a form with files. */
  readonly body?: unknown
  readonly headers?: Record<string, string>
}

const request = (platform: string, url: string, { method, body, headers, ...options }: Call): Promise<Response> =>
  caller(platform, options)(url, {
    method: method ?? (body === undefined ? "GET" : "POST"),
    ...(body === undefined || body instanceof FormData
      ? { headers: { ...headers }, body: body ?? null }
      : { headers: { "content-type": "application/json", ...headers }, body: JSON.stringify(body) }),
  })

/** A response's JSON, or nothing for an empty one. */
export const jsonIn = async (response: Response): Promise<unknown> => {
  const body = await response.text()
  return body === "" ? undefined : parseForeignJson(body)
}

export const callJson = async (platform: string, url: string, call: Call = {}): Promise<unknown> =>
  jsonIn(await request(platform, url, call))

/** A form of `fields`, without those that are absent, and of one file under the name `field`. */
export const formWith = (
  fields: Record<string, string | number | undefined>,
  field: string,
  file: OutboundFile,
): FormData => {
  const form = new FormData()
  for (const [name, value] of Object.entries(fields)) if (value !== undefined) form.set(name, String(value))
  form.set(field, new Blob([file.bytes], { type: file.mediaType }), file.name)
  return form
}

/** Posts a message, and frees the connection. */
export const postJson = async (platform: string, url: string, call: Omit<Call, "posts">): Promise<void> => {
  const response = await request(platform, url, { ...call, posts: true })
  // The status has said that it is posted, whatever becomes of the body.
  await response.arrayBuffer().catch(() => {})
}

/** A message can name any URL as a file, so only the platform's own hosts are asked. */
export const expectHost = (url: string, hosts: RegExp, apiUrl: string): void => {
  const { protocol, host, origin } = URL.parse(url) ?? {}
  if (origin !== new URL(apiUrl).origin && !(protocol === "https:" && hosts.test(host ?? "")))
    throw invalid("It is not on the platform's own servers.")
}

/** Keeps what `get` gives for a while, and does not keep a failure. */
export const cached = <A>(millis: number, get: () => Promise<A>): (() => Promise<A>) => {
  const kept = Effect.runSync(Effect.cachedWithTTL(Effect.promise(get), (exit) => (Exit.isSuccess(exit) ? millis : 0)))
  return () => Effect.runPromise(kept)
}
