import type { Item } from "./Mailbox.ts"

export const WINDOW_EVENTS = 1024
const WINDOW_CHARACTERS = 8_000_000

/** Counts the events that a subscription has in memory, in units of one window. */
export class Window {
  #events = 0
  #characters = 0

  /** Whether an event is no larger than its part of a window. */
  static fits({ json }: Item["entry"]): boolean {
    return json.length < WINDOW_CHARACTERS / WINDOW_EVENTS
  }

  count({ entry, batch }: Item, change: 1 | -1): void {
    this.#events += change * (batch?.length ?? 1)
    this.#characters += change * (batch ? batch.reduce((sum, { json }) => sum + json.length, 0) : entry.json.length)
  }

  isFull(windows: number): boolean {
    return this.#events >= windows * WINDOW_EVENTS || this.isHeavy(windows)
  }

  isHeavy(windows: number): boolean {
    return this.#characters >= windows * WINDOW_CHARACTERS
  }

  /** Whether even the few events that each tenant and key may keep in a full window add up to too many. */
  get isAtLimit(): boolean {
    return this.#events >= 64 * WINDOW_EVENTS || this.isHeavy(8)
  }
}
