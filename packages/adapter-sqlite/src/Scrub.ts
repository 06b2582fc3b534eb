// `secure_delete` zeroes a row where it lies. But when SQLite rebalances a page, it leaves copies of the rows that it
// moved in the page's unallocated region, and only VACUUM, which stops all commits, clears those. This zeroes that
// region in the file itself. SQLite never reads it, so a write that is torn or lost does no harm.
// The layout of a page is in https://sqlite.org/fileformat.html#b_tree_pages
import { EvaError, unavailable } from "@evabus/core"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import * as Fs from "node:fs"
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises"
import { promisify } from "node:util"
import type { Reserve, Run } from "./Connections.ts"
import { emptyWal } from "./Disk.ts"
import { FRAME_HEADER_BYTES, WAL_HEADER_BYTES } from "./Wal.ts"

/** How much is scrubbed while commits wait: about a millisecond's worth. */
const SLICE_BYTES = 1024 * 1024
/** SQLite's default. */
const CHECKPOINT_PAGES = 1000
/** How long a scrub waits for a reader to let go of the WAL. */
const READER_MILLIS = 2000
const READER_POLL_MILLIS = 100
/** By a b-tree page's first byte, the length of its header. */
const HEADER_BYTES: Readonly<Record<number, number>> = { 2: 12, 5: 12, 10: 8, 13: 8 }
const ZEROS = Buffer.alloc(65_536)

/** The unallocated region of a b-tree page, between its cell pointers and its cells. Undefined for any other page. */
const unallocated = (page: Buffer, storePages: number): [start: number, end: number] | undefined => {
  const header = HEADER_BYTES[page[0]!]
  // Overflow and freelist pages begin with a page number, which can look like a header in a store over 128 GiB.
  if (header === undefined || page.readUInt32BE(0) <= storePages) return undefined
  const [start, end] = [header + 2 * page.readUInt16BE(3), page.readUInt16BE(5) || ZEROS.length]
  if (start >= end || end > page.length) return undefined
  // If the header is damaged, the region could cover live cells.
  for (let pointer = header; pointer < start; pointer += 2) if (page.readUInt16BE(pointer) < end) return undefined
  return [start, end]
}

/** The store's file, for use only while its connection is reserved. */
class Pages {
  readonly #file: number
  readonly #wal: string
  readonly #pageBytes: number
  readonly #buffer = Buffer.allocUnsafe(SLICE_BYTES)

  constructor(file: number, path: string, pageBytes: number) {
    this.#file = file
    this.#wal = `${path}-wal`
    this.#pageBytes = pageBytes
  }

