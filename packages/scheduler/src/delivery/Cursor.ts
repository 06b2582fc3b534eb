import type { AgentId, EvaError } from "@evabus/core"
import {
  type Entry,
  type Filter,
  type Log,
  type LogReader,
  type Page,
  retryStorage,
  type Write,
} from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { hashKey } from "../cluster/Partitions.ts"
import { cursors } from "../Tables.ts"
import type { Registration } from "./Registry.ts"
import { reachOf, wasMeantFor } from "./Routing.ts"
import { covers, type TenantCursor, TenantCursors } from "./TenantCursors.ts"

const keysOf =
  (subscriber: Registration["subscriber"]) =>
  (entry: Entry): string =>
    subscriber?.keyOf(entry) ?? entry.key ?? ""

/**
 * How far a subscription has read the log. While the subscription keeps up, each commit feeds it and the cursor stores
 * nothing. Once it falls behind, the cursor has a position, and reads pages from there until it reaches the head.
 * Single tenants may be given their events ahead of that position.
 */
export class Cursor {
  /** Called when the partitions or the subscriber change. No earlier position may be stored after that. */
  onReposition = (): unknown => undefined

  readonly #log: Log
  readonly #name: AgentId
  readonly #ahead: TenantCursors
  #isOrphan: boolean
  #keyOf: (entry: Entry) => string
  #isMine: (entry: Entry) => boolean
  #within: Filter["within"]
  /** By partition, the `seq` up to which the subscription was given its events. `Infinity` if another node owns it. */
  readonly #given: Array<number>
  #furthestGiven = Infinity
  /** Absent while it keeps up. */
  #position: number | undefined
  #stored: number | undefined | "unknown" = "unknown"
  /** Events left in the log since its partitions last changed, less those read from it. */
  #left = 0
  /** The part of the log that was unread at that change, whose events are counted only when someone asks. */
  #inherited = { position: 0, end: 0, count: 0 }

  constructor(log: Log, { name, history, subscriber }: Registration, partitions: number) {
    this.#log = log
    this.#name = name
    this.#ahead = new TenantCursors(log, name)
    this.#isOrphan = !subscriber
    this.#keyOf = keysOf(subscriber)
    this.#isMine = wasMeantFor(name, history)
    this.#within = reachOf(name, history)
    this.#given = Array.from({ length: partitions }, () => Infinity)
  }

  get isBehind(): boolean {
    return this.#position !== undefined
  }

  /** `Infinity` while it keeps up. */
  get position(): number {
    return this.#position ?? Infinity
  }

