import type { Operations, ParamsOf, SuccessOf } from "@evabus/api"
import {
  CONTINUATION_HEADER,
  DEFAULT_MAX_BODY_BYTES,
  IDEMPOTENCY_HEADER,
  isToken,
  takesFiles,
  toSegment,
} from "@evabus/api/wire"
import {
  decodeJson,
  ErrorJson,
  EvaError,
  exceedsBytes,
  expectKeys,
  type Idempotent,
  invalid,
  isEvaError,
  quote,
  retryAfterMillis,
  tooLarge,
} from "@evabus/core"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import { Backoff, SETTLED_MILLIS } from "./Backoff.ts"
import { encode } from "./Encode.ts"

/** How long one request waits for its answer. Longer than any pull, and shorter than `fetch` itself allows. */
const ANSWER_MILLIS = 90_000

export interface Connection {
  /** With no slash at its end. */
  readonly url: string
  readonly token: string | undefined
  readonly fetch: (url: string, init: RequestInit) => Promise<Response>
  readonly retryMillis: number
}

export interface Call<Name extends keyof Operations> {
  readonly params?: ParamsOf<Operations[Name]>
  readonly query?: object
  /** For a request that has no body to carry it. */
  readonly continuationToken?: string | undefined
  readonly idempotencyKey?: string | undefined
  /** JSON text. */
  readonly body?: string
  /** Its reason is what the call rejects with. */
  readonly signal?: AbortSignal
  /**
   * `once`: a repeat would be a second request, so without a key it is sent again only if it surely had no effect.
   * `patient`: the answer may take any time, so it is asked for again for as long as the daemon is healthy.
   */
  readonly manner?: "once" | "patient"
}

/** A request as a body and its idempotency key, which travels in a header. */
export const keyed = (what: string, request: Idempotent): Idempotent & { readonly body: string } => {
  if (request?.idempotencyKey === undefined) return { body: encode(what, request) }
  const { idempotencyKey, ...rest } = request
  return { idempotencyKey, body: encode(what, rest) }
}

/** The key in the options of a call that has no body. */
export const keyIn = (options: Idempotent = {}): Idempotent => {
  expectKeys("The options", options, ["idempotencyKey"])
  return options
}

const isFailure = Schema.is(Schema.Struct({ error: ErrorJson }))
const gatewayStatuses = new Set([502, 503, 504])

/** The error for a connection that failed, after which nobody knows what the daemon did. */
export const broken = ({ url }: Connection, thrown: unknown): EvaError => {
  if (isEvaError(thrown)) return thrown
  // Node's `fetch` says only "fetch failed", and keeps the reason in its cause.
  const cause = thrown instanceof Error && thrown.cause !== undefined ? thrown.cause : thrown
  const isRefused = Predicate.hasProperty(cause, "code") && cause.code === "ECONNREFUSED"
  const message = isRefused
    ? `Nothing is listening at ${url}. Is the daemon running?`
    : `The connection to ${url} failed: ${EvaError.from(cause).message}`
  return new EvaError({ kind: "unavailable", message, ...(!isRefused && { context: { outcome: "unknown" } }) })
}

/** The error for an answer that no daemon would give. */
export const foreign = ({ url }: Connection, text: string): EvaError =>
  new EvaError({ kind: "internal", message: `${url} did not answer like an evabus daemon: ${quote(text)}` })

const refusal = async (connection: Connection, response: Response): Promise<EvaError> => {
  const text = await response.text()
  const body = response.headers.get("content-type")?.startsWith("application/json") ? decodeJson(text) : undefined
  if (isFailure(body)) return new EvaError(body.error)
  const answer = `HTTP ${response.status} ${text}`
  if (response.status === 429)
    return new EvaError({ kind: "resource_exhausted", message: `${connection.url} is busy: ${quote(answer)}` })
  return gatewayStatuses.has(response.status) ? broken(connection, quote(answer)) : foreign(connection, answer)
}

const withRetryAfter = (error: EvaError, { headers }: Response): EvaError => {
  const retryAfterMs = retryAfterMillis(headers.get("retry-after"), Date.now())
  if (retryAfterMs === undefined) return error
  return new EvaError({ ...error.toJSON(), context: { retryAfterMs, ...error.context } })
}

const searchOf = (query: object): string => {
  const pairs = Object.entries(query).flatMap(([name, value]: [string, unknown]): Array<[string, string]> => {
    if (value === undefined) return []
    const text = typeof value === "string" ? value : JSON.stringify(value)
    // A URL would put another character in its place, and so ask about something else.
    if (!text.isWellFormed()) throw invalid(`The ${name} ${quote(text)} has a lone surrogate.`)
    return [[name, text]]
  })
  return pairs.length === 0 ? "" : `?${new URLSearchParams(pairs).toString()}`
}

