import { AgentId, type EvaError } from "@evabus/core"
import { type Entry, inCommit, type Log, retryStorage, writing } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import { hashKey } from "../cluster/Partitions.ts"
import type { Subscriber } from "../Subscriber.ts"
import { InterestHistory, wasMeantFor } from "./Routing.ts"
import { covers, LEAST_GIVEN, type TenantCursor } from "./TenantCursors.ts"

/** A subscription as this start finds it. */
export interface Registration {
  readonly name: AgentId
  /** Absent for an orphan: one that is stored, and no longer declared. */
  readonly subscriber: Subscriber | undefined
  readonly history: InterestHistory
}

const decodeHistory = Schema.decodeUnknownSync(Schema.fromJsonString(InterestHistory))

/** How many earlier sets of interests are kept though no unread event needs them, so that a trace can say who got an event. */
const REMEMBERED_INTERESTS = 32

// A node may have stored a cursor for a dropped orphan of this name, before it learned of the drop.
const START_CURSORS = `INSERT INTO cursors SELECT ?, number, ? FROM partitions WHERE 1 = 1
  ON CONFLICT (subscription, number) DO UPDATE SET seq = excluded.seq`
const SAVE =
  "INSERT INTO subscriptions (name, interests) VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET interests = excluded.interests"

/** The subscriptions, orphans included, whose subscribers have `waitsOnDisk`. */
export const waitingOnDisk = (database: Log["database"]): Effect.Effect<Set<string>, EvaError> =>
  Effect.map(
    database.rows<[string]>("SELECT name FROM subscriptions WHERE waits_on_disk = 1"),
    (rows) => new Set(rows.flat()),
  )

const reconcile = Effect.fnUntraced(function* (
  { database }: Log,
  subscribers: ReadonlyArray<Subscriber>,
  head: number,
): Effect.fn.Return<Array<Registration>, EvaError> {
  const stored = new Map(yield* database.rows<[AgentId, string]>("SELECT name, interests FROM subscriptions"))
  const wereWaiting = yield* waitingOnDisk(database)
  const registrations: Array<Registration> = []
  for (const subscriber of subscribers) {
    const { name, interests } = subscriber
    let history = decodeHistory(stored.get(name) ?? "[]")
    const isNew = !stored.delete(name)
    if (isNew || JSON.stringify(history.at(-1)?.interests) !== JSON.stringify(interests)) {
      const after = isNew && subscriber.from === "start" ? 0 : head
      if (isNew) yield* database.rows(START_CURSORS, [name, after])
      const [given] = (yield* database.rows<[number]>(LEAST_GIVEN, [name]))[0]!
      const needed = Math.max(
        0,
        history.findLastIndex((era) => era.after <= given),
      )
      const dropped = Math.min(needed, Math.max(0, history.length - REMEMBERED_INTERESTS))
      history = [...history.slice(dropped), { after, ...(isNew && { isFirst: true }), interests }]
      yield* database.rows(SAVE, [name, JSON.stringify(history)])
    }
    const waitsOnDisk = subscriber.waitsOnDisk ?? false
    if (waitsOnDisk !== wereWaiting.has(name))
      yield* database.rows("UPDATE subscriptions SET waits_on_disk = ? WHERE name = ?", [Number(waitsOnDisk), name])
    registrations.push({ name, subscriber, history })
  }
  for (const [name, text] of stored) registrations.push({ name, subscriber: undefined, history: decodeHistory(text) })
  return registrations
})

/**
 * Stores how the declared subscribers differ from the stored subscriptions, in one commit with `first`. `atHead` is
 * called before any later event is routed, and again if the commit is retried.
 */
export const register = (
  log: Log,
  subscribers: ReadonlyArray<Subscriber>,
  first: Effect.Effect<void, EvaError>,
  atHead?: (registrations: ReadonlyArray<Registration>) => void,
): Effect.Effect<ReadonlyArray<Registration>, EvaError> =>
  Effect.suspend(() => {
    let found: ReadonlyArray<Registration> = []
    // This runs inside a commit, so that if two nodes bring the same new actor, the second finds it stored.
    const work = Effect.map(Effect.andThen(first, reconcile(log, subscribers, log.writer.head)), (all) => {
      found = all
      atHead?.(all)
    })
    return Effect.map(log.commit(writing(inCommit(work))), () => found)
  })

const POSITIONS = `SELECT name, interests, coalesce(seq, routed) FROM subscriptions CROSS JOIN partitions
  LEFT JOIN cursors ON cursors.number = partitions.number AND subscription = name ORDER BY partitions.number`

