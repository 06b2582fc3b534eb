import type { WaitReason } from "@evabus/core"
import type { Commit } from "@evabus/eventbus"
import { type Batching, cutBatch, dueAt } from "../flow/Batching.ts"
import type { LoaderOwner } from "./Loader.ts"
import type { Item, Mailbox, MailboxId } from "./Mailbox.ts"
import type { Keyed, PendingRows } from "./PendingRows.ts"
import { isUntried } from "./Retry.ts"
import type { Room } from "./Room.ts"

type Owner = Pick<LoaderOwner, "executor" | "subscriber">

/** The mailboxes in which batches gather. */
interface Target {
  readonly room: Room
  readonly pending: PendingRows
  readonly keyed: Keyed
  open(id: MailboxId, key: string, tenant: string): Mailbox
  requeue(mailbox: Mailbox): void
  suspend(mailbox: Mailbox, reason: WaitReason, atEnd: () => void): void
  evict(mailbox: Mailbox): void
  finishItem(commit: Commit, item: Item): void
  notePriority(mailbox: Mailbox, priority: number, seq: number): boolean
}

/** How many of a mailbox's first events make its next batch. An event that has been started before takes no others. */
const nextBatch = ({ items, next }: Mailbox, batching: Batching): ReturnType<typeof cutBatch> => {
  const first = items[next]!
  if (first.batch || !isUntried(first.retry)) return { count: 1, isFull: true }
  const entries = items.slice(next, next + batching.size).map(({ entry }) => entry)
  return cutBatch(batching, first.key, entries)
}

/** Holds a mailbox's events back until a batch is due, and then makes them one delivery. Only for a subscriber with `batch`. */
export class Batches {
  readonly #owner: Owner
  readonly #mailboxes: Target

  constructor(owner: Owner, mailboxes: Target) {
    this.#owner = owner
    this.#mailboxes = mailboxes
  }

  /** Keeps a mailbox waiting until its next batch is due, and says whether it did. It may also send it back to its rows. */
  gather(mailbox: Mailbox): boolean {
    const mailboxes = this.#mailboxes
    const batching = this.#owner.subscriber.batch!
    const { after, now } = this.#owner.executor
    const gathered = mailbox.gathered!
    if (nextBatch(mailbox, batching).isFull) return false
    if (mailbox.hasRows && !gathered.isJustLoaded) {
      mailboxes.evict(mailbox)
      return false
    }
    const { seq, time } = mailbox.items[mailbox.next]!.entry
    // Where the clock was ahead when an event was stored, the wait counts from now.
    const due = dueAt(batching, Math.min(time, now()), Math.min(gathered.lastAt, now()))
    if (due <= now() || gathered.dueUpTo >= seq || mailbox.inMemory + mailbox.onDisk >= batching.size) return false
    gathered.isJustLoaded = false
    if (mailboxes.room.window.isFull(2)) mailboxes.evict(mailbox)
    const isAhead = gathered.lastAt > now()
    const cancel = after(due - now(), () => {
      if (isAhead) gathered.dueUpTo = seq
      mailbox.unblock?.()
    })
    mailboxes.suspend(mailbox, "batch", cancel)
    return true
  }

  /**
   * Makes a taken mailbox's first events one batch, for good. The first event leads it. The others leave the mailbox, and only
   * the table `batches` has them. Gives the mailbox that the batch runs in.
   */
  form(commit: Commit, mailbox: Mailbox): Mailbox {
    const mailboxes = this.#mailboxes
    const { window } = mailboxes.room
    const { count } = nextBatch(mailbox, this.#owner.subscriber.batch!)
    const { priority } = mailbox
    // A batch has at least one event.
    const [leader, ...others] = mailbox.items.splice(mailbox.next, count) as [Item, ...Array<Item>]
    for (const item of others) mailboxes.finishItem(commit, item)
    window.count(leader, -1)
    commit.write(mailboxes.pending.storeBatch(leader, [leader.entry, ...others.map(({ entry }) => entry)]))
    window.count(leader, 1)
    mailbox.items.splice(mailbox.next, 0, leader)
    if (mailbox.gathered) mailbox.gathered.isJustLoaded = false
    mailbox.passPriorities(others.at(-1)?.entry.seq ?? leader.entry.seq)
    if (mailboxes.keyed === "all" || typeof mailbox.id === "number") {
      mailboxes.notePriority(mailbox, priority, leader.entry.seq)
      return mailbox
    }

    // Where order is off, the batch gets a mailbox of its own, and its key goes on gathering.
    const own = mailboxes.open(leader.entry.seq, mailbox.key, mailbox.tenant)
    own.items.push(mailbox.shift())
    mailboxes.notePriority(own, priority, leader.entry.seq)
    mailboxes.requeue(mailbox)
    return own
  }
}
