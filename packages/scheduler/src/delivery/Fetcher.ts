import type { EvaError } from "@evabus/core"
import type { Entry, Log } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { Subscriber } from "../Subscriber.ts"
import type { Executor } from "../time/Executor.ts"
import type { Cursor } from "./Cursor.ts"
import type { Mailboxes } from "./Mailboxes.ts"
import { REREAD_MILLIS } from "./PendingRows.ts"
import { type UnreadRange, UnreadTenants } from "./UnreadTenants.ts"
import { WINDOW_EVENTS } from "./Window.ts"

/** The fewest events that one read ahead asks for. */
const MIN_EVENTS_AHEAD = 16

/** What the fetcher needs of its subscription. */
interface Owner {
  readonly log: Log
  readonly executor: Executor["Service"]
  readonly subscriber: Subscriber
  readonly cursor: Cursor
  readonly mailboxes: Mailboxes
  /** Has the next commit store the subscription's progress. */
  onProgress(): void
  wake(this: void): void
}

const reorders = ({ priority, batch, rate }: Subscriber): boolean => Boolean(priority ?? batch) || rate?.by === "key"

/**
 * Takes a subscription's events from the log into its mailboxes: as they commit, or later in the log's order. A tenant
 * that has nothing to do meanwhile gets its events ahead of the cursor.
 */
export class Fetcher {
  isReading = false
  readonly #owner: Owner
  /** Absent while the cursor keeps up, and where tenants share keys, whose order a read ahead would break. */
  #unread: UnreadTenants | undefined
  /** The newest events that a handler, and that a caller outside, has waited for. */
  readonly #awaitedUpTo = { byHandler: 0, fromOutside: 0 }
  /** The newest event that need not wait for `rate`. */
  #unratedUpTo = 0

  constructor(owner: Owner) {
    this.#owner = owner
  }

  /** Call this when the cursor's partitions or the subscriber have changed. */
  reset(): void {
    const { subscriber, cursor, log, mailboxes } = this.#owner
    mailboxes.room.takesAll ||= reorders(subscriber)
    if (mailboxes.room.hasTenants) this.#noteTenants()
    this.#unread = cursor.isBehind ? this.#track(log.writer.head) : undefined
  }

  /** Takes an event straight from its commit, unless there is enough to do already. */
  offer(entry: Entry): void {
    const { subscriber, cursor, mailboxes } = this.#owner
    if (entry.tenant !== undefined) this.#noteTenants()
    if (subscriber.rate && subscriber.isRated?.(entry) === false) {
      this.#unratedUpTo = entry.seq
      mailboxes.markUnrated(subscriber.keyOf(entry), entry.seq)
    }
    if (cursor.isBehind || mailboxes.room.isSaturated) return this.#offerLate(entry)
    const key = subscriber.keyOf(entry)
    if (!cursor.wasGiven(entry, key)) mailboxes.admit(entry, key)
  }

  onWait(seq: number, caller: "byHandler" | "fromOutside"): void {
    this.#awaitedUpTo[caller] = Math.max(this.#awaitedUpTo[caller], seq)
  }

  /** Call this when a tenant may have run out of work. */
  reopen(tenant: string): void {
    if (this.#owner.mailboxes.room.hasTenants) this.#unread?.reopen(tenant)
  }

  /** Reads in the background, if anything should be read. */
  read(): void {
    const { cursor, executor, mailboxes } = this.#owner
    if (!cursor.isBehind || this.isReading) return
    const unread = this.#unread
    const looksAhead = unread && (!unread.isScanned || (mailboxes.room.hasTenants && unread.peek()))
    if (!looksAhead && !this.#shouldAdvance()) return
    this.isReading = true
    executor.fork(this.#runRound())
  }

  #track(end: number): UnreadTenants | undefined {
    const { subscriber, cursor, mailboxes } = this.#owner
    if (!subscriber.keysHoldTenants) return undefined
    return new UnreadTenants(
      () => cursor.position,
      end,
      (tenant) => mailboxes.room.isIdle(tenant),
    )
  }

  #noteTenants(): void {
    const { room } = this.#owner.mailboxes
    room.hasTenants = true
    room.takesAll ||= !this.#owner.subscriber.keysHoldTenants
  }

  #offerLate(entry: Entry): void {
    const { cursor, mailboxes } = this.#owner
    const { tenant = "", seq } = entry
    const wasBehind = cursor.isBehind
    if (!cursor.leave(entry)) return
    if (!wasBehind) this.#unread = this.#track(seq - 1)
    // With thousands of tenants waiting, taking an event of each would cost more than the cursor takes to reach them.
    const hasRoom = mailboxes.room.hasTenants && !mailboxes.room.window.isFull(2)
    if (hasRoom && this.#unread?.takes(tenant, seq)) this.#takeAhead(tenant, [entry])
    else this.#unread?.leave(tenant, seq)
  }

  /**
   * A saturated subscription reads no further, unless awaited or unrated work lies ahead. Only a handler's wait, which
   * could otherwise deadlock, takes it past the limit on mailboxes.
   */
  #shouldAdvance(): boolean {
    const { byHandler, fromOutside } = this.#awaitedUpTo
    const { mailboxes, cursor } = this.#owner
    if (!mailboxes.room.isSaturated || cursor.isBefore(byHandler)) return true
    return cursor.isBefore(Math.max(fromOutside, this.#unratedUpTo)) && !mailboxes.room.isAtLimit
  }

  readonly #runRound = Effect.fnUntraced({ self: this }, function* (): Effect.fn.Return<void, EvaError> {
    const owner = this.#owner
    const hasRead = yield* Effect.catchDefect(this.#readRound(), (defect) =>
      Effect.as(Effect.andThen(Effect.logError(defect), Effect.sleep(REREAD_MILLIS)), true),
    )
    owner.wake()
    // One page a commit: the reader never runs ahead of what is stored.
    yield* hasRead ? owner.log.flush : Effect.yieldNow
    this.isReading = false
    owner.wake()
  })

