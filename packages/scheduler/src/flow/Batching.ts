import type { Entry } from "@evabus/eventbus"

/** A subscription's `batch`. */
export interface Batching {
  readonly size: number
  /** The longest time from a batch's first event until it is due. */
  readonly waitMillis: number
  /** A batch is also due once its key has had no event for this long. */
  readonly quietMillis: number
  /** A batch is also full once its payloads have this many characters. */
  readonly characters: number
  /** Whether an event is a batch by itself, and makes the events before it due. Must not throw. */
  isAlone(this: void, entry: Entry, key: string): boolean
}

/** How many of a key's next `entries` make a batch, and whether no later event could join it. */
export const cutBatch = (
  { size, characters, isAlone }: Batching,
  key: string,
  entries: ReadonlyArray<Entry>,
): { readonly count: number; readonly isFull: boolean } => {
  let total = 0
  for (const [count, entry] of entries.entries()) {
    if (isAlone(entry, key)) return { count: Math.max(1, count), isFull: true }
    total += entry.json.length
    if (total > characters) return { count: Math.max(1, count), isFull: true }
    if (count + 1 === size) return { count: size, isFull: true }
  }
  return { count: entries.length, isFull: false }
}

/** When a batch that is not full is due, from the times at which its first and last events were stored. */
export const dueAt = ({ waitMillis, quietMillis }: Batching, first: number, last: number): number =>
  Math.min(first + waitMillis, last + quietMillis)
