import { type AgentId, type EvaError, tenantOfInstance, type WaitReason } from "@evabus/core"
import { type Commit, type Entry, type Log, retryStorage, writing } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { Partitions } from "../cluster/Partitions.ts"
import { AWAITED, type FairQueue, type Queued, UNRATED } from "../flow/FairQueue.ts"
import type { WaitGraph } from "../flow/Waits.ts"
import type { Wakeups } from "../wake/Wakeups.ts"
import { Batches } from "./Batches.ts"
import type { Cursor } from "./Cursor.ts"
import { type Item, Mailbox, type MailboxId, type Rank } from "./Mailbox.ts"
import { Loader, type LoaderOwner } from "./Loader.ts"
import { type Found, Overflow } from "./Overflow.ts"
import { type FirstRows, type Keyed, PendingRows } from "./PendingRows.ts"
import type { Blocker, RetryState } from "./Retry.ts"
import { Room } from "./Room.ts"
import type { Window } from "./Window.ts"

/** What the mailboxes need of their subscription. */
interface Owner extends LoaderOwner {
  readonly name: AgentId
  readonly policy: { readonly ready: FairQueue<Queued> }
  readonly cursor: Pick<Cursor, "isBefore">
  rankOf(entry: Entry): Rank
  isUnrated(item: Item): boolean
  /** Says that a tenant may have run out of work. */
  onRoom(tenant: string): void
}

/** The rank of an event of which only the key is at hand. */
const rankOfKey = (key: string): Rank => ({ tenant: tenantOfInstance(key) ?? "", priority: 0 })

/**
 * A subscription's mailboxes. They hold a bounded window of events in memory. A key that is slow or failing keeps the
 * rest of its events as rows, so it never fills the window, and the keys behind it in the log go on. In the same way, a
 * tenant with many keys keeps the rest of them in the `Overflow`.
 */
export class Mailboxes {
  /** Those that wait for a retry or are held by a dead letter, the longest blocked first. */
  readonly blocked: Set<Mailbox> = new Set()
  readonly pending: PendingRows
  readonly overflow: Overflow
  readonly room: Room
  readonly keyed: Keyed
  readonly batches: Batches

  readonly #owner: Owner
  readonly #log: Log
  readonly #partitions: Partitions
  readonly #waits: WaitGraph
  readonly #wakeups: Wakeups
  readonly #loader: Loader
  readonly #ready: FairQueue<Queued>
  readonly #awaited: ReadonlyMap<MailboxId, Iterable<{ readonly seq: number }>>
  readonly #mailboxes = new Map<MailboxId, Mailbox>()
  /** By mailbox, the `seq` of an unfinished event that need not wait for `rate`. It is loaded first, as an awaited event is. */
  readonly #unrated = new Map<MailboxId, number>()
  readonly #window: Window
  /** Unfinished events, in memory and on disk, apart from the overflow. */
  #unfinished = 0

