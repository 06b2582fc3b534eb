import type { EvaError } from "@evabus/core"
import { createKeyValueTable, type Database, migrate, type Migrations, type Table, table } from "@evabus/eventbus"
import type * as Effect from "effect/Effect"
import { adoptActorsRequests, adoptSteps } from "./journal/Migration.ts"

/** From an instance to `<version> <state as JSON>`. */
export const STATES = "states"
/** From a named timer to the `seq` of the event whose handler last set it. */
export const ARMED_TIMERS = "armed_timers"

const migrations: Migrations = {
  1: [
    createKeyValueTable(STATES),
    createKeyValueTable(ARMED_TIMERS),
    // A step without a result has started. Its row goes when its event is finished.
    "CREATE TABLE steps (actor TEXT, seq INTEGER, name TEXT, result TEXT, PRIMARY KEY (actor, seq, name))",
    // The events past `seq`, up to the next row's, were stored while this generation was the current one.
    "CREATE TABLE generations (seq INTEGER PRIMARY KEY, number INTEGER NOT NULL)",
  ],
  3: [
    // A run's rows go when its event is finished. `result` is a step's, and is apart so that it is not escaped again.
    `CREATE TABLE journal_entries (
       actor TEXT, seq INTEGER, scope TEXT, name TEXT, entry TEXT NOT NULL, result TEXT,
       PRIMARY KEY (actor, seq, scope, name)) WITHOUT ROWID`,
    adoptSteps,
    "DROP TABLE steps",
    adoptActorsRequests,
    // A caller that waits now keeps its own deadline.
    `DELETE FROM timers WHERE substr(id, 1, 3) = 'rq_' AND event LIKE '%"topic":"/eva/reply","%'`,
    "CREATE TABLE closed_tenants (tenant TEXT PRIMARY KEY, since INTEGER NOT NULL)",
  ],
}

export const migrateActors = (database: Database["Service"]): Effect.Effect<void, EvaError> =>
  migrate(database, "agent-runtime", migrations)

export const generations: Table<[seq: number], [number: number]> = table("generations", ["seq"], ["number"])
