import { type AgentId, decodeJson, type EvaError, isEvaError } from "@evabus/core"
import { inCommit, type Log, writing } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { Concurrency } from "../flow/Policy.ts"
import { bucketOf, type Rates } from "../flow/Rates.ts"
import type { Subscriber } from "../Subscriber.ts"
import { permits } from "../Tables.ts"

/** Tells other nodes that the permits of the subscription that it names have changed. */
export const PERMITS_CHANGED = "permits"

/** One node's part of a subscription's places: the tenant of each that it holds, and of each that it has asked for. */
export interface Claims {
  readonly held: ReadonlyArray<string>
  readonly asked: ReadonlyArray<{ readonly tenant: string; readonly since: number }>
}

/**
 * The requests that get a place: first those of the tenants that would then hold the fewest, and of those the oldest. Every
 * node finds the same ones, and leaves the others' places free.
 */
export const allot = (
  { limit, perTenant = Infinity, isShared }: Concurrency,
  nodes: ReadonlyArray<Claims>,
): Set<Claims["asked"][number]> => {
  const held = nodes.flatMap((node) => node.held)
  const counts = new Map(Array.from(Map.groupBy(held, String), ([tenant, { length }]) => [tenant, length]))
  const oldestFirst = nodes.flatMap(({ asked }) => asked).toSorted((a, b) => a.since - b.since)
  const ranked = oldestFirst.flatMap((request) => {
    const count = (counts.get(request.tenant) ?? 0) + 1
    counts.set(request.tenant, count)
    return count > perTenant ? [] : [{ request, count }]
  })
  const free = isShared ? Math.max(0, limit - held.length) : Infinity
  return new Set(
    ranked
      .toSorted((a, b) => a.count - b.count)
      .slice(0, free)
      .map(({ request }) => request),
  )
}

/** An attempt that has a place on its own node, and asks for one in the cluster. */
export interface PermitRequest {
  readonly tenant: string
  /** Whether it also counts against a rate that the nodes share. */
  readonly isRated: boolean
  /** Whether it may be refused to make way for another tenant's. A handler that has begun cannot be. */
  readonly isStart: boolean
  /** `ahead` of this node's requests come before it. */
  isWanted(this: void, ahead: number): boolean
  /** Once granted, the permit must be released. */
  answer(this: void, isGranted: boolean): void
}

interface Owner {
  readonly name: AgentId
  readonly subscriber: Subscriber
  readonly rates: Rates
  /** Says that a rate lets a tenant start nothing for `millis`. */
  throttle(tenant: string, millis: number): void
  wake(): void
}

type Asked = PermitRequest & { readonly since: number; isNew: boolean; makesWay?: boolean }

const LIVE_CLAIMS = `SELECT epoch, claims FROM permits WHERE subscription = ? AND epoch IN (SELECT epoch FROM partitions)`

/**
 * Keeps `concurrency` and `rate` across a cluster. Each node stores its claims in one row of `permits`, and grants its own
 * requests inside a commit, where no other node writes. A dead node's row stops counting once its partitions are taken over.
 */
export class Permits {
  readonly #log: Log
  readonly #now: () => number
  readonly #epoch: number
  readonly #owner: Owner
  readonly #held: Array<string> = []
  #asked: Array<Asked> = []
  /** The tenants that held a place on another node at the latest commit. */
  #heldElsewhere: ReadonlySet<string> = new Set()
  #isCommitting = false
  #isStale = false

  constructor(log: Log, now: () => number, epoch: number, owner: Owner) {
    this.#log = log
    this.#now = now
    this.#epoch = epoch
    this.#owner = owner
  }

  /** How many requests have no answer yet. */
  get asked(): number {
    return this.#asked.length
  }

  /** Whether a request has yet to be looked at for the first time. */
  get isAsking(): boolean {
    return this.#asked.at(-1)?.isNew ?? false
  }

  request(request: PermitRequest): void {
    this.#asked.push({ ...request, since: this.#now(), isNew: true })
    this.#update()
  }

  release(tenant: string): void {
    this.#held.splice(this.#held.indexOf(tenant), 1)
    this.#update()
  }

