import {
  EvaError,
  invalid,
  isEvaError,
  MAX_JSON_DEPTH,
  maxParsedBytes,
  measureJson,
  parseSentJson,
  quote,
  tooLarge,
  tooManyValues,
} from "@evabus/core"
import * as Effect from "effect/Effect"
import type { HttpServerRequest } from "effect/http/HttpServerRequest"
import * as Stream from "effect/Stream"
import { isUtf8 } from "node:buffer"
import { Readable } from "node:stream"
import { getHeapStatistics } from "node:v8"
import { Budget, busy } from "./Budget.ts"
import { HistoryFilter } from "./HistoryFilter.ts"

const BODY = "The request body"

/** The most levels that any route puts around a payload: a batch, an array in it, and the event. */
const ENVELOPE_LEVELS = 3

/** A request that needs no more memory than this never waits. Its connection costs about as much. */
const SMALL_BYTES = 64 * 1024
const BUDGET_BYTES = 64 * 1024 * 1024
/** For how long an upload may keep others waiting. It is less than they wait. */
const MAX_BLOCKING_SECONDS = 5
const FORM_FIELD_BYTES = 512
const MAX_PARSED_BESIDE_FILES_BYTES = 8 * 1024 * 1024
/** The most that is read of a body with a chat's history. Chromium can make no longer string. */
const MAX_HISTORY_BYTES = 512 * 1024 * 1024

// The budgets belong to the process, as its memory does.
const uploads = new Budget(BUDGET_BYTES)
const budgets = {
  /** Requests that are answered after a commit. */
  brief: new Budget(BUDGET_BYTES),
  /** Requests that wait for users' code. They are counted apart, since that code may wait for a brief request. */
  lasting: new Budget(getHeapStatistics().heap_size_limit / 8),
}

export interface BodyRules {
  readonly maxBytes: number
  /** For a route that takes a message: the most bytes of files, whose base64 may come on top of `maxBytes`. */
  readonly fileBytes?: number | undefined
  /** For the route of `useChat`: a body that would be too large loses its earlier messages' parts as it arrives. */
  readonly hasHistory?: boolean | undefined
  readonly budget: keyof typeof budgets
  /** How many parsed copies of the body the route makes. */
  readonly copies?: number
  /** The content types that are JSON. Defaults to `application/json`. */
  readonly jsonType?: RegExp
}

/** The largest body under these rules. */
export const largestBody = ({ maxBytes, fileBytes = 0 }: Pick<BodyRules, "maxBytes" | "fileBytes">): number =>
  maxBytes + Math.ceil(fileBytes / 3) * 4

/** The most that parsing may add to a body's text. A body that needs the room for files is a few long strings. */
const parseLimit = ({ maxBytes }: BodyRules, body: Buffer, text: string): number =>
  body.length > maxBytes ? MAX_PARSED_BESIDE_FILES_BYTES : maxParsedBytes(text)

/** Gives back the memory that was set aside for the request's body. */
export const releaseBody = (request: HttpServerRequest): undefined => {
  uploads.release(request)
  budgets.brief.release(request)
  budgets.lasting.release(request)
}

/** Sets aside memory for a body that has arrived: for its text, the text that is stored, and what parsing adds. */
const holdParsed = (
  request: HttpServerRequest,
  { budget }: BodyRules,
  textBytes: number,
  parsedBytes: number,
): Effect.Effect<void, EvaError> | undefined => {
  const bytes = 2 * textBytes + parsedBytes
  const wait = bytes > SMALL_BYTES ? budgets[budget].hold(request, bytes) : undefined
  const moved = (): undefined => {
    uploads.release(request)
    // An authenticator has had the body first.
    if (budget === "lasting") budgets.brief.release(request)
  }
  return wait ? Effect.map(wait, moved) : moved()
}

const whenTooSlow = Effect.fnUntraced(function* (request: HttpServerRequest) {
  for (let seconds = 0; seconds < MAX_BLOCKING_SECONDS; seconds += uploads.keepsOthersWaiting(request) ? 1 : 0)
    yield* Effect.sleep(1000)
  return yield* busy("The request body came too slowly, while other requests waited for memory.")
})

