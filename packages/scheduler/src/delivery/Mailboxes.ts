import { type AgentId, EvaError } from "@evabus/core"
import { type Commit, type Entry, type Log, type Write, writing } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { WaitGraph } from "../flow/Waits.ts"
import type { Subscriber } from "../Subscriber.ts"
import type { Executor } from "../time/Executor.ts"
import { type Item, Mailbox, type MailboxId, PriorityQueue } from "./Mailbox.ts"
import { type FirstRows, PendingRows } from "./PendingRows.ts"
import type { Blocker, RetryState } from "./Retry.ts"
import type { Wakeups } from "../wake/Wakeups.ts"

const WINDOW_EVENTS = 1024
const WINDOW_CHARACTERS = 8_000_000
const LOADED_EVENTS_PER_MAILBOX = 256
/** What a mailbox may keep in memory even when slow keys have filled the window. */
const ASSURED_EVENTS_PER_MAILBOX = 16
/** Past this many keys with unfinished work, a subscription reads no further until some finish. */
const MAX_MAILBOXES = 100_000

/**
 * A subscription's mailboxes. They hold a bounded window of events in memory. A key that is slow or failing keeps the
 * rest of its events as rows, so it never fills the window, and the keys behind it in the log go on.
 */
export class Mailboxes {
  /** Unfinished events, in memory and on disk. */
  unfinished = 0
  blocked = 0
  readonly pending: PendingRows

  readonly #log: Log
  readonly #fork: Executor["Service"]["fork"]
  readonly #waits: WaitGraph
  readonly #wakeups: Wakeups
  readonly #ordered: boolean
  readonly #changed: () => void
  readonly #name: AgentId
  readonly #awaited: ReadonlyMap<MailboxId, unknown>
  readonly #mailboxes = new Map<MailboxId, Mailbox>()
  /** Mailboxes whose next event is in memory, and those whose next event must be loaded first. */
  readonly #ready = new PriorityQueue()
  readonly #unloaded = new PriorityQueue()
  /** By mailbox, the `seq` of its newest unfinished event that need not wait for `rate`. */
  readonly #unrated = new Map<MailboxId, number>()
  #events = 0
  #characters = 0
  #loading = false
  #round = 0

  /** `changed` is called when the loader has made a mailbox ready. */
  constructor(
    { name, ordered }: Pick<Subscriber, "name" | "ordered">,
    log: Log,
    executor: Executor["Service"],
    waits: WaitGraph,
    wakeups: Wakeups,
    changed: () => void,
  ) {
    this.#log = log
    this.#fork = executor.fork
    this.#waits = waits
    this.#wakeups = wakeups
    this.#name = name
    this.#awaited = waits.on(name)
    this.pending = new PendingRows(log, executor.now, name)
    this.#ordered = ordered
    this.#changed = changed
  }

  get loading(): boolean {
    return this.#loading
  }

