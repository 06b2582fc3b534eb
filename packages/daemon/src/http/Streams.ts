import { AFTER_HEADER, HEARTBEAT_MILLIS } from "@evabus/api"
import { type ErrorJson, type EvaError, spellOut } from "@evabus/core"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Response from "effect/http/HttpServerResponse"
import * as Stream from "effect/Stream"
import type { Call } from "./Router.ts"

/** How long a failed stream's last line has to leave before the connection is cut. */
const LAST_LINE_MILLIS = 25

// JSON lets these stand, but line readers split on some and terminals obey others.
const unsafe = /[\u007f-\u009f\u2028\u2029]/gu

const safe = (json: string): string => json.replace(unsafe, spellOut)
const oneLine = (value: unknown): string => safe(JSON.stringify(value))

interface Item {
  readonly seq: number
}

interface Format {
  readonly contentType: string
  readonly heartbeat: string
  opening(after: number): string
  item(item: Item): string
  /** For JSON that has no place in the log. */
  line(json: string): string
  failure(error: ErrorJson): string
}

const ndjson: Format = {
  contentType: "application/x-ndjson",
  heartbeat: "\n",
  opening: () => "\n",
  item: (item) => `${oneLine(item)}\n`,
  line: (json) => `${safe(json)}\n`,
  failure: (error) => `${oneLine({ error })}\n`,
}

const sse: Format = {
  contentType: "text/event-stream",
  heartbeat: ":\n\n",
  // An ID with no data fires no event, but is what an EventSource resumes from.
  opening: (after) => `id: ${after}\n\n`,
  item: (item) => `id: ${item.seq}\ndata: ${oneLine(item)}\n\n`,
  line: (json) => `data: ${safe(json)}\n\n`,
  failure: (error) => `event: error\ndata: ${oneLine({ error })}\n\n`,
}

type Texts = Stream.Stream<string, EvaError>

/**
 * Adds a heartbeat to each silence, and fails with `cutOff`. `Stream.merge` would pass every text through a queue, which
 * puts it, and the end of the response, each in a later turn of the event loop and a packet of its own.
 */
const watched = (texts: Texts, heartbeat: string, cutOff: Effect.Effect<never, EvaError>): Texts =>
  Stream.transformPull(texts, (pull, scope) => {
    const start = Effect.forkIn(scope, { startImmediately: true })
    const silence = Effect.as(Effect.sleep(HEARTBEAT_MILLIS), [heartbeat] as const)
    // A read outlasts the heartbeats that come before it, since one that is interrupted could lose what it has read.
    let reading: Fiber.Fiber<Effect.Success<typeof pull>, Effect.Error<typeof pull>> | undefined
    return Effect.map(start(cutOff), (cut) =>
      Effect.gen(function* () {
        reading ??= yield* start(pull)
        const read = Effect.tap(Fiber.join(reading), () => Effect.sync(() => (reading = undefined)))
        return yield* Effect.raceAllFirst([Fiber.join(cut), read, silence])
      }),
    )
  })

interface Feed {
  readonly stream: Stream.Stream<Item, EvaError>
  readonly after: number
  /** Whether it may have nothing to send for a while. Servers hold headers back until the first write. */
  readonly mayIdle: boolean
  /** Fails when the stream must end. */
  readonly cutOff: Effect.Effect<never, EvaError>
}

type Asked = Pick<Call<never>, "request" | "shown">

const formatOf = ({ request }: Asked): Format =>
  request.headers["accept"]?.toLowerCase().includes(sse.contentType) ? sse : ndjson

/** A reader that only has to ask again is not cut off, since servers log each response that fails. */
const isRoutine = ({ kind, retryable }: EvaError): boolean => kind === "unauthenticated" && retryable

const respond = (
  { shown }: Asked,
  format: Pick<Format, "contentType" | "heartbeat" | "failure">,
  texts: Texts,
  opening: ReadonlyArray<string>,
  cutOff: Feed["cutOff"],
  headers?: Record<string, string>,
): Response.HttpServerResponse => {
  const body = watched(texts, format.heartbeat, cutOff).pipe(
    Stream.prepend(opening),
    // The line says why, and the cut tells even a reader that knows nothing of that line.
    Stream.catch((error) =>
      Stream.concat(
        Stream.succeed(format.failure(shown(error))),
        isRoutine(error) ? Stream.empty : Stream.fromEffect(Effect.delay(Effect.fail(error), LAST_LINE_MILLIS)),
      ),
    ),
    Stream.encodeText,
  )
  return Response.stream(body, { contentType: format.contentType, headers: { ...headers, "x-accel-buffering": "no" } })
}

/** Sends `stream` as fast as it is read, as NDJSON or, where the request accepts it, as server-sent events. */
export const streamResponse = (call: Asked, { stream, after, mayIdle, cutOff }: Feed): Response.HttpServerResponse => {
  const format = formatOf(call)
  // A page of the log is one write, so a reader that has stopped holds those bytes and none of the events.
  const texts = Stream.mapArray(stream, (items) => [items.reduce((text, item) => text + format.item(item), "")])
  return respond(call, format, texts, mayIdle ? [format.opening(after)] : [], cutOff, { [AFTER_HEADER]: String(after) })
}

/** `streamResponse` for lines of JSON that have no `seq` to resume from. */
export const linesResponse = (call: Asked, lines: Texts, cutOff: Feed["cutOff"]): Response.HttpServerResponse => {
  const format = formatOf(call)
  const texts = Stream.mapArray(lines, (all) => [all.reduce((text, json) => text + format.line(json), "")])
  return respond(call, format, texts, [format.heartbeat], cutOff)
}

const uiMessages = {
  ...sse,
  // `useChat` resumes by itself only after a connection that was cut with no error in it.
  failure: ({ retryable, message }: ErrorJson): string =>
    retryable ? sse.heartbeat : sse.line(JSON.stringify({ type: "error", errorText: message })),
}

/** `streamResponse` for the AI SDK's UI message stream. */
export const chunksResponse = (
  call: Asked,
  chunks: Stream.Stream<object, EvaError>,
  cutOff: Feed["cutOff"],
): Response.HttpServerResponse => {
  const texts = Stream.mapArray(chunks, (all) => [all.map((chunk) => sse.line(JSON.stringify(chunk))).join("")])
  const whole = Stream.concat(texts, Stream.succeed(sse.line("[DONE]")))
  return respond(call, uiMessages, whole, [sse.heartbeat], cutOff, { "x-vercel-ai-ui-message-stream": "v1" })
}