  /** Reads the next page if there is room, and then reads ahead for one tenant that is still idle. Says whether it did either. */
  readonly #readRound = Effect.fnUntraced({ self: this }, function* (): Effect.fn.Return<boolean, EvaError> {
    const { cursor, mailboxes, log, wake } = this.#owner
    // Tenants may have been given their events far ahead of the cursor, which would otherwise read all of those again.
    if (this.#unread && cursor.skipTo(this.#unread.reachedByAll(log.writer.head))) this.#owner.onProgress()
    const advances = this.#shouldAdvance()
    let ahead: Effect.Effect<void, EvaError> | undefined
    const choose = (): void => {
      const turn = mailboxes.room.hasTenants ? this.#unread?.next() : undefined
      ahead = turn && this.#readAhead(this.#unread!, turn)
    }
    if (!advances) choose()
    else
      yield* cursor.advance((entries) => {
        this.#admit(entries, mailboxes.room.isSaturated)
        if (!cursor.isBehind) this.#unread = undefined
        this.#unread?.prune(log.writer.head)
        choose()
      })
    if (ahead) yield* ahead
    if (this.#unread?.isScanned === false) yield* (wake(), this.#scan(this.#unread))
    return advances || ahead !== undefined
  })

  #readAhead(unread: UnreadTenants, range: UnreadRange): Effect.Effect<void, EvaError> {
    const { cursor } = this.#owner
    const limit = Math.min(WINDOW_EVENTS, Math.max(MIN_EVENTS_AHEAD, unread.share) + range.misses)
    return Effect.map(cursor.pageOf(range.tenant, unread.reached(range), limit), ({ entries, through }) => {
      if (unread !== this.#unread) return
      range.position = through
      range.misses = entries.length === 0 ? limit : 0
      if (entries.length > 0) this.#takeAhead(range.tenant, entries)
    })
  }

  #takeAhead(tenant: string, entries: ReadonlyArray<Entry>): void {
    this.#owner.cursor.takeAhead(tenant, entries)
    this.#owner.mailboxes.pending.passTenant(tenant)
    this.#admit(entries, false)
  }

  #scan(unread: UnreadTenants): Effect.Effect<void, EvaError> {
    const { cursor } = this.#owner
    return Effect.map(cursor.tenantsIn(Math.max(unread.scanned, cursor.position), unread.end), ({ found, through }) => {
      if (unread !== this.#unread) return
      unread.scanned = through
      for (const [tenant, { first, last }] of found) {
        if (tenant !== "") this.#noteTenants()
        unread.found(tenant, first, last)
      }
    })
  }

  #admit(entries: ReadonlyArray<Entry>, mustSpill: boolean): void {
    const { subscriber, mailboxes } = this.#owner
    this.#owner.onProgress()
    for (const entry of entries) {
      const key = subscriber.keyOf(entry)
      if (entry.tenant !== undefined) this.#noteTenants()
      if (mailboxes.pending.wasFinished(entry, key)) continue
      if (mustSpill && !mailboxes.room.takesTurns) mailboxes.enqueueStored(key, entry.seq, undefined)
      else mailboxes.admit(entry, key)
    }
  }
}
