import {
  attempt,
  badCursor,
  decodeJson,
  type EvaError,
  ifGiven,
  instanceKey,
  isWithin,
  optionalTenant,
  type Paged,
  parseKey,
  parseLimit,
  type TimerQuery,
} from "@evabus/core"
import { type Commit, type Draft, likeTenant, type Log, retryStorage, TICK } from "@evabus/eventbus"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type { Partitions } from "../cluster/Partitions.ts"
import { timers } from "../Tables.ts"
import type { Executor } from "./Executor.ts"

const MAX_TIMERS_PER_COMMIT = 512
const MAX_TIMER_BYTES_PER_COMMIT = 4 * 1024 * 1024
/** A timer that is due this soon stays out of the index of keys, which would cost each deadline a page. It is found by its time. */
const SOON_MILLIS = 60_000
/** Allows for another node's clock. */
const SKEW_MILLIS = 10_000

export interface Timer {
  readonly id: string
  readonly due: number
  readonly event: Draft
}

/** Events that wait on disk for their time. */
export class Timers extends Context.Service<
  Timers,
  {
    /** Has `event` published at `due`, in place of any timer `id`. The owner of `instance`, by default the event's key, fires it. */
    set(commit: Commit, id: string, due: number, event: Draft, instance?: string): void
    cancel(commit: Commit, id: string): void
    /** One page of the stored timers, soonest first. `fits` is given each event's size, and must accept the first. */
    list(query: TimerQuery, fits?: (bytes: number) => boolean): Effect.Effect<Paged<Timer>, EvaError>
    /** The stored timers whose IDs start with `owner` and a space. */
    ownedBy(owner: string): Effect.Effect<Array<Timer>, EvaError>
    /** The stored timers that have `key` as their event's key and within their ID. It reads every ID. */
    namedAfter(key: string): Effect.Effect<Array<Timer>, EvaError>
    /** Whether due timers are being published right now. */
    readonly firing: boolean
  }
>()("evabus/Timers") {}

export type StoredTimers = Timers["Service"] & { start(): void; stop(): void }

