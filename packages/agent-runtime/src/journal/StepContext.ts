import type { StepContext } from "../define/Actor.ts"

/**
 * Works out a field only when it is read: most steps use neither, and each costs more than the rest of a step.
 * The getters are shared, because V8 keeps an object literal's getters, and all that they reach, until a full collection.
 */
export class LazyStepContext implements StepContext {
  /** They are the object's own, so that `{ ...step }` has them. */
  static readonly #fields: PropertyDescriptorMap = {
    idempotencyKey: {
      enumerable: true,
      get(this: LazyStepContext) {
        return this.#idempotencyKey()
      },
    },
    signal: {
      enumerable: true,
      get(this: LazyStepContext) {
        return this.#signal()
      },
    },
  }

  declare readonly idempotencyKey: string
  declare readonly signal: AbortSignal
  readonly #idempotencyKey: () => string
  readonly #signal: () => AbortSignal

  constructor(idempotencyKey: () => string, signal: () => AbortSignal) {
    this.#idempotencyKey = idempotencyKey
    this.#signal = signal
    Object.defineProperties(this, LazyStepContext.#fields)
  }
}
