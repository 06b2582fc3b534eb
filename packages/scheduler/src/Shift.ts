import type { Workplace } from "./delivery/Attempt.ts"
import type { Subscriber } from "./Subscriber.ts"

/** One subscriber's time at a subscription. An attempt stays with the shift that it began in, and so with its code. */
export class Shift implements Workplace {
  readonly host: Workplace["host"]
  readonly mailboxes: Workplace["mailboxes"]
  readonly loops: Workplace["loops"]
  readonly isolation: Workplace["isolation"]
  readonly places: Workplace["places"]
  readonly subscriber: Subscriber
  running = 0

  readonly #place: Workplace
  #over: PromiseWithResolvers<void> | undefined

  constructor(place: Workplace) {
    this.#place = place
    this.host = place.host
    this.mailboxes = place.mailboxes
    this.loops = place.loops
    this.isolation = place.isolation
    this.places = place.places
    this.subscriber = place.subscriber
  }

  isDraining(key: string): boolean {
    return this.#place.isDraining(key)
  }

  wake(): void {
    this.#place.wake()
  }

  onEnd(): void {
    this.#place.onEnd()
    if (--this.running === 0) this.#over?.resolve()
  }

  /** For a shift that starts nothing more. A promise, so that nobody hears of it before the last outcome is recorded. */
  end(): Promise<void> {
    return this.running === 0 ? Promise.resolve() : (this.#over ??= Promise.withResolvers()).promise
  }
}