/** A body can be read only once, and both an authenticator and its route may want it. */
const kept = new WeakMap<HttpServerRequest, Buffer<ArrayBuffer>>()

const unreadable = (): EvaError => invalid(`${BODY} could not be read.`)

/** For a small body, whose declared length Node holds its sender to. A `Stream` would cost more than the rest of its request. */
const readAll = (source: Readable): Effect.Effect<Buffer<ArrayBuffer>, EvaError> =>
  Effect.callback((resume) => {
    const chunks: Array<Buffer> = []
    source.on("data", (chunk: Buffer) => chunks.push(chunk))
    source.on("end", () => resume(Effect.succeed(Buffer.concat(chunks.splice(0)))))
    source.on("error", () => resume(Effect.fail(unreadable())))
  })

/** The request's body, read as fast as there is memory for it, and refused once it is known to be too large. */
const readBytes: (request: HttpServerRequest, rules: BodyRules) => Effect.Effect<Buffer<ArrayBuffer>, EvaError> =
  Effect.fnUntraced(function* (request, rules) {
    const earlier = kept.get(request)
    if (earlier && kept.delete(request)) return earlier
    const declared = Number(request.headers["content-length"])
    const maxBytes = largestBody(rules)
    const maxReadBytes = Math.max(maxBytes, rules.hasHistory ? MAX_HISTORY_BYTES : 0)
    if (declared > maxReadBytes) return yield* tooLarge(BODY, maxReadBytes)
    if (declared <= SMALL_BYTES && request.source instanceof Readable) return yield* readAll(request.source)
    const chunks: Array<Uint8Array> = []
    // A web request with no body has no stream to read.
    if (request.source instanceof Request && request.source.body === null) return Buffer.concat(chunks)
    let size = 0
    let filter: HistoryFilter | undefined
    let refusal: EvaError | undefined
    // The rest is read and dropped, because many senders see no answer until they have sent it all.
    const refuse = (error: EvaError): Effect.Effect<void> =>
      Effect.sync(() => {
        refusal = error
        chunks.length = 0
        filter = undefined
        uploads.release(request)
      })
    const read = Stream.runForEach(request.stream, (chunk) => {
      size += chunk.length
      if (size > maxReadBytes) return Effect.fail(tooLarge(BODY, maxReadBytes))
      if (refusal) return Effect.void
      chunks.push(chunk)
      // A body that fits stays as it is, since it may be signed.
      if (declared > maxBytes || size > maxBytes) {
        filter ??= new HistoryFilter(maxBytes)
        for (const each of chunks.splice(0)) filter.add(each)
      }
      const held = filter?.size ?? size
      if (held > maxBytes) return Effect.fail(tooLarge(BODY, maxBytes))
      // Only what has arrived counts, so a length that is merely declared keeps nobody waiting.
      const wait = held > SMALL_BYTES ? uploads.hold(request, held) : undefined
      return wait ? Effect.catch(wait, refuse) : Effect.void
    }).pipe(Effect.mapError((error) => (isEvaError(error) ? error : unreadable())))
    yield* declared <= SMALL_BYTES ? read : Effect.raceFirst(read, whenTooSlow(request))
    if (refusal) return yield* refusal
    return filter ? (filter.finish() ?? (yield* tooLarge(BODY, maxBytes))) : Buffer.concat(chunks.splice(0))
  })

// Drops a byte order mark.
const decoder = new TextDecoder()

