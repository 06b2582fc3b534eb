import { EvaError, tooLarge } from "../error/EvaError.ts"
import { MAX_JSON_LINE_BYTES, MAX_PARSED_JSON_BYTES } from "../Limits.ts"

// `JSON.parse` turns 16 MB of `{},` into 350 MB. These are about what V8 spends on each part, beside the text itself.
const VALUE_BYTES = 12
const CONTAINER_BYTES = 64
/** A field that gives its object a layout that no earlier object had. Objects with the same fields share a layout. */
const NEW_FIELD_BYTES = 128
/** A field named by a number, for which V8 makes an array with gaps. */
const INDEX_BYTES = 256
const MAX_SHARED_LAYOUTS = 1024
const MAX_SHARED_FIELDS = 127

/** No JSON of this length reaches the limit, even if no layout is shared. */
const SHORT_CHARACTERS = MAX_PARSED_JSON_BYTES / 64

const [QUOTE, COMMA, ZERO, NINE, COLON, BACKSLASH] = [0x22, 0x2c, 0x30, 0x39, 0x3a, 0x5c]
const [OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = [0x5b, 0x5d, 0x7b, 0x7d]

/** Where the string that opens at `start` ends: at the next quote that follows an even number of backslashes. */
export const endOfString = (text: string, start: number): number => {
  for (let end = text.indexOf('"', start + 1); end !== -1; end = text.indexOf('"', end + 1)) {
    let backslashes = 0
    while (text.charCodeAt(end - backslashes - 1) === BACKSLASH) backslashes++
    if (backslashes % 2 === 0) return end
  }
  return text.length
}

/** A sequence of field names, and the longer sequences that begin with it. */
interface Layout {
  readonly fields: number
  readonly next: Map<string, Layout>
}

/** The most memory that `text` may take once parsed. Text past 16 MiB needs a raised limit, and gets more in proportion. */
export const maxParsedBytes = (text: string): number =>
  Math.ceil(MAX_PARSED_JSON_BYTES * Math.max(1, text.length / MAX_JSON_LINE_BYTES))

/** How deep `text` is nested, and about how much memory it would take once parsed. It stops counting past `maxBytes`. */
export const measureJson = (text: string, maxBytes: number): { readonly bytes: number; readonly depth: number } => {
  const empty: Layout | undefined = text.length > SHORT_CHARACTERS ? { fields: 0, next: new Map() } : undefined
  const open: Array<Layout | undefined> = []
  let [bytes, depth, layouts, start, end] = [0, 0, 0, -1, -1]
  for (let at = 0; at < text.length && bytes <= maxBytes; at++) {
    const code = text.charCodeAt(at)
    if (code === QUOTE) {
      start = at + 1
      at = end = endOfString(text, at)
    } else if (code === COMMA) bytes += VALUE_BYTES
    else if (code === CLOSE_ARRAY || code === CLOSE_OBJECT) open.pop()
    else if (code === OPEN_ARRAY || code === OPEN_OBJECT) {
      bytes += CONTAINER_BYTES
      depth = Math.max(depth, open.push(empty))
    } else if (code === COLON && start !== -1) {
      const first = text.charCodeAt(start)
      const layout = open.at(-1)
      // An escape can spell a digit.
      if ((first >= ZERO && first <= NINE) || first === BACKSLASH) bytes += INDEX_BYTES
      else if (!layout) bytes += NEW_FIELD_BYTES
      else {
        const name = text.slice(start, end)
        let next = layout.next.get(name)
        if (!next) bytes += NEW_FIELD_BYTES
        if (!next && layout.fields < MAX_SHARED_FIELDS && layouts++ < MAX_SHARED_LAYOUTS)
          layout.next.set(name, (next = { fields: layout.fields + 1, next: new Map() }))
        open[open.length - 1] = next
      }
      start = -1
    }
  }
  return { bytes, depth }
}

/** The error for input that is short enough, but would take too much memory once parsed: 413 over HTTP. */
export const tooManyValues = (what: string, maxBytes: number): EvaError =>
  new EvaError({
    kind: "invalid_argument",
    message: `${what} has too many values: parsed, it would pass the limit of ${maxBytes} bytes of memory. Send less at a time.`,
    context: { tooLarge: true, maxParsedBytes: maxBytes },
  })

/** Throws for JSON that would take too much memory once parsed. Call it before a library parses outside text. */
export const expectParsable = (what: string, text: string): void => {
  if (text.length <= SHORT_CHARACTERS) return
  const maxBytes = maxParsedBytes(text)
  if (measureJson(text, maxBytes).bytes > maxBytes) throw tooManyValues(what, maxBytes)
}

/** {@link expectParsable} for lines of JSON that arrive in pieces. Give it each piece as Latin-1, before the parser gets it. */
export const makeLineCheck = (what: string): ((piece: string) => void) => {
  let line = ""
  return (piece) => {
    for (const [index, part] of piece.split("\n").entries()) {
      if (index > 0) expectParsable(what, line)
      line = index > 0 ? part : line + part
      if (line.length > MAX_JSON_LINE_BYTES) throw tooLarge(what, MAX_JSON_LINE_BYTES)
    }
  }
}
