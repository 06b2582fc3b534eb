import { CLOSED, FairQueue, Queued } from "../flow/FairQueue.ts"
import { WINDOW_EVENTS } from "./Window.ts"

/** The stretch of the log that holds one tenant's unread events. */
export class Stretch extends Queued {
  readonly tenant: string
  /** None lies at or before this `seq`. */
  position = 0
  /** None lies past this `seq`, except where the survey has yet to come. */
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
 * event that is left in the log. For the part that was unread from the outset, it is told what a survey finds.
 */
export class UnreadTenants {
  /** The survey has looked at the log up to here. */
  surveyed: number
  /** The end of the part that was unread from the outset. */
  readonly end: number
  readonly #position: () => number
  readonly #isIdle: (tenant: string) => boolean
  readonly #stretches = new Map<string, Stretch>()
  readonly #queue: FairQueue<Stretch>
  #pruneAt: number

  /** `position` gives the cursor's. `isIdle` says whether a tenant has run out of work: call `reopen` when it may have. */
  constructor(position: () => number, end: number, isIdle: (tenant: string) => boolean) {
    this.#position = position
    this.#isIdle = isIdle
    this.surveyed = position()
    this.#pruneAt = this.end = end
    this.#queue = new FairQueue((tenant) => (isIdle(tenant) ? 0 : CLOSED))
  }

  get isSurveyed(): boolean {
    return Math.max(this.surveyed, this.#position()) >= this.end
  }

  /** One tenant's part of a window. */
  get share(): number {
    return Math.ceil(WINDOW_EVENTS / Math.max(1, this.#stretches.size))
  }

  /** Whether a tenant's newest event should be taken at once. If so, the caller must take it. */
  takes(tenant: string, seq: number): boolean {
    const stretch = this.#of(tenant)
    if (!this.#isRead(stretch)) return false
    if (this.#isIdle(tenant)) stretch.taken = 0
    if (stretch.taken >= this.share) return false
    stretch.taken++
    stretch.position = seq
    return true
  }

  leave(tenant: string, seq: number): void {
    const stretch = this.#of(tenant)
    if (this.#isRead(stretch)) stretch.position = seq - 1
    this.#extend(stretch, seq)
  }

  /** Notes that the survey has found a tenant's next events, from `first` to `last`. */
  found(tenant: string, first: number, last: number): void {
    const stretch = this.#of(tenant)
    if (this.reached(stretch) >= stretch.last) stretch.position = Math.max(stretch.position, first - 1)
    this.#extend(stretch, last)
  }

  /** The `seq` up to which a tenant has no unread event. */
  reached({ position }: Stretch): number {
    return Math.max(position, this.#position())
  }

  /** The tenant whose turn it is, of those that have unread events and nothing else to do. */
  peek(): Stretch | undefined {
    for (let stretch; (stretch = this.#queue.peek(0)); stretch.dequeue())
      if (this.reached(stretch) < stretch.last) return stretch
    return undefined
  }

  /** `peek`, and ends that turn. */
  next(): Stretch | undefined {
    const stretch = this.peek()
    if (!stretch) return undefined
    this.#queue.take(stretch)
    this.#queue.push(stretch, stretch.tenant, 0, 0)
    return stretch
  }

  reopen(tenant: string): void {
    this.#queue.reopen(tenant)
  }

  /** Now and then forgets the tenants that the cursor has passed. */
  prune(head: number): void {
    const position = this.#position()
    if (position < this.#pruneAt) return
    this.#pruneAt = head
    for (const stretch of this.#stretches.values()) {
      if (stretch.last > position) continue
      stretch.dequeue()
      this.#stretches.delete(stretch.tenant)
    }
  }

  #isRead(stretch: Stretch): boolean {
    const reached = this.reached(stretch)
    return reached >= stretch.last && (reached >= this.end || this.surveyed >= this.end)
  }

  #extend(stretch: Stretch, last: number): void {
    stretch.last = Math.max(stretch.last, last)
    if (!stretch.isQueued) this.#queue.push(stretch, stretch.tenant, 0, 0)
  }

  #of(tenant: string): Stretch {
    let stretch = this.#stretches.get(tenant)
    if (!stretch) this.#stretches.set(tenant, (stretch = new Stretch(tenant)))
    return stretch
  }
}
