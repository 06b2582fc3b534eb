import type { EvaError } from "@evabus/core"
import { type Database, driverError, type Value } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { DatabaseSync, type DatabaseSyncOptions } from "node:sqlite"
import { preparing, type Rows } from "./Prepared.ts"

/** `Database.rows`, before its caller has named the type of a row. */
export type Query = (sql: string, parameters?: ReadonlyArray<Value>) => Effect.Effect<Rows, EvaError>

/** SQL has no static types: the statement and its row's type stand side by side at each call. */
export const typed = (query: Query): Database["Service"]["rows"] => query as Database["Service"]["rows"]

/** A connection on this thread. */
export const connect = (path: string, options: DatabaseSyncOptions = {}): Effect.Effect<Query, EvaError, Scope.Scope> =>
  Effect.map(
    Effect.acquireRelease(Effect.try({ try: () => new DatabaseSync(path, options), catch: driverError }), (store) =>
      Effect.sync(() => store.close()),
    ),
    (store): Query => {
      const query = preparing(store)
      return (sql, parameters = []) => Effect.try({ try: () => query(sql, parameters), catch: driverError })
    },
  )
