import { decodeJson, type EvaError } from "@evabus/core"
import { type Commit, type Draft, retryStorage, TICK } from "@evabus/eventbus"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type { Partitions } from "../cluster/Partitions.ts"
import type { Host } from "../Host.ts"
import { timers } from "../Tables.ts"

const MAX_TIMERS_PER_COMMIT = 512
const MAX_TIMER_BYTES_PER_COMMIT = 4 * 1024 * 1024

/** Events that wait on disk for their time. */
export class Timers extends Context.Service<
  Timers,
  {
    /** Has `event` published at `due`, in place of any timer `id`. */
    set(commit: Commit, id: string, due: number, event: Draft): void
    cancel(commit: Commit, id: string): void
    /** Whether due timers are being published right now. */
    readonly firing: boolean
  }
>()("evabus/Timers") {}

/** The owner of a timer's key fires it. Only the earliest due time is in memory. */
export class StoredTimers {
  readonly #host: Host
  readonly #partitions: Partitions
  #alarm: { readonly due: number; readonly cancel: () => void } | undefined
  /** While due rows are being read: the timers that changed meanwhile, whose rows are stale. */
  #changed: Set<string> | undefined
  #earliestChange = Infinity
  #running = false
  /** Its partitions changed while due rows were being read. */
  #regrouped = false

  constructor(host: Host, partitions: Partitions) {
    this.#host = host
    this.#partitions = partitions
    partitions.onChange = () => (this.firing ? (this.#regrouped = true) : this.#arm(host.now()))
    // Another node may have set one for a key of this one's.
    host.log.peers.hear(TICK, () => this.firing || this.#arm(host.now()))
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

  start(): void {
    this.#running = true
    this.#host.fork(this.#fire())
  }

  stop(): void {
    this.#running = false
    this.#alarm?.cancel()
  }

  #arm(due: number): void {
    if (!this.#running || due >= (this.#alarm?.due ?? Infinity)) return
    this.#alarm?.cancel()
    this.#alarm = { due, cancel: this.#host.at(due, () => this.#host.fork(this.#fire())) }
  }

  #fire(): Effect.Effect<void, EvaError> {
    return Effect.gen({ self: this }, function* () {
      const { log, now } = this.#host
      this.#alarm = undefined
      while (this.#running) {
        const changed = (this.#changed = new Set())
        this.#earliestChange = Infinity
        this.#regrouped = false
        yield* log.synced
        const { due, next } = yield* retryStorage(this.#read(now()))
        if (this.#regrouped || !this.#running) continue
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
    const { database } = this.#host.log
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
