import type { Executor } from "../time/Executor.ts"
import type { Rate } from "./Limits.ts"

/** A mailbox that waits for its key's rate. */
interface Waiter {
  readonly id: string | number
  readonly unblock: (() => void) | undefined
}

/** Ends the waits of mailboxes whose key has used up its rate. Where order is off a key has many, and only a few may go at once. */
export class KeyThrottles {
  readonly #executor: Executor["Service"]
  readonly #lines = new Map<string, Array<{ readonly waiter: Waiter; readonly unblock: Waiter["unblock"] }>>()

  constructor(executor: Executor["Service"]) {
    this.#executor = executor
  }

  add(key: string, waiter: Waiter, rate: Rate, millis: number): void {
    const line = this.#lines.get(key)
    const entry = { waiter, unblock: waiter.unblock }
    if (!line) {
      this.#lines.set(key, [entry])
      this.#releaseAfter(key, rate, millis)
    }
    // One that was let go too early gets its position back.
    else if (waiter.id < line[0]!.waiter.id) line.unshift(entry)
    else line.push(entry)
  }

  #releaseAfter(key: string, rate: Rate, millis: number): void {
    this.#executor.after(millis, () => {
      const line = this.#lines.get(key)!
      const released = line.splice(0, rate.limit)
      if (line.length === 0) this.#lines.delete(key)
      else this.#releaseAfter(key, rate, rate.perMillis)
      for (const { waiter, unblock } of released) if (waiter.unblock === unblock) unblock?.()
    })
  }
}