  /** Whether the event `seq` is still in the unread part of the log. */
  isBefore(seq: number): boolean {
    return seq > (this.#position ?? Infinity)
  }

  /** Takes on partitions, each with the `seq` up to which it was given its events, and goes back for the rest. */
  adopt(
    partitions: ReadonlyArray<readonly [partition: number, given: number]>,
    ahead: ReadonlyArray<TenantCursor>,
  ): void {
    for (const each of ahead) this.#ahead.adopt(each)
    this.#reposition(() => partitions.forEach(([partition, given]) => (this.#given[partition] = given)))
  }

  /** Keeps the position, and takes a new subscriber, or none for an orphan. */
  redefine({ history, subscriber }: Registration): void {
    this.#reposition(() => {
      this.#isOrphan = !subscriber
      this.#keyOf = keysOf(subscriber)
      this.#isMine = wasMeantFor(this.#name, history)
      this.#within = reachOf(this.#name, history)
    })
  }

  /** Lets go of partitions, and gives the writes that tell their next owner where to go on. */
  release(partitions: ReadonlyArray<number>): Array<Write> {
    return this.#reposition(() =>
      partitions.flatMap((partition) => {
        const [given] = this.#given.splice(partition, 1, Infinity)
        // A subscription that a reload has just added may not have adopted the partition yet.
        return given === Infinity ? [] : cursors.put([this.#name, partition], [given!])
      }),
    )
  }

  /** Leaves a routed event in the log, to be read later. False if it is not for this process. */
  leave(entry: Entry): boolean {
    if (!this.#isDue(entry)) return false
    this.#position ??= entry.seq - 1
    this.#left++
    return true
  }

  /** A tenant's next unread events past `after`, which is at least the position. */
  pageOf(tenant: string, after: number, limit: number): Effect.Effect<Page, EvaError> {
    const { reader } = this.#log
    const where = (entry: Entry): boolean => (entry.tenant ?? "") === tenant && this.#isMine(entry)
    const page = tenant === "" ? reader.page(after, { where }) : reader.ofTenant(tenant, after, where, limit)
    return Effect.map(retryStorage(page), ({ entries, through }) => ({
      entries: entries.filter((entry) => this.#isDue(entry)),
      through,
    }))
  }

  /** The tenants that may have events for it in the next stretch of the log. */
  tenantsIn(after: number, end: number): ReturnType<LogReader["tenantsIn"]> {
    return retryStorage(this.#log.reader.tenantsIn(after, end, this.#within))
  }

  /** Counts a tenant's oldest unread events as given, though they lie past the position. */
  takeAhead(tenant: string, entries: ReadonlyArray<Entry>): void {
    const owned = this.#given.reduce(
      (bits, given, partition) => (given === Infinity ? bits : bits | (1 << partition)),
      0,
    )
    this.#ahead.move([tenant, owned, entries.at(-1)!.seq])
    // `unread` skips these in the part that it has yet to count, so only the others are subtracted.
    const { position, end } = this.#inherited
    for (const { seq } of entries) if (seq <= position || seq > end) this.#left--
  }

  /** Moves the position up to `seq` without reading. None of the events between may be due. False if it was there already. */
  skipTo(seq: number): boolean {
    if (seq <= this.position) return false
    this.#position = seq
    return true
  }

  /** Reads one page, moves the position past it, and passes its events to `admit` with no await in between. */
  advance(admit: (entries: ReadonlyArray<Entry>) => void): Effect.Effect<void, EvaError> {
    const inherited = this.#inherited
    const page = this.#log.reader.page(this.#position!, { where: this.#isMine })
    return Effect.map(retryStorage(page), ({ entries, through }) => {
      // Its partitions have changed, and with them its position.
      if (inherited !== this.#inherited) return
      const due = entries.filter((entry) => this.#isDue(entry))
      this.#position = through >= this.#log.writer.head ? undefined : through
      this.#left -= due.length
      // The cursor has reached the head, so the next count starts from zero.
      if (!this.isBehind) {
        this.#left = inherited.count = 0
        inherited.position = inherited.end
      }
      admit(due)
    })
  }

  /** Whether this event is not for this process: its key's partition is another's, or was given it already. */
  wasGiven(entry: Entry, key: string): boolean {
    if (!this.#mayBeGiven(entry)) return false
    const [{ seq, tenant = "" }, partition] = [entry, hashKey(key) % this.#given.length]
    return (
      seq <= this.#given[partition]! || (this.#ahead.of(tenant)?.some((each) => covers(each, partition, seq)) ?? false)
    )
  }

  /** The writes that store its position, or an earlier one, if that has changed. */
  checkpoint(position = this.#position): Array<Write> {
    const { position: counted, end } = this.#inherited
    // `unread` needs the tenants' cursors in the part that it has yet to count.
    const passed = Math.min(position ?? Infinity, this.isBehind && counted < end ? counted : Infinity)
    if (position === this.#stored) return this.#ahead.checkpoint(passed)
    this.#stored = position
    const writes = this.#given.flatMap((given, partition): Array<Write> | Write => {
      if (given === Infinity) return []
      return position === undefined
        ? cursors.remove([this.#name, partition])
        : cursors.put([this.#name, partition], [Math.max(given, position)])
    })
    return writes.concat(this.#ahead.checkpoint(passed))
  }

  /** Has `unread` count from the log again, after events have been erased from it. */
  recount(): void {
    const { head } = this.#log.writer
    this.#left = 0
    this.#inherited = { position: this.#position ?? head, end: head, count: 0 }
  }

  /** How many of its events are still in the log. */
  readonly unread: Effect.Effect<number, EvaError> = Effect.gen({ self: this }, function* () {
    while (this.isBehind && this.#inherited.position < this.#inherited.end) {
      const inherited = this.#inherited
      const from = inherited.position
      let count = 0
      // The filter counts events and accepts none, so that their payloads are not read.
      const where = (entry: Entry): boolean => {
        if (entry.seq <= inherited.end && this.#isMine(entry) && this.#isDue(entry)) count++
        return false
      }
      const { through } = yield* this.#log.reader.page(from, { where, within: this.#within })
      // Another count may have overtaken this one.
      if (inherited.position === from) Object.assign(inherited, { position: through, count: inherited.count + count })
      yield* Effect.yieldNow
    }
    // A key that lies in a large payload was not seen, so its event may have been counted for another partition.
    return this.isBehind ? Math.max(0, this.#inherited.count + this.#left) : 0
  })

  #isDue(entry: Entry): boolean {
    return !this.#mayBeGiven(entry) || !this.wasGiven(entry, this.#keyOf(entry))
  }

  #mayBeGiven({ seq, tenant = "" }: Entry): boolean {
    if (seq <= this.#furthestGiven) return true
    return !this.#ahead.isEmpty && (this.#ahead.of(tenant)?.some(([, , last]) => seq <= last) ?? false)
  }

  /** Notes how far each partition has come, lets `change` add or take some, and starts from the one furthest behind. */
  #reposition<A>(change: () => A): A {
    const { head } = this.#log.writer
    const reached = this.#position ?? head
    this.#given.forEach((given, partition) => (this.#given[partition] = Math.max(given, reached)))
    const result = change()
    const start = Math.min(head, ...this.#given)
    this.#furthestGiven = Math.max(...this.#given)
    this.#position = start < head || this.#isOrphan ? start : undefined
    this.#stored = "unknown"
    this.onReposition()
    this.#left = 0
    this.#inherited = { position: start, end: head, count: 0 }
    return result
  }
}