/** The owner of a timer's key fires it. Only the earliest due time is in memory. */
export const makeTimers = (log: Log, { now, at, fork }: Executor["Service"], partitions: Partitions): StoredTimers => {
  const { database } = log
  let isRunning = false
  let alarm: { readonly due: number; readonly cancel: () => void } | undefined
  /** While due rows are being read: what has changed meanwhile, and so makes those rows stale. */
  let changed: { readonly ids: Set<string>; earliest: number; partitions: boolean } | undefined

  const select = (where: string, values: Array<string | number>): Effect.Effect<Array<Timer>, EvaError> =>
    Effect.map(
      database.rows<[string, number, string]>(`SELECT id, due, event FROM timers WHERE ${where}`, values),
      (rows) => rows.map(([id, due, event]) => ({ id, due, event: decodeJson<Draft>(event) })),
    )
  const sizes = (where: string, values: Array<string | number>): Effect.Effect<Array<number>, EvaError> =>
    Effect.map(database.rows<[number]>(`SELECT octet_length(event) FROM timers WHERE ${where}`, values), (rows) =>
      rows.flat(),
    )

  /** A condition that each timer of a key meets, and a few others. It ends with the place of a cursor. */
  const ofKey = (tenant: string | undefined, key: string): [sql: string, ...Array<string | number>] => [
    `id IN (SELECT id FROM timers WHERE key = ? UNION ALL SELECT id FROM timers WHERE due <= ? AND event LIKE ?)
     AND (due + 0, id) > (?, ?)`,
    instanceKey(tenant, key),
    now() + SOON_MILLIS + SKEW_MILLIS,
    `%"key":${JSON.stringify(key).replaceAll(/[\\%]/gu, "_")}%`,
  ]

  /** A bounded run of the timers that are due, and when the first of the others is. */
  const readDue = Effect.fnUntraced(function* (time: number) {
    const mine = `number IN (${[-1, ...partitions.owned].join()})`
    const [first] = yield* database.rows<[number]>(`SELECT due FROM timers WHERE ${mine} ORDER BY due LIMIT 1`)
    if (!first || first[0] > time) return { due: [], next: first?.[0] ?? Infinity }
    const where = `${mine} AND due <= ? ORDER BY due LIMIT ?`
    let bytes = 0
    const fits = (size: number): boolean => (bytes += size) - size < MAX_TIMER_BYTES_PER_COMMIT
    const count = (yield* sizes(where, [time, MAX_TIMERS_PER_COMMIT])).filter(fits).length
    return { due: yield* select(where, [time, count]), next: time }
  })

  const fire = Effect.gen(function* () {
    alarm = undefined
    while (isRunning) {
      const changes = (changed = { ids: new Set(), earliest: Infinity, partitions: false })
      yield* log.synced
      const { due, next } = yield* retryStorage(readDue(now()))
      if (changes.partitions || !isRunning) continue
      if (due.length === 0) {
        changed = undefined
        return arm(Math.min(next, changes.earliest))
      }
      const current = due.filter(({ id }) => !changes.ids.has(id))
      log.writer.record((commit) => {
        commit.publish(current.map(({ event }) => event))
        commit.write(current.map(({ id }) => timers.remove([id])))
      })
    }
  })

  const arm = (due: number): void => {
    if (!isRunning || due >= (alarm?.due ?? Infinity)) return
    alarm?.cancel()
    alarm = { due, cancel: at(due, () => fork(fire)) }
  }
  partitions.onChange = () => (changed ? (changed.partitions = true) : arm(now()))
  // Another node may have set a timer for a key that this node owns.
  log.peers.hear(TICK, () => changed ?? arm(now()))

  return {
    get firing() {
      return changed !== undefined
    },
    set(commit, id, due, event, instance = event.key ?? "") {
      changed?.ids.add(id)
      if (changed) changed.earliest = Math.min(changed.earliest, due)
      else arm(due)
      const key = event.key && due > now() + SOON_MILLIS ? instanceKey(event.tenant, event.key) : null
      commit.write(timers.put([id], [due, partitions.of(instance), JSON.stringify(event), key]))
    },
    cancel(commit, id) {
      changed?.ids.add(id)
      commit.write(timers.remove([id]))
    },
    list: Effect.fnUntraced(function* (query, fits = (_: number): boolean => true) {
      const limit = yield* attempt(() => parseLimit(query.limit))
      const [, due, id = ""] = /^(\d{1,15}) (.*)$/su.exec(query.after ?? "0 ") ?? []
      if (due === undefined) return yield* badCursor()
      const tenant = yield* attempt(() => optionalTenant(query.tenant))
      const key = yield* attempt(() => ifGiven(parseKey)(query.key))
      const [filter, ...parameters] =
        key !== undefined
          ? ofKey(tenant, key)
          : tenant === undefined
            ? ["(due, id) > (?, ?)"]
            : ["event LIKE ? AND (due, id) > (?, ?)", likeTenant(tenant)]
      const where = `${filter} ORDER BY ${key === undefined ? "due" : "due + 0"}, id LIMIT ?`
      const values = [...parameters, Number(due), id]
      const isWanted = ({ event }: Timer): boolean =>
        key === undefined ? isWithin(tenant, event.tenant) : event.tenant === tenant && event.key === key
      const found = yield* sizes(where, [...values, limit + 1])
      const read = yield* select(where, [...values, found.slice(0, limit).filter(fits).length])
      const [items, last] = [read.filter(isWanted), read.at(-1)]
      return { items, ...(last && read.length < found.length && { next: `${last.due} ${last.id}` }) }
    }),
    // "!" sorts just after a space.
    ownedBy: (owner) => select("id >= ? AND id < ?", [`${owner} `, `${owner}!`]),
    namedAfter: (key) =>
      Effect.map(select("id LIKE ?", [`%${key}%`]), (found) => found.filter(({ event }) => event.key === key)),
    start() {
      isRunning = true
      fork(fire)
    },
    stop() {
      isRunning = false
      alarm?.cancel()
    },
  }
}
