import { EvaError } from "@evabus/core"
import * as Effect from "effect/Effect"
import { type Database, IsLengthy } from "./Database.ts"

/** The newest store format that this release knows. Raise it with every migration, in whichever package. */
export const STORE_FORMAT = 3

/** The statements that bring one package's tables to each format, by format. */
export type Migrations = { readonly [format: number]: ReadonlyArray<string> }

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
      for (const [format, statements] of Object.entries(migrations)) {
        if (Number(format) <= (stored.get(owner) ?? 0)) continue
        for (const statement of statements) yield* database.rows(statement)
        yield* database.rows(
          "INSERT INTO formats VALUES (?, ?) ON CONFLICT (owner) DO UPDATE SET format = excluded.format",
          [owner, Number(format)],
        )
      }
      return undefined
    }).pipe(Effect.provideService(IsLengthy, true)),
  )
