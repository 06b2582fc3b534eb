/**
 * Work that is under way, such as runs. In a plain `Set` or `Map`, ended work would stay in memory until V8's next full
 * collection, because V8 keeps the tables that a long-lived collection has outgrown. Here those hold only empty slots.
 */
export class UnderWay<Work> {
  readonly #slots = new Map<unknown, { work: Work | undefined }>()

  /** Gives the function that takes `work` out again. `key` must be small, and is needed only for `get`. */
  add(work: Work, key: unknown = {}): () => void {
    const slot: { work: Work | undefined } = { work }
    this.#slots.set(key, slot)
    return () => {
      slot.work = undefined
      if (this.#slots.get(key) === slot) this.#slots.delete(key)
    }
  }

  get(key: unknown): Work | undefined {
    return this.#slots.get(key)?.work
  }

  forEach(visit: (work: Work) => unknown): void {
    for (const { work } of this.#slots.values()) visit(work!)
  }
}
