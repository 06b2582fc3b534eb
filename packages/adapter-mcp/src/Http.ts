import { readAtMost } from "@evabus/agent-runtime"
import { expectParsable, isEvaError, MAX_JSON_LINE_BYTES, tooLarge } from "@evabus/core"
import { type FetchLike, isJSONRPCRequest, StreamableHTTPClientTransport } from "@modelcontextprotocol/client"
import * as Sse from "effect/encoding/Sse"

const MESSAGE = "The server's message"

const checkingEvents = (): TransformStream<Uint8Array, Uint8Array> => {
  const decoder = new TextDecoder()
  const parser = Sse.makeParser((event) => event._tag === "Event" && expectParsable(MESSAGE, event.data), {
    maxEventSize: MAX_JSON_LINE_BYTES,
  })
  return new TransformStream({
    transform(chunk, controller) {
      if (parser.feed(decoder.decode(chunk, { stream: true }))) throw tooLarge(MESSAGE, MAX_JSON_LINE_BYTES)
      controller.enqueue(chunk)
    },
  })
}

const checkingWhole = async function* (body: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  try {
    const bytes = await readAtMost(MESSAGE, body, MAX_JSON_LINE_BYTES)
    expectParsable(MESSAGE, bytes.toString("latin1"))
    yield bytes
  } catch (error) {
    // An `EvaError` from a `fetch` would say that the call never ran.
    throw isEvaError(error) ? new Error(error.message) : error
  }
}

/** A `fetch` whose bodies fail at a message that is too large. The SDK reads and parses any that it is given. */
export const bounded =
  (send: FetchLike = fetch): FetchLike =>
  async (url, init) => {
    const response = await send(url, init)
    const { body, headers } = response
    if (!body) return response
    const isStream = response.ok && /^\s*text\/event-stream/iu.test(headers.get("content-type") ?? "")
    return new Response(
      isStream ? body.pipeThrough(checkingEvents()) : ReadableStream.from(checkingWhole(body)),
      response,
    )
  }

/** The code of the error that stands for an answer which will never come. No server sends it. */
export const STREAM_LOST = -39_001

type Send = StreamableHTTPClientTransport["send"]

/** Fails a request whose stream has ended for good. The SDK alone would wait for its timeout. */
export class HttpTransport extends StreamableHTTPClientTransport {
  override send(...[message, options]: Parameters<Send>): Promise<void> {
    if (Array.isArray(message) || !isJSONRPCRequest(message)) return super.send(message, options)
    const error = { code: STREAM_LOST, message: "The connection was lost." }
    // If the answer did come, the client has forgotten the ID and ignores this.
    const onRequestStreamEnd = (): void => this.onmessage?.({ jsonrpc: "2.0", id: message.id, error })
    return super.send(message, { onRequestStreamEnd, ...options })
  }
}
