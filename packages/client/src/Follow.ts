import type { Failure } from "@evabus/api"
import { AFTER_HEADER, HEARTBEAT_MILLIS } from "@evabus/api/wire"
import { decodeJson, EvaError } from "@evabus/core"
import { Backoff, SETTLED_MILLIS } from "./Backoff.ts"
import { broken, type Connection, foreign } from "./Transport.ts"

/** A stream that misses this many milliseconds of heartbeats is taken for dead. */
const SILENCE_MILLIS = 3 * HEARTBEAT_MILLIS

/** How long a stream that is about to end is still read after its consumer has left. */
const LINGER_MILLIS = 250

type Reader = ReadableStreamDefaultReader<Uint8Array>

export interface Source<Item> {
  /** Asks for the stream, from the given `seq` once one is known. */
  readonly open: (after: number | undefined, signal: AbortSignal) => Promise<Response>
  readonly follow: boolean
  /** Whether the daemon may end a following stream after this item. It is then asked for the rest at once. */
  readonly endsAfter?: (item: Item) => boolean
  /** Its reason is what the iteration throws. */
  readonly signal: AbortSignal
}

/** Aborts `line` unless `step` settles in time. The clock runs only here, so a slow consumer is never cut off. */
export const unlessSilent = <A>(line: AbortController, step: Promise<A>): Promise<A> => {
  const timer = setTimeout(() => line.abort(new Error(`silent for ${SILENCE_MILLIS} ms`)), SILENCE_MILLIS)
  return step.finally(() => clearTimeout(timer))
}

/** Reads a response to its end, which keeps its connection fit for another request, unless that takes too long. */
const linger = async (reader: Reader, line: AbortController): Promise<void> => {
  const timer = setTimeout(() => line.abort(), LINGER_MILLIS)
  try {
    while (!(await reader.read()).done);
  } catch {
    // Nobody is left to tell.
  }
  clearTimeout(timer)
}

/** The whole lines of a body, as many at a time as have arrived. */
export async function* linesOf(reader: Reader, line: AbortController): AsyncGenerator<Array<string>> {
  // A `fetch` that the user supplied may not pass the abort on to its body.
  line.signal.addEventListener("abort", () => void reader.cancel().catch(() => {}))
  const decoder = new TextDecoder()
  let rest = ""
  for (;;) {
    const { done, value } = await unlessSilent(line, reader.read())
    line.signal.throwIfAborted()
    if (done && rest !== "") throw new Error("the stream ended inside a line")
    if (done) return
    const lines = decoder.decode(value, { stream: true }).split("\n")
    lines[0] = rest + lines[0]!
    rest = lines.pop()!
    yield lines
  }
}

/** The `seq` that a stream starts after. */
export const startOf = ({ headers, body }: Response, connection: Connection): number => {
  if (body === null || !headers.has(AFTER_HEADER)) throw foreign(connection, `no ${AFTER_HEADER} header`)
  return Number(headers.get(AFTER_HEADER))
}

/** The items of an NDJSON stream, each once and in order, across any number of broken connections. */
export async function* resume<Item extends { readonly seq: number }>(
  connection: Connection,
  { open, follow, endsAfter, signal }: Source<Item>,
): AsyncGenerator<Item> {
  const backoff = new Backoff(connection.retryMillis)
  let after: number | undefined
  for (;;) {
    signal.throwIfAborted()
    const line = new AbortController()
    const hangUp = (): void => line.abort()
    signal.addEventListener("abort", hangUp)
    let opened = Infinity
    let reader: Reader | undefined
    let last: Item | undefined
    try {
      const response = await unlessSilent(line, open(after, line.signal))
      after = startOf(response, connection)
      opened = performance.now()
      reader = response.body!.getReader()
      for await (const lines of linesOf(reader, line)) {
        for (const text of lines) {
          if (text === "") continue
          const item = decodeJson<Item | Failure>(text)
          if (!("seq" in item)) throw new EvaError(item.error)
          after = item.seq
          last = item
          backoff.reset()
          yield item
          signal.throwIfAborted()
        }
      }
      if (!follow) return
      if (!last || !endsAfter?.(last)) throw new Error("the stream ended")
    } catch (thrown) {
      signal.throwIfAborted()
      if (performance.now() - opened >= SETTLED_MILLIS) backoff.reset()
      await backoff.after(broken(connection, thrown), signal)
    } finally {
      signal.removeEventListener("abort", hangUp)
      if (reader && endsAfter) void linger(reader, line)
      else hangUp()
    }
  }
}
