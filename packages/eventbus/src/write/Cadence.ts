import * as Context from "effect/Context"

/** How long writes that nobody waits for may wait for company. A simulation sets 0, to keep real time out of it. */
export const LullMillis: Context.Reference<number> = Context.Reference("evabus/LullMillis", { defaultValue: () => 2 })

/**
 * Decides when the next commit begins. If someone waits for it, that is at the end of this turn of the event loop, once
 * every ready socket has added its share. A handler's bare acknowledgement or state can instead ride with whatever
 * comes next, so that a key whose handler awaits does not pay an fsync for each event.
 */
export class Cadence {
  readonly #lullMillis: number
  readonly #commit: (ended: () => void) => void
  #isDue = false
  #isBusy = false
  #lull: NodeJS.Timeout | undefined

  constructor(lullMillis: number, commit: (ended: () => void) => void) {
    this.#lullMillis = lullMillis
    this.#commit = commit
  }

  readonly now = (): void => {
    if (this.#isDue) return
    this.#isDue = true
    clearTimeout(this.#lull)
    this.#lull = undefined
    if (!this.#isBusy) setImmediate(this.#begin)
  }

  soon(): void {
    if (this.#lullMillis === 0) this.now()
    else if (!this.#isDue) this.#lull ??= setTimeout(this.now, this.#lullMillis)
  }

  readonly #begin = (): void => {
    this.#isDue = false
    this.#isBusy = true
    this.#commit(this.#end)
  }

  readonly #end = (): void => {
    this.#isBusy = false
    if (this.#isDue) setImmediate(this.#begin)
  }
}