  /** Whether the subscription has enough to do, so that further events should stay in the log. */
  get saturated(): boolean {
    return (this.#isFull(1) && this.#ready.length > 0) || this.#unloaded.length >= WINDOW_EVENTS || this.isAtLimit
  }

  get isAtLimit(): boolean {
    return this.#mailboxes.size >= MAX_MAILBOXES
  }

  /** Reads which mailboxes have rows. Returns the function that opens the mailboxes of the wanted keys. */
  recover(): Effect.Effect<(isWanted: (key: string) => boolean) => void, EvaError> {
    return Effect.map(this.pending.mailboxes(this.#ordered), (rows) => (isWanted) => {
      for (const [key, seq, count] of rows) {
        if (!isWanted(key)) continue
        // Its events are loaded as its turn comes.
        const mailbox = this.#open(key, seq)
        this.unfinished += mailbox.onDisk = count
        this.#enqueue(this.#unloaded, mailbox)
      }
    })
  }

  where(isWanted: (key: string) => boolean): Array<Mailbox> {
    return [...this.#mailboxes.values()].filter(({ key }) => isWanted(key))
  }

  /** Removes an idle mailbox from memory. Its events stay as rows, for the next `recover` on any node. */
  forget(mailbox: Mailbox): void {
    mailbox.gone = true
    mailbox.queue?.remove(mailbox)
    mailbox.unblock?.()
    this.#evict(mailbox)
    this.unfinished -= mailbox.onDisk
    this.#mailboxes.delete(mailbox.id)
    this.#unrated.delete(mailbox.id)
  }

  /** Sends every waiting mailbox back to its rows, so that older events which are added now come first. */
  rewind(): void {
    for (const mailbox of this.where(() => true)) if (mailbox.isWaiting) this.#reopen(mailbox)
  }

  isRunning(seqs: ReadonlySet<number>): boolean {
    return this.#mailboxes
      .values()
      .some((mailbox) => mailbox.attempt && seqs.has(mailbox.items[mailbox.next]!.entry.seq))
  }

  /** Drops events that are being deleted, unless they are running. The loader drops those that only have rows. */
  discard(seqs: ReadonlySet<number>): void {
    for (const mailbox of this.#mailboxes.values()) {
      const wasWaiting = mailbox.isWaiting
      const deleted = mailbox.items.slice(mailbox.next + Number(!wasWaiting)).filter(({ entry }) => seqs.has(entry.seq))
      for (const item of deleted) {
        this.#log.writer.record((commit) => this.#finish(commit, item))
        mailbox.items.splice(mailbox.items.indexOf(item), 1)
      }
      if (wasWaiting && deleted.length > 0) this.#reopen(mailbox)
    }
  }

  /** Has the loader look at every blocked mailbox again, since the event that blocked it may be gone. */
  reconsider(): void {
    for (const mailbox of this.#mailboxes.values()) mailbox.unblock?.()
  }

  admit(entry: Entry, key: string): void {
    const mailbox = this.#find(key, entry.seq)
    if (mailbox && this.#overflows(mailbox, entry)) return this.enqueueStored(key, entry.seq, undefined)
    const item: Item = { entry, key, retry: undefined, place: "fresh" }
    this.unfinished++
    this.pending.admit(item)
    if (mailbox) return this.#hold(mailbox, item)
    const opened = this.#open(key, entry.seq)
    this.#hold(opened, item)
    this.#enqueue(this.#ready, opened)
  }

  /** Adds an event to its mailbox as a row alone. */
  enqueueStored(key: string, seq: number, retry: RetryState | undefined): void {
    this.#log.writer.record(writing(this.pending.put(key, seq, retry)))
    const existing = this.#find(key, seq)
    const mailbox = existing ?? this.#open(key, seq)
    this.unfinished++
    mailbox.onDisk++
    if (!existing) this.requeue(mailbox)
  }

  /** The mailbox that should run next, if the free places are open to it. */
  peek(openTo: "any" | "awaited" | "none"): Mailbox | undefined {
    if (this.#unrated.size > 0) {
      const { awaited, others } = this.#ready
      for (const id of this.#unrated.keys()) {
        const mailbox = this.#mailboxes.get(id)
        if (mailbox?.queue === awaited ? openTo !== "none" : mailbox?.queue === others && openTo === "any")
          return mailbox
      }
    }
    return this.#ready.peek(openTo)
  }

  /** Lets the mailbox of an event that need not wait for `rate` go before the mailboxes that must. */
  markUnrated(key: string, seq: number): void {
    const id = this.#ordered ? key : seq
    this.#unrated.set(id, seq)
    this.reprioritize(id)
  }

  /** Undoes `markUnrated`. False if the mailbox was not marked. */
  unmarkUnrated({ id }: Mailbox): boolean {
    return this.#unrated.delete(id)
  }

  /** Takes what `peek` gave. It belongs to the caller until it is finished, requeued or blocked. */
  take(mailbox: Mailbox): void {
    this.#ready.take(mailbox)
    if (this.#unloaded.length > 0) this.load()
  }

  /** Moves a mailbox to the right queue, after a wait on it has begun or ended. */
  reprioritize(id: MailboxId): void {
    const mailbox = this.#mailboxes.get(id)
    if (mailbox?.queue) this.#enqueue(mailbox.isWaiting ? this.#ready : this.#unloaded, mailbox)
  }

  /** Takes the mailbox's first event off it, in the commit that holds its outcome. */
  finish(commit: Commit, mailbox: Mailbox): void {
    const item = mailbox.items[mailbox.next++]!
    this.#finish(commit, item)
    if (this.#awaited.size > 0) this.#waits.finished(this.#name, mailbox.id, item.entry.seq)
    if (this.#unrated.size > 0 && this.#unrated.get(mailbox.id) === item.entry.seq) this.#unrated.delete(mailbox.id)
    if (mailbox.next * 2 >= mailbox.items.length) {
      mailbox.items = mailbox.items.slice(mailbox.next)
      mailbox.next = 0
    }
    this.requeue(mailbox)
  }

  requeue(mailbox: Mailbox): void {
    if (mailbox.gone) return
    if (mailbox.next < mailbox.items.length) this.#enqueue(this.#ready, mailbox)
    else if (mailbox.onDisk === 0) this.#mailboxes.delete(mailbox.id)
    else {
      mailbox.emptiedInRound = this.#round
      this.#enqueue(this.#unloaded, mailbox)
      this.load()
    }
  }

  /** Moves a mailbox's events out of memory for as long as `blocker` says. */
  block(mailbox: Mailbox, blocker: Blocker): void {
    this.#evict(mailbox)
    const countsAsBlocked = blocker._tag !== "Suspended"
    if (countsAsBlocked) this.blocked++
    else mailbox.readAhead = 1
    const cancel = this.#wakeups.watch(blocker, () => {
      mailbox.isDue = true
      mailbox.unblock?.()
    })
    mailbox.unblock = () => {
      cancel()
      mailbox.unblock = undefined
      if (countsAsBlocked) this.blocked--
      this.requeue(mailbox)
    }
  }

  /** Unblocks a key that a dead letter holds, with that event or without it, in one commit with `writes`. */
  resolveHeld(
    key: string,
    seq: number,
    decision: "retry" | "drop",
    writes: ReadonlyArray<Write>,
  ): Effect.Effect<void, EvaError> {
    return Effect.suspend(() => {
      const mailbox = this.#find(key, seq)
      if (!mailbox)
        return Effect.fail(new EvaError({ kind: "unavailable", message: "Its key has just moved. Try again." }))
      // After a restart, a held mailbox is blocked only once the loader has come to it.
      if (!mailbox.unblock) {
        // A store that has stopped or is failing may never load it.
        if (this.#log.writer.refusal) return Effect.fail(this.#log.writer.refusal)
        this.load(true)
        return Effect.andThen(Effect.yieldNow, this.resolveHeld(key, seq, decision, writes))
      }
      const write =
        decision === "retry"
          ? this.pending.put(key, seq, { origin: "revived", revival: this.#log.writer.head })
          : this.pending.remove(key, seq)
      if (decision === "drop") {
        mailbox.onDisk--
        this.unfinished--
      }
      this.#log.writer.record(writing([write, ...writes]))
      mailbox.unblock()
      return Effect.void
    })
  }

  /** Loads events from their rows in the background, for as long as the window has room for them. */
  load(evenIfFull = false): void {
    if (this.#loading || !this.#canLoad(evenIfFull)) return
    this.#loading = true
    this.#fork(this.#runLoader(evenIfFull))
  }

  #canLoad(evenIfFull: boolean): boolean {
    const { awaited, others } = this.#unloaded
    return awaited.length > 0 || (others.length > 0 && (evenIfFull || !(this.#isFull(3) && this.#ready.length > 0)))
  }

  readonly #runLoader = Effect.fnUntraced({ self: this }, function* (evenIfFull: boolean) {
    do {
      const round = ++this.#round
      yield* this.#log.flush
      // Loads at least one mailbox, so that a steady stream of new events cannot starve those on disk.
      for (let count = 0; count === 0 || (count < WINDOW_EVENTS && this.#canLoad(evenIfFull)); count++) {
        // Only a mailbox that was emptied before the sync: the rows of its finished events are gone by now.
        const mailbox = [this.#unloaded.awaited.first, this.#unloaded.others.first].find(
          (each) => each && each.emptiedInRound < round,
        )
        if (!mailbox) break
        mailbox.queue!.remove(mailbox)
        const limit = this.#ordered && !this.#isFull(1) ? Math.min(mailbox.readAhead, LOADED_EVENTS_PER_MAILBOX) : 1
        mailbox.readAhead *= 2
        this.#refill(mailbox, yield* this.pending.readFirst(mailbox, limit))
        if (this.#unloaded.awaited.first?.emptiedInRound === round) break
      }
    } while (this.#canLoad(evenIfFull))
    this.#loading = false
    this.#changed()
  })

  #enqueue(queue: PriorityQueue, mailbox: Mailbox): void {
    const isAwaited = this.#awaited.size > 0 && this.#awaited.has(mailbox.id)
    // An unrated event is loaded as soon as an awaited one, but takes no place that is lent.
    queue.push(mailbox, isAwaited || (queue === this.#unloaded && this.#unrated.has(mailbox.id)))
  }

  #refill(mailbox: Mailbox, first: FirstRows): void {
    if (mailbox.gone) return
    mailbox.isDue = false
    if (first._tag === "Blocked") return this.block(mailbox, first.blocker)
    if (first._tag === "Deleted") {
      this.#log.writer.record(writing(first.seqs.map((seq) => this.pending.remove(mailbox.key, seq))))
      mailbox.onDisk -= first.seqs.length
      this.unfinished -= first.seqs.length
    } else {
      mailbox.onDisk -= first.items.length
      for (const item of first.items) this.#hold(mailbox, item)
    }
    this.requeue(mailbox)
    this.#changed()
  }

  #finish(commit: Commit, item: Item): void {
    const removal = this.pending.finish(item)
    if (removal) commit.write(removal)
    this.unfinished--
    this.#drop(item)
  }

  #reopen(mailbox: Mailbox): void {
    this.forget(mailbox)
    const fresh = this.#open(mailbox.key, Number(mailbox.id))
    this.unfinished += fresh.onDisk = mailbox.onDisk
    this.requeue(fresh)
  }

  #overflows(mailbox: Mailbox, entry: Entry): boolean {
    const length = mailbox.items.length - mailbox.next
    const modest = length < ASSURED_EVENTS_PER_MAILBOX && entry.json.length < WINDOW_CHARACTERS / WINDOW_EVENTS
    return mailbox.onDisk > 0 || length >= WINDOW_EVENTS || (this.#isFull(2) && !modest)
  }

  #evict(mailbox: Mailbox): void {
    const items = mailbox.items.slice(mailbox.next)
    const writes = this.pending.persist(items)
    if (writes.length > 0) this.#log.writer.record(writing(writes))
    items.forEach((item) => this.#drop(item))
    mailbox.onDisk += items.length
    mailbox.items = []
    mailbox.next = 0
  }

  #find(key: string, seq: number): Mailbox | undefined {
    return this.#mailboxes.get(this.#ordered ? key : seq)
  }

  #open(key: string, seq: number): Mailbox {
    const mailbox = new Mailbox(this.#ordered ? key : seq, key)
    this.#mailboxes.set(mailbox.id, mailbox)
    return mailbox
  }

  #hold(mailbox: Mailbox, item: Item): void {
    mailbox.items.push(item)
    this.#events++
    this.#characters += item.entry.json.length
  }

  #drop(item: Item): void {
    this.#events--
    this.#characters -= item.entry.json.length
  }

  #isFull(windows: number): boolean {
    return this.#events >= windows * WINDOW_EVENTS || this.#characters >= windows * WINDOW_CHARACTERS
  }
}
