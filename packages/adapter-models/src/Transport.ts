import { readAtMost } from "@evabus/agent-runtime"
import { decodeJson, EvaError, expectParsable, MAX_SHORT_ANSWER_BYTES, type Usage } from "@evabus/core"
import type { Model, ModelCall } from "@evabus/session"
import * as Sse from "effect/encoding/Sse"
import { Fault } from "./Errors.ts"
import { parseObject } from "./Json.ts"
import type { Target } from "./Providers.ts"

/** What each API's module exports. Its `generate` may throw anything: `classify` makes sense of it. */
export type Connect = (target: Target) => Model["generate"]

/** The SDKs are given this in place of a key. With none at all, they go looking for the machine's credentials. */
export const PLACEHOLDER_KEY = "unused"

const LONGEST_TIMER_MILLIS = 2 ** 31 - 1

/** Retries and time-outs are the session's. */
export const SDK_OPTIONS = {
  apiKey: PLACEHOLDER_KEY,
  maxRetries: 0,
  timeout: LONGEST_TIMER_MILLIS,
  logLevel: "off",
} as const

/** The SDKs read an error's body whole. If it is too large or breaks off, the status and the headers still count. */
const boundedError = async ({ body, status, headers }: Response): Promise<Response> => {
  const kept = await readAtMost("The error's body", body, MAX_SHORT_ANSWER_BYTES).catch(
    (thrown: unknown) => EvaError.from(thrown).message,
  )
  // A server can send a higher status than `Response` takes.
  return new Response(kept, { status: Math.min(status, 599), headers })
}

/**
 * A `fetch` for an SDK that sends the API's headers, the provider's, and no others. The SDKs add headers from
 * `process.env`, such as OPENAI_CUSTOM_HEADERS, with no option against it, whichever host they are calling.
 */
export const fetchFor = (target: Target, apiHeaders: Record<string, string | undefined>): typeof fetch => {
  const all = new Headers({ "content-type": "application/json", "user-agent": "evabus" })
  for (const [name, value] of Object.entries({ ...apiHeaders, ...target.headers })) {
    if (value !== undefined) all.set(name, value)
  }
  const headers = [...all]
  // A redirect would carry the key to another host. Without one, or a window, `fetch` does not copy the body.
  return (url, init) =>
    fetch(url, {
      method: "POST",
      body: init?.body,
      signal: init?.signal,
      headers,
      redirect: "error",
      window: null,
    }).then((response) => (response.ok || !response.body ? response : boundedError(response)))
}

/** How long a server may take to close a finished stream. Closing it at once would cost the kept-alive connection. */
const CLOSE_GRACE_MILLIS = 250

/**
 * Hands each server-sent event to `onEvent`, which returns true for the last one. The SDKs' own iterators cost several
 * promises for each event, and hide the pings that tell a slow model from a stalled one.
 */
// oxlint-disable-next-line typescript/no-unnecessary-type-parameters -- the caller states what its API sends
export const readEvents = async <A>(
  target: Target,
  response: Response,
  { onDelta }: ModelCall,
  onEvent: (event: A) => boolean | void,
): Promise<void> => {
  const reader: ReadableStreamDefaultReader<Uint8Array> | undefined = response.body?.getReader()
  if (!reader) return
  const close = (): void => void reader.cancel().catch(() => {})
  const decoder = new TextDecoder()
  let opening: string | undefined
  let events = 0
  let closing: NodeJS.Timeout | undefined
  const parser = Sse.makeParser((event) => {
    if (event._tag !== "Event" || event.data === "" || closing) return
    events++
    expectParsable("An event of the reply", event.data)
    if (event.data === "[DONE]" || onEvent(decodeJson<A>(event.data))) closing = setTimeout(close, CLOSE_GRACE_MILLIS)
  })
  try {
    for (let read = await reader.read(); !read.done; read = await reader.read()) {
      const text = decoder.decode(read.value, { stream: true })
      opening ??= text
      const before = events
      const tooLarge = parser.feed(text)
      if (tooLarge) throw tooLarge
      // A gateway sends comments while its model is still at work.
      if (events === before && !closing) onDelta("text", "")
    }
    parser.feed("\n\n")
  } catch (thrown) {
    close()
    // The parser's message quotes a piece of the event, which could be a piece of a key.
    if (!closing) throw thrown instanceof SyntaxError ? new Fault({ message: "The reply holds broken JSON." }) : thrown
  } finally {
    clearTimeout(closing)
  }
  if (events > 0 || !opening || response.headers.get("content-type")?.includes("event-stream")) return
  const body = parseObject(opening)
  if (body?.["error"]) throw new Fault(body)
  throw new EvaError({
    kind: "unsupported",
    message: `${target.id} did not answer with a stream. Check its provider's baseUrl and api.`,
  })
}

/** Usage from whichever counts the provider gave. */
export const usageOf = (counts: { readonly [Name in keyof Usage]?: number | null | undefined }): Usage => {
  const usage = { input: 0, output: 0 }
  for (const [name, count] of Object.entries(counts)) {
    if (typeof count === "number" && count > 0) Reflect.set(usage, name, Math.round(count))
  }
  return usage
}
