import type { Permits } from "../cluster/Permits.ts"
import type { Subscriber } from "../Subscriber.ts"
import type { Mailboxes } from "./Mailboxes.ts"

/**
 * One version of a subscriber, from the load that brought it until its last attempt ends. An attempt keeps its version.
 */
export class SubscriberGeneration {
  readonly subscriber: Subscriber
  readonly mailboxes: Mailboxes
  readonly permits: Permits | undefined
  running = 0
  #over: PromiseWithResolvers<void> | undefined

  constructor(subscriber: Subscriber, { mailboxes, permits }: Pick<SubscriberGeneration, "mailboxes" | "permits">) {
    this.subscriber = subscriber
    this.permits = permits
    this.mailboxes = mailboxes
  }

  onEnd(): void {
    if (--this.running === 0) this.#over?.resolve()
  }

  /** Resolves when the last attempt has ended and recorded its outcome. Call it once no more attempts can start. */
  end(): Promise<void> {
    this.subscriber.whenReplaced?.()
    return this.running === 0 ? Promise.resolve() : (this.#over ??= Promise.withResolvers()).promise
  }
}
