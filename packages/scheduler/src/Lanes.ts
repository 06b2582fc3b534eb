import { type AgentId, EvaError } from "@evabus/core"
import type { Entry, Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { Host } from "./Host.ts"
import { type Item, Lane, type LaneId, LaneQueue } from "./Lane.ts"
import { type Front, Ledger } from "./Ledger.ts"
import type { Blocker, RetryState } from "./RetryState.ts"

const WINDOW_EVENTS = 1024
const WINDOW_CHARACTERS = 8_000_000
const LOADED_EVENTS_PER_LANE = 256
/** What a lane may keep in memory even when slow keys have filled the window. */
const ASSURED_EVENTS_PER_LANE = 16
/** Past this many keys with unfinished work, a subscription reads no further until some finish. */
const MAX_LANES = 100_000
/** The pause before reading again what could not be decoded. */
export const REREAD_MILLIS = 1000

/** Mailboxes that are in the same state. Those that a caller awaits are kept apart, so that they can go first. */
class Queues {
  readonly awaited = new LaneQueue()
  readonly others = new LaneQueue()

  get length(): number {
    return this.awaited.length + this.others.length
  }
}

/**
 * A subscription's mailboxes. They hold a bounded window of events in memory. A key that is slow or failing keeps the
 * rest of its events as rows, so it never fills the window, and the keys behind it in the log go on.
 */
export class Lanes {
  /** Unfinished events, in memory and on disk. */
  unfinished = 0
  blocked = 0
  readonly ledger: Ledger

  readonly #host: Host
  readonly #ordered: boolean
  readonly #changed: () => void
  readonly #name: AgentId
  readonly #awaited: ReadonlyMap<LaneId, unknown>
  readonly #lanes = new Map<LaneId, Lane>()
  /** Lanes whose next event is in memory, and those whose next event must be loaded first. */
  readonly #ready = new Queues()
  readonly #cold = new Queues()
  #events = 0
  #characters = 0
  #loading = false
  #round = 0
  /** Awaited work and other work take turns, so that neither can starve the other. */
  #lastWasAwaited = false

  constructor(host: Host, name: AgentId, ordered: boolean, changed: () => void) {
    this.#host = host
    this.#name = name
    this.#awaited = host.waits.on(name)
    this.ledger = new Ledger(host, name)
    this.#ordered = ordered
    this.#changed = changed
  }

  get hasReady(): boolean {
    return this.#ready.length > 0
  }

  get loading(): boolean {
    return this.#loading
  }

  /** Whether it has enough to do, so that further events should stay in the log. */
  get saturated(): boolean {
    return (this.#isFull(1) && this.hasReady) || this.#cold.length >= WINDOW_EVENTS || this.isAtLimit
  }

  get isAtLimit(): boolean {
    return this.#lanes.size >= MAX_LANES
  }

  /** Finds the lanes that were left unfinished, and gives the function that takes on those of some keys. */
  recover(): Effect.Effect<(isWanted: (key: string) => boolean) => void, EvaError> {
    return Effect.map(this.ledger.lanes(this.#ordered), (rows) => (isWanted) => {
      for (const [key, seq, count] of rows) {
        if (!isWanted(key)) continue
        // Its events are loaded as its turn comes.
        const lane = this.#open(key, seq)
        this.unfinished += lane.onDisk = count
        this.#enqueue(this.#cold, lane)
      }
    })
  }

  where(isWanted: (key: string) => boolean): Array<Lane> {
    return [...this.#lanes.values()].filter(({ key }) => isWanted(key))
  }

  /** Leaves a lane in which nothing runs to its rows, and so to whoever recovers it next. */
  forget(lane: Lane): void {
    lane.gone = true
    lane.queue?.remove(lane)
    lane.unblock?.()
    this.#evict(lane)
    this.unfinished -= lane.onDisk
    this.#lanes.delete(lane.id)
  }

  /** Sends every waiting lane back to its rows, so that older events which are added now come first. */
  rewind(): void {
    for (const lane of this.#lanes
      .values()
      .filter(({ isWaiting }) => isWaiting)
      .toArray())
      this.#reopen(lane)
  }

  isRunning(seqs: ReadonlySet<number>): boolean {
    return this.#lanes.values().some((lane) => lane.attempt && seqs.has(lane.items[lane.next]!.entry.seq))
  }

  /** Lets go of events that are being deleted, unless they are running. Those on disk go as the loader comes to them. */
  discard(seqs: ReadonlySet<number>): void {
    for (const lane of this.#lanes.values()) {
      const wasWaiting = lane.isWaiting
      const doomed = lane.items.slice(lane.next + Number(!wasWaiting)).filter(({ entry }) => seqs.has(entry.seq))
      for (const item of doomed) {
        this.#finish(item)
        lane.items.splice(lane.items.indexOf(item), 1)
      }
      if (wasWaiting && doomed.length > 0) this.#reopen(lane)
    }
  }

  /** Has the loader look at every blocked lane again, since the event that blocked it may be gone. */
  reconsider(): void {
    for (const lane of this.#lanes.values()) lane.unblock?.()
  }

  admit(entry: Entry, key: string): void {
    const lane = this.#find(key, entry.seq)
    if (lane && this.#overflows(lane, entry)) return this.enqueueStored(key, entry.seq, undefined)
    const item: Item = { entry, key, retry: undefined, place: "fresh" }
    this.unfinished++
    this.ledger.admit(item)
    if (lane) return this.#hold(lane, item)
    const opened = this.#open(key, entry.seq)
    this.#hold(opened, item)
    this.#enqueue(this.#ready, opened)
  }

  /** Adds an event to its lane as a row alone. */
  enqueueStored(key: string, seq: number, retry: RetryState | undefined): void {
    this.#host.log.writer.record({ writes: [this.ledger.put(key, seq, retry)] })
    const existing = this.#find(key, seq)
    const lane = existing ?? this.#open(key, seq)
    this.unfinished++
    lane.onDisk++
    if (!existing) this.requeue(lane)
  }

  /** The mailbox that should run next, if the free places are open to it. */
  peek(openTo: "any" | "awaited" | "none"): Lane | undefined {
    const { awaited, others } = this.#ready
    if (openTo !== "any") return openTo === "awaited" ? awaited.first : undefined
    return this.#lastWasAwaited ? (others.first ?? awaited.first) : (awaited.first ?? others.first)
  }

  /** Takes what `peek` gave. It belongs to the caller until it is finished, requeued or blocked. */
  take(lane: Lane): void {
    this.#lastWasAwaited = lane.queue === this.#ready.awaited
    lane.queue!.remove(lane)
    if (this.#cold.length > 0) this.warm()
  }

  /** Moves a mailbox to the right queue, after a wait on it has begun or ended. */
  reprioritize(id: LaneId): void {
    const lane = this.#lanes.get(id)
    if (lane?.queue) this.#enqueue(lane.isWaiting ? this.#ready : this.#cold, lane)
  }

  /** Takes the mailbox's first event off it. Its outcome must be recorded in this same instant. */
  finish(lane: Lane): void {
    const item = lane.items[lane.next++]!
    this.#finish(item)
    if (this.#awaited.size > 0) this.#host.waits.finished(this.#name, lane.id, item.entry.seq)
    if (lane.next * 2 >= lane.items.length) {
      lane.items = lane.items.slice(lane.next)
      lane.next = 0
    }
    this.requeue(lane)
  }

  requeue(lane: Lane): void {
    if (lane.gone) return
    if (lane.next < lane.items.length) this.#enqueue(this.#ready, lane)
    else if (lane.onDisk === 0) this.#lanes.delete(lane.id)
    else {
      lane.emptiedInRound = this.#round
      this.#enqueue(this.#cold, lane)
      this.warm()
    }
  }

  /** Moves a mailbox's events out of memory for as long as `blocker` says. */
  block(lane: Lane, blocker: Blocker): void {
    const { at, now, wakeups } = this.#host
    this.#evict(lane)
    const isTrouble = blocker._tag !== "Suspended"
    if (isTrouble) this.blocked++
    const due = (): void => {
      lane.isDue = true
      lane.unblock?.()
    }
    const until = blocker._tag === "Backoff" ? Math.min(blocker.until, now() + blocker.millis) : undefined
    const wake = blocker._tag === "Suspended" ? blocker : { until, event: undefined }
    const stops = [wake.until !== undefined && at(wake.until, due), wake.event && wakeups.watch(wake.event, due)]
    lane.unblock = () => {
      for (const stop of stops) if (stop) stop()
      lane.unblock = undefined
      if (isTrouble) this.blocked--
      this.requeue(lane)
    }
  }

  /** Lets a key go on that a dead letter holds, with that event again or without it, in one commit with `writes`. */
  resolveHeld(
    key: string,
    seq: number,
    decision: "retry" | "drop",
    writes: ReadonlyArray<Write>,
  ): Effect.Effect<void, EvaError> {
    return Effect.suspend(() => {
      const lane = this.#find(key, seq)
      if (!lane)
        return Effect.fail(new EvaError({ kind: "unavailable", message: "Its key has just moved. Try again." }))
      // After a restart, a held lane is blocked only once the loader has come to it.
      if (!lane.unblock) {
        this.warm(true)
        return Effect.andThen(Effect.yieldNow, this.resolveHeld(key, seq, decision, writes))
      }
      const write =
        decision === "retry" ? this.ledger.put(key, seq, { origin: "revived" }) : this.ledger.remove(key, seq)
      if (decision === "drop") {
        lane.onDisk--
        this.unfinished--
      }
      this.#host.log.writer.record({ writes: [write, ...writes] })
      lane.unblock()
      return Effect.void
    })
  }

  /** Loads cold lanes in the background, for as long as there is room for them. */
  warm(regardless = false): void {
    if (this.#loading || !this.#canLoad(regardless)) return
    this.#loading = true
    this.#host.fork(this.#load(regardless))
  }

  #canLoad(regardless: boolean): boolean {
    const { awaited, others } = this.#cold
    return awaited.length > 0 || (others.length > 0 && (regardless || !(this.#isFull(3) && this.hasReady)))
  }

  readonly #load = Effect.fnUntraced({ self: this }, function* (regardless: boolean) {
    do {
      const round = ++this.#round
      yield* this.#host.log.commit({})
      // At least one, so that a steady stream of new events cannot crowd them out.
      for (let count = 0; count === 0 || (count < WINDOW_EVENTS && this.#canLoad(regardless)); count++) {
        // Only a mailbox that was emptied before the sync: the rows of its finished events are gone by now.
        const lane = [this.#cold.awaited.first, this.#cold.others.first].find(
          (each) => each && each.emptiedInRound < round,
        )
        if (!lane) break
        lane.queue!.remove(lane)
        const limit = this.#ordered && !this.#isFull(1) ? LOADED_EVENTS_PER_LANE : 1
        this.#refill(lane, yield* Effect.catchDefect(this.ledger.front(lane, limit), this.#postpone))
        if (this.#cold.awaited.first?.emptiedInRound === round) break
      }
    } while (this.#canLoad(regardless))
    this.#loading = false
    this.#changed()
  })

  /** A row that cannot be decoded delays its own key, and no other. */
  readonly #postpone = (defect: unknown): Effect.Effect<Front> =>
    Effect.as(Effect.logError(defect), {
      _tag: "Blocked",
      blocker: { _tag: "Backoff", until: Infinity, millis: REREAD_MILLIS },
    })

  #enqueue(queues: Queues, lane: Lane): void {
    const queue = this.#awaited.size > 0 && this.#awaited.has(lane.id) ? queues.awaited : queues.others
    if (lane.queue !== queue) queue.push(lane)
  }

  #refill(lane: Lane, front: Front): void {
    if (lane.gone) return
    lane.isDue = false
    if (front._tag === "Blocked") return this.block(lane, front.blocker)
    if (front._tag === "Deleted") {
      this.#host.log.writer.record({ writes: front.seqs.map((seq) => this.ledger.remove(lane.key, seq)) })
      lane.onDisk -= front.seqs.length
      this.unfinished -= front.seqs.length
    } else {
      lane.onDisk -= front.items.length
      for (const item of front.items) this.#hold(lane, item)
    }
    this.requeue(lane)
    this.#changed()
  }

  #finish(item: Item): void {
    const removal = this.ledger.finish(item)
    if (removal) this.#host.log.writer.record({ writes: [removal] })
    this.unfinished--
    this.#drop(item)
  }

  #reopen(lane: Lane): void {
    this.forget(lane)
    const fresh = this.#open(lane.key, Number(lane.id))
    this.unfinished += fresh.onDisk = lane.onDisk
    this.requeue(fresh)
  }

  #overflows(lane: Lane, entry: Entry): boolean {
    const length = lane.items.length - lane.next
    const modest = length < ASSURED_EVENTS_PER_LANE && entry.json.length < WINDOW_CHARACTERS / WINDOW_EVENTS
    return lane.onDisk > 0 || length >= WINDOW_EVENTS || (this.#isFull(2) && !modest)
  }

  #evict(lane: Lane): void {
    const items = lane.items.slice(lane.next)
    const writes = this.ledger.secure(items)
    if (writes.length > 0) this.#host.log.writer.record({ writes })
    items.forEach((item) => this.#drop(item))
    lane.onDisk += items.length
    lane.items = []
    lane.next = 0
  }

  #find(key: string, seq: number): Lane | undefined {
    return this.#lanes.get(this.#ordered ? key : seq)
  }

  #open(key: string, seq: number): Lane {
    const lane = new Lane(this.#ordered ? key : seq, key)
    this.#lanes.set(lane.id, lane)
    return lane
  }

  #hold(lane: Lane, item: Item): void {
    lane.items.push(item)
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
