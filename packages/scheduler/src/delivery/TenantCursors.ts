import type { AgentId } from "@evabus/core"
import { inCommit, type Log, type Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { tenantCursors } from "../Tables.ts"

/**
 * Says that a tenant was given its events up to `seq`, in each partition that has a bit in `partitions`. That stays true
 * whoever owns them later. Events without a tenant count as the tenant "".
 */
export type TenantCursor = readonly [tenant: string, partitions: number, seq: number]

export const covers = ([, partitions, last]: TenantCursor, partition: number, seq: number): boolean =>
  seq <= last && ((partitions >> partition) & 1) === 1

/** How far a subscription has read in the partition where it is furthest behind. */
export const LEAST_GIVEN = `SELECT min(coalesce(seq, routed)) FROM partitions
  LEFT JOIN cursors ON cursors.number = partitions.number AND subscription = ?`

/** The tenants that have been given events which lie past their subscription's cursor. */
export class TenantCursors {
  readonly #log: Log
  readonly #name: AgentId
  readonly #byTenant = new Map<string, Array<TenantCursor>>()
  readonly #unsaved = new Map<string, TenantCursor>()
  /** When the subscription's cursor reaches this `seq`, the tenants' cursors that it has passed are deleted. */
  #pruneAt = 0

  constructor(log: Log, name: AgentId) {
    this.#log = log
    this.#name = name
  }

  get isEmpty(): boolean {
    return this.#byTenant.size === 0
  }

  of(tenant: string): ReadonlyArray<TenantCursor> | undefined {
    return this.#byTenant.get(tenant)
  }

  /** Remembers a cursor that is stored already. */
  adopt(cursor: TenantCursor): void {
    const [tenant, partitions, seq] = cursor
    const all = this.#byTenant.get(tenant) ?? []
    if (all.some(([, others, last]) => others === partitions && last >= seq)) return
    this.#byTenant.set(tenant, [...all.filter(([, others]) => others !== partitions), cursor])
  }

  move(cursor: TenantCursor): void {
    this.adopt(cursor)
    this.#unsaved.set(`${cursor[1]} ${cursor[0]}`, cursor)
  }

  /** The writes for the commit that stores `position` as the subscription's cursor. */
  checkpoint(position: number): Array<Write> {
    if (this.isEmpty) return []
    const name = this.#name
    const writes: Array<Write> = []
    for (const [tenant, partitions, seq] of this.#unsaved.values())
      writes.push(tenantCursors.put([name, tenant, partitions], [seq]))
    this.#unsaved.clear()
    if (position < this.#pruneAt) return writes
    this.#pruneAt = this.#log.writer.head
    for (const [tenant, all] of this.#byTenant)
      if (all.every(([, , seq]) => seq <= position)) this.#byTenant.delete(tenant)
    const sql = `DELETE FROM tenant_cursors WHERE subscription = ? AND seq <= (${LEAST_GIVEN})`
    return [...writes, inCommit(Effect.asVoid(Effect.suspend(() => this.#log.database.rows(sql, [name, name]))))]
  }
}
