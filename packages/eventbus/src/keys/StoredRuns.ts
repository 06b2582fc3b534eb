import type { EvaError } from "@evabus/core"
import * as Effect from "effect/Effect"
import type { Entry } from "../Entry.ts"
import type { Database } from "../store/Database.ts"
import { bulk, type RowWrite, table } from "../store/Table.ts"
import type { MemoryRun } from "./MemoryRun.ts"
import {
  decodeBlock,
  encodeBlock,
  hashOf,
  nameOfTenant,
  highestOf,
  type Layout,
  OFFSETS,
  postingOf,
  without,
} from "./Postings.ts"

// A row of `key_index` is a block of one run's sorted postings, named by the run's base and its own highest posting.
// So the first row at or past a posting is the one that would hold it.
const blocks = table<[base: number, highest: number], [postings: string]>(
  "key_index",
  ["base", "highest"],
  ["postings"],
)

const AT_OR_PAST = "FROM key_index WHERE base = wanted.column1 AND highest >= wanted.column2 ORDER BY highest LIMIT 1"

const selectFirstBlocks = bulk<[base: number, from: number, postings: string | null]>(
  2,
  (tuples) => `SELECT column1, column2, (SELECT postings ${AT_OR_PAST}) FROM (VALUES ${tuples}) AS wanted`,
)

const selectHolders = bulk<[highest: number, postings: string]>(
  2,
  (tuples) => `SELECT highest, postings FROM key_index
    WHERE (base, highest) IN (SELECT column1, (SELECT highest ${AT_OR_PAST}) FROM (VALUES ${tuples}) AS wanted)`,
)

const SELECT_NEXT_BLOCKS = "SELECT postings FROM key_index WHERE base = ? AND highest > ? ORDER BY highest LIMIT 4"

/** As one text, which is several times faster to read than a row for each. */
const SELECT_SEQS = "SELECT string_agg(CAST(seq AS TEXT), ',') FROM event_rows WHERE seq > ? AND seq <= ?"

const putBlock = (base: number, block: string): RowWrite => blocks.put([base, highestOf(block)], [block])

/** The runs that are in the store. They cover the log from its start, with no gap. */
export interface StoredRuns {
  /** The last `seq` that they cover. */
  readonly end: Effect.Effect<number, EvaError>
  /** In any order, at least the first `limit` of the `seq`s past `after` that have one of `hashes`, in the runs up to `end`. */
  find(hashes: ReadonlyArray<number>, after: number, end: number, limit: number): Effect.Effect<Array<number>, EvaError>
  /** Work for a commit: stores `run` if it is the next one. Another node may have stored it already. */
  add(run: MemoryRun): Effect.Effect<void, EvaError>
  /** Work for the commit that deletes `entries`. */
  remove(entries: ReadonlyArray<Entry>): Effect.Effect<void, EvaError>
}

export const makeStoredRuns = (database: Database["Service"], { runEvents, blockPostings }: Layout): StoredRuns => {
  const baseOf = (seq: number): number => seq - 1 - ((seq - 1) % runEvents)
  const readHead = Effect.map(
    Effect.suspend(() => database.rows<[seq: number, erased: number]>("SELECT seq, erased FROM key_index_head")),
    ([row]) => row!,
  )

  /** The `seq`s of the postings from `from` on that share its hash, until there are `limit`. They begin in `block`. */
  const follow = Effect.fnUntraced(function* (base: number, from: number, block: string, limit: number) {
    const lowest = from - (from % OFFSETS)
    const seqs: Array<number> = []
    for (let postings = decodeBlock(block); postings.length > 0;) {
      for (const posting of postings) {
        if (posting >= lowest + OFFSETS || seqs.length === limit) return seqs
        if (posting >= from) seqs.push(base + 1 + posting - lowest)
      }
      const rows = yield* database.rows<[string]>(SELECT_NEXT_BLOCKS, [base, postings.at(-1)!])
      postings = rows.flatMap(([text]) => decodeBlock(text))
    }
    return seqs
  })

  return {
    end: Effect.map(readHead, ([seq]) => seq),

    find: Effect.fnUntraced(function* (hashes, after, end, limit) {
      const wanted: Array<number> = []
      for (let base = baseOf(after + 1); base < end; base += runEvents)
        for (const hash of hashes) wanted.push(base, postingOf(hash, Math.max(0, after - base)))
      const runs = Map.groupBy(yield* selectFirstBlocks(database, wanted), ([base]) => base)
      const seqs = new Set<number>()
      for (let base = baseOf(after + 1); base < end && seqs.size < limit; base += runEvents) {
        const lacking = limit - seqs.size
        for (const [, from, block] of runs.get(base)!)
          if (block !== null) for (const seq of yield* follow(base, from, block, lacking)) seqs.add(seq)
      }
      return [...seqs]
    }),

    add: Effect.fnUntraced(function* (run) {
      const { base } = run
      const [end, erased] = yield* readHead
      if (end !== base) return
      // Any node may have deleted events since their names were read, but none past `erased`.
      const doubtful = Math.min(erased, base + runEvents)
      const rows = doubtful > base ? yield* database.rows<[string | null]>(SELECT_SEQS, [base, doubtful]) : []
      const kept = new Set(rows[0]?.[0]?.split(",").map(Number))
      const postings = run.postings((seq) => seq > doubtful || kept.has(seq))
      const writes: Array<RowWrite> = []
      for (let at = 0; at < postings.length; at += blockPostings)
        writes.push(putBlock(base, encodeBlock(postings.subarray(at, at + blockPostings))))
      yield* blocks.apply(database, writes)
      yield* database.rows("UPDATE key_index_head SET seq = ?", [base + runEvents])
    }),

    remove: Effect.fnUntraced(function* (entries) {
      const newest = Math.max(...entries.map(({ seq }) => seq))
      yield* database.rows("UPDATE key_index_head SET erased = ? WHERE erased < ?", [newest, newest])
      const [end] = yield* readHead
      const indexed = entries.filter(({ seq }) => seq <= end)
      for (const [base, group] of Map.groupBy(indexed, ({ seq }) => baseOf(seq))) {
        const doomed = group
          .flatMap(({ seq, key, correlationId, tenant }) =>
            [key, correlationId, nameOfTenant(tenant)].flatMap((name) =>
              name === undefined ? [] : postingOf(hashOf(name), seq - base - 1),
            ),
          )
          .toSorted((a, b) => a - b)
        const wanted = doomed.flatMap((posting) => [base, posting])
        const holders = new Map(yield* selectHolders(database, wanted))
        const writes: Array<RowWrite> = []
        let next = 0
        for (const highest of [...holders.keys()].toSorted((a, b) => a - b)) {
          let left = holders.get(highest)!
          for (; next < doomed.length && doomed[next]! <= highest; next++) left = without(left, doomed[next]!)
          // A row's name is a posting too, so it must not outlast its event.
          if (left === "" || highestOf(left) !== highest) writes.push(blocks.remove([base, highest]))
          if (left !== "") writes.push(putBlock(base, left))
        }
        yield* blocks.apply(database, writes)
      }
    }),
  }
}
