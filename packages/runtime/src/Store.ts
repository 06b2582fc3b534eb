import { layerSqlite, markMoved, STORE_FILE, wasMoved } from "@evabus/adapter-sqlite"
import { type EvaError, notFound, quote } from "@evabus/core"
import { Database } from "@evabus/eventbus"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { existsSync } from "node:fs"
import { join, resolve } from "node:path"

export interface StoreLocation {
  readonly data: string
  readonly database: string | undefined
  readonly cluster: string | undefined
}

/** The layer of a store: the file in the data folder, or PostgreSQL, alone or as a node of a cluster. */
export const chooseStore = async ({
  data,
  database,
  cluster,
}: StoreLocation): Promise<Layer.Layer<Database, EvaError>> => {
  if (database === undefined) return layerSqlite(data)
  const { layerClient, layerPostgres } = await import("@evabus/adapter-postgres")
  const warning = Effect.logWarning(`${join(data, STORE_FILE)} is not used. To bring it along, see: eva migrate --help`)
  const store = Layer.tap(layerPostgres(database, cluster), () =>
    existsSync(join(data, STORE_FILE)) && !wasMoved(data) ? warning : Effect.void,
  )
  if (cluster === undefined) return store
  const { layerCluster } = await import("@evabus/adapter-cluster")
  // Connections of its own, so that a heartbeat never waits behind the runtime's reads.
  return Layer.provideMerge(Layer.provide(layerCluster(cluster), layerClient(database, cluster)), store)
}

/** How many of a table's rows are copied. The adapter's own type would make every user's compiler read its driver's. */
export interface Progress {
  readonly table: string
  readonly rows: number
  readonly of: number
}

export interface MoveOptions {
  /** The data folder of a runtime that is not running. */
  readonly data: string
  /** The URL of a PostgreSQL database that has no store yet. */
  readonly to: string
  readonly onProgress?: ((progress: Progress) => void) | undefined
}

/** Moves a whole SQLite store to PostgreSQL, and compares every row. The file is kept, and nothing starts on it again. */
export const moveStore = async ({ data, to, onProgress = () => {} }: MoveOptions): Promise<ReadonlyArray<Progress>> => {
  if (!existsSync(join(data, STORE_FILE))) throw notFound(`There is no store to move in ${quote(resolve(data))}.`)
  const { copyStore, layerPostgres } = await import("@evabus/adapter-postgres")
  const move = Effect.gen(function* () {
    const source = Context.get(yield* Layer.build(layerSqlite(data)), Database)
    const target = Context.get(yield* Layer.build(layerPostgres(to)), Database)
    const tables = yield* copyStore(source, target, onProgress)
    yield* Effect.promise(() => markMoved(data))
    return tables
  })
  return Effect.runPromise(Effect.scoped(move))
}
