import { isEvaError } from "@evabus/core"

const FIRST_DELAY_MILLIS = 25
const MAX_DELAY_MILLIS = 1000

/** A request that stayed open this long had reached the daemon, so its end begins a new spell of trouble. */
export const SETTLED_MILLIS = 1000

/** Resolves after `millis`, or at once when `signal` aborts. */
export const sleep = (millis: number, signal?: AbortSignal): Promise<void> =>
  new Promise((resolve) => {
    const wake = (): void => {
      clearTimeout(timer)
      signal?.removeEventListener("abort", wake)
      resolve()
    }
    const timer = setTimeout(wake, signal?.aborted ? 0 : millis)
    signal?.addEventListener("abort", wake)
  })

/** Paces the tries of one operation, and ends them once it has failed for `budgetMillis` on end. */
export class Backoff {
  readonly #budgetMillis: number
  #deadline: number | undefined
  #delayMillis = FIRST_DELAY_MILLIS

  constructor(budgetMillis: number) {
    this.#budgetMillis = budgetMillis
  }

  /** Waits until the next try is due, and for as long as `error` asks. Throws `error` if there is to be none. */
  async after(error: unknown, signal?: AbortSignal): Promise<void> {
    const now = performance.now()
    this.#deadline ??= now + this.#budgetMillis
    if (!isEvaError(error) || !error.retryable || now >= this.#deadline) throw error
    const asked = Number(error.context?.["retryAfterMs"]) || 0
    if (now + asked > this.#deadline) throw error
    await sleep(Math.min(asked + this.#delayMillis * (0.5 + Math.random() / 2), this.#deadline - now), signal)
    this.#delayMillis = Math.min(this.#delayMillis * 2, MAX_DELAY_MILLIS)
  }

  reset(): void {
    this.#deadline = undefined
    this.#delayMillis = FIRST_DELAY_MILLIS
  }
}
