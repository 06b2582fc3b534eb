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
class MailboxQueue {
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

/** Mailboxes that wait for the same thing. Those that a caller awaits are kept apart, so that they can go first. */
export class PriorityQueue {
  readonly awaited: MailboxQueue = new MailboxQueue()
  readonly others: MailboxQueue = new MailboxQueue()
  /** Awaited work and other work take turns, so that neither can starve the other. */
  #lastWasAwaited = false

  get length(): number {
    return this.awaited.length + this.others.length
  }

  /** A mailbox that is in the right list already keeps its position. */
  push(mailbox: Mailbox, isAwaited: boolean): void {
    const queue = isAwaited ? this.awaited : this.others
    if (mailbox.queue !== queue) queue.push(mailbox)
  }

  peek(openTo: "any" | "awaited" | "none"): Mailbox | undefined {
    const { awaited, others } = this
    if (openTo !== "any") return openTo === "awaited" ? awaited.first : undefined
    return this.#lastWasAwaited ? (others.first ?? awaited.first) : (awaited.first ?? others.first)
  }

  take(mailbox: Mailbox): void {
    this.#lastWasAwaited = mailbox.queue === this.awaited
    mailbox.queue!.remove(mailbox)
  }
}
