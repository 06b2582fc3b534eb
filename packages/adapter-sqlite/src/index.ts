import * as SqliteClient from "@effect/sql-sqlite-node/SqliteClient"
import { EvaError, quote } from "@evabus/core"
import { Database, storageError } from "@evabus/eventbus"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Reactivity from "effect/reactivity/Reactivity"
import * as SqlClient from "effect/sql/SqlClient"
import type { SqlError } from "effect/sql/SqlError"
import { existsSync } from "node:fs"
import { mkdir, open, writeFile } from "node:fs/promises"
import { join, resolve } from "node:path"
import { makeCopier } from "./Copies.ts"
import { expectWhole, markCreated, STORE_FILE } from "./Folder.ts"
import { makeScrub } from "./Scrub.ts"

export { findDamage, sealCopy } from "./Copies.ts"
export { expectWhole, STORE_FILE } from "./Folder.ts"
export { IdSet } from "./IdSet.ts"

const PREPARED_STATEMENTS = 1000

const settings = [
  // The operating system holds this lock for us, so it is free the moment that the process dies.
  "PRAGMA locking_mode = EXCLUSIVE",
  "PRAGMA journal_mode = WAL",
  "PRAGMA synchronous = FULL",
  // On macOS a plain fsync stops at the drive's cache.
  "PRAGMA fullfsync = ON",
  `PRAGMA journal_size_limit = ${32 * 1024 * 1024}`,
  `PRAGMA cache_size = -${32 * 1024}`,
  // Always, since a session that is erased later may have had bytes in any page that was ever freed.
  "PRAGMA secure_delete = ON",
  "PRAGMA temp_store = MEMORY",
  "BEGIN IMMEDIATE",
  "COMMIT",
]

const MOVED_FILE = "moved"
const MOVED = "Its store was moved to PostgreSQL. Set EVA_DATABASE_URL."

/** Keeps any runtime from starting on the store in `folder`, where it would do the waiting work a second time. */
export const markMoved = (folder: string): Promise<void> =>
  writeFile(join(folder, MOVED_FILE), `${MOVED}\n`, { flush: true })

export const wasMoved = (folder: string): boolean => existsSync(join(folder, MOVED_FILE))

const prepareFolder = async (folder: string): Promise<void> => {
  if (wasMoved(folder))
    throw new Error(`${MOVED} To go back to the store as it was, delete the file "${MOVED_FILE}" there.`)
  expectWhole(folder)
  const created = await mkdir(folder, { recursive: true, mode: 0o700 })
  if (created !== undefined) await writeFile(join(folder, ".gitignore"), "*\n")
  // Made here to be private. Only a new file is opened: closing any handle on it would drop this process's lock.
  await open(join(folder, STORE_FILE), "wx", 0o600).then(
    (file) => file.close(),
    (error: NodeJS.ErrnoException) => (error.code === "EEXIST" ? undefined : Promise.reject(error)),
  )
}

const cannotOpen = (folder: string, reason: string): EvaError =>
  new EvaError({ kind: "unavailable", message: `Cannot open the data folder ${quote(folder)}. ${reason}` })

const refusal = (folder: string, error: SqlError): EvaError =>
  error.reason._tag === "LockTimeoutError"
    ? new EvaError({
        kind: "conflict",
        message: `The data folder ${quote(folder)} is in use by another evabus. Stop it, or connect to it with createClient.`,
      })
    : cannotOpen(folder, storageError(error).message)

const compact = (database: Database["Service"]): Effect.Effect<number, EvaError> =>
  database.rows("PRAGMA temp_store = FILE").pipe(
    Effect.andThen(database.rows("VACUUM")),
    Effect.ensuring(Effect.ignore(database.rows("PRAGMA temp_store = MEMORY"))),
    Effect.andThen(database.rows("PRAGMA wal_checkpoint(TRUNCATE)")),
    Effect.andThen(database.rows<[number]>("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")),
    Effect.map(([row]) => row![0]),
  )

/** The store in `data`, made if need be. Every commit is fsynced, and one runtime at a time may hold it. */
export const layerSqlite = (data: string): Layer.Layer<Database, EvaError> => {
  const folder = resolve(data)
  const connect = Effect.gen(function* () {
    const client = yield* SqliteClient.make({
      filename: join(folder, STORE_FILE),
      disableWAL: true,
      busyTimeout: 0,
      prepareCacheSize: PREPARED_STATEMENTS,
    })
    for (const setting of settings) yield* client.unsafe(setting).unprepared
    return client
  })
  const client = Effect.tryPromise({
    try: () => prepareFolder(folder),
    catch: (error) => cannotOpen(folder, EvaError.from(error).message),
  }).pipe(Effect.andThen(Effect.mapError(connect, (error) => refusal(folder, error))))

  const store = Effect.gen(function* () {
    // Before the connection, so that its handle on the file is closed after the connection has let go of the lock.
    const scrub = yield* makeScrub(join(folder, STORE_FILE))
    const driver = yield* client
    const plain = Layer.provide(Layer.fresh(Database.layer), Layer.succeed(SqlClient.SqlClient, driver))
    const database = Context.get(yield* Layer.build(plain), Database)
    yield* Effect.mapError(markCreated(database, folder), (error) => cannotOpen(folder, error.message))
    return { ...database, copyTo: yield* makeCopier(driver), compact: compact(database), scrub: scrub(driver) }
  })
  return Layer.provide(Layer.effect(Database, store), Reactivity.layer)
}

/** A store that lasts as long as its layer, for tests. */
export const layerSqliteInMemory: Layer.Layer<Database, EvaError> = Database.layer.pipe(
  Layer.provide(
    Layer.effect(
      SqlClient.SqlClient,
      Effect.mapError(
        SqliteClient.make({ filename: ":memory:", prepareCacheSize: PREPARED_STATEMENTS, disableWAL: true }),
        storageError,
      ),
    ),
  ),
  Layer.provide(Reactivity.layer),
)
