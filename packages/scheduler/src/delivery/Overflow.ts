import type { AgentId, EvaError } from "@evabus/core"
import { type Log, retryStorage, writing } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { Partitions } from "../cluster/Partitions.ts"
import { CLOSED, FairQueue, Queued } from "../flow/FairQueue.ts"
import type { Rank } from "./Mailbox.ts"
import type { PendingRows } from "./PendingRows.ts"
import type { RetryState } from "./Retry.ts"

/** The overflow rows of one tenant and priority that no scan has come to. */
class Range extends Queued implements Rank {
  readonly tenant: string
  readonly priority: number
  /** They all have a higher `seq` than this. */
  scanned = 0
  /** The loader's latest round in which rows were added, and the lowest `seq` of those. A scan in that round may miss them. */
  added = { round: -1, seq: 0 }

  constructor({ tenant, priority }: Rank) {
    super()
    this.tenant = tenant
    this.priority = priority
  }
}

const idOf = ({ tenant, priority }: Rank): string => `${priority} ${tenant}`

const ROWS = "FROM pending WHERE subscription = ? AND overflow IS NOT NULL"

/** Rows that a scan has found. */
export interface Found extends Rank {
  readonly rows: ReadonlyArray<readonly [key: string, seq: number]>
}

/**
 * The events of tenants that have more keys waiting than memory should hold. They are rows of `pending` with no mailbox,
 * and memory has one position for each tenant and priority. Every such row lies past that position, or its key's
 * mailbox is open and has `hasOverflow` set.
 */
export class Overflow {
  readonly #log: Log
  readonly #name: AgentId
  readonly #partitions: Partitions
  readonly #pending: PendingRows
  readonly #ranges = new Map<string, Range>()
  readonly #queue: FairQueue<Range>
  /** By partition, the rows that are not loaded. */
  readonly #counts = new Map<number, number>()

  /** `hasRoom`: whether more mailboxes should be opened for a tenant's events of this priority. */
  constructor(
    log: Log,
    name: AgentId,
    partitions: Partitions,
    pending: PendingRows,
    hasRoom: (tenant: string, priority: number) => boolean,
  ) {
    this.#log = log
    this.#name = name
    this.#partitions = partitions
    this.#pending = pending
    this.#queue = new FairQueue((tenant) => (hasRoom(tenant, this.#queue.highestOf(tenant)) ? 0 : CLOSED))
  }

  get isEmpty(): boolean {
    return this.#ranges.size === 0
  }

  get length(): number {
    return this.#counts.values().reduce((sum, count) => sum + count, 0)
  }

  get wantsScan(): boolean {
    return this.#queue.peek(0) !== undefined
  }

  has(tenant: string): boolean {
    return this.#ranges.size > 0 && this.#queue.lengthOf(tenant) > 0
  }

  /** Call this when a tenant may have room for more mailboxes, or without `tenant`, when any may. */
  reopen(tenant?: string): void {
    this.#queue.reopen(tenant)
  }

  add(key: string, seq: number, retry: RetryState | undefined, rank: Rank, round: number): void {
    const partition = this.#partitions.of(key)
    this.#log.writer.record(writing(this.#pending.put(key, seq, retry, rank, partition)))
    this.#counts.set(partition, (this.#counts.get(partition) ?? 0) + 1)
    let range = this.#ranges.get(idOf(rank))
    if (!range) (range = this.#open(rank)).scanned = seq - 1
    range.scanned = Math.min(range.scanned, seq - 1)
    if (range.added.round !== round || seq < range.added.seq) range.added = { round, seq }
  }

  /** Counts rows of a key that have left memory, or with a negative `change`, that were loaded or deleted. */
  count(key: string, change: number): void {
    if (change === 0) return
    const partition = this.#partitions.of(key)
    this.#counts.set(partition, (this.#counts.get(partition) ?? 0) + change)
  }

  /** Reads the rows of these partitions. Gives the function that takes them on. */
  readonly recover: (numbers: ReadonlyArray<number>) => Effect.Effect<() => void, EvaError> = Effect.fnUntraced(
    { self: this },
    function* (numbers) {
      const { database } = this.#log
      const these = `${ROWS} AND overflow IN (${[-1, ...numbers].join()})`
      const ranks = yield* database.rows<[string, number]>(`SELECT DISTINCT tenant, priority ${these}`, [this.#name])
      const sql = `SELECT overflow, count(*) ${these} GROUP BY overflow`
      const counts = ranks.length === 0 ? [] : yield* database.rows<[number, number]>(sql, [this.#name])
      return () => {
        for (const [partition, count] of counts) this.#counts.set(partition, count)
        for (const [tenant, priority] of ranks) this.#open({ tenant, priority })
      }
    },
    retryStorage,
  )

  /** Leaves the rows of these partitions to their next owner, or without `numbers`, all rows. */
  forget(numbers?: ReadonlyArray<number>): void {
    for (const number of numbers ?? [...this.#counts.keys()]) this.#counts.delete(number)
    if (numbers) return
    for (const range of this.#ranges.values()) range.dequeue()
    this.#ranges.clear()
  }

  /**
   * Reads up to `limit` rows of the tenant whose turn it is. All that was recorded before the loader's `round` began must be
   * synced. `open` must open their mailboxes, and is not called if the partitions have changed meanwhile.
   */
  scan(round: number, limit: number, open: (found: Found) => void): Effect.Effect<void, EvaError> {
    const range = this.#queue.peek(0)
    if (!range) return Effect.void
    const { tenant, priority, scanned } = range
    this.#queue.take(range)
    this.#queue.push(range, tenant, priority, 0)
    const rows = this.#log.database.rows<[key: string, seq: number, partition: number]>(
      `SELECT key, seq, overflow ${ROWS} AND tenant = ? AND priority = ? AND seq > ? ORDER BY seq LIMIT ? + 0`,
      [this.#name, tenant, priority, scanned, limit],
    )
    return Effect.map(retryStorage(rows), (all) => {
      if (this.#ranges.get(idOf(range)) !== range) return
      const unseen = range.added.round === round ? range.added.seq : Infinity
      range.scanned = Math.min(all.length < limit ? Infinity : all.at(-1)![1], unseen - 1)
      if (range.scanned === Infinity) {
        range.dequeue()
        this.#ranges.delete(idOf(range))
      }
      const owned = all.filter(([, , partition]) => this.#partitions.owned.has(partition))
      open({ tenant, priority, rows: owned.map(([key, seq]) => [key, seq]) })
    })
  }

  /** A new range starts from the first row, and takes the place of any with the same rank. */
  #open(rank: Rank): Range {
    const [range, former] = [new Range(rank), this.#ranges.get(idOf(rank))]
    former?.dequeue()
    if (former) range.added = former.added
    this.#ranges.set(idOf(rank), range)
    this.#queue.push(range, rank.tenant, rank.priority, 0)
    return range
  }
}
