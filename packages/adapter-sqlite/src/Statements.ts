import type { EvaError } from "@evabus/core"
import { type Database, driverError, type Value } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { DatabaseSync, type DatabaseSyncOptions, type StatementSync } from "node:sqlite"

export type Rows = Array<Array<Value>>

/** `Database.rows`, before its caller has named the type of a row. */
export type Query = (sql: string, parameters?: ReadonlyArray<Value>) => Effect.Effect<Rows, EvaError>

/** SQL has no static types: the statement and its row's type stand side by side at each call. */
export const typed = (query: Query): Database["Service"]["rows"] => query as Database["Service"]["rows"]

export const MAX_PREPARED = 1000

/** `make`, which remembers its latest results. */
export const bySql = <A>(make: (sql: string) => A): ((sql: string) => A) => {
  const known = new Map<string, A>()
  return (sql) => {
    let value = known.get(sql)
    if (value !== undefined) return value
    if (known.size === MAX_PREPARED) known.clear()
    known.set(sql, (value = make(sql)))
    return value
  }
}

/** A connection on this thread. */
export const connect = (path: string, options: DatabaseSyncOptions = {}): Effect.Effect<Query, EvaError, Scope.Scope> =>
  Effect.map(
    Effect.acquireRelease(Effect.try({ try: () => new DatabaseSync(path, options), catch: driverError }), (store) =>
      Effect.sync(() => store.close()),
    ),
    (store): Query => {
      const prepare = bySql((sql): StatementSync => {
        const statement = store.prepare(sql)
        statement.setReturnArrays(true)
        return statement
      })
      return (sql, parameters = []) =>
        // Node's types do not know of `setReturnArrays`.
        Effect.try({ try: () => prepare(sql).all(...parameters) as unknown as Rows, catch: driverError })
    },
  )
