import * as SqliteClient from "@effect/sql-sqlite-node/SqliteClient"
import { EvaError, quote } from "@evabus/core"
import { Database, storageError } from "@evabus/eventbus"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Predicate from "effect/Predicate"
import * as Reactivity from "effect/reactivity/Reactivity"
import * as SqlClient from "effect/sql/SqlClient"
import type { SqlError } from "effect/sql/SqlError"
import { existsSync } from "node:fs"
import { mkdir, open, writeFile } from "node:fs/promises"
import { join, resolve } from "node:path"
import { expectUndamaged, makeCopier } from "./Copies.ts"
import { boundingWal, BUSY_MILLIS, compact, keepReserve, MAX_WAL_BYTES } from "./Disk.ts"
import { expectWhole, isReplicated, markCreated, STORE_FILE } from "./Folder.ts"
import { lockFolder } from "./Lock.ts"
import { makeScrub } from "./Scrub.ts"
import { copySnapshot } from "./Snapshot.ts"

export { findDamage, sealCopy } from "./Copies.ts"
export { expectWhole, STORE_FILE } from "./Folder.ts"
export { IdSet } from "./IdSet.ts"
export { runQuery } from "./Query.ts"

const PREPARED_STATEMENTS = 1000

const settings = [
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

const inUse = (folder: string): EvaError =>
  new EvaError({
    kind: "conflict",
    message: `The data folder ${quote(folder)} is in use by another evabus. Stop it, or connect to it with createClient.`,
  })

// Version 0.1.0 locks the store itself.
const refusal = (folder: string, error: SqlError): EvaError =>
  error.reason._tag === "LockTimeoutError" ? inUse(folder) : cannotOpen(folder, storageError(error).message)

const SQLITE_BUSY = 5

/** The store in `data`, made if need be. Every commit is fsynced, and one runtime at a time may hold it, beside any readers. */
export const layerSqlite = (data: string, maxWalBytes: number = MAX_WAL_BYTES): Layer.Layer<Database, EvaError> => {
  const folder = resolve(data)
  const path = join(folder, STORE_FILE)
  const connect = Effect.gen(function* () {
    const client = yield* SqliteClient.make({
      filename: path,
      disableWAL: true,
      busyTimeout: BUSY_MILLIS,
      prepareCacheSize: PREPARED_STATEMENTS,
    })
    for (const setting of settings) yield* client.unsafe(setting).unprepared
    return client
  })
  const failed = (error: unknown): EvaError =>
    Predicate.hasProperty(error, "errcode") && error.errcode === SQLITE_BUSY
      ? inUse(folder)
      : cannotOpen(folder, EvaError.from(error).message)

  const store = Effect.gen(function* () {
    yield* Effect.tryPromise({ try: () => prepareFolder(folder), catch: failed })
    yield* Effect.acquireRelease(Effect.try({ try: () => lockFolder(folder), catch: failed }), (lock) =>
      Effect.sync(() => lock.close()),
    )
    // Before the connection, so that its handle on the file is closed after the connection has let go of its locks.
    const scrub = yield* makeScrub(path)
    const driver = yield* Effect.mapError(connect, (error) => refusal(folder, error))
    const plain = Layer.provide(Layer.fresh(Database.layer), Layer.succeed(SqlClient.SqlClient, driver))
    const database = Context.get(yield* Layer.build(plain), Database)
    yield* Effect.mapError(markCreated(database, folder), (error) => cannotOpen(folder, error.message))
    const copy = yield* makeCopier(driver)
    return {
      ...database,
      transaction: boundingWal((work) => database.transaction(work), driver, path, maxWalBytes),
      copyTo: (to: string) =>
        isReplicated(database).pipe(
          Effect.flatMap((isShared) => (isShared ? copySnapshot(path, to, maxWalBytes) : copy(to))),
          Effect.andThen(expectUndamaged(to)),
        ),
      compact: compact(driver, path),
      scrub: scrub(driver),
      freeReserve: yield* keepReserve(path),
    }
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
