// FTS5 finds a page of its index by a key, which is as much of the page's first term as tells it from the term before.
// `secure-delete` removes the term and leaves the key, which may be a whole word. Only a merge writes new keys.
import type { EvaError } from "@evabus/core"
import { inCommit, type Log, writing } from "@evabus/eventbus"
import * as Effect from "effect/Effect"

const KEYS_PER_READ = 200
const MERGED_PAGES_PER_COMMIT = 100
const MAX_ROUNDS = 3

/** A key's first byte names the index, and the rest should begin a term that some note still holds. */
const KEYS = `SELECT segid, hex(term), length(term) > 1 AND substr(term, 2) IS NOT (
    SELECT substr(CAST(live.term AS BLOB), 1, length(page.term) - 1) FROM note_vocabulary AS live
    WHERE live.term >= CAST(substr(page.term, 2) AS TEXT) LIMIT 1)
  FROM note_terms_idx AS page WHERE (segid, term) > (?, unhex(?)) ORDER BY segid, term LIMIT ${KEYS_PER_READ}`

const merge = (pages: number): string => `INSERT INTO note_terms (note_terms, rank) VALUES ('merge', ${pages})`

/** A negative count begins a merge of all segments. The row that comes and goes ensures that there are at least two. */
const BEGIN_MERGE = [
  "INSERT INTO note_terms (rowid, terms) VALUES (0, 'x')",
  merge(-MERGED_PAGES_PER_COMMIT),
  "INSERT INTO note_terms (note_terms, rowid, terms) VALUES ('delete', 0, 'x')",
]

const hasStaleKey = Effect.fnUntraced(function* ({ database }: Log): Effect.fn.Return<boolean, EvaError> {
  for (let after: [segment: number, key: string] = [-1, ""]; ; yield* Effect.yieldNow) {
    const keys = yield* database.rows<[segment: number, key: string, isStale: number]>(KEYS, after)
    if (keys.some(([, , isStale]) => isStale)) return true
    if (keys.length < KEYS_PER_READ) return false
    after = [keys.at(-1)![0], keys.at(-1)![1]]
  }
})

/** Writes SQLite's index anew, a few pages a commit, for as long as one of its keys holds a deleted word. */
export const dropStaleKeys = Effect.fnUntraced(function* (log: Log): Effect.fn.Return<void, EvaError> {
  const { database } = log
  if (!database.scrub) return
  const changes = Effect.map(database.rows<[number]>("SELECT total_changes()"), ([row]) => row![0])
  let isMerging = false
  const step = Effect.fnUntraced(function* (statements: ReadonlyArray<string>) {
    const before = yield* changes
    for (const statement of statements) yield* database.rows(statement)
    // A merge that found nothing to do counts as one change at most.
    isMerging = (yield* changes) - before > 1
  })
  // A merge that was under way may leave segments out, so one round is not always enough.
  for (let round = 0; round < MAX_ROUNDS && (yield* hasStaleKey(log)); round++) {
    yield* log.commit(writing(inCommit(step(BEGIN_MERGE))))
    // oxlint-disable-next-line no-unmodified-loop-condition -- Each commit sets it.
    while (isMerging) yield* log.commit(writing(inCommit(step([merge(MERGED_PAGES_PER_COMMIT)]))))
    yield* log.commit(writing(log.scrubber.request))
  }
})
