import type { EvaError } from "@evabus/core"
import * as Effect from "effect/Effect"
import * as Semaphore from "effect/Semaphore"
import type { Database } from "../store/Database.ts"
import { TENANT_EXTRA, tenantInExtra } from "../store/EventRows.ts"
import { hashOf, nameOfTenant, postingOf } from "./Postings.ts"

/** A few milliseconds' worth. */
const LOADED_EVENTS_PER_READ = 4096

const SELECT_NAMES = `SELECT seq, key, correlation, ${TENANT_EXTRA} FROM event_rows
  WHERE seq > ? AND seq <= ? AND (key IS NOT NULL OR correlation IS NOT NULL OR extra IS NOT NULL)`

type Name = string | null | undefined

/** The hashes of one run's names, in the order of the log. It may still have those of deleted events. */
export class MemoryRun {
  /** The `seq` just before the run's first. */
  readonly base: number
  /** Three for each event: its key's, its correlation's and its tenant's. It grows, since most stores never fill a run. */
  #hashes = new Uint32Array(0)
  readonly #events: number
  readonly #loading = Semaphore.makeUnsafe(1)
  /** The events up to this `seq` were stored before this object was made, and have not been loaded. */
  #unread: number

  constructor(base: number, events: number, unread: number) {
    this.base = base
    this.#events = events
    this.#unread = unread
  }

  add(seq: number, key: Name, correlation: Name, tenant: string | undefined): void {
    const at = 3 * (seq - this.base - 1)
    if (at >= this.#hashes.length) this.#grow(at)
    this.#hashes[at] = hashOf(key)
    this.#hashes[at + 1] = hashOf(correlation)
    this.#hashes[at + 2] = hashOf(nameOfTenant(tenant))
  }

  #grow(at: number): void {
    const grown = new Uint32Array(Math.min(3 * this.#events, 4 * (at + 3)))
    grown.set(this.#hashes)
    this.#hashes = grown
  }

  /** Reads the names that it lacks of the events past `after`. */
  load(database: Database["Service"], after: number): Effect.Effect<void, EvaError> {
    if (this.#unread <= after) return Effect.void
    const readMore = Effect.suspend(() => {
      if (this.#unread <= after) return Effect.void
      const from = Math.max(this.base, this.#unread - LOADED_EVENTS_PER_READ)
      const read = database.rows<[number, string | null, string | null, string | null]>(SELECT_NAMES, [
        from,
        this.#unread,
      ])
      return Effect.flatMap(read, (rows) => {
        for (const [seq, key, correlation, extra] of rows) this.add(seq, key, correlation, tenantInExtra(extra))
        this.#unread = from
        return Effect.yieldNow
      })
    })
    return Effect.flatMap(this.#loading.withPermit(readMore), () => this.load(database, after))
  }

  /** The first `limit` of the `seq`s from just past `after` to `end` that have `hash`. Load them first. */
  find(hash: number, after: number, end: number, limit: number): Array<number> {
    const hashes = this.#hashes.subarray(3 * (after - this.base), 3 * (end - this.base))
    const seqs: Array<number> = []
    for (let at = hashes.indexOf(hash); at !== -1 && seqs.length < limit; at = hashes.indexOf(hash, at - (at % 3) + 3))
      seqs.push(after + 1 + Math.floor(at / 3))
    return seqs
  }

  /** The sorted postings of the events that `isKept`. Load the whole run first. */
  postings(isKept: (seq: number) => boolean): Float64Array {
    const hashes = this.#hashes
    const postings = new Float64Array(hashes.length)
    let count = 0
    for (let offset = 0; 3 * offset < hashes.length; offset++) {
      if (!isKept(this.base + 1 + offset)) continue
      const key = hashes[3 * offset]!
      const correlation = hashes[3 * offset + 1]!
      const tenant = hashes[3 * offset + 2]!
      if (key !== 0) postings[count++] = postingOf(key, offset)
      if (correlation !== 0 && correlation !== key) postings[count++] = postingOf(correlation, offset)
      if (tenant !== 0 && tenant !== key && tenant !== correlation) postings[count++] = postingOf(tenant, offset)
    }
    return postings.subarray(0, count).toSorted()
  }
}
