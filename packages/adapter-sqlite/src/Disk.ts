// What keeps the store's files from using up their disk, and gets the store out of a full one.
import { conflict, type EvaError, unavailable } from "@evabus/core"
import type { Database } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { randomBytes } from "node:crypto"
import { statfsSync, statSync } from "node:fs"
import { rm, writeFile } from "node:fs/promises"
import { dirname, join } from "node:path"
import type { Reserve, Run } from "./Connections.ts"

const MIB = 1024 * 1024
/** Twice the size at which Litestream empties a WAL by itself. */
export const MAX_WAL_BYTES: number = 1024 * MIB
/** How long a commit waits for another process's write lock. Litestream takes it for a moment at each checkpoint. */
export const BUSY_MILLIS = 5000
const SHORT_READ_MILLIS = 20
const CHECK_MILLIS = 100
const RESERVE_FILE = "reserve"
/** Room for the WAL of a few commits, and for its checkpoint. */
const RESERVE_MIB = 32

const sizeOf = (path: string): number => statSync(path, { throwIfNoEntry: false })?.size ?? 0

const freeBytes = (path: string): number => {
  const { bavail, bsize } = statfsSync(path)
  return bavail * bsize
}

/** Moves all of the WAL into the store, or gives false if a reader needs it. It waits only for a short read, since commits wait too. */
export const emptyWal = (run: Run): Effect.Effect<boolean, EvaError> =>
  run(`PRAGMA busy_timeout = ${SHORT_READ_MILLIS}`).pipe(
    Effect.andThen(run("PRAGMA wal_checkpoint(TRUNCATE)")),
    Effect.map((busy) => busy === 0),
    Effect.ensuring(Effect.ignore(run(`PRAGMA busy_timeout = ${BUSY_MILLIS}`))),
  )

/** `transaction`, which fails while a reader keeps the WAL above `maxBytes`. SQLite has no way to end that reader. */
export const boundingWal = (
  transaction: Database["Service"]["transaction"],
  reserve: Reserve,
  path: string,
  maxBytes: number,
): Database["Service"]["transaction"] => {
  const pinned = unavailable(
    `Another process has been reading ${path} for so long that its WAL has passed ${maxBytes / MIB} MiB. End that reader.`,
  )
  const warning = Effect.logWarning(
    `The WAL of ${path} has passed ${maxBytes / 2 / MIB} MiB. If another process is reading it, end that reader: at ${maxBytes / MIB} MiB nothing more is stored.`,
  )
  let [checkedAt, isLarge] = [-Infinity, false]
  return (work) =>
    Effect.suspend(() => {
      const now = performance.now()
      if (now - checkedAt < CHECK_MILLIS) return transaction(work)
      if (sizeOf(`${path}-wal`) > maxBytes)
        return Effect.flatMap(reserve(emptyWal), (isEmpty) => (isEmpty ? transaction(work) : pinned))
      checkedAt = now
      const wasLarge = isLarge
      isLarge = sizeOf(`${path}-wal`) > maxBytes / 2
      return isLarge && !wasLarge ? Effect.andThen(warning, transaction(work)) : transaction(work)
    })
}

const RESERVE_CHECK_MILLIS = 10_000

/**
 * Keeps a file beside a store that is worth pruning, since deleting rows takes room before it frees any. Gives the
 * effect that deletes the file if the disk is nearly full. It comes back once the disk has room again.
 */
export const keepReserve = Effect.fnUntraced(function* (
  path: string,
): Effect.fn.Return<Effect.Effect<void>, never, Scope.Scope> {
  const [file, bytes] = [join(dirname(path), RESERVE_FILE), RESERVE_MIB * MIB]
  const fill = async (): Promise<void> => {
    if (sizeOf(path) < bytes || sizeOf(file) === bytes || freeBytes(path) < 2 * bytes) return
    // Random, so that a file system which compresses still sets the room aside.
    await writeFile(file, Array<Buffer>(RESERVE_MIB).fill(randomBytes(MIB)), { flush: true })
  }
  // Without it the store works as well, so a failure waits for the next try.
  let filling = fill().catch(() => {})
  const timer = setInterval(() => {
    filling = filling.then(fill).catch(() => {})
  }, RESERVE_CHECK_MILLIS).unref()
  yield* Effect.addFinalizer(() => Effect.promise(() => (clearInterval(timer), filling)))
  return Effect.ignore(Effect.tryPromise(async () => freeBytes(path) < bytes && rm(file, { force: true })))
})

/** Writes the store anew, and gives its size. */
export const compact = (reserve: Reserve, path: string): Effect.Effect<number, EvaError> =>
  reserve(
    Effect.fnUntraced(function* (run) {
      const kept = yield* run(
        "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size",
      )
      // The new store passes through the WAL. Running out of room there would stop commits too.
      const free = freeBytes(path) + sizeOf(`${path}-wal`)
      if (free < kept)
        yield* conflict(
          `Compacting needs ${Math.ceil(kept / MIB)} MiB of free disk, and there are ${Math.floor(free / MIB)}. New events reuse the room that "eva prune" frees, without compacting.`,
        )
      if (!(yield* emptyWal(run)))
        yield* conflict("Another process, such as Litestream, is reading the store. Stop it while you compact.")
      yield* run("PRAGMA temp_store = FILE")
      yield* Effect.ensuring(run("VACUUM"), Effect.ignore(run("PRAGMA temp_store = MEMORY")))
      yield* emptyWal(run)
      return yield* run("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    }),
  )
