import type { AgentId, EvaError } from "@evabus/core"
import { inCommit, type Log, retryStorage, type Write, writing } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { hash } from "node:crypto"
import type { Partitions } from "../cluster/Partitions.ts"
import { rateStarts } from "../Tables.ts"
import type { Rate } from "./Limits.ts"

const MIN_MILLIS_BETWEEN_SWEEPS = 1000

/** What a start counts against. It is a hash, so that the table keeps no name of a tenant or a key that is erased. */
export const bucketOf = ({ by }: Rate, tenant: string, key: string): string =>
  by === undefined ? "" : hash("sha256", by === "key" ? `k${key}` : `t${tenant}`, "base64url").slice(0, 16)

/**
 * Counts a subscription's starts against its `rate`, exactly: no span of `perMillis` has more than `limit`. Each start is a
 * row of `rate_starts` until it has left the window. The row is recorded before the handler runs, so it is synced before any step.
 */
export class Rates {
  readonly #log: Log
  readonly #name: AgentId
  readonly #process: Pick<Partitions, "epoch" | "nextSerial">
  /** By bucket, the times of its starts, oldest first. */
  readonly #starts = new Map<string, Array<number>>()
  #sweptAt = -Infinity

  constructor(log: Log, name: AgentId, process: Pick<Partitions, "epoch" | "nextSerial">) {
    this.#log = log
    this.#name = name
    this.#process = process
  }

  /** Takes in the starts that earlier processes and other nodes have stored. */
  recover({ perMillis }: Rate, now: number): Effect.Effect<void, EvaError> {
    const sql = "SELECT bucket, time FROM rate_starts WHERE subscription = ? AND time > ? ORDER BY bucket, time"
    const rows = this.#log.database.rows<[string, number]>(sql, [this.#name, Math.floor(now - perMillis)])
    return Effect.map(retryStorage(rows), (all) => {
      for (const [bucket, starts] of Map.groupBy(all, ([each]) => each)) {
        const times = starts.map(([, time]) => time)
        if ((this.#starts.get(bucket)?.at(-1) ?? -Infinity) < times.at(-1)!) this.#starts.set(bucket, times)
      }
    })
  }

  /** Takes a start that only this process competes for, and gives 0, or gives the milliseconds until one is free. */
  take(rate: Rate, bucket: string, now: number): number {
    let times = this.#starts.get(bucket) ?? []
    // The clock has been set back, and no start may hold others up for longer than one window.
    if (times.at(-1)! > now) {
      this.#starts.set(bucket, (times = times.map((time) => Math.min(time, now))))
      this.#log.writer.record(writing([inCommit(this.#backdate(bucket, now))]))
    }
    while (times.length > 0 && times[0]! + rate.perMillis <= now) times.shift()
    if (times.length >= rate.limit) return times.at(-rate.limit)! + rate.perMillis - now
    this.#log.writer.record(writing([this.#row(bucket, now), ...this.#sweep(rate, now).map(inCommit)]))
    times.push(now)
    this.#starts.set(bucket, times)
    return 0
  }

  /**
   * Takes up to `wanted` starts that all nodes compete for. Run it inside a commit, where no other node writes. Gives how many it
   * took, and when the next is free.
   */
  readonly takeShared: (
    rate: Rate,
    bucket: string,
    now: number,
    wanted: number,
  ) => Effect.Effect<{ readonly taken: number; readonly freeAt: number }, EvaError> = Effect.fnUntraced(
    { self: this },
    function* (rate, bucket, now, wanted) {
      const { database } = this.#log
      yield* Effect.all(this.#sweep(rate, now))
      const [row] = yield* database.rows<[count: number, oldest: number | null, newest: number | null]>(
        "SELECT count(*), min(time), max(time) FROM rate_starts WHERE subscription = ? AND bucket = ? AND time > ?",
        [this.#name, bucket, Math.floor(now - rate.perMillis)],
      )
      if ((row![2] ?? now) > Math.ceil(now)) yield* this.#backdate(bucket, now)
      const taken = Math.max(0, Math.min(wanted, rate.limit - row![0]))
      const rows = Array.from({ length: taken }, () => this.#row(bucket, now))
      yield* rateStarts.apply(database, rows)
      return { taken, freeAt: Math.min(row![1] ?? now, now) + rate.perMillis }
    },
  )

  #row(bucket: string, now: number): Extract<Write, { table: unknown }> {
    return rateStarts.put([this.#name, bucket, this.#process.epoch, this.#process.nextSerial()], [Math.ceil(now)])
  }

  /** Moves the stored starts that lie in the future to `now`, so that they leave the window when a start of now would. */
  #backdate(bucket: string, now: number): Effect.Effect<void, EvaError> {
    const sql = "UPDATE rate_starts SET time = ? WHERE subscription = ? AND bucket = ? AND time > ?"
    return Effect.asVoid(this.#log.database.rows(sql, [Math.ceil(now), this.#name, bucket, Math.ceil(now)]))
  }

  /** Once a window, forgets the starts that have left it, and gives the work that deletes their rows. */
  #sweep({ perMillis }: Rate, now: number): Array<Effect.Effect<void, EvaError>> {
    if (Math.abs(now - this.#sweptAt) < Math.max(perMillis, MIN_MILLIS_BETWEEN_SWEEPS)) return []
    this.#sweptAt = now
    for (const [bucket, times] of this.#starts) if (!(times.at(-1)! + perMillis > now)) this.#starts.delete(bucket)
    const sql = "DELETE FROM rate_starts WHERE subscription = ? AND time <= ?"
    return [Effect.asVoid(this.#log.database.rows(sql, [this.#name, Math.floor(now - perMillis)]))]
  }
}
