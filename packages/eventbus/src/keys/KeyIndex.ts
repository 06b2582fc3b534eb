import { type EvaError, tenantOfInstance } from "@evabus/core"
import * as Arr from "effect/Array"
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import type { Entry } from "../Entry.ts"
import type { Log } from "../Log.ts"
import { type Database, retryStorage } from "../store/Database.ts"
import { likeTenant, MAX_SCANNED_EVENTS } from "../store/EventRows.ts"
import { inCommit } from "../store/Table.ts"
import { type Write, writing } from "../write/Commit.ts"
import type { Participant } from "../write/Writer.ts"
import { MemoryRun } from "./MemoryRun.ts"
import { hashOf, type Layout } from "./Postings.ts"
import { makeStoredRuns } from "./StoredRuns.ts"

/** How many blocks a search asks for before it lets other work run, unless one run takes more. */
const MAX_PROBES = 128
const MAX_NAMES_PER_SCAN = 1024

/** Ascending `seq`s, among which are all the wanted events up to `through`. Others have the same hash, or are deleted. */
export interface Candidates {
  readonly seqs: ReadonlyArray<number>
  readonly through: number
}

/** Finds events by key, correlation ID or tenant. It must take part in every commit after `head`. */
export interface KeyIndex extends Participant {
  /** Up to `limit` candidates for `names`, from just past `after` to `end`. With fewer, `through` is `end`. */
  find(names: ReadonlyArray<string>, after: number, end: number, limit: number): Effect.Effect<Candidates, EvaError>
  /** The write for the commit that deletes `entries`. */
  readonly remove: (entries: ReadonlyArray<Entry>) => Write
  /** Stores each run once the log has passed it, until the log stops. */
  maintain(commit: Log["commit"]): Effect.Effect<never, EvaError>
}

export const makeKeyIndex = (database: Database["Service"], layout: Layout, head: number): KeyIndex => {
  const { runEvents } = layout
  const stored = makeStoredRuns(database, layout)
  /** The run that the next event goes into. */
  let open = new MemoryRun(head - (head % runEvents), runEvents, head)
  /** The run before that one, until it is stored. */
  let full: MemoryRun | undefined
  const mayBeBehind = Latch.makeUnsafe(open.base > 0)

  const scan = Effect.fnUntraced(function* (names: ReadonlyArray<string>, after: number, end: number, limit: number) {
    const seqs: Array<number> = []
    for (const some of Arr.chunksOf(names, MAX_NAMES_PER_SCAN)) {
      const among = `IN (${some.map(() => "?").join()})`
      const tenants = some.flatMap((name) => tenantOfInstance(name) ?? []).map(likeTenant)
      const sql = `SELECT seq FROM event_rows WHERE seq > ? AND seq <= ? AND (key ${among} OR correlation ${among}
        ${" OR extra LIKE ?".repeat(tenants.length)}) ORDER BY seq LIMIT ? + 0`
      for (const [seq] of yield* database.rows<[number]>(sql, [after, end, ...some, ...some, ...tenants, limit]))
        seqs.push(seq)
    }
    return seqs
  })

  /** Searches a short stretch of the log past `after`. Gives at least its first `limit` candidates, in any order. */
  const search = Effect.fnUntraced(function* (names: ReadonlyArray<string>, after: number, end: number, limit: number) {
    const hashes = names.map(hashOf)
    const [run, previous] = [open, full]
    const inMemory = after >= run.base ? run : previous && after >= previous.base ? previous : undefined
    if (inMemory) {
      yield* inMemory.load(database, after)
      const through = Math.min(end, inMemory.base + runEvents)
      return { seqs: hashes.flatMap((hash) => inMemory.find(hash, after, through, limit)), through }
    }
    const indexed = yield* stored.end
    if (after >= indexed) {
      const through = Math.min(end, run.base, after + MAX_SCANNED_EVENTS)
      return { seqs: yield* scan(names, after, through, limit), through }
    }
    const runs = Math.ceil(MAX_PROBES / hashes.length)
    const through = Math.min(end, indexed, after - (after % runEvents) + runs * runEvents)
    return { seqs: (yield* stored.find(hashes, after, through, limit)).filter((seq) => seq <= through), through }
  })

  const catchUp = Effect.fnUntraced(function* (commit: Log["commit"]) {
    for (let base = yield* stored.end; base < open.base; base = yield* stored.end) {
      const run = full?.base === base ? full : new MemoryRun(base, runEvents, base + runEvents)
      yield* run.load(database, base)
      yield* commit(writing(inCommit(Effect.suspend(() => stored.add(run)))))
    }
    full = undefined
  })

  return {
    find: Effect.fnUntraced(function* (names, after, end, limit) {
      let seqs: Array<number> = []
      for (let position = after; position < end && names.length > 0;) {
        const found = yield* search(names, position, end, limit - seqs.length)
        seqs = seqs.concat([...new Set(found.seqs)].toSorted((a, b) => a - b))
        if (seqs.length >= limit) return { seqs: seqs.slice(0, limit), through: seqs[limit - 1]! }
        position = found.through
        if (position < Math.min(end, open.base)) yield* Effect.yieldNow
      }
      return { seqs, through: end }
    }),

    remove: (entries) => inCommit(Effect.suspend(() => stored.remove(entries))),

    maintain: (commit) =>
      mayBeBehind.await.pipe(
        Effect.andThen(mayBeBehind.close),
        Effect.andThen(retryStorage(Effect.suspend(() => catchUp(commit)))),
        Effect.forever,
      ),

    afterCommit(entries) {
      for (const { seq, key, correlationId, tenant } of entries) {
        open.add(seq, key, correlationId, tenant)
        if (seq < open.base + runEvents) continue
        full = open
        open = new MemoryRun(seq, runEvents, seq)
        mayBeBehind.openUnsafe()
      }
    },
  }
}