  get walPages(): number {
    const bytes = Fs.statSync(this.#wal, { throwIfNoEntry: false })?.size ?? 0
    return Math.max(0, Math.floor((bytes - WAL_HEADER_BYTES) / (FRAME_HEADER_BYTES + this.#pageBytes)))
  }

  /** The offsets in the file that the next checkpoint will write to. */
  offsetsInWal(): Set<number> {
    const frames = this.walPages
    const offsets = new Set<number>()
    if (frames === 0) return offsets
    const wal = Fs.openSync(this.#wal, "r")
    try {
      for (let frame = 0; frame < frames; frame++) {
        Fs.readSync(wal, this.#buffer, 0, 4, WAL_HEADER_BYTES + frame * (FRAME_HEADER_BYTES + this.#pageBytes))
        offsets.add(Math.max(0, this.#buffer.readUInt32BE(0) - 1) * this.#pageBytes)
      }
    } finally {
      Fs.closeSync(wal)
    }
    return offsets
  }

  /** Scrubs the pages in `bytes` from `offset`, and says whether the file may go on after them. */
  scrub(offset: number, bytes = this.#pageBytes): boolean {
    const storePages = Fs.fstatSync(this.#file).size / this.#pageBytes + this.walPages
    const read = Fs.readSync(this.#file, this.#buffer, 0, bytes, offset)
    // The first page begins with the file's header, and holds only the schema.
    for (let at = offset === 0 ? this.#pageBytes : 0; at + this.#pageBytes <= read; at += this.#pageBytes) {
      const page = this.#buffer.subarray(at, at + this.#pageBytes)
      const [start, end] = unallocated(page, storePages) ?? [0, 0]
      if (ZEROS.compare(page, start, end, 0, end - start) !== 0)
        Fs.writeSync(this.#file, ZEROS, 0, end - start, offset + at + start)
    }
    return read === bytes
  }
}

const failed = (error: unknown): EvaError => unavailable(`The store failed: ${EvaError.from(error).message}.`)

const io = <A>(work: () => A): Effect.Effect<A, EvaError> => Effect.try({ try: work, catch: failed })

/** Gives `Database.scrub` for the file at `path`. The scope must outlast the connection to it. */
export const makeScrub = Effect.fnUntraced(function* (
  path: string,
): Effect.fn.Return<(reserve: Reserve) => Effect.Effect<number, EvaError>, never, Scope.Scope> {
  // Kept open, since closing any handle on the file drops this process's lock.
  let handle: number | undefined
  // Such a reader is waited for once. Otherwise it would slow every command that deletes.
  let hasReaderStayed = false
  yield* Effect.addFinalizer(() => Effect.sync(() => handle !== undefined && Fs.closeSync(handle)))

  return Effect.fnUntraced(function* (reserve) {
    const file = yield* io(() => (handle ??= Fs.openSync(path, "r+")))
    const pages = new Pages(file, path, yield* reserve((run) => run("PRAGMA page_size")))

    /** Repeats `work` until no reader is in its way, which it says by giving undefined. Commits go on between tries. */
    const betweenReaders = Effect.fnUntraced(function* <A>(work: (run: Run) => Effect.Effect<A | undefined, EvaError>) {
      for (let waited = 0; waited < READER_MILLIS; waited += READER_POLL_MILLIS) {
        const result = yield* reserve(work)
        if (result !== undefined) return result
        if (hasReaderStayed) break
        yield* Effect.promise(() => sleep(READER_POLL_MILLIS))
      }
      hasReaderStayed = true
      return yield* unavailable("Another process, such as Litestream, is reading the store.")
    })

    // A commit meanwhile can carry a copy to a page that was scrubbed already, so each page is scrubbed as it leaves the WAL.
    const owed = new Set<number>()
    // The file is written only with an empty WAL and the write lock. Otherwise another process's checkpoint could
    // replace a page between the read and the write here, and the zeros would land on live cells.
    const whileSettled = (work: () => boolean, afterwards?: string): Effect.Effect<boolean, EvaError> =>
      betweenReaders(
        Effect.fnUntraced(function* (run) {
          yield* io(() => pages.offsetsInWal().forEach((offset) => owed.add(offset)))
          if ((yield* io(() => pages.walPages)) > 0 && !(yield* emptyWal(run))) return undefined
          const write = io(() => {
            if (pages.walPages > 0) return undefined
            owed.forEach((offset) => pages.scrub(offset))
            owed.clear()
            return work()
          })
          return yield* Effect.acquireUseRelease(
            run("BEGIN IMMEDIATE"),
            () => write,
            () => Effect.ignore(run("ROLLBACK")),
          ).pipe(Effect.tap(afterwards ? run(afterwards) : Effect.void))
        }),
      )
    const sync = Effect.tryPromise({ try: () => promisify(Fs.fdatasync)(file), catch: failed }).pipe(
      Effect.uninterruptible,
    )
    const walk = Effect.gen(function* () {
      for (let offset = 0; yield* whileSettled(() => pages.scrub(offset, SLICE_BYTES)); offset += SLICE_BYTES)
        yield* Effect.promise(() => nextTurn())
      // Synced here, off this thread, so that the checkpoint has little to wait for.
      yield* sync
      // Pages in SQLite's cache still hold their copies, and would write them back.
      yield* whileSettled(() => true, "PRAGMA shrink_memory")
      yield* sync
    })
    const checkpointEvery = (count: number): Effect.Effect<unknown, EvaError> =>
      reserve((run) => run(`PRAGMA wal_autocheckpoint = ${count}`))
    // First, so that a WAL which a reader has let grow is not read frame by frame.
    yield* betweenReaders((run) => Effect.map(emptyWal(run), (isEmpty) => isEmpty || undefined))
    hasReaderStayed = false
    yield* Effect.ensuring(Effect.andThen(checkpointEvery(0), walk), Effect.ignore(checkpointEvery(CHECKPOINT_PAGES)))
    return yield* io(() => Fs.fstatSync(file).size)
  })
})
