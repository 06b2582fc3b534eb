import { AWAITED, CLOSED, FairQueue, type Flags, type Queued, UNRATED } from "./FairQueue.ts"

export interface Concurrency {
  readonly limit: number
  readonly perTenant?: number | undefined
  /** Whether all the nodes of a cluster share `limit`. Otherwise each has that many places. They always share `perTenant`. */
  readonly isShared?: boolean | undefined
}

/** Places that handlers have, and how many of those they have lent. */
interface Places {
  taken: number
  lent: number
}

const requiredBy = ({ taken, lent }: Places, limit: number, long = 0): Flags =>
  taken - Math.min(long, lent) < limit ? 0 : taken - lent < limit ? AWAITED : CLOSED

/**
 * Chooses what a subscription runs next. It knows no clock, mailbox or store. Events without a tenant count as the tenant "".
 *
 * A handler that awaits an invocation lends its place, but only to work that a caller awaits. If fresh work could take
 * it, a long backlog would turn into as many invocations, which would all time out.
 */
export class Policy<A extends Queued> {
  /** The work that could start. */
  readonly ready: FairQueue<A> = new FairQueue((tenant) =>
    this.#hasRoomFor(tenant) ? this.#requiredOf(tenant) : CLOSED,
  )
  #concurrency: Concurrency
  readonly #all: Places = { taken: 0, lent: 0 }
  readonly #untenanted: Places = { taken: 0, lent: 0 }
  readonly #byTenant = new Map<string, Places>()
  /** The tenants that have used up their rate. `undefined` stands for all. */
  readonly #throttled = new Set<string | undefined>()

  #long = 0
  #longByTenant: ReadonlyMap<string, ReadonlyArray<string>> | undefined
  readonly #hasRoomFor: (tenant: string) => boolean

  /** Call `ready.reopen` when `hasRoomFor` may have become true. */
  constructor(concurrency: Concurrency, hasRoomFor: (tenant: string) => boolean = () => true) {
    this.#concurrency = concurrency
    this.#hasRoomFor = hasRoomFor
  }

  /** Takes new limits, and forgets which rates were used up. Places that are taken stay so. */
  reconfigure(concurrency: Concurrency): void {
    this.#concurrency = concurrency
    this.#throttled.clear()
    this.ready.reopen()
  }

  /** The work that should start now, if any may. */
  next(): A | undefined {
    return this.ready.peek(requiredBy(this.#all, this.#concurrency.limit, this.#long) | this.#requiredByRate)
  }

  /** The work that would start if a place came free. */
  first(): A | undefined {
    return this.ready.peek(this.#requiredByRate)
  }

  get hasFreePlace(): boolean {
    return requiredBy(this.#all, this.#concurrency.limit, this.#long) === 0
  }

  take(tenant: string): void {
    this.#count(tenant, 1, 0)
  }

  free(tenant: string, wasLent: boolean): void {
    this.#count(tenant, -1, wasLent ? -1 : 0)
  }

  lend(tenant: string): void {
    this.#count(tenant, 0, 1)
  }

  /** Says how many lenders wait for a workflow, and their tenants. That may take weeks, so any work may take their places. */
  lendToAll(count: number, tenants: ReadonlyArray<string> | undefined): void {
    this.#long = count
    this.#longByTenant = tenants && Map.groupBy(tenants, String)
    if (this.#longByTenant) for (const tenant of this.#longByTenant.keys()) this.ready.reopen(tenant)
  }

  /** Whether a handler that lent its place may have it back. Ask this before `next`, since lenders come before new work. */
  mayReclaim(tenant: string): boolean {
    return requiredBy(this.#all, this.#concurrency.limit) < CLOSED && this.#requiredOf(tenant) < CLOSED
  }

  reclaim(tenant: string): void {
    this.#count(tenant, 0, -1)
  }

  /** Lets only unrated work of a tenant start, or with `undefined`, of all tenants. False if that was so already. */
  throttle(tenant: string | undefined): boolean {
    return this.#throttled.size < this.#throttled.add(tenant).size
  }

  unthrottle(tenant: string | undefined): void {
    if (this.#throttled.delete(tenant) && tenant !== undefined) this.ready.reopen(tenant)
  }

  isThrottled(tenant: string): boolean {
    return this.#throttled.has(undefined) || this.#throttled.has(tenant)
  }

  get #requiredByRate(): Flags {
    return this.#throttled.size > 0 && this.#throttled.has(undefined) ? UNRATED : 0
  }

  #requiredOf(tenant: string): Flags {
    const { perTenant } = this.#concurrency
    const places = perTenant === undefined ? undefined : this.#placesOf(tenant)
    const rated = this.#throttled.size > 0 && this.#throttled.has(tenant) ? UNRATED : 0
    return (places ? requiredBy(places, perTenant!, this.#longByTenant?.get(tenant)?.length) : 0) | rated
  }

  #placesOf(tenant: string): Places | undefined {
    return tenant === "" ? this.#untenanted : this.#byTenant.get(tenant)
  }

  #count(tenant: string, taken: number, lent: number): void {
    let places = this.#placesOf(tenant)
    if (!places) this.#byTenant.set(tenant, (places = { taken: 0, lent: 0 }))
    places.taken += taken
    places.lent += lent
    this.#all.taken += taken
    this.#all.lent += lent
    if (places.taken === 0 && tenant !== "") this.#byTenant.delete(tenant)
    if (this.#concurrency.perTenant !== undefined && (taken < 0 || lent > 0)) this.ready.reopen(tenant)
  }
}
