import { type EvaError, notFound } from "@evabus/core"
import {
  type Attachment,
  bulk,
  type Database,
  inCommit,
  type RowWrite,
  type TableWriter,
  type Value,
  type Write,
} from "@evabus/eventbus"
import * as Arr from "effect/Array"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import * as Stream from "effect/Stream"
import { hash } from "node:crypto"

// Files, instructions and tool lists are stored once, under a hash of their bytes, for as long as a session uses them.
// Every change runs inside a commit, so a blob cannot be deleted between the check that it is there and its new use.

type Store = Database["Service"]

/** A blob is stored as rows of base64. Its last row is shorter than this, even if that leaves the row empty. */
const PART_BYTES = 48 * 1024
const PARTS_PER_STATEMENT = 16
const ID_DIGITS = 32

/** One session's use of a blob. */
export interface Blob {
  readonly id: string
  /** Only a file has one. */
  readonly mediaType?: string | undefined
  /** Absent where another session has stored it. */
  readonly content?: Buffer | undefined
}

/** The `kind` keeps files, which a session's owner may read, apart from prompts, which only the operator may. */
export const blobId = (kind: "f" | "p", content: Buffer): string =>
  `${kind}_${hash("sha256", content).slice(0, ID_DIGITS)}`

const insertUses = bulk(3, (rows) => `INSERT INTO session_blob_uses VALUES ${rows} ON CONFLICT DO NOTHING`)
const insertParts = bulk(3, (rows) => `INSERT INTO session_blobs VALUES ${rows}`)
const selectStored = bulk<[string]>(1, (ids) => `SELECT id FROM session_blobs WHERE part = 0 AND id IN (${ids})`)

const selectSessions = bulk<[string]>(1, (ids) => `SELECT id FROM sessions WHERE id IN (${ids})`)

interface Use {
  readonly session: string
  readonly blobs: ReadonlyArray<Blob>
}

const insertAll = Effect.fnUntraced(function* (
  database: Store,
  all: ReadonlyArray<Use>,
): Effect.fn.Return<void, EvaError> {
  // Nothing would ever free the blobs of a session that has just been deleted.
  const sessions = new Set(
    (yield* selectSessions(
      database,
      all.map(({ session }) => session),
    )).flat(),
  )
  const uses = all.filter(({ session }) => sessions.has(session))
  yield* insertUses(
    database,
    uses.flatMap(({ session, blobs }) => blobs.flatMap(({ id, mediaType = null }) => [session, id, mediaType])),
  )
  const blobs = uses.flatMap((use) => use.blobs)
  const stored = new Set((yield* selectStored(database, [...new Set(blobs.map(({ id }) => id))])).flat())
  for (const { id, content } of blobs) {
    if (!content || stored.has(id)) continue
    stored.add(id)
    const toRow = (part: number): Array<Value> => [
      id,
      part,
      content.toString("base64", part * PART_BYTES, (part + 1) * PART_BYTES),
    ]
    for (const parts of Arr.chunksOf(Arr.range(0, Math.floor(content.length / PART_BYTES)), PARTS_PER_STATEMENT))
      yield* insertParts(database, parts.flatMap(toRow))
  }
})

/** Stores those of `blobs` that are new, and notes that `session` uses them all. Run it inside a transaction. */
export const insertBlobs = (
  database: Store,
  session: string,
  blobs: ReadonlyArray<Blob>,
): Effect.Effect<void, EvaError> => insertAll(database, [{ session, blobs }])

const together: TableWriter = {
  // Only `keepBlobsOfStored` names this table.
  apply: (database, writes) =>
    insertAll(
      database,
      Array.from(writes, (write) => write as RowWrite & Use),
    ),
}

/** {@link keepBlobs} for a session that an earlier commit has stored. All such writes in a commit share their statements. */
export const keepBlobsOfStored = (session: string, blobs: ReadonlyArray<Blob>): Array<RowWrite & Use> =>
  blobs.length === 0
    ? []
    : [{ table: together, id: session + blobs.map(({ id }) => id).join(), key: [], values: undefined, session, blobs }]

/** {@link insertBlobs} for a commit. For a new session, write it after the session's own rows. */
export const keepBlobs = (database: Store, session: string, blobs: ReadonlyArray<Blob>): Array<Write> =>
  blobs.length === 0 ? [] : [inCommit(insertBlobs(database, session, blobs))]

/** {@link insertBlobs} for a message that its sender appends. */
export const attachBlobs = (database: Store, session: string, blobs: ReadonlyArray<Blob>): Attachment | undefined =>
  blobs.length === 0
    ? undefined
    : {
        bytes: blobs.reduce((sum, { content }) => sum + (content?.length ?? 0), 0),
        write: insertBlobs(database, session, blobs),
      }

const deleteUnused = Effect.fnUntraced(function* (database: Store, sessions: ReadonlyArray<string>) {
  const ids = new Set<string>()
  for (const session of sessions) {
    const sql = "DELETE FROM session_blob_uses WHERE session = ? RETURNING id"
    for (const [id] of yield* database.rows<[string]>(sql, [session])) ids.add(id)
  }
  const sql = "DELETE FROM session_blobs WHERE id = ? AND NOT EXISTS (SELECT 1 FROM session_blob_uses WHERE id = ?)"
  for (const id of ids) yield* database.rows(sql, [id, id])
})

/** The write that ends these sessions' uses, and deletes each blob that no other session uses. */
export const releaseBlobs = (database: Store, sessions: ReadonlyArray<string>): Write =>
  inCommit(deleteUnused(database, sessions))

/** The media type of a file that `session` uses. Undefined for any other ID. */
export const mediaTypeOf = (
  database: Store,
  session: string,
  id: string,
): Effect.Effect<string | undefined, EvaError> =>
  Effect.map(
    database.rows<[string | null]>("SELECT type FROM session_blob_uses WHERE session = ? AND id = ?", [session, id]),
    ([row]) => row?.[0] ?? undefined,
  )

/** A blob's bytes, a part at a time. It fails with `not_found` if the blob is deleted before its end is read. */
export const streamBlob = (database: Store, id: string): Stream.Stream<Buffer, EvaError> =>
  Stream.paginate(0, (part) =>
    Effect.flatMap(
      database.rows<[string]>("SELECT data FROM session_blobs WHERE id = ? AND part = ?", [id, part]),
      ([row]) => {
        if (!row) return notFound(`${id} has been deleted.`)
        const bytes = Buffer.from(row[0], "base64")
        return Effect.succeed([[bytes], bytes.length < PART_BYTES ? Option.none() : Option.some(part + 1)] as const)
      },
    ),
  )

export const readBlob = (database: Store, id: string): Effect.Effect<Buffer<ArrayBuffer>, EvaError> =>
  Effect.map(Stream.runCollect(streamBlob(database, id)), (parts) => Buffer.concat(parts))
