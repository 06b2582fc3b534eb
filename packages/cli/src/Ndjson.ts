import { isUtf8 } from "node:buffer"
import { EvaError, invalid, MAX_JSON_LINE_BYTES, parseSentJson, tooLarge } from "@evabus/core"

const NEWLINE = 0x0a

export interface Line<A> {
  /** From 1, blank lines included, as an editor counts. */
  readonly number: number
  readonly value: A
}

/** `error`, with the number of the line that caused it. */
export const atLine = (line: number, error: unknown): EvaError => {
  const cause = EvaError.from(error)
  return new EvaError({ ...cause.toJSON(), context: { ...cause.context, line } })
}

// It drops a byte order mark.
const decoder = new TextDecoder()

const notJson = (reason: string): string =>
  `It is not JSON: ${reason}. Each line must hold one whole value, as "jq -c" writes them.`

/** A line's value, or undefined if it is blank. */
const parse = (bytes: Uint8Array): unknown => {
  if (!isUtf8(bytes)) throw invalid("It is not UTF-8 text. Save the file as UTF-8.")
  const text = decoder.decode(bytes).trim()
  return text === "" ? undefined : parseSentJson(text, notJson)
}

/** Decides from its start whether a line that is too long is passed over, as if it were blank. */
type MaySkip = (start: string) => boolean

const START_BYTES = 512

async function* splitLines(source: AsyncIterable<Buffer>, maySkip: MaySkip): AsyncGenerator<Array<Buffer>> {
  // The pieces of an unfinished line. Joining them at each chunk would copy a long line hundreds of times.
  const pieces: Array<Buffer> = []
  let unfinishedBytes = 0
  let isSkipping = false
  const isSkipped = (bytes: number): boolean =>
    (isSkipping ||= bytes > MAX_JSON_LINE_BYTES && maySkip(Buffer.concat(pieces, START_BYTES).toString()))
  for await (const chunk of source) {
    const lines: Array<Buffer> = []
    let start = 0
    for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
      const last = chunk.subarray(start, end)
      if (isSkipped(unfinishedBytes + last.length)) lines.push(Buffer.alloc(0))
      else lines.push(pieces.length === 0 ? last : Buffer.concat([...pieces, last]))
      pieces.length = 0
      isSkipping = false
      start = end + 1
      unfinishedBytes = 0
    }
    pieces.push(chunk.subarray(start))
    unfinishedBytes += chunk.length - start
    yield lines
    if (isSkipped(unfinishedBytes)) pieces.length = 0
    // Handed on unfinished, to be refused without waiting for its end.
    else if (unfinishedBytes > MAX_JSON_LINE_BYTES) break
  }
  yield [Buffer.concat(pieces)]
}

/**
 * The lines of `source`, in groups as they arrive, so a slow pipe is not held back. At a bad line it yields all that
 * came before, and then throws an error with that `line` in its context.
 */
export async function* readNdjson<A>(
  source: AsyncIterable<Buffer>,
  convert: (value: unknown, line: number) => A,
  maySkip: MaySkip = () => false,
): AsyncGenerator<Array<Line<A>>> {
  let number = 0
  for await (const group of splitLines(source, maySkip)) {
    const lines: Array<Line<A>> = []
    try {
      for (const bytes of group) {
        number++
        if (bytes.length > MAX_JSON_LINE_BYTES) throw tooLarge("The line", MAX_JSON_LINE_BYTES)
        const value = parse(bytes)
        if (value !== undefined) lines.push({ number, value: convert(value, number) })
      }
    } catch (error) {
      yield lines
      throw atLine(number, error)
    }
    yield lines
  }
}
