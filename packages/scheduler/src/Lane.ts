import type { Entry } from "@evabus/eventbus"

/** What has gone wrong with an unfinished event so far. */
export interface Trouble {
  readonly failures?: number | undefined
  /** How many starts were stored and never ended. */
  readonly crashes?: number | undefined
  readonly retryAt?: number | undefined
  /** It is a dead letter, and its key waits for it. */
  readonly held?: true | undefined
  readonly revived?: true | undefined
  /** The operator asked for it again. That is no fault, and only keeps an heir from passing over it. */
  readonly replayed?: true | undefined
}

export interface Item {
  readonly entry: Entry
  readonly key: string
  trouble: Trouble | undefined
  /** `fresh` until the stored cursor passes it unfinished, and it gets a row. */
  place: "fresh" | "stored" | "finished"
}

/** The unfinished events of one key, in order: first those in memory, then those that only have rows. */
export interface Lane {
  readonly key: string
  /** Where order is off, each event has a lane of its own, and this is its `seq`. */
  readonly only: number | undefined
  items: Array<Item>
  next: number
  onDisk: number
  /** While it waits for a retry or a person: calls off the wait. */
  unblock: (() => void) | undefined
  /** The attempt that is under way. */
  attempt: { readonly ended: boolean } | undefined
  /** Its partition was handed over. It may still be in a queue, and is passed over there. */
  gone: boolean
}

export const emptyLane = (key: string, only: number | undefined): Lane => ({
  key,
  only,
  items: [],
  next: 0,
  onDisk: 0,
  unblock: undefined,
  attempt: undefined,
  gone: false,
})

/** Whether it has events in memory, and none of them is running. */
export const isWaiting = (lane: Lane): boolean => lane.next < lane.items.length && !lane.attempt
