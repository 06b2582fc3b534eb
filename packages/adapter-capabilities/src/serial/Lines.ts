/** A whole line, one that may lack its start, or undefined for one that is too long. */
export type Line = string | { readonly partial: string } | undefined

/** Cuts bytes into lines, holding at most one line of `maxBytes`. */
export class Lines {
  readonly #delimiter: Buffer
  readonly #maxBytes: number
  #rest = Buffer.alloc(0)
  #skipping = false
  #mayLackStart = false

  constructor(delimiter: string, maxBytes: number) {
    this.#delimiter = Buffer.from(delimiter)
    this.#maxBytes = maxBytes
  }

  /** What has come since the last delimiter. */
  get unfinished(): string {
    return this.#skipping ? "" : this.#rest.toString()
  }

  /** Says that reading began in the middle of a line, or may have. */
  distrustFirst(): void {
    this.#mayLackStart = true
  }

  /** The lines that `chunk` completes, less blank ones. One that is too long is given once, as undefined. */
  add(chunk: Buffer): Array<Line> {
    const lines: Array<Line> = []
    let bytes = Buffer.concat([this.#rest, chunk])
    for (let end; (end = bytes.indexOf(this.#delimiter)) >= 0; bytes = bytes.subarray(end + this.#delimiter.length)) {
      if (this.#skipping) this.#skipping = false
      else lines.push(end > this.#maxBytes ? undefined : bytes.toString("utf8", 0, end).replace(/^\uFEFF|\r$/gu, ""))
    }
    if (bytes.length >= this.#maxBytes + this.#delimiter.length) {
      if (!this.#skipping) lines.push(undefined)
      this.#skipping = true
      // The end may be the start of a delimiter.
      bytes = bytes.subarray(-this.#delimiter.length)
    }
    this.#rest = bytes
    if (this.#mayLackStart && lines.length > 0) {
      const [first] = lines
      if (first && typeof first === "string") lines[0] = { partial: first }
      this.#mayLackStart = false
    }
    return lines.filter((line) => line !== "")
  }
}
