import { EvaError } from "@evabus/core"
import * as Effect from "effect/Effect"
import { type Database, IsLengthy, type Value } from "./Database.ts"

/** The newest store format that this release knows. Raise it with every migration, in whichever package. */
export const STORE_FORMAT = 3

/** A statement, or code for what SQL cannot do on both databases. */
export type Migration = string | ((database: Database["Service"]) => Effect.Effect<void, EvaError>)

/** The steps that bring one package's tables to each format, by format. */
export type Migrations = { readonly [format: number]: ReadonlyArray<Migration> }

const MIGRATED_ROWS_PER_READ = 256

/** A migration that passes `column` of the rows that meet `condition` through `change`, a page at a time. */
export const rewriteColumn = (
  table: string,
  keyColumns: ReadonlyArray<string>,
  column: string,
  condition: string,
  change: (text: string) => string,
): Migration =>
  Effect.fnUntraced(function* (database) {
    const [keys, given] = [keyColumns.join(), keyColumns.map(() => "?").join()]
    for (let last: ReadonlyArray<Value> | undefined = []; last;) {
      const sql: string = `SELECT ${column}, ${keys} FROM ${table} WHERE ${condition}
        ${last.length > 0 ? `AND (${keys}) > (${given})` : ""} ORDER BY ${keys} LIMIT ${MIGRATED_ROWS_PER_READ}`
      const rows: ReadonlyArray<[string, ...Array<Value>]> = yield* database.rows<[string, ...Array<Value>]>(sql, last)
      for (const [text, ...key] of rows)
        yield* database.rows(`UPDATE ${table} SET ${column} = ? WHERE (${keys}) = (${given})`, [change(text), ...key])
      last = rows.at(-1)?.slice(1)
    }
  })

/** Brings `owner`'s tables up to date, all or nothing. A store of a newer format is refused, and left untouched. */
export const migrate = (
  database: Database["Service"],
  owner: string,
  migrations: Migrations,
): Effect.Effect<void, EvaError> =>
  database.transaction(
    Effect.gen(function* () {
      // Nodes that start together take turns, so each migration runs once.
      if (database.dialect === "postgres")
        yield* database.rows("SELECT pg_advisory_xact_lock(hashtext('evabus formats'))")
      yield* database.rows("CREATE TABLE IF NOT EXISTS formats (owner TEXT PRIMARY KEY, format INTEGER NOT NULL)")
      const stored = new Map(yield* database.rows<[string, number]>("SELECT owner, format FROM formats"))
      const newest = Math.max(...stored.values())
      if (newest > STORE_FORMAT) {
        return yield* new EvaError({
          kind: "unsupported",
          message: `This store has format ${newest}, and this evabus knows formats up to ${STORE_FORMAT}. Upgrade evabus.`,
        })
      }
      for (const [format, steps] of Object.entries(migrations)) {
        if (Number(format) <= (stored.get(owner) ?? 0)) continue
        for (const step of steps) yield* typeof step === "string" ? database.rows(step) : step(database)
        yield* database.rows(
          "INSERT INTO formats VALUES (?, ?) ON CONFLICT (owner) DO UPDATE SET format = excluded.format",
          [owner, Number(format)],
        )
      }
      return undefined
    }).pipe(Effect.provideService(IsLengthy, true)),
  )
