import { EvaError } from "@evabus/core"
import * as Effect from "effect/Effect"

const MAX_WAIT_MILLIS = 10_000
const RETRY_AFTER_MILLIS = 1000

/** The error for a request that was not acted on, for lack of memory. */
export const busy = (reason: string): EvaError =>
  new EvaError({
    kind: "resource_exhausted",
    message: `${reason} Nothing was done: send it again.`,
    context: { retryAfterMs: RETRY_AFTER_MILLIS },
  })

const giveUp = Effect.andThen(Effect.sleep(MAX_WAIT_MILLIS), () =>
  busy("The daemon holds as many large requests as it has memory for."),
)

/**
 * Bytes of memory that requests share, granted in the order of asking. One request at a time may pass the limit: one
 * that is alone, or one that holds some already, since requests that each held a part would wait for each other.
 */
export class Budget {
  readonly #limit: number
  readonly #held = new Map<object, number>()
  readonly #waiting = new Map<object, { readonly bytes: number; readonly grant: () => void }>()
  #used = 0
  #pastLimit: object | undefined

  constructor(limitBytes: number) {
    this.#limit = limitBytes
  }

  /** Raises what `request` holds to `bytes`. Gives nothing if that is done, and otherwise the wait for it. */
  hold(request: object, bytes: number): Effect.Effect<void, EvaError> | undefined {
    if (this.#take(request, bytes, this.#waiting.size === 0)) return undefined
    const granted = Effect.callback<void>((resume) => {
      // A grant must not run the request inside the loop that grants.
      this.#waiting.set(request, { bytes, grant: () => queueMicrotask(() => resume(Effect.void)) })
      this.#grant()
    })
    return Effect.raceFirst(granted, giveUp)
  }

  /** Gives back what `request` holds, and its place among those who wait. */
  release(request: object): void {
    const bytes = this.#held.get(request)
    if (!this.#waiting.delete(request) && bytes === undefined) return
    this.#held.delete(request)
    this.#used -= bytes ?? 0
    if (this.#pastLimit === request) this.#pastLimit = undefined
    this.#grant()
  }

  /** Whether `request` is free to go on, and holds memory that others wait for. */
  keepsOthersWaiting(request: object): boolean {
    return this.#waiting.size > 0 && this.#held.has(request) && !this.#waiting.has(request)
  }

  #take(request: object, bytes: number, isNext: boolean): boolean {
    const held = this.#held.get(request) ?? 0
    if (bytes <= held) return true
    if (!isNext || this.#used + bytes - held > this.#limit) {
      if ((this.#pastLimit ?? request) !== request || (held === 0 && this.#used > 0)) return false
      this.#pastLimit = request
    }
    this.#held.set(request, bytes)
    this.#used += bytes - held
    return true
  }

  #grant(): void {
    let isNext = true
    for (const [request, { bytes, grant }] of this.#waiting) {
      if (this.#take(request, bytes, isNext)) {
        this.#waiting.delete(request)
        grant()
      } else isNext = false
    }
  }
}