  constructor(owner: Owner, partitions: Partitions, waits: WaitGraph, wakeups: Wakeups) {
    const { name, log, executor, subscriber } = (this.#owner = owner)
    this.#log = log
    this.#partitions = partitions
    this.#waits = waits
    this.#wakeups = wakeups
    this.#awaited = waits.on(name)
    this.#ready = owner.policy.ready
    this.keyed = subscriber.ordered ? "all" : subscriber.batch ? "unbatched" : "none"
    this.pending = new PendingRows(log, executor.now, name, owner.cursor)
    const room = (this.room = new Room(this.#ready, (tenant) => this.overflow.has(tenant)))
    this.#window = room.window
    this.overflow = new Overflow(log, name, partitions, this.pending, room.wantsMailboxes.bind(room))
    this.#loader = new Loader(owner, this)
    this.batches = new Batches(owner, this)
  }

  /** A batch that has begun counts as one. */
  get unfinished(): number {
    return this.#unfinished + this.overflow.length
  }

  get loading(): boolean {
    return this.#loader.isLoading
  }

  all(): Array<Mailbox> {
    return [...this.#mailboxes.values()]
  }

  where(isWanted: (key: string) => boolean): Array<Mailbox> {
    return this.all().filter(({ key }) => isWanted(key))
  }

  /** The mailbox of an event that has been started before. */
  ofStarted(key: string, seq: number): Mailbox | undefined {
    return this.#mailboxes.get(this.#idOf(key, seq, {}))
  }

  /** The tenant of a mailbox's first event, or of a key that is not open here. */
  tenantOf(id: MailboxId): string {
    const mailbox = this.#mailboxes.get(id)
    return mailbox?.items[mailbox.next]?.tenant ?? rankOfKey(String(id)).tenant
  }

  /** Whether a mailbox has an event that is awaited or need not wait for `rate`. */
  loadsFirst(id: MailboxId): boolean {
    return this.#isAwaited(id) || (this.#unrated.size > 0 && this.#unrated.has(id))
  }

  /** Reads which mailboxes have rows. Returns the function that opens those of these partitions. */
  recover(numbers: ReadonlyArray<number>): Effect.Effect<() => void, EvaError> {
    return Effect.zipWith(this.pending.mailboxes(this.keyed), this.overflow.recover(numbers), (groups, adopt) => () => {
      adopt()
      this.room.hasTenants ||= !this.overflow.isEmpty
      for (const [key, isKeyed, seq, count, stored, priority] of groups) {
        if (!numbers.includes(this.#partitions.of(key))) continue
        const [id, tenant] = [isKeyed ? key : seq, stored || rankOfKey(key).tenant]
        this.room.hasTenants ||= tenant !== ""
        // Its events are loaded as its turn comes.
        const mailbox = this.#mailboxes.get(id) ?? this.open(id, key, tenant)
        mailbox.hasOverflow = this.#mayHaveOverflow(id)
        this.countRows(mailbox, count)
        this.notePriority(mailbox, priority, seq)
        this.enqueue(mailbox)
      }
      for (const [id, waits] of this.#awaited) for (const { seq } of waits) this.reprioritize(id, seq)
    })
  }

  /** Removes these partitions, or all, from memory. Their events stay as rows, for the next `recover` on any node. */
  forget(numbers?: ReadonlyArray<number>): void {
    for (const mailbox of this.where((key) => numbers?.includes(this.#partitions.of(key)) ?? true))
      this.#forget(mailbox)
    this.overflow.forget(numbers)
  }

  /** Takes an event from the log: into memory if there is room, and otherwise as a row. */
  admit(entry: Entry, key: string): void {
    const { seq } = entry
    const { tenant, priority } = this.#owner.rankOf(entry)
    const item: Item = { entry, key, tenant, priority, retry: undefined, place: "fresh", batch: undefined }
    const id = this.#idOf(key, seq, undefined)
    const { batch } = this.#owner.subscriber
    const isAlone = batch?.isAlone(entry, key) ?? false
    let mailbox = this.#mailboxes.get(id)
    const isNew = !mailbox
    if (!mailbox) {
      const loadsFirst = isAlone || this.loadsFirst(id)
      if (this.room.takesTurns && !loadsFirst && (this.overflow.has(tenant) || this.room.isCrowded(tenant)))
        return this.overflow.add(key, seq, undefined, item, this.#loader.round)
      mailbox = this.open(id, key, tenant)
      mailbox.hasOverflow = this.#mayHaveOverflow(id)
    }
    const isLoaded = isNew ? !mailbox.hasOverflow : !this.room.overflows(mailbox, entry, batch?.size ?? 0)
    if (isLoaded) {
      this.#unfinished++
      this.pending.admit(item)
      this.#hold(mailbox, item)
    } else this.#addRow(mailbox, seq, undefined, item)

    const raises = this.notePriority(mailbox, priority, seq)
    if (mailbox.gathered) {
      mailbox.gathered.lastAt = entry.time
      if (isAlone) mailbox.gathered.dueUpTo = seq
      const isDue = isAlone || mailbox.inMemory + mailbox.onDisk >= batch!.size
      if (isDue && mailbox.reason === "batch") return mailbox.unblock!()
    }
    if (isNew) this.requeue(mailbox)
    else if ((raises || isAlone) && mailbox.isQueued) this.enqueue(mailbox)
  }

  /** Adds an event to its mailbox as a row alone. */
  enqueueStored(key: string, seq: number, retry: RetryState | undefined): void {
    const [id, rank] = [this.#idOf(key, seq, retry), rankOfKey(key)]
    const existing = this.#mailboxes.get(id)
    const mailbox = existing ?? this.open(id, key, rank.tenant)
    if (!existing) mailbox.hasOverflow = this.#mayHaveOverflow(id)
    this.#addRow(mailbox, seq, retry, rank)
    if (!existing) this.requeue(mailbox)
    else if (mailbox.reason === "batch") mailbox.unblock!()
  }

  /** Has an event that need not wait for `rate` loaded before the events that must. */
  markUnrated(key: string, seq: number): void {
    const id = this.keyed === "all" ? key : seq
    this.#unrated.set(id, seq)
    this.reprioritize(id)
  }

  /** Takes what the policy chose. A mailbox belongs to the caller until it is finished, requeued or blocked. */
  take(chosen: Queued, tenant: string): void {
    this.#ready.take(chosen)
    if (this.#reopenTenant(tenant)) this.load()
  }

  /** Takes the mailbox's first event off it, in the commit that holds its outcome. */
  finish(commit: Commit, mailbox: Mailbox): void {
    const item = mailbox.shift()
    this.finishItem(commit, item)
    if (this.#awaited.size > 0) this.#waits.finished(this.#owner.name, mailbox.id, item.entry.seq)
    if (this.#unrated.size > 0 && this.#unrated.get(mailbox.id)! <= item.entry.seq) this.#unrated.delete(mailbox.id)
    this.requeue(mailbox)
  }

  /** Counts an event as finished, once it has been taken off its mailbox. */
  finishItem(commit: Commit, item: Item): void {
    const removal = this.pending.finish(item)
    if (removal) commit.write(removal)
    this.#unfinished--
    this.#window.count(item, -1)
  }

  /** Decides what follows for a mailbox that nothing runs in: it gathers a batch, is queued, or closes. */
  requeue(mailbox: Mailbox): void {
    if (mailbox.gone) return
    if (mailbox.gathered && mailbox.inMemory > 0 && this.batches.gather(mailbox)) return
    if (mailbox.inMemory > 0) this.enqueue(mailbox)
    else if (!mailbox.hasRows) this.#close(mailbox)
    else {
      mailbox.emptiedInRound = this.#loader.round
      this.enqueue(mailbox)
      this.load()
    }
  }

  /** Queues a mailbox for a place, or for the loader. */
  enqueue(mailbox: Mailbox): void {
    const { id, priority, gathered } = mailbox
    const first = mailbox.items[mailbox.next]
    if (!first)
      return this.room.unloaded.push(
        mailbox,
        mailbox.tenant,
        priority,
        this.loadsFirst(id) || gathered?.dueUpTo ? AWAITED : 0,
      )
    // A wait names the mailbox that an unordered event will have once its batch is formed.
    const isAwaited = this.keyed === "unbatched" && gathered ? gathered.dueUpTo >= first.entry.seq : this.#isAwaited(id)
    this.#ready.push(
      mailbox,
      first.tenant,
      priority,
      (isAwaited ? AWAITED : 0) | (this.#owner.isUnrated(first) ? UNRATED : 0),
    )
    if (first.tenant === mailbox.tenant) return
    // A key that tenants share has left the queue of the tenant that it was opened for.
    this.#reopenTenant(mailbox.tenant)
  }

  /** Moves a mailbox to the right queue, after a wait on it has begun or ended. `awaited` is the event of one that has begun. */
  reprioritize(id: MailboxId, awaited?: number): void {
    const mailbox = this.#mailboxes.get(id)
    if (mailbox?.isQueued) this.enqueue(mailbox)
    if (mailbox || awaited === undefined || (this.overflow.isEmpty && this.keyed !== "unbatched")) return
    // Left in the overflow or out of a batch, the event might wait for the very place that its caller has lent.
    if (typeof id === "string") return this.#openAhead(id, id)
    const found = Effect.map(retryStorage(this.#log.reader.at([id])), ([entry]) => {
      if (!entry) return
      const key = this.#owner.subscriber.keyOf(entry)
      const gathering = this.keyed === "unbatched" ? this.#mailboxes.get(key) : undefined
      if (!gathering) return this.#openAhead(this.#idOf(key, id, undefined), key, id)
      gathering.gathered!.dueUpTo = Math.max(gathering.gathered!.dueUpTo, id)
      this.reprioritize(key)
    })
    this.#owner.executor.fork(found)
  }

  /** Moves a mailbox's events out of memory for as long as `blocker` says. */
  block(mailbox: Mailbox, blocker: Blocker): void {
    const isSuspended = blocker._tag === "Suspended"
    const cancel = this.#wakeups.watch(blocker, () => {
      mailbox.isDue = true
      mailbox.unblock?.()
    })
    if (!isSuspended) this.blocked.add(mailbox)
    else mailbox.readAhead = 1
    this.evict(mailbox)
    this.suspend(mailbox, isSuspended ? (blocker.reason ?? "key") : "retry", () => {
      cancel()
      this.blocked.delete(mailbox)
    })
  }

  /** Moves the events of a mailbox whose key has used up its rate out of memory, until its `unblock` is called. */
  throttle(mailbox: Mailbox): void {
    mailbox.dequeue()
    mailbox.readAhead = 1
    this.evict(mailbox)
    this.suspend(mailbox, "rate")
  }

  /** Keeps a mailbox out of the queues until its `unblock` is called. */
  suspend(mailbox: Mailbox, reason: WaitReason, atEnd?: () => void): void {
    mailbox.reason = reason
    mailbox.unblock = () => {
      atEnd?.()
      mailbox.unblock = mailbox.reason = undefined
      this.requeue(mailbox)
      this.#owner.wake()
    }
    this.#reopenTenant(mailbox.tenant)
  }

  load(): void {
    this.#loader.load()
  }

  /** Puts the rows that the loader has read into their mailbox. */
  refill(mailbox: Mailbox, first: FirstRows): void {
    if (mailbox.gone) return
    const { key, gathered } = mailbox
    if (first._tag !== "Broken") mailbox.isDue = false
    if (first._tag === "Blocked") return this.block(mailbox, first.blocker)
    if (first._tag === "Broken") {
      this.#log.writer.record(writing(this.pending.removeBatch(first.leader)))
      for (const seq of first.others) this.enqueueStored(key, seq, undefined)
    } else if (first._tag === "Deleted") {
      this.#log.writer.record(writing(first.seqs.map((seq) => this.pending.remove(key, seq))))
      this.countRows(mailbox, first.inOverflow - first.seqs.length)
      this.overflow.count(key, -first.inOverflow)
    } else {
      const inOverflow = first.items.filter(({ place }) => place === "overflow").length
      mailbox.onDisk -= first.items.length - inOverflow
      this.#unfinished += inOverflow
      this.overflow.count(key, -inOverflow)
      if (first.isAll) mailbox.hasOverflow = false
      for (const item of first.items) {
        this.#hold(mailbox, item)
        this.notePriority(mailbox, item.priority, item.entry.seq)
        if (gathered) gathered.lastAt = Math.max(gathered.lastAt, item.entry.time)
      }
      if (gathered) gathered.isJustLoaded = true
    }
    this.requeue(mailbox)
    this.#owner.wake()
  }

  /** Opens the mailboxes of rows in the overflow. */
  openFound({ tenant, priority, rows }: Found): void {
    for (const [key, seq] of rows) {
      const id = this.#idOf(key, seq, undefined)
      const existing = this.#mailboxes.get(id)
      const mailbox = existing ?? this.open(id, key, tenant)
      if (!existing) mailbox.hasOverflow = true
      if (mailbox.hasOverflow) this.notePriority(mailbox, priority, seq)
      if (!existing) this.requeue(mailbox)
      else if (mailbox.isQueued) this.enqueue(mailbox)
    }
    this.#owner.onRoom(tenant)
  }

  /** Leaves a mailbox's events to their rows, and gives a row to each that has none. */
  evict(mailbox: Mailbox): void {
    const items = mailbox.items.slice(mailbox.next)
    const writes = this.pending.persist(items)
    if (writes.length > 0) this.#log.writer.record(writing(writes))
    for (const item of items) this.#window.count(item, -1)
    const inOverflow = items.filter(({ place }) => place === "overflow").length
    mailbox.onDisk += items.length - inOverflow
    mailbox.hasOverflow ||= inOverflow > 0
    this.#unfinished -= inOverflow
    this.overflow.count(mailbox.key, inOverflow)
    mailbox.items = []
    mailbox.next = 0
  }

  /** Replaces a waiting mailbox with one that loads its events from their rows again. */
  reload(mailbox: Mailbox): void {
    this.#forget(mailbox)
    const fresh = this.open(mailbox.id, mailbox.key, mailbox.tenant)
    this.countRows(fresh, mailbox.onDisk)
    fresh.hasOverflow = mailbox.hasOverflow
    this.requeue(fresh)
  }

  open(id: MailboxId, key: string, tenant: string): Mailbox {
    const mailbox = new Mailbox(id, key, tenant)
    if (this.#owner.subscriber.batch && typeof id === "string")
      mailbox.gathered = { lastAt: 0, dueUpTo: 0, isJustLoaded: false }
    this.#mailboxes.set(id, mailbox)
    this.room.countOpen(tenant, 1)
    return mailbox
  }

  countRows(mailbox: Mailbox, change: number): void {
    mailbox.onDisk += change
    this.#unfinished += change
  }

  /** Records the priority of one of a mailbox's events. Says whether the mailbox's own priority has changed. */
  notePriority(mailbox: Mailbox, priority: number, seq: number): boolean {
    if (!this.#owner.subscriber.priority) return false
    const before = mailbox.priority
    mailbox.notePriority(priority, seq)
    return mailbox.priority !== before
  }

  /** Opens a mailbox that may have rows in the overflow, ahead of its turn. */
  #openAhead(id: MailboxId, key: string, dueUpTo = 0): void {
    if (this.#mailboxes.has(id) || this.overflow.isEmpty || !this.#partitions.owns(key)) return
    const mailbox = this.open(id, key, rankOfKey(key).tenant)
    mailbox.hasOverflow = true
    if (mailbox.gathered) mailbox.gathered.dueUpTo = dueUpTo
    this.requeue(mailbox)
  }

  #forget(mailbox: Mailbox): void {
    mailbox.gone = true
    mailbox.dequeue()
    mailbox.unblock?.()
    this.evict(mailbox)
    this.#unfinished -= mailbox.onDisk
    this.#close(mailbox)
  }

  #close({ id, tenant }: Mailbox): void {
    this.#mailboxes.delete(id)
    if (this.#unrated.size > 0) this.#unrated.delete(id)
    this.room.countOpen(tenant, -1)
    if (this.#reopenTenant(tenant) && this.room.hasEased()) this.overflow.reopen()
  }

  #hold(mailbox: Mailbox, item: Item): void {
    mailbox.items.push(item)
    this.#window.count(item, 1)
  }

  #addRow(mailbox: Mailbox, seq: number, retry: RetryState | undefined, rank: Rank): void {
    this.#log.writer.record(writing(this.pending.put(mailbox.key, seq, retry, rank)))
    this.countRows(mailbox, 1)
  }

  /** Lets more of a tenant's events be read or loaded. Says whether any tenant has rows to load. */
  #reopenTenant(tenant: string): boolean {
    const { unloaded } = this.room
    this.#owner.onRoom(tenant)
    if (unloaded.length === 0 && this.overflow.isEmpty) return false
    unloaded.reopen(tenant)
    this.overflow.reopen(tenant)
    return true
  }

  #isAwaited(id: MailboxId): boolean {
    return this.#awaited.size > 0 && this.#awaited.has(id)
  }

  /** A key without a tenant may be one that tenants share, so any tenant's overflow may have its rows. */
  #mayHaveOverflow(id: MailboxId): boolean {
    if (this.overflow.isEmpty || typeof id === "number") return false
    const tenant = tenantOfInstance(id)
    return tenant === undefined || this.overflow.has(tenant)
  }

  #idOf(key: string, seq: number, retry: RetryState | undefined): MailboxId {
    return this.keyed === "all" || (this.keyed === "unbatched" && !retry) ? key : seq
  }
}
