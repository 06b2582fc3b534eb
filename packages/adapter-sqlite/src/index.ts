import { EvaError, quote } from "@evabus/core"
import { Database } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Predicate from "effect/Predicate"
import { existsSync } from "node:fs"
import { mkdir, open, writeFile } from "node:fs/promises"
import { join, resolve } from "node:path"
import { joinConnections } from "./Connections.ts"
import { expectUndamaged, makeCopier } from "./Copies.ts"
import { boundingWal, BUSY_MILLIS, compact, keepReserve, MAX_WAL_BYTES } from "./Disk.ts"
import { expectWhole, isReplicated, markCreated, STORE_FILE } from "./Folder.ts"
import { lockFolder } from "./Lock.ts"
import { makeScrub } from "./Scrub.ts"
import { connect } from "./LocalConnection.ts"
import { copySnapshot } from "./Snapshot.ts"
import { makeWriteThread } from "./WriteThread.ts"

export { findDamage, sealCopy } from "./Copies.ts"
export { expectWhole, STORE_FILE } from "./Folder.ts"
export { IdSet } from "./IdSet.ts"
export { layerSqliteInMemory } from "./InMemory.ts"
export { runQuery } from "./Query.ts"

const settings = [
  `PRAGMA busy_timeout = ${BUSY_MILLIS}`,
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
const refusal = (folder: string, { message }: EvaError): EvaError =>
  message.includes("database is locked") ? inUse(folder) : cannotOpen(folder, message)

const SQLITE_BUSY = 5

/** The store in `data`, made if need be. Every commit is fsynced, and one runtime at a time may hold it, beside any readers. */
export const layerSqlite = (data: string, maxWalBytes: number = MAX_WAL_BYTES): Layer.Layer<Database, EvaError> => {
  const folder = resolve(data)
  const path = join(folder, STORE_FILE)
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
    const thread = yield* makeWriteThread(path)
    const read = yield* thread.run(settings.map((sql) => ({ sql, parameters: [] }))).pipe(
      Effect.andThen(connect(path, { readOnly: true, timeout: BUSY_MILLIS })),
      Effect.tap((query) => query("PRAGMA temp_store = MEMORY")),
      Effect.mapError((error) => refusal(folder, error)),
    )
    const [database, reserve] = joinConnections(read, thread)
    yield* Effect.mapError(markCreated(database, folder), (error) => cannotOpen(folder, error.message))
    const copy = yield* makeCopier(reserve, thread)
    return {
      ...database,
      transaction: boundingWal((work) => database.transaction(work), reserve, path, maxWalBytes),
      copyTo: (to: string) =>
        isReplicated(database).pipe(
          Effect.flatMap((isShared) => (isShared ? copySnapshot(path, to, maxWalBytes) : copy(to))),
          Effect.andThen(expectUndamaged(to)),
        ),
      compact: compact(reserve, path),
      scrub: scrub(reserve),
      freeReserve: yield* keepReserve(path),
    }
  })
  return Layer.effect(Database, store)
}
