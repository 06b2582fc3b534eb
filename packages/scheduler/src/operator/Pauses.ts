import type { EvaError } from "@evabus/core"
import { type Database, hasTable, inCommit, type Log, type Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"

// The table `pauses` has four kinds of row: an operator's pause, a pause that ends with its process (`epoch`), the
// pause of an actor that may have been renamed (`renamed_from`), and the hold on a restored store.

/** The names in a table, which may be followed by a condition. */
export const namesIn = ({ database }: Log, table: string): Effect.Effect<Set<string>, EvaError> =>
  Effect.map(database.rows<[string]>(`SELECT name FROM ${table}`), (rows) => new Set(rows.flat()))

export const storedPauses = (log: Log): Effect.Effect<Set<string>, EvaError> => namesIn(log, "pauses")

/** The pauses that outlast the process that made them. */
export const lastingPauses = (log: Log): Effect.Effect<Set<string>, EvaError> =>
  namesIn(log, "pauses WHERE epoch IS NULL")

/** The name of the pause that holds the whole store. No subscription can have it. */
export const HOLD = "*"

const SET_HOLD =
  "INSERT INTO pauses (name, since) VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET since = excluded.since"

/** Makes a store of any format start held. Returns false if the database has no store. */
export const markHeld = (database: Database["Service"], now: number): Effect.Effect<boolean, EvaError> =>
  Effect.tap(hasTable(database, "pauses"), (exists) => (exists ? database.rows(SET_HOLD, [HOLD, now]) : Effect.void))

/** When a store of any format was held, if it is. */
export const heldSince = Effect.fnUntraced(function* (
  database: Database["Service"],
): Effect.fn.Return<number | undefined, EvaError> {
  if (!(yield* hasTable(database, "pauses"))) return undefined
  return (yield* database.rows<[number]>("SELECT since FROM pauses WHERE name = ?", [HOLD]))[0]?.[0]
})

// Several tables, since a restore into a new server could give one table the number that it had.
const OIDS = `SELECT concat_ws(' ', ${["pauses", "log_head", "timers"].map((table) => `CAST(to_regclass('${table}') AS oid)`).join()})`

/** Holds a PostgreSQL store whose tables were created anew since the latest start, which is what `pg_restore` does. */
export const holdIfRestored = Effect.fnUntraced(function* (
  database: Database["Service"],
  now: number,
): Effect.fn.Return<void, EvaError> {
  const [oids] = (yield* database.rows<[string]>(OIDS))[0]!
  const [stored] = yield* database.rows<[string]>("SELECT oids FROM store_identity")
  if (stored?.[0] === oids) return
  if (stored) yield* markHeld(database, now)
  yield* database.rows("DELETE FROM store_identity")
  yield* database.rows("INSERT INTO store_identity VALUES (?)", [oids])
})

const decodeNames = Schema.decodeUnknownSync(Schema.fromJsonString(Schema.Array(Schema.String)))

/** The actors that one start or reload declares. */
export interface Declared {
  readonly names: ReadonlySet<string>
  /** The actors that declare state. */
  readonly stateful: ReadonlySet<string>
  /** Whether an actor has stored any state, or may be about to. */
  hasState(this: void, name: string): Effect.Effect<boolean, EvaError>
}

/** The actors that are paused because they may have been renamed, each with its possible old names that are still stored. */
export const possibleRenames = Effect.fnUntraced(function* (
  log: Log,
): Effect.fn.Return<Map<string, Array<string>>, EvaError> {
  const rows = yield* log.database.rows<[string, string]>(
    "SELECT name, renamed_from FROM pauses WHERE renamed_from IS NOT NULL",
  )
  if (rows.length === 0) return new Map()
  const stored = yield* namesIn(log, "subscriptions")
  return new Map(rows.map(([name, text]) => [name, decodeNames(text).filter((old) => stored.has(old))]))
})

/** The write that resumes an actor, if it is paused only because it may have been renamed. */
export const resumeRenamed = ({ database }: Log, name: string): Write => inCommit(lift(database, name))

const lift = (database: Log["database"], name: string): Effect.Effect<void, EvaError> =>
  Effect.asVoid(database.rows("DELETE FROM pauses WHERE name = ? AND renamed_from IS NOT NULL", [name]))

// A pause that the operator made stays the operator's.
const PAUSE = `INSERT INTO pauses (name, since, renamed_from) VALUES (?, ?, ?)
  ON CONFLICT (name) DO UPDATE SET renamed_from = excluded.renamed_from WHERE pauses.renamed_from IS NOT NULL`

/**
 * Pauses each new actor that would start on an empty state, if the same load removes an actor that has state. Run this
 * in the commit that registers the load, before the new subscriptions are stored.
 */
export const pauseIfRenamed = Effect.fnUntraced(function* (
  log: Log,
  { names, stateful, hasState }: Declared,
  now: number,
): Effect.fn.Return<void, EvaError> {
  const { database } = log
  const declared = yield* namesIn(log, "subscriptions WHERE declared = 1")
  const [lost, waiting] = [declared.difference(names), yield* possibleRenames(log)]
  // If all of its possible old names are declared again, the paused actor is a new one after all.
  for (const [name, olds] of waiting)
    if (names.has(name) && olds.length > 0 && olds.every((old) => names.has(old))) yield* lift(database, name)
  for (const name of lost) yield* database.rows("UPDATE subscriptions SET declared = 0 WHERE name = ?", [name])
  for (const name of names.difference(declared))
    yield* database.rows("UPDATE subscriptions SET declared = 1 WHERE name = ?", [name])

  const gained = stateful.difference(declared)
  if (gained.size === 0) return
  // An actor that is removed while it is paused this way passes on its possible old names.
  const candidates = new Set([...lost].flatMap((name) => [name, ...(waiting.get(name) ?? [])])).difference(names)
  const olds = yield* Effect.filter(candidates, hasState)
  for (const name of gained) {
    // Nobody renames a hook to an actor, or an actor to a hook.
    const alike = olds.filter((old) => old.includes(":hook:") === name.includes(":hook:")).toSorted()
    if (alike.length > 0 && !(yield* hasState(name))) yield* database.rows(PAUSE, [name, now, JSON.stringify(alike)])
  }
})