/** About what users' code would make of a body by parsing it, as JSON or as a form, and the most that it may. */
const measureRaw = (
  rules: BodyRules,
  body: Buffer,
  type = "",
): { readonly bytes: number; readonly maxBytes: number } => {
  const separator = /form-urlencoded/iu.test(type) ? "&" : /multipart\/form-data/iu.test(type) ? "\r\n--" : undefined
  // curl calls any body a form, so the type does not rule out JSON.
  const text = /^\s*(?:[[{]|$)/u.test(decoder.decode(body.subarray(0, 64))) ? decoder.decode(body) : ""
  const maxBytes = parseLimit(rules, body, text)
  let { bytes } = measureJson(text, maxBytes)
  for (let at = 0; separator && bytes <= maxBytes && (at = body.indexOf(separator, at) + 1) > 0;)
    bytes += FORM_FIELD_BYTES
  return { bytes, maxBytes }
}

/** The request as users' code gets it. Its body is there byte for byte, because a signature is over the bytes. */
export const toWebRequest = Effect.fnUntraced(function* (
  request: HttpServerRequest,
  rules: BodyRules,
): Effect.fn.Return<(signal: AbortSignal) => Request, EvaError> {
  const { method, headers, source, originalUrl } = request
  const body = method === "GET" || method === "HEAD" ? null : yield* readBytes(request, rules)
  if (body) {
    kept.set(request, body)
    const { bytes, maxBytes } = measureRaw(rules, body, headers["content-type"])
    if (bytes > maxBytes) return yield* tooManyValues(BODY, maxBytes)
    yield* holdParsed(request, rules, body.length, bytes) ?? Effect.void
  }
  const address = source instanceof Request ? source.url : originalUrl
  return (signal) => new Request(address, { method, headers, body, signal })
})

const compressed = (encoding: string): EvaError => invalid(`Send the body uncompressed, not as ${quote(encoding)}.`)

/** The request's body, for a route that stores it as text without parsing it. */
export const readRaw: (request: HttpServerRequest, rules: BodyRules) => Effect.Effect<Buffer, EvaError> =
  Effect.fnUntraced(function* (request, rules) {
    const { "content-encoding": encoding = "identity" } = request.headers
    if (encoding !== "identity") return yield* compressed(encoding)
    const body = yield* readBytes(request, rules)
    yield* holdParsed(request, rules, body.length, body.length) ?? Effect.void
    return body
  })

const JSON_TYPE = /^application\/json\s*(?:;|$)/iu

const notJson = (type: string | undefined): EvaError =>
  invalid(
    `The body must be JSON${type === undefined ? "" : `, not ${quote(type)}`}. ` +
      `Add the header "Content-Type: application/json".`,
  )

/** The request's body as parsed JSON, or `undefined` where it is empty. */
export const readJson: (request: HttpServerRequest, rules: BodyRules) => Effect.Effect<unknown, EvaError> =
  Effect.fnUntraced(function* (request, rules) {
    const { "content-type": type, "content-encoding": encoding = "identity" } = request.headers
    if (type !== undefined && !(rules.jsonType ?? JSON_TYPE).test(type)) return yield* notJson(type)
    if (encoding !== "identity") return yield* compressed(encoding)
    const body = yield* readBytes(request, rules)
    if (body.length === 0) return undefined
    if (type === undefined) return yield* notJson(type)
    if (!isUtf8(body)) return yield* invalid(`${BODY} is not valid UTF-8.`)
    let text: string | undefined = decoder.decode(body)
    const { copies = 1 } = rules
    const maxBytes = Math.floor(parseLimit(rules, body, text) / copies)
    const { bytes, depth } = measureJson(text, maxBytes)
    if (depth > MAX_JSON_DEPTH + ENVELOPE_LEVELS)
      return yield* invalid(`${BODY} has JSON nested deeper than ${MAX_JSON_DEPTH} levels.`)
    if (bytes > maxBytes) return yield* tooManyValues(BODY, maxBytes)
    const wait = holdParsed(request, rules, body.length, copies * bytes)
    if (wait) {
      // A request that waits keeps nothing on the heap.
      text = undefined
      yield* wait
    }
    return yield* Effect.try({
      try: () => parseSentJson(text ?? decoder.decode(body), (reason) => `${BODY} is not valid JSON: ${reason}`),
      catch: EvaError.from,
    })
  })
