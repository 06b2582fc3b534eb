import type { Work } from "../run/Work.ts"

/** Smooth enough to watch, and it bounds the commits and the disk that a slow stream costs. */
const MIN_INTERVAL_MILLIS = 30

/** Stores a streaming reply. Its first words go out at once, and deltas that arrive together are stored as one. */
export class Deltas {
  readonly #work: Work
  #kind: "text" | "reasoning" = "text"
  #text = ""
  #flushedAt = -Infinity
  #cancel: (() => void) | undefined

  constructor(work: Work) {
    this.#work = work
  }

  add(kind: "text" | "reasoning", text: string): void {
    // A user's model may pass on a chunk that has no text.
    if (typeof text !== "string" || text === "") return
    if (kind !== this.#kind) this.flush()
    this.#kind = kind
    this.#text += text
    if (this.#cancel) return
    const { executor } = this.#work.live
    const wait = MIN_INTERVAL_MILLIS - Math.max(0, executor.now() - this.#flushedAt)
    if (wait > 0) this.#cancel = executor.after(wait, () => this.flush())
    else {
      const immediate = setImmediate(() => this.flush())
      this.#cancel = () => clearImmediate(immediate)
    }
  }

  flush(): void {
    this.#cancel?.()
    this.#cancel = undefined
    if (this.#text === "") return
    const fact = {
      type: this.#kind === "text" ? "model.delta" : "reasoning.delta",
      data: { text: this.#text },
    } as const
    this.#text = ""
    this.#flushedAt = this.#work.live.executor.now()
    this.#work.report({ _tag: "Progress", fact })
  }
}
