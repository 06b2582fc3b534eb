import { attempt, badCursor, decodeJson, type EvaError, type Paged, type PageQuery, parseLimit } from "@evabus/core"
import { type Commit, type Draft, type Log, retryStorage, TICK } from "@evabus/eventbus"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type { Partitions } from "../cluster/Partitions.ts"
import { timers } from "../Tables.ts"
import type { Executor } from "./Executor.ts"

const MAX_TIMERS_PER_COMMIT = 512
const MAX_TIMER_BYTES_PER_COMMIT = 4 * 1024 * 1024

export interface Timer {
  readonly id: string
  readonly due: number
  readonly event: Draft
}

/** Events that wait on disk for their time. */
export class Timers extends Context.Service<
  Timers,
  {
    /** Has `event` published at `due`, in place of any timer `id`. */
    set(commit: Commit, id: string, due: number, event: Draft): void
    cancel(commit: Commit, id: string): void
    /** One page of the stored timers, soonest first. `fits` is given each event's size, and must accept the first. */
    list(query: PageQuery, fits?: (bytes: number) => boolean): Effect.Effect<Paged<Timer>, EvaError>
    /** The stored timers whose IDs match. Only `startsWith` uses an index. */
    find(id: { readonly startsWith: string } | { readonly includes: string }): Effect.Effect<Array<Timer>, EvaError>
    /** Whether due timers are being published right now. */
    readonly firing: boolean
  }
>()("evabus/Timers") {}

/** The owner of a timer's key fires it. Only the earliest due time is in memory. */
export class StoredTimers {
  readonly #log: Log
  readonly #executor: Executor["Service"]
  readonly #partitions: Partitions
  #alarm: { readonly due: number; readonly cancel: () => void } | undefined
  /** While due rows are being read: the timers that changed meanwhile, whose rows are stale. */
  #changed: Set<string> | undefined
  #earliestChange = Infinity
  #running = false
  /** Its partitions changed while due rows were being read. */
  #partitionsChanged = false

  constructor(log: Log, executor: Executor["Service"], partitions: Partitions) {
    this.#log = log
    this.#executor = executor
    this.#partitions = partitions
    partitions.onChange = () => (this.firing ? (this.#partitionsChanged = true) : this.#arm(executor.now()))
    // Another node may have set a timer for a key that this node owns.
    log.peers.hear(TICK, () => this.firing || this.#arm(executor.now()))
  }

  get firing(): boolean {
    return this.#changed !== undefined
  }

  set(commit: Commit, id: string, due: number, event: Draft): void {
    this.#changed?.add(id)
    if (this.firing) this.#earliestChange = Math.min(this.#earliestChange, due)
    else this.#arm(due)
    commit.write(timers.put([id], [due, this.#partitions.of(event.key ?? ""), JSON.stringify(event)]))
  }

  cancel(commit: Commit, id: string): void {
    this.#changed?.add(id)
    commit.write(timers.remove([id]))
  }

  list({ after, limit }: PageQuery, fits = (_: number): boolean => true): Effect.Effect<Paged<Timer>, EvaError> {
    return Effect.gen({ self: this }, function* () {
      const most = yield* attempt(() => parseLimit(limit))
      const [, due, id = ""] = /^(\d{1,15}) (.*)$/su.exec(after ?? "0 ") ?? []
      if (due === undefined) return yield* badCursor()
      const where = "(due, id) > (?, ?) ORDER BY due, id LIMIT ?"
      const sql = `SELECT octet_length(event) FROM timers WHERE ${where}`
      const sizes = yield* this.#log.database.rows<[number]>(sql, [Number(due), id, most + 1])
      const count = sizes.slice(0, most).filter(([size]) => fits(size)).length
      const items = yield* this.#select(where, [Number(due), id, count])
      const last = items.at(-1)
      return { items, ...(last && count < sizes.length && { next: `${last.due} ${last.id}` }) }
    })
  }

  find(id: { readonly startsWith: string } | { readonly includes: string }): Effect.Effect<Array<Timer>, EvaError> {
    if ("includes" in id) {
      const found = this.#select("id LIKE ?", [`%${id.includes.replaceAll("\\", "_")}%`])
      return Effect.map(found, (all) => all.filter((timer) => timer.id.includes(id.includes)))
    }
    const start = id.startsWith
    const end = start.slice(0, -1) + String.fromCharCode(start.charCodeAt(start.length - 1) + 1)
    return start ? this.#select("id >= ? AND id < ?", [start, end]) : this.#select("1 = 1", [])
  }

  #select(where: string, values: Array<string | number>): Effect.Effect<Array<Timer>, EvaError> {
    const sql = `SELECT id, due, event FROM timers WHERE ${where}`
    return Effect.map(this.#log.database.rows<[string, number, string]>(sql, values), (rows) =>
      rows.map(([id, due, event]) => ({ id, due, event: decodeJson<Draft>(event) })),
    )
  }

  start(): void {
    this.#running = true
    this.#executor.fork(this.#fire())
  }

  stop(): void {
    this.#running = false
    this.#alarm?.cancel()
  }

  #arm(due: number): void {
    if (!this.#running || due >= (this.#alarm?.due ?? Infinity)) return
    this.#alarm?.cancel()
    this.#alarm = { due, cancel: this.#executor.at(due, () => this.#executor.fork(this.#fire())) }
  }

  #fire(): Effect.Effect<void, EvaError> {
    return Effect.gen({ self: this }, function* () {
      const [log, { now }] = [this.#log, this.#executor]
      this.#alarm = undefined
      while (this.#running) {
        const changed = (this.#changed = new Set())
        this.#earliestChange = Infinity
        this.#partitionsChanged = false
        yield* log.synced
        const { due, next } = yield* retryStorage(this.#read(now()))
        if (this.#partitionsChanged || !this.#running) continue
        if (due.length === 0) {
          this.#changed = undefined
          return this.#arm(Math.min(next, this.#earliestChange))
        }
        const current = due.filter(([id]) => !changed.has(id))
        log.writer.record((commit) => {
          commit.publish(current.map(([, event]) => decodeJson<Draft>(event)))
          commit.write(current.map(([id]) => timers.remove([id])))
        })
      }
      return undefined
    })
  }

  /** A bounded run of the timers that are due, and when the first of the others is. */
  #read(now: number): Effect.Effect<{ due: ReadonlyArray<[id: string, event: string]>; next: number }, EvaError> {
    const { database } = this.#log
    const mine = `timers WHERE number IN (${[-1, ...this.#partitions.owned].join()})`
    return Effect.gen(function* () {
      const [first] = yield* database.rows<[number]>(`SELECT due FROM ${mine} ORDER BY due LIMIT 1`)
      if (!first || first[0] > now) return { due: [], next: first?.[0] ?? Infinity }
      const sizes = yield* database.rows<[number]>(
        `SELECT octet_length(event) FROM ${mine} AND due <= ? ORDER BY due LIMIT ${MAX_TIMERS_PER_COMMIT}`,
        [now],
      )
      let bytes = 0
      const count = sizes.filter(([size]) => (bytes += size) - size < MAX_TIMER_BYTES_PER_COMMIT).length
      const sql = `SELECT id, event FROM ${mine} AND due <= ? ORDER BY due LIMIT ?`
      return { due: yield* database.rows<[string, string]>(sql, [now, count]), next: now }
    })
  }
}
