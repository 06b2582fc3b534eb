import type { EvaError } from "@evabus/core"
import type { Database } from "@evabus/eventbus"
import * as Effect from "effect/Effect"

/** The name of the pause that holds the whole store. No subscription can have it. */
export const HOLD = "*"

/** Makes a store of any format start held. */
export const markHeld = (database: Database["Service"], now: number): Effect.Effect<void, EvaError> =>
  Effect.asVoid(
    database.rows(
      "INSERT INTO pauses (name, since) VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET since = excluded.since",
      [HOLD, now],
    ),
  )

// Several, since a restore into a new server could give one table the number that it had.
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
