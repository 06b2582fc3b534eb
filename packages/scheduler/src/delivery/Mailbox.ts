import type { Entry } from "@evabus/eventbus"
import type { RetryState } from "./Retry.ts"

/** An unfinished event in memory. */
export interface Item {
  readonly entry: Entry
  readonly key: string
  /** Absent for an event that has never been started. */
  retry: RetryState | undefined
  /** `fresh` until the stored cursor passes it unfinished, when it gets a row in `pending`. */
  place: "fresh" | "stored" | "finished"
}

/** The key of an ordered subscription's mailbox. Where order is off, each event has a mailbox, named by its `seq`. */
export type MailboxId = string | number

/** The unfinished events of one key, in order: first those in memory, then those that only have rows. */
export class Mailbox {
  readonly id: MailboxId
  readonly key: string
  items: Array<Item> = []
  /** The index in `items` of the first unfinished event. */
  next = 0
  onDisk = 0
  /** Set while the mailbox waits for a retry, a person or a wake-up. Calling it ends that wait. */
  unblock: (() => void) | undefined
  /** Whether what its first event was blocked for has come, whatever that event's row says. */
  isDue = false
  /** The most events to load next. It starts again from 1 after a suspension, since the next event may suspend too. */
  readAhead = Infinity
  /** The attempt that is under way. */
  attempt: { readonly ended: boolean } | undefined
  /** Set once its events have been left to their rows, as when its partition is handed over. */
  gone = false
  /** How many syncs the loader had begun when the mailbox ran out of events in memory. */
  emptiedInRound = 0
  queue: MailboxQueue | undefined
  before: Mailbox | undefined
  after: Mailbox | undefined

  constructor(id: MailboxId, key: string) {
    this.id = id
    this.key = key
  }

  /** Whether it has events in memory, and none of them is running. */
  get isWaiting(): boolean {
    return this.next < this.items.length && !this.attempt
  }
}

/** A first-in, first-out list from which a mailbox can also be removed in constant time. A mailbox is in at most one. */
export class MailboxQueue {
  length = 0
  first: Mailbox | undefined
  #last: Mailbox | undefined

  push(mailbox: Mailbox): void {
    mailbox.queue?.remove(mailbox)
    mailbox.queue = this
    mailbox.before = this.#last
    if (this.#last) this.#last.after = mailbox
    else this.first = mailbox
    this.#last = mailbox
    this.length++
  }

  remove(mailbox: Mailbox): Mailbox {
    if (mailbox.before) mailbox.before.after = mailbox.after
    else this.first = mailbox.after
    if (mailbox.after) mailbox.after.before = mailbox.before
    else this.#last = mailbox.before
    mailbox.queue = mailbox.before = mailbox.after = undefined
    this.length--
    return mailbox
  }
}
