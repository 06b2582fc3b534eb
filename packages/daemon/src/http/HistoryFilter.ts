const [QUOTE, BACKSLASH, OPEN_OBJECT, CLOSE_OBJECT, OPEN_ARRAY, CLOSE_ARRAY] = Buffer.from(`"\\{}[]`)

const MESSAGES = "messages"
/** The levels of the body, its `messages` and one message. */
const [IN_BODY, IN_LIST, IN_MESSAGE] = [1, 2, 3]

/**
 * Shortens the JSON that `useChat` posts, as it arrives. That holds every earlier message, with its files, though only
 * their IDs and roles are read. So all arrays and objects inside those messages are emptied, and the last stays whole.
 */
export class HistoryFilter {
  readonly #maxBytes: number
  /** The body so far with every message emptied, and where the latest message is in that. */
  readonly #short: Array<Buffer> = []
  #shortBytes = 0
  #start = 0
  #end = 0
  /** The whole of the latest message. One that is too large is dropped, since another may still follow it. */
  #latest: Array<Uint8Array> | undefined = []
  #latestBytes = 0
  #depth = 0
  #isInString = false
  #isEscaped = false
  #isInMessages = false
  /** The start of the last string directly in the body. Before an array, that is its key. */
  #key = ""

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes
  }

  /** The bytes that it holds. */
  get size(): number {
    return this.#shortBytes + this.#latestBytes
  }

  add(chunk: Uint8Array): void {
    const short = Buffer.allocUnsafe(chunk.length)
    let length = 0
    // The part of the chunk that belongs to the latest message.
    let [from, to] = [0, this.#isInMessages && this.#depth >= IN_MESSAGE ? chunk.length : 0]
    for (let at = 0; at < chunk.length; at++) {
      const byte = chunk[at]!
      const before = this.#depth
      this.#read(byte)
      const depth = this.#depth
      if (this.#isInMessages && before === IN_LIST && depth === IN_MESSAGE) {
        ;[from, to] = [at, chunk.length]
        ;[this.#start, this.#latest, this.#latestBytes] = [this.#shortBytes + length, [], 0]
      }
      if (!this.#isInMessages || before <= IN_MESSAGE || depth <= IN_MESSAGE) short[length++] = byte
      if (this.#isInMessages && before === IN_MESSAGE && depth === IN_LIST)
        [to, this.#end] = [at + 1, this.#shortBytes + length]
    }
    if (length > 0) this.#short.push(Buffer.from(short.subarray(0, length)))
    this.#shortBytes += length
    if (this.#latest && to > from) {
      this.#latest.push(chunk.subarray(from, to))
      this.#latestBytes += to - from
    }
    if (this.size > this.#maxBytes) [this.#latest, this.#latestBytes] = [undefined, 0]
  }

  /** The body without the earlier messages' parts, or undefined if even that is too large. */
  finish(): Buffer<ArrayBuffer> | undefined {
    if (!this.#latest) return undefined
    const short = Buffer.concat(this.#short)
    // A body that ends inside a message stays as invalid as it was.
    const rest = this.#end < this.#start ? [] : [short.subarray(this.#end)]
    return Buffer.concat([short.subarray(0, this.#start), ...this.#latest, ...rest])
  }

  #read(byte: number): void {
    if (this.#isInString) {
      this.#isInString = this.#isEscaped || byte !== QUOTE
      this.#isEscaped = !this.#isEscaped && byte === BACKSLASH
      if (this.#depth === IN_BODY && this.#isInString && this.#key.length <= MESSAGES.length)
        this.#key += String.fromCodePoint(byte)
    } else if (byte === QUOTE) {
      this.#isInString = true
      this.#key = ""
    } else if (byte === OPEN_OBJECT || byte === OPEN_ARRAY) {
      if (this.#depth++ === IN_BODY) this.#isInMessages = byte === OPEN_ARRAY && this.#key === MESSAGES
    } else if (byte === CLOSE_OBJECT || byte === CLOSE_ARRAY) this.#depth--
  }
}
