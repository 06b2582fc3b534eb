// Going through every migration is a third of a short run's time. So that is done once, and each run gets a copy.
import { layerSqliteInMemory } from "@evabus/adapter-sqlite"
import { migrateActors } from "@evabus/agent-runtime"
import type { EvaError } from "@evabus/core"
import { Database, migrateLog, type Value } from "@evabus/eventbus"
import { migrateScheduler } from "@evabus/scheduler"
import { migrateSessions } from "@evabus/session"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"

type Statement = readonly [sql: string, parameters?: ReadonlyArray<Value>]

/** The statements that make the tables which every runtime has, with their first rows. */
const dump: Effect.Effect<ReadonlyArray<Statement>, EvaError> = Effect.gen(function* () {
  const database = yield* Database
  for (const migrate of [migrateLog, migrateScheduler, migrateActors, migrateSessions]) yield* migrate(database)
  const schema = "SELECT type, name, sql FROM sqlite_schema WHERE sql IS NOT NULL ORDER BY rowid"
  const statements: Array<Statement> = []
  for (const [type, name, sql] of yield* database.rows<[string, string, string]>(schema)) {
    statements.push([sql])
    for (const row of type === "table" ? yield* database.rows(`SELECT * FROM ${name}`) : [])
      statements.push([`INSERT INTO ${name} VALUES (${row.map(() => "?").join()})`, row])
  }
  return statements
}).pipe(Effect.provide(layerSqliteInMemory, { local: true }), Effect.cached, Effect.runSync)

const restore = Effect.gen(function* () {
  const [database, statements] = [yield* Database, yield* dump]
  yield* database.transaction(Effect.forEach(statements, (statement) => database.rows(...statement)))
})

/** A store in memory that has its tables, and no events. */
export const layerEmptyStore: Layer.Layer<Database, EvaError> = Layer.provideMerge(
  Layer.effectDiscard(restore),
  layerSqliteInMemory,
)
