import { EvaError } from "@evabus/core"
import { damageError, type Database, hasTable } from "@evabus/eventbus"
import { markHeld } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { existsSync, readFileSync, statSync } from "node:fs"
import { writeFile } from "node:fs/promises"
import { join } from "node:path"
import { recover } from "./Wal.ts"

/** The store's name inside a data folder. */
export const STORE_FILE = "eva.db"
const WAL_FILE = `${STORE_FILE}-wal`
/** Made once the store has its first commit. It says which file the store was at the latest start. */
const CREATED_FILE = "store-created"
/** "evab". Setting it is a new store's first commit. */
const APPLICATION_ID = 0x65766162
const PAGE_BYTES = 4096
/** SQLite never writes the page at this offset, which it uses for locks. */
const LOCK_OFFSET_BYTES = 1024 ** 3

const lost = (how: string, sign: string): EvaError =>
  new EvaError({
    kind: "unavailable",
    message: `${STORE_FILE} is ${how}, but the file "${sign}" shows that there was a store here. Nothing was changed. Put the store back or restore a backup; to begin with an empty store, delete the folder.`,
    retryable: false,
  })

const readWal = (folder: string): Buffer => {
  try {
    return readFileSync(join(folder, WAL_FILE))
  } catch (error) {
    if (existsSync(join(folder, WAL_FILE))) throw error
    return Buffer.alloc(0)
  }
}

const judge = (folder: string, bytes: number | undefined, wal: Buffer): EvaError | undefined => {
  if (!bytes) {
    // A token may be put in place before the first start, so it counts only beside a file that was emptied.
    const signs = bytes === 0 ? [CREATED_FILE, "token"] : [CREATED_FILE]
    const sign = wal.length > 0 ? WAL_FILE : signs.find((name) => existsSync(join(folder, name)))
    return sign === undefined ? undefined : lost(bytes === 0 ? "empty" : "missing", sign)
  }
  const recovery = recover(wal)
  if (!recovery) return damageError(`${WAL_FILE} is broken before its last commits`)
  const { pageBytes, storePages, pages } = recovery
  const cutShort = damageError(`${STORE_FILE} is cut short at ${bytes} bytes`)
  // With no WAL, SQLite notices missing pages by itself, but not a part of one. It mends a first page from its journal.
  if (storePages === 0)
    return bytes % PAGE_BYTES === 0 || existsSync(join(folder, `${STORE_FILE}-journal`)) ? undefined : cutShort
  for (let page = Math.floor(bytes / pageBytes) + 1; page <= storePages; page++)
    if (!pages.has(page) && page !== LOCK_OFFSET_BYTES / pageBytes + 1) return cutShort
  return undefined
}

/**
 * Throws if the store in `folder` is gone or incomplete. It runs before SQLite opens the file, because SQLite takes an
 * empty file for a new store and discards the WAL. It never opens the store: closing it would drop this process's lock.
 */
export const expectWhole = (folder: string): void => {
  const sizeNow = (): number | undefined => statSync(join(folder, STORE_FILE), { throwIfNoEntry: false })?.size
  const [wal, bytes] = [readWal(folder), sizeNow()]
  const error = judge(folder, bytes, wal)
  // Files that change as they are read belong to a running process, and its lock refuses this one.
  if (error && wal.equals(readWal(folder)) && bytes === sizeNow()) throw error
}

/** Whether Litestream replicates the store, or once did. */
export const isReplicated = (database: Database["Service"]): Effect.Effect<boolean, EvaError> =>
  hasTable(database, "_litestream_seq")

/**
 * Notes that the folder has a store. Fails if that was noted before and the store is blank, having lost its WAL.
 * Holds a store that Litestream has replicated if it is in another file than before, which is what its restore makes.
 */
export const markCreated = Effect.fnUntraced(function* (
  database: Database["Service"],
  folder: string,
): Effect.fn.Return<void, EvaError> {
  const marker = join(folder, CREATED_FILE)
  const blank = "SELECT 1 FROM pragma_application_id, pragma_page_count WHERE application_id = 0 AND page_count <= 1"
  if ((yield* database.rows(blank)).length > 0) {
    if (existsSync(marker)) yield* lost("blank", CREATED_FILE)
    yield* database.rows(`PRAGMA application_id = ${APPLICATION_ID}`)
  }
  const { ino, birthtimeNs } = statSync(join(folder, STORE_FILE), { bigint: true })
  const identity = `${ino} ${birthtimeNs}\n`
  if (existsSync(marker) && readFileSync(marker, "utf8") === identity) return
  if (yield* isReplicated(database)) yield* markHeld(database, Date.now())
  // On a full disk the store must still open, and a later start makes the file.
  yield* Effect.ignore(Effect.tryPromise(() => writeFile(marker, identity, { flush: true })))
})