  /**
   * A request that waits for a permit holds a place on this node, so one tenant's requests can keep another from asking.
   * If `tenant` has no permit and no request, this refuses the newest request of a tenant that has a permit.
   */
  makeWayFor(tenant: string): void {
    const holds = (name: string): boolean => this.#heldElsewhere.has(name) || this.#held.includes(name)
    if (holds(tenant) || this.#asked.some((each) => each.tenant === tenant || each.makesWay)) return
    const newest = this.#asked.findLast((each) => each.isStart && !each.isNew && holds(each.tenant))
    if (!newest) return
    newest.makesWay = true
    this.#update()
  }

  /** Asks again for whatever is not granted yet. */
  retry(): void {
    if (this.#asked.length > 0) this.#update()
  }

  #update(): void {
    this.#isStale = true
    if (this.#isCommitting) return
    this.#isCommitting = true
    let apply: (() => void) | undefined
    const work = Effect.map(this.#decide(), (decided) => void (apply = decided))
    this.#log.writer.record(writing(inCommit(work)), (outcome) =>
      queueMicrotask(() => {
        if (isEvaError(outcome)) for (const request of this.#asked.splice(0)) request.answer(false)
        else apply!()
        this.#isCommitting = false
        if (this.#isStale && !isEvaError(outcome)) this.#update()
      }),
    )
  }

  /** Runs inside the commit, and again if that is retried. Gives the function that acts on it once it is synced. */
  readonly #decide = Effect.fnUntraced({ self: this }, function* (): Effect.fn.Return<() => void, EvaError> {
    const { database, peers } = this.#log
    const { name, subscriber, rates } = this.#owner
    const rows = new Map(yield* database.rows<[number, string]>(`${LIVE_CLAIMS} ORDER BY epoch`, [name]))
    this.#isStale = false
    const answers = new Map<Asked, boolean>()
    for (const [index, each] of this.#asked.entries())
      if (each.makesWay || !each.isWanted(index - answers.size)) answers.set(each, false)
    const own = { held: [...this.#held], asked: this.#asked.filter((each) => !answers.has(each)) }
    const others = [...rows].flatMap(([epoch, text]) =>
      epoch === this.#epoch ? [] : [[epoch, decodeJson<Claims>(text)] as const],
    )
    const nodes = [...others, [this.#epoch, own] as const].toSorted(([a], [b]) => a - b).map(([, claims]) => claims)
    const placed = allot(subscriber.concurrency, nodes)
    for (const each of own.asked) if (placed.has(each)) answers.set(each, true)

    const { rate } = subscriber
    const throttles: Array<[tenant: string, until: number]> = []
    const rated = rate ? own.asked.filter((each) => each.isRated && placed.has(each)) : []
    for (const [bucket, all] of Map.groupBy(rated, ({ tenant }) => bucketOf(rate!, tenant, ""))) {
      const { taken, freeAt } = yield* rates.takeShared(rate!, bucket, this.#now(), all.length)
      for (const each of all.slice(taken)) answers.set(each, false)
      if (taken < all.length) throttles.push([all[0]!.tenant, freeAt])
    }

    const granted = own.asked.filter((each) => answers.get(each)).map(({ tenant }) => tenant)
    const held = [...own.held, ...granted]
    const asked = own.asked.filter((each) => !answers.has(each)).map(({ tenant, since }) => ({ tenant, since }))
    const text = held.length + asked.length === 0 ? undefined : JSON.stringify({ held, asked } satisfies Claims)
    const hasChanged = text !== rows.get(this.#epoch)
    if (text === undefined && hasChanged) {
      const sql =
        "DELETE FROM permits WHERE subscription = ? AND (epoch = ? OR epoch NOT IN (SELECT epoch FROM partitions))"
      yield* database.rows(sql, [name, this.#epoch])
    } else if (hasChanged) yield* permits.apply(database, [permits.put([name, this.#epoch], [text!])])

    return () => {
      this.#held.push(...granted)
      this.#heldElsewhere = new Set(others.flatMap(([, claims]) => claims.held))
      // A tenant may have come meanwhile that these requests should make way for.
      if (asked.length > 0) this.#owner.wake()
      for (const each of own.asked) each.isNew = false
      this.#asked = this.#asked.filter((each) => !answers.has(each))
      // A place that a rate has left unused may be another request's.
      this.#isStale ||= throttles.length > 0 && asked.length > 0
      if (hasChanged && others.some(([, claims]) => claims.asked.length > 0)) peers.tell(PERMITS_CHANGED, name)
      for (const [tenant, until] of throttles)
        this.#owner.throttle(tenant, Math.min(until - this.#now(), rate!.perMillis))
      for (const [request, isGranted] of answers) request.answer(isGranted)
    }
  })
}
