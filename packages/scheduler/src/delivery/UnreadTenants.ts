import { CLOSED, FairQueue, Queued } from "../flow/FairQueue.ts"
import { WINDOW_EVENTS } from "./Window.ts"

/** The part of the log that holds one tenant's unread events. */
export class UnreadRange extends Queued {
  readonly tenant: string
  /** The tenant has no unread event at or before this `seq`. */
  position = 0
  /** It has none past this `seq`, except in the part of the log that is not scanned yet. */
  last = 0
  /** How many events the tenant has been given from their commits, since it last had nothing to do. */
  taken = 0
  /** How many of its events in a row were other subscriptions'. The next read looks that much further. */
  misses = 0

  constructor(tenant: string) {
    super()
    this.tenant = tenant
  }
}

/**
 * Knows which tenants have events past a subscription's cursor, and chooses the one to read ahead for. It is told of each
 * event that is left in the log. For the part that was unread from the outset, it is told what a scan finds.
 */
export class UnreadTenants {
  /** The scan has looked at the log up to here. */
  scanned: number
  /** The end of the part that was unread from the outset. */
  readonly end: number
  readonly #position: () => number
  readonly #isIdle: (tenant: string) => boolean
  readonly #ranges = new Map<string, UnreadRange>()
  readonly #queue: FairQueue<UnreadRange>
  #pruneAt: number

  /** `position` gives the cursor's. `isIdle` says whether a tenant has run out of work: call `reopen` when it may have. */
  constructor(position: () => number, end: number, isIdle: (tenant: string) => boolean) {
    this.#position = position
    this.#isIdle = isIdle
    this.scanned = position()
    this.#pruneAt = this.end = end
    this.#queue = new FairQueue((tenant) => (isIdle(tenant) ? 0 : CLOSED))
  }

  get isScanned(): boolean {
    return Math.max(this.scanned, this.#position()) >= this.end
  }

  /** One tenant's part of a window. */
  get share(): number {
    return Math.ceil(WINDOW_EVENTS / Math.max(1, this.#ranges.size))
  }

  /** Whether a tenant's newest event should be taken at once. If so, the caller must take it. */
  takes(tenant: string, seq: number): boolean {
    const range = this.#of(tenant)
    if (!this.#isRead(range)) return false
    if (this.#isIdle(tenant)) range.taken = 0
    if (range.taken >= this.share) return false
    range.taken++
    range.position = seq
    return true
  }

  leave(tenant: string, seq: number): void {
    const range = this.#of(tenant)
    if (this.#isRead(range)) range.position = seq - 1
    this.#extend(range, seq)
  }

  /** Notes that the scan has found a tenant's next events, from `first` to `last`. */
  found(tenant: string, first: number, last: number): void {
    const range = this.#of(tenant)
    if (this.reached(range) >= range.last) range.position = Math.max(range.position, first - 1)
    this.#extend(range, last)
  }

  /** The `seq` up to which a tenant has no unread event. */
  reached({ position }: UnreadRange): number {
    return Math.max(position, this.#position())
  }

  /** The `seq` up to which no tenant has an unread event, as far as is known. */
  reachedByAll(head: number): number {
    const position = this.#position()
    let least = this.isScanned ? head : position
    for (const range of this.#ranges.values()) {
      if (least <= position) break
      const reached = this.reached(range)
      if (reached < range.last) least = Math.min(least, reached)
    }
    return least
  }

  /** The tenant whose turn it is, of those that have unread events and nothing else to do. */
  peek(): UnreadRange | undefined {
    for (let range; (range = this.#queue.peek(0)); range.dequeue()) if (this.reached(range) < range.last) return range
    return undefined
  }

  /** `peek`, and ends that turn. */
  next(): UnreadRange | undefined {
    const range = this.peek()
    if (!range) return undefined
    this.#queue.take(range)
    this.#queue.push(range, range.tenant, 0, 0)
    return range
  }

  reopen(tenant: string): void {
    this.#queue.reopen(tenant)
  }

  /** Now and then forgets the tenants that the cursor has passed. */
  prune(head: number): void {
    const position = this.#position()
    if (position < this.#pruneAt) return
    this.#pruneAt = head
    for (const range of this.#ranges.values()) {
      if (range.last > position) continue
      range.dequeue()
      this.#ranges.delete(range.tenant)
    }
  }

  #isRead(range: UnreadRange): boolean {
    const reached = this.reached(range)
    return reached >= range.last && (reached >= this.end || this.scanned >= this.end)
  }

  #extend(range: UnreadRange, last: number): void {
    range.last = Math.max(range.last, last)
    if (!range.isQueued) this.#queue.push(range, range.tenant, 0, 0)
  }

  #of(tenant: string): UnreadRange {
    let range = this.#ranges.get(tenant)
    if (!range) this.#ranges.set(tenant, (range = new UnreadRange(tenant)))
    return range
  }
}
