import { SetMap } from "@evabus/core"
import type { Entry, Participant } from "@evabus/eventbus"
import { type Condition, shapeIn, Shapes, tokenOf } from "./Conditions.ts"

/** Tells code in memory of the new events that it waits for. */
export class Watchers implements Participant {
  readonly #listeners = new SetMap<string, (entry: Entry) => void>()
  readonly #shapes = new Shapes()

  /** `listener` is called while a commit is being announced, so it must not call user code. Gives the function that stops it. */
  watch(condition: Condition, listener: (entry: Entry) => void): () => void {
    const token = tokenOf(condition)
    if (!this.#listeners.has(token)) this.#shapes.add(shapeIn(token))
    const stop = this.#listeners.add(token, listener)
    return () => {
      if (!this.#listeners.has(token)) return
      stop()
      if (!this.#listeners.has(token)) this.#shapes.remove(shapeIn(token))
    }
  }

  afterCommit(entries: ReadonlyArray<Entry>): void {
    if (this.#listeners.size === 0) return
    for (const entry of entries) {
      for (const token of this.#shapes.tokensOf(entry)) this.#listeners.get(token)?.forEach((each) => each(entry))
    }
  }
}
