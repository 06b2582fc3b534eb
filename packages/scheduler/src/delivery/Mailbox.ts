import type { WaitReason } from "@evabus/core"
import type { Entry } from "@evabus/eventbus"
import { Queued } from "../flow/FairQueue.ts"
import type { RetryState } from "./Retry.ts"

/** Whose turn an event waits for, and where it stands in that turn. */
export interface Rank {
  /** Empty for an event without one. */
  readonly tenant: string
  readonly priority: number
}

/** An unfinished event in memory. */
export interface Item extends Rank {
  readonly entry: Entry
  readonly key: string
  /** Absent for an event that has never been started. */
  retry: RetryState | undefined
  /** `fresh` until the stored cursor passes it unfinished, when it gets a row in `pending`. That row may be an `overflow` one. */
  place: "fresh" | "stored" | "overflow" | "finished"
  /** The events of the batch that it leads, from its own on. */
  batch: ReadonlyArray<Entry> | undefined
}

/**
 * The key of an ordered subscription's mailbox. Where order is off, each event has a mailbox, named by its `seq`, and only the
 * events that are not in a batch yet share their key's.
 */
export type MailboxId = string | number

/** Past this many, a mailbox's lowest priorities count as one. */
const MAX_PRIORITIES = 16

/** The unfinished events of one key, in order: first those in memory, then those that only have rows. */
export class Mailbox extends Queued {
  readonly id: MailboxId
  readonly key: string
  /** The tenant that it was opened for. */
  readonly tenant: string
  items: Array<Item> = []
  /** The index in `items` of the first unfinished event. */
  next = 0
  /** Its rows that are not in memory, apart from those in the overflow. */
  onDisk = 0
  /** Whether the overflow may have rows of its own. They are not counted. */
  hasOverflow = false
  /** Set while the mailbox waits for a retry, a person, a wake-up, its rate or its batch. Calling it ends that wait. */
  unblock: (() => void) | undefined
  /** What it waits for while `unblock` is set. */
  reason: WaitReason | undefined
  /** Set when the time or event that blocked the mailbox has come, although its first row still names that blocker. */
  isDue = false
  /** The most events to load next. It starts again from 1 after a suspension, since the next event may suspend too. */
  readAhead = Infinity
  /** The attempt that is under way. */
  attempt: { readonly ended: boolean; readonly hasYielded: boolean } | undefined
  /** Set once its events have been left to their rows, as when its partition is handed over. */
  gone = false
  /** The loader's round in which the mailbox ran out of events in memory. */
  emptiedInRound = 0
  /** For batches: when its newest event was stored, and the `seq` up to which its events are due at once. */
  gathered: { lastAt: number; dueUpTo: number; isJustLoaded: boolean } | undefined
  /** Each priority among its events, with the last `seq` that has it. */
  #priorities: Array<readonly [priority: number, seq: number]> | undefined

  constructor(id: MailboxId, key: string, tenant: string) {
    super()
    this.id = id
    this.key = key
    this.tenant = tenant
  }

  /** Whether it has events in memory, and none of them is running. */
  get isWaiting(): boolean {
    return this.next < this.items.length && !this.attempt
  }

  get hasRows(): boolean {
    return this.onDisk > 0 || this.hasOverflow
  }

  get inMemory(): number {
    return this.items.length - this.next
  }

  /** The highest among its events, since an event cannot start before those ahead of it on its key. */
  get priority(): number {
    return this.#priorities?.[0]?.[0] ?? 0
  }

  notePriority(priority: number, seq: number): void {
    const all = this.#priorities ?? []
    if (all.some(([other, last]) => other >= priority && last >= seq)) return
    const kept = all.filter(([other, last]) => other > priority || last > seq)
    this.#priorities = [...kept, [priority, seq] as const].sort(([a], [b]) => b - a)
    if (this.#priorities.length > MAX_PRIORITIES) this.#priorities.splice(-2, 1)
  }

  /** Takes the first event off it. */
  shift(): Item {
    const item = this.items[this.next++]!
    if (this.next * 2 >= this.items.length) {
      this.items = this.items.slice(this.next)
      this.next = 0
    }
    if (this.#priorities) this.passPriorities(item.entry.seq)
    return item
  }

  /** Forgets the priorities of its events up to `seq`. */
  passPriorities(seq: number): void {
    this.#priorities &&= this.#priorities.filter(([, last]) => last > seq)
  }
}