/** What is stored about a subscription: its interests, and by partition, the `seq` up to which it was given its events. */
interface Progress {
  readonly name: AgentId
  readonly history: InterestHistory
  readonly given: ReadonlyArray<number>
  readonly ahead?: ReadonlyArray<TenantCursor> | undefined
}

/** How far a stored subscription has read, and what it was meant to get. */
export interface Position {
  readonly progress: Progress
  /** Every partition was given its events up to this `seq`. */
  readonly given: number
  isMeant(this: void, entry: Entry): boolean
  /** Whether an event with this key still waits for it in the log. */
  isUnread(this: void, entry: Entry, key: string): boolean
}

const positionOf = (progress: Progress): Position => {
  const { name, history, given, ahead = [] } = progress
  const byTenant = Map.groupBy(ahead, ([tenant]) => tenant)
  const isMeant = wasMeantFor(name, history)
  return {
    progress,
    given: Math.min(...given),
    isMeant,
    isUnread(entry, key) {
      const [{ seq, tenant = "" }, partition] = [entry, hashKey(key) % given.length]
      const isAhead = byTenant.get(tenant)?.some((each) => covers(each, partition, seq))
      return seq > given[partition]! && !isAhead && isMeant(entry)
    },
  }
}

/** The position of a subscription if it had been given nothing past `seq`. */
export const setBack = ({ progress }: Position, seq: number): Position =>
  positionOf({ ...progress, given: progress.given.map((given) => Math.min(given, seq)), ahead: [] })

/** The position of every stored subscription, by name. */
export const positions = (log: Log): Effect.Effect<Map<string, Position>, EvaError> =>
  Effect.andThen(log.flush, storedPositions(log))

/** By subscription. */
export const storedTenantCursors = ({ database }: Log): Effect.Effect<Map<string, Array<TenantCursor>>, EvaError> =>
  Effect.map(
    database.rows<[string, ...TenantCursor]>("SELECT subscription, tenant, partitions, seq FROM tenant_cursors"),
    (rows) =>
      new Map(
        Array.from(
          Map.groupBy(rows, ([name]) => name),
          ([name, own]) => [name, own.map(([, ...cursor]) => cursor)],
        ),
      ),
  )

/** `positions` as of the latest commit. */
export const storedPositions = Effect.fnUntraced(function* (
  log: Log,
): Effect.fn.Return<Map<string, Position>, EvaError> {
  const found = new Map<string, Position>()
  // A tenant's cursor is deleted once the subscription's has passed it, so they are read in that order.
  const ahead = yield* storedTenantCursors(log)
  for (const [name, rows] of Map.groupBy(yield* log.database.rows<[AgentId, string, number]>(POSITIONS), ([n]) => n)) {
    const given = rows.map(([, , seq]) => seq)
    found.set(name, positionOf({ name, history: decodeHistory(rows[0]![1]), given, ahead: ahead.get(name) }))
  }
  return found
})

/** A row of `former_names`: an actor's progress when it was renamed, and the events before its cursor that were unfinished. */
const decodeFormerName = Schema.decodeUnknownSync(
  Schema.fromJsonString(
    Schema.Struct({
      name: AgentId,
      history: InterestHistory,
      given: Schema.Array(Schema.Natural),
      ahead: Schema.optional(Schema.Array(Schema.Tuple([Schema.String, Schema.Natural, Schema.Natural]))),
      unfinished: Schema.Array(Schema.Natural),
    }),
  ),
)

/** What an actor did under an earlier name. Both names may have been sent the same events. */
export interface FormerName {
  readonly name: AgentId
  readonly unfinished: ReadonlySet<number>
  isMeant(entry: Entry): boolean
  hasFinished(entry: Entry, key: string): boolean
}

export const formerNamesOf = ({ database }: Log, name: AgentId): Effect.Effect<Array<FormerName>, EvaError> => {
  const sql = "SELECT progress FROM former_names WHERE subscription = ? ORDER BY id"
  return Effect.map(retryStorage(database.rows<[string]>(sql, [name])), (rows) =>
    rows.map(([text]) => {
      const former = decodeFormerName(text)
      const { isMeant, isUnread } = positionOf(former)
      const last = (former.ahead ?? []).reduce((most, [, , seq]) => Math.max(most, seq), Math.max(...former.given))
      const unfinished = new Set(former.unfinished)
      const hasFinished = (entry: Entry, key: string): boolean =>
        entry.seq <= last && isMeant(entry) && !isUnread(entry, key) && !unfinished.has(entry.seq)
      return { name: former.name, unfinished, isMeant, hasFinished }
    }),
  )
}