/** Sends one request, and gives its response if that is a success. */
export const open = async <Name extends keyof Operations>(
  connection: Connection,
  operation: Name,
  { params, query = {}, continuationToken, idempotencyKey, body, signal }: Call<Name>,
): Promise<Response> => {
  const [method, template = ""] = operation.split(" ")
  const path = template.replace(/:(\w+)/gu, (_, name: string) => {
    const value: unknown = Reflect.get(params ?? {}, name)
    if (typeof value !== "string") throw invalid(`The ${name} must be a string.`)
    return toSegment(value)
  })
  if (idempotencyKey !== undefined && !isToken(idempotencyKey))
    throw invalid("An idempotency key must be printable ASCII, with no spaces.")
  const response = await connection.fetch(connection.url + path + searchOf(query), {
    method,
    headers: {
      ...(connection.token !== undefined && { authorization: `Bearer ${connection.token}` }),
      "content-type": "application/json",
      ...(isToken(continuationToken) && { [CONTINUATION_HEADER]: continuationToken }),
      ...(idempotencyKey && { [IDEMPOTENCY_HEADER]: idempotencyKey }),
    },
    ...(connection.token === undefined && { credentials: "include" }),
    body,
    signal,
    // The daemon never redirects, and ruling it out spares `fetch` a copy of every body.
    redirect: "error",
    window: null,
  })
  if (!response.ok) throw withRetryAfter(await refusal(connection, response), response)
  return response
}

/** Takes from a successful response what its call resolves with. */
type Read<A> = (response: Response, connection: Connection) => Promise<A> | A

const readJson = async <A>(response: Response, connection: Connection): Promise<A | undefined> => {
  const text = await response.text()
  if (response.status === 204) return undefined
  if (!response.headers.get("content-type")?.startsWith("application/json")) throw foreign(connection, text)
  return decodeJson<A>(text)
}

const exchange = async <Name extends keyof Operations, A>(
  connection: Connection,
  operation: Name,
  call: Call<Name>,
  read: Read<A>,
): Promise<A> => {
  const late = new AbortController()
  const timer = setTimeout(() => late.abort(new Error(`no answer in ${ANSWER_MILLIS} ms`)), ANSWER_MILLIS)
  try {
    const signal = call.signal ? AbortSignal.any([call.signal, late.signal]) : late.signal
    return await read(await open(connection, operation, { ...call, signal }), connection)
  } catch (thrown) {
    throw broken(connection, thrown)
  } finally {
    clearTimeout(timer)
  }
}

/** Calls an operation of the contract, and tries again for a bounded time where that is safe. */
export const send = <Name extends keyof Operations>(
  connection: Connection,
  operation: Name,
  call: Call<Name> = {},
): Promise<SuccessOf<Operations[Name]>> => persist(connection, operation, call, readJson<SuccessOf<Operations[Name]>>)

/** `send`, for any kind of response. */
export const persist = async <Name extends keyof Operations, A>(
  connection: Connection,
  operation: Name,
  call: Call<Name>,
  read: Read<A>,
): Promise<A> => {
  // The daemon hangs up on a body past its limit, and that can look like an outage to one who is still sending.
  if (call.body !== undefined && exceedsBytes(call.body, DEFAULT_MAX_BODY_BYTES)) {
    const health = await send(connection, "GET /v1/health")
    const maxBodyBytes = takesFiles(operation) ? health.maxMessageBodyBytes : health.maxBodyBytes
    if (exceedsBytes(call.body, maxBodyBytes)) throw tooLarge("The request body", maxBodyBytes)
  }
  const backoff = new Backoff(connection.retryMillis)
  for (;;) {
    call.signal?.throwIfAborted()
    const started = performance.now()
    try {
      return await exchange(connection, operation, call, read)
    } catch (error) {
      call.signal?.throwIfAborted()
      const isUnknown = isEvaError(error) && error.context?.["outcome"] === "unknown"
      if (isUnknown && call.manner === "once" && call.idempotencyKey === undefined) throw error
      if (isUnknown && call.manner === "patient" && performance.now() - started >= SETTLED_MILLIS) {
        await send(connection, "GET /v1/health", { signal: call.signal })
        backoff.reset()
      } else await backoff.after(error, call.signal)
    }
  }
}
