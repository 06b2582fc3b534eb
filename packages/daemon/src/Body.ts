import { EvaError, invalid, isEvaError, MAX_JSON_DEPTH, parseSentJson, quote, tooLarge } from "@evabus/core"
import * as Effect from "effect/Effect"
import type { HttpServerRequest } from "effect/http/HttpServerRequest"
import * as Stream from "effect/Stream"
import { isUtf8 } from "node:buffer"

/** The most levels that any route puts around a payload: a batch, an array in it, and the event. */
const ENVELOPE_LEVELS = 3

const [QUOTE, BACKSLASH, OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = [0x22, 0x5c, 0x5b, 0x5d, 0x7b, 0x7d]

/** Where the string that opens at `start` ends: at the next quote that follows an even number of backslashes. */
const endOfString = (text: string, start: number): number => {
  for (let end = text.indexOf('"', start + 1); end !== -1; end = text.indexOf('"', end + 1)) {
    let backslashes = 0
    while (text.charCodeAt(end - backslashes - 1) === BACKSLASH) backslashes++
    if (backslashes % 2 === 0) return end
  }
  return text.length
}

// `JSON.parse` would spend seconds and hundreds of megabytes on a body of nothing but brackets.
const isTooDeep = (text: string): boolean => {
  let depth = 0
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at)
    if (code === QUOTE) at = endOfString(text, at)
    else if (code === CLOSE_ARRAY || code === CLOSE_OBJECT) depth--
    else if ((code === OPEN_ARRAY || code === OPEN_OBJECT) && ++depth > MAX_JSON_DEPTH + ENVELOPE_LEVELS) return true
  }
  return false
}

/** A body can be read only once, and both an authenticator and its route may want it. */
const kept = new WeakMap<HttpServerRequest, Buffer<ArrayBuffer>>()

/** The request's body, refused as soon as it is known to be past `maxBytes`. */
const readBytes: (request: HttpServerRequest, maxBytes: number) => Effect.Effect<Buffer<ArrayBuffer>, EvaError> =
  Effect.fnUntraced(function* (request, maxBytes) {
    if (kept.has(request)) return kept.get(request)!
    if (Number(request.headers["content-length"]) > maxBytes) return yield* tooLarge("The request body", maxBytes)
    const chunks: Array<Uint8Array> = []
    // A web request with no body has no stream to read.
    if (request.source instanceof Request && request.source.body === null) return Buffer.concat(chunks)
    let size = 0
    yield* Stream.runForEach(request.stream, (chunk) => {
      chunks.push(chunk)
      size += chunk.length
      return size > maxBytes ? Effect.fail(tooLarge("The request body", maxBytes)) : Effect.void
    }).pipe(Effect.mapError((error) => (isEvaError(error) ? error : invalid("The request body could not be read."))))
    return Buffer.concat(chunks)
  })

/** The request as users' code gets it. Its body is there byte for byte, because a signature is over the bytes. */
export const toWebRequest = Effect.fnUntraced(function* (
  request: HttpServerRequest,
  maxBytes: number,
): Effect.fn.Return<(signal: AbortSignal) => Request, EvaError> {
  const { method, headers, source, url } = request
  const body = method === "GET" || method === "HEAD" ? null : yield* readBytes(request, maxBytes)
  if (body) kept.set(request, body)
  const address = source instanceof Request ? source.url : `http://${headers["host"]}${url}`
  return (signal) => new Request(address, { method, headers, body, signal })
})

const notJson = (type: string | undefined): EvaError =>
  invalid(
    `The body must be JSON${type === undefined ? "" : `, not ${quote(type)}`}. ` +
      `Add the header "Content-Type: application/json".`,
  )

// Drops a byte order mark.
const decoder = new TextDecoder()

/** The request's body as parsed JSON, or `undefined` where it is empty. */
export const readJson: (request: HttpServerRequest, maxBytes: number) => Effect.Effect<unknown, EvaError> =
  Effect.fnUntraced(function* (request, maxBytes) {
    const { "content-type": type, "content-encoding": encoding = "identity" } = request.headers
    if (type !== undefined && !/^application\/json\s*(?:;|$)/iu.test(type)) return yield* notJson(type)
    if (encoding !== "identity") return yield* invalid(`Send the body uncompressed, not as ${quote(encoding)}.`)
    const bytes = yield* readBytes(request, maxBytes)
    if (bytes.length === 0) return undefined
    if (type === undefined) return yield* notJson(type)
    if (!isUtf8(bytes)) return yield* invalid("The request body is not valid UTF-8.")
    const text = decoder.decode(bytes)
    if (isTooDeep(text)) return yield* invalid(`The request body has JSON nested deeper than ${MAX_JSON_DEPTH} levels.`)
    return yield* Effect.try({
      try: () => parseSentJson(text, (reason) => `The request body is not valid JSON: ${reason}`),
      catch: EvaError.from,
    })
  })
