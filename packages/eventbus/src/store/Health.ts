import type { EvaError } from "@evabus/core"
import * as Effect from "effect/Effect"
import type { Database } from "./Database.ts"

/** For code that reads a store without starting it. A first start may have been cut off before it made the table. */
export const hasTable = (database: Database["Service"], name: string): Effect.Effect<boolean, EvaError> => {
  const sql =
    database.dialect === "sqlite"
      ? `SELECT 1 FROM sqlite_schema WHERE name = '${name}'`
      : `SELECT 1 WHERE to_regclass('${name}') IS NOT NULL`
  return Effect.map(database.rows(sql), (rows) => rows.length > 0)
}

/** The newest format that any package has migrated the store to, or 0. */
export const storedFormat = Effect.fnUntraced(function* (
  database: Database["Service"],
): Effect.fn.Return<number, EvaError> {
  if (!(yield* hasTable(database, "formats"))) return 0
  return (yield* database.rows<[number]>("SELECT coalesce(max(format), 0) FROM formats"))[0]![0]
})

/** The stored head, and the `seq` of the newest stored event. In a sound store that event is not past the head. */
export const storedEnd = (database: Database["Service"]): Effect.Effect<[head: number, newest: number], EvaError> =>
  Effect.map(
    database.rows<[number, number]>("SELECT seq, (SELECT coalesce(max(seq), 0) FROM events) FROM log_head"),
    ([row]) => row!,
  )
