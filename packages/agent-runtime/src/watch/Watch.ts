import { decodeJson, type Json } from "@evabus/core"
import { hash } from "node:crypto"
import type { Changes } from "./Changes.ts"

/** A value that differs from the last one. */
export interface Update {
  /** Absent where a `view` shows nothing. */
  readonly json: string | undefined
  /** The same for the same value, on any node. */
  readonly tag: string
}

/** What one look at the store found. */
export interface Reading {
  readonly json: string | undefined
  /** What to listen to from now on. */
  readonly subjects: ReadonlyArray<string>
  /** Whether there will be no later value. */
  readonly isLast?: boolean
  /** How long to leave the store alone after a read that was costly. */
  readonly pauseMillis?: number
}

const TAG_CHARACTERS = 22

/** One watcher's place. It holds no values, only whether there may be a new one, so a reader that has stopped costs nothing. */
export class Watch {
  /** True once it is closed, or has given its last value. */
  isOver = false
  /** That of the value which its reader has. */
  tag: string | undefined
  readonly #listen: Changes["Service"]["listen"]
  readonly #look: () => Promise<Reading>
  readonly #onClose: () => void
  readonly #listening = new Map<string, () => void>()
  #isStale = true
  #pause: NodeJS.Timeout | undefined
  #wake: (() => void) | undefined

  constructor(
    { listen }: Changes["Service"],
    source: { readonly subjects: ReadonlyArray<string>; readonly look: () => Promise<Reading> },
    tag: string | undefined,
    onClose: () => void,
  ) {
    this.#listen = listen
    this.#look = source.look
    this.tag = tag
    this.#onClose = onClose
    this.#listenTo(source.subjects)
  }

  /** Says that the value may have changed. */
  readonly touch = (): void => {
    this.#isStale = true
    if (!this.#pause) this.#wake?.()
  }

  /** Resolves with true when a `read` is due, and with false once the watch is over. */
  due(): Promise<boolean> {
    if (this.isOver || (this.#isStale && !this.#pause)) return Promise.resolve(!this.isOver)
    return new Promise((resolve) => (this.#wake = () => ((this.#wake = undefined), resolve(!this.isOver))))
  }

  /** The latest value, unless it is the one that was given last. It rejects with an `EvaError`. */
  async read(): Promise<Update | undefined> {
    this.#isStale = false
    const { json, subjects, isLast, pauseMillis } = await this.#look()
    if (this.isOver) return undefined
    this.#listenTo(subjects)
    if (isLast) this.close()
    else if (pauseMillis)
      this.#pause = setTimeout(() => ((this.#pause = undefined), this.#isStale && this.touch()), pauseMillis)
    const tag = json === undefined ? "" : hash("sha256", json, "base64url").slice(0, TAG_CHARACTERS)
    if (tag === this.tag) return undefined
    this.tag = tag
    return { json, tag }
  }

  /** Waits for the next value, and gives it alone in a list. The list is empty once the watch is over. */
  async next(): Promise<[] | [Json | undefined]> {
    while (await this.due()) {
      const update = await this.read()
      if (update) return [update.json === undefined ? undefined : decodeJson(update.json)]
    }
    return []
  }

  readonly close = (): void => {
    this.isOver = true
    this.#listenTo([])
    clearTimeout(this.#pause)
    this.#onClose()
    this.#wake?.()
  }

  #listenTo(subjects: ReadonlyArray<string>): void {
    for (const subject of subjects) {
      if (this.#listening.has(subject)) continue
      this.#listening.set(subject, this.#listen(subject, this.touch))
      // It may have changed between the read and now.
      this.#isStale = true
    }
    if (this.#listening.size === subjects.length) return
    for (const [subject, stop] of this.#listening) {
      if (subjects.includes(subject)) continue
      stop()
      this.#listening.delete(subject)
    }
  }
}
