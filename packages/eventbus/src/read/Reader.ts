import { conflict, type EvaError, type EventId, instanceRange, TOPICS, treeKey, unavailable } from "@evabus/core"
import * as Effect from "effect/Effect"
import * as Option from "effect/Option"
import * as Stream from "effect/Stream"
import { type Entry, seqInId } from "../Entry.ts"
import type { KeyIndex } from "../keys/KeyIndex.ts"
import { nameOfTenant } from "../keys/Postings.ts"
import type { Filter, KeyValueReader, LogReader, Page } from "../Log.ts"
import type { Database } from "../store/Database.ts"
import {
  CHOSEN_IDS,
  type Condition,
  ENVELOPE_COLUMNS,
  type EventRow,
  fromRow,
  MAX_SCANNED_EVENTS,
  MAY_HAVE_TENANT,
  maybeOfTenant,
  OF_RUNS,
  ofStream,
  selectEvents,
  streamOf,
  TENANT_EXTRA,
  tenantInExtra,
} from "../store/EventRows.ts"
import { bulk } from "../store/Table.ts"
import { RUNTIME, scopedId } from "../write/Batch.ts"
import type { Participant } from "../write/Writer.ts"

export const MAX_PAGE_EVENTS = 1024
const MAX_PAGE_BYTES = 4 * 1024 * 1024
const MAX_INLINE_PAYLOAD_BYTES = MAX_PAGE_BYTES / MAX_PAGE_EVENTS

const leftBehind = conflict("Events were deleted before this process had seen them.")

const justDeleted = unavailable("An event was deleted as it was read. Try again.")

export const accepts = ({ where, key, tenant, stream, topicPrefix }: Filter, entry: Entry): boolean =>
  (tenant === undefined || entry.tenant === tenant) &&
  (key === undefined || entry.key === key) &&
  (stream === undefined || streamOf(entry) === stream) &&
  (topicPrefix === undefined || entry.topic.startsWith(topicPrefix)) &&
  (where?.(entry) ?? true)

/** Past this many, testing each row against them all saves nothing. */
const MAX_SQL_PATTERNS = 16

/** A condition that every event in `within` meets, and its parameters. Some others meet it too. */
const narrowing = (within: Filter["within"]): Condition => {
  if (!within || within.patterns.length > MAX_SQL_PATTERNS) return [""]
  const likes = within.patterns.map((pattern) => pattern.replaceAll("\\", "_").replace(/\/\*\*$|\*/gu, "%"))
  const targeted = within.target === undefined ? [] : [`%"agent":"${within.target}"%`]
  const tests = ["1 = 0", ...likes.map(() => "topic LIKE ?"), ...targeted.map(() => "extra LIKE ?")]
  return [`AND (${tests.join(" OR ")})`, ...likes, ...targeted]
}

const startingWith = (prefix: string): Condition => [
  "AND topic BETWEEN ? AND ?",
  prefix,
  `${prefix}\u{10FFFF}\u{10FFFF}`,
]

// A large payload is selected as empty text, which no real payload is, and is loaded later if it is wanted.
const SELECT_SMALL = `SELECT ${ENVELOPE_COLUMNS},
  CASE WHEN octet_length(payload) <= ${MAX_INLINE_PAYLOAD_BYTES} THEN payload ELSE '' END FROM events`

const selectSmall = bulk<EventRow>(1, (seqs) => `${SELECT_SMALL} WHERE seq IN (${seqs}) ORDER BY seq`)

type Entries = Effect.Effect<ReadonlyArray<Entry>, EvaError>

interface Reader extends LogReader, Participant {
  /** The first page of the events from just past `after` to `last`, which another process has stored. */
  fromPeers(this: void, after: number, last: number): Entries
}

/** Reads the newest events from memory, and the rest from disk. It must take part in every commit after `head`. */
export const makeReader = (
  database: Database["Service"],
  keyValue: KeyValueReader,
  index: KeyIndex,
  head: number,
): Reader => {
  /** The newest events, with no gap, ending at the head. */
  let recent: Array<Entry> = []
  let recentCharacters = 0
  const forgetRecent = (): void => {
    recent = []
    recentCharacters = 0
  }

  const loadPayloads = Effect.fnUntraced(function* (entries: ReadonlyArray<Entry>) {
    const whole: Array<Entry> = []
    let characters = 0
    for (const entry of entries) {
      if (characters >= MAX_PAGE_BYTES) break
      const loaded = entry.json === "" ? (yield* selectEvents(database, [entry.seq])).map(fromRow)[0] : entry
      if (!loaded) return yield* justDeleted
      whole.push(loaded)
      characters += loaded.json.length
    }
    return whole
  })
  const withPayloads = (entries: ReadonlyArray<Entry>): Entries =>
    entries.every((entry) => entry.json !== "") ? Effect.succeed(entries) : loadPayloads(entries)

  const at: LogReader["at"] = (seqs) =>
    Effect.flatMap(selectSmall(database, seqs), (rows) => withPayloads(rows.map(fromRow)))

  const endOf = ({ upTo = head }: Filter): number => Math.min(head, upTo)

  const locate = (ids: ReadonlyArray<EventId>, scope = RUNTIME): ReturnType<LogReader["locate"]> =>
    Effect.map(
      keyValue.read(
        CHOSEN_IDS,
        ids.map((id) => scopedId(scope, id)),
        "latest",
      ),
      (chosen) => ids.map((id, index) => (chosen[index] ? Number(chosen[index]) : seqInId(id))),
    )

  const recentPage = (start: number, filter: Filter, limit: number): Page => {
    const entries: Array<Entry> = []
    const end = recent.length - (head - endOf(filter))
    let next = start
    for (let seen = 0; next < end && seen < limit; next++) {
      const entry = recent[next]!
      if (filter.key !== undefined && entry.key !== filter.key) continue
      seen++
      if (accepts(filter, entry)) entries.push(entry)
    }
    return { entries, through: head - recent.length + next }
  }

  /** The page of those `rows` that `filter` accepts, where a read has found no others up to `through`. */
  const pageOf = (rows: ReadonlyArray<EventRow>, filter: Filter, through: number): Effect.Effect<Page, EvaError> => {
    const wanted = rows.map(fromRow).filter((entry) => accepts(filter, entry))
    return Effect.map(withPayloads(wanted), (entries) => ({
      entries,
      through: entries.length < wanted.length ? entries.at(-1)!.seq : through,
    }))
  }

  const scannedPage = (after: number, filter: Filter, limit: number): Effect.Effect<Page, EvaError> => {
    const { key, stream, topicPrefix } = filter
    const upTo = Math.min(endOf(filter), stream === undefined ? after + MAX_SCANNED_EVENTS : Infinity)
    const conditions: ReadonlyArray<Condition> = [
      stream !== undefined ? ofStream(stream) : topicPrefix !== undefined ? startingWith(topicPrefix) : [""],
      key === undefined ? [""] : ["AND key = ?", key],
      narrowing(filter.within),
      maybeOfTenant(filter.tenant),
    ]
    // With a bare parameter as its limit, SQLite compiles the statement again at each run.
    const sql = `${SELECT_SMALL} WHERE seq > ? AND seq <= ? ${conditions.map(([text]) => text).join(" ")}
      ORDER BY seq LIMIT ? + 0`
    const parameters = [after, upTo, ...conditions.flatMap(([, ...values]) => values), limit]
    return Effect.flatMap(database.rows<EventRow>(sql, parameters), (rows) =>
      pageOf(rows, filter, rows.length === limit ? rows.at(-1)![0] : upTo),
    )
  }

  const keyedPage = Effect.fnUntraced(function* (key: string, after: number, filter: Filter, limit: number) {
    const { seqs, through } = yield* index.find([key], after, endOf(filter), limit)
    // Where the key has a large share of the log, SQL skips its other topics faster than they could be fetched.
    if (seqs.length === MAX_PAGE_EVENTS && through - seqs[0]! < MAX_SCANNED_EVENTS / 2)
      return yield* scannedPage(seqs[0]! - 1, filter, limit)
    return yield* pageOf(yield* selectSmall(database, seqs), filter, through)
  })

  const page: LogReader["page"] = (after, filter, limit = MAX_PAGE_EVENTS) =>
    Effect.suspend(() => {
      if (after >= head) return Effect.succeed({ entries: [], through: after })
      const start = recent.length - (head - after)
      if (start >= 0) return Effect.succeed(recentPage(start, filter, limit))
      return filter.key === undefined ? scannedPage(after, filter, limit) : keyedPage(filter.key, after, filter, limit)
    })

  const namedPage = Effect.fnUntraced(function* (
    names: ReadonlyArray<string>,
    where: Filter["where"],
    after: number,
    end: number,
  ) {
    const { seqs, through } = yield* index.find(names, after, end, MAX_PAGE_EVENTS)
    const read = Effect.flatMap(selectSmall(database, seqs), (rows) => pageOf(rows, { where }, through))
    const found = yield* Effect.retry(read, { while: (error) => error === justDeleted })
    if (found.through >= end) return [found.entries, Option.none()] as const
    yield* Effect.yieldNow
    return [found.entries, Option.some(found.through)] as const
  })

  /** The events past `after`, up to the present head, that `where` accepts. It must accept only events with one of `names`. */
  const named = (after: number, names: ReadonlyArray<string>, where: Filter["where"]): Stream.Stream<Entry, EvaError> =>
    Stream.suspend(() => {
      const end = head
      return Stream.paginate(after, (position) => namedPage(names, where, position, end))
    })

  /** A condition on `before` and `from` for the next stretch of the events that end runs, and that `from`. */
  const runsBefore = Effect.fnUntraced(function* (before: number) {
    // SQLite would rather read the table, whose key is `seq` too.
    const index = database.dialect === "sqlite" ? "INDEXED BY events_of_runs" : ""
    const seqs = `SELECT seq FROM event_rows ${index} WHERE ${OF_RUNS} AND seq < ?`
    const [last] = yield* database.rows<[number]>(`${seqs} ORDER BY seq DESC LIMIT 1 OFFSET ${2 * MAX_PAGE_EVENTS}`, [
      before,
    ])
    return [`seq IN (${seqs} AND seq >= ?)`, last?.[0] ?? 1] as const
  })

  return {
    page,
    at,
    locate,
    forgetRecent,

    ofTenant: Effect.fnUntraced(function* (tenant, after, where, limit) {
      const { seqs, through } = yield* index.find([nameOfTenant(tenant)!], after, head, limit)
      return yield* pageOf(yield* selectSmall(database, seqs), { where, tenant }, through)
    }),

    tenantsIn: Effect.fnUntraced(function* (after, end, within) {
      const through = Math.min(end, after + MAX_SCANNED_EVENTS / 2)
      const found = new Map<string, { first: number; last: number }>()
      // This test alone is much cheaper, and is all that a log without tenants needs.
      const any = `SELECT 1 FROM event_rows WHERE seq > ? AND seq <= ? AND ${MAY_HAVE_TENANT} LIMIT 1`
      if ((yield* database.rows(any, [after, through])).length === 0)
        return { found: found.set("", { first: after + 1, last: through }), through }
      const [narrowed, ...values] = narrowing(within)
      const sql = `SELECT ${TENANT_EXTRA}, min(seq), max(seq) FROM events WHERE seq > ? AND seq <= ? ${narrowed} GROUP BY 1`
      type Row = [extra: string | null, first: number, last: number]
      for (const [extra, first, last] of yield* database.rows<Row>(sql, [after, through, ...values])) {
        const tenant = tenantInExtra(extra) ?? ""
        const known = found.get(tenant) ?? { first, last }
        found.set(tenant, { first: Math.min(first, known.first), last: Math.max(last, known.last) })
      }
      return { found, through }
    }),

    find: Effect.fnUntraced(function* (id, scope = RUNTIME) {
      const [seq] = yield* locate([id], scope)
      if (seq === undefined) return undefined
      const entry = recent[recent.length - 1 - (head - seq)] ?? (yield* at([seq]))[0]
      return entry?.id === id ? entry : undefined
    }),

    findInAnyScope: Effect.fnUntraced(function* (id, tenant) {
      const [from, to] = tenant === undefined ? [] : instanceRange(tenant)
      const start = scopedId(from ?? "", id)
      const unmerged = keyValue
        .unmerged(CHOSEN_IDS)
        .filter((scoped) => scoped.startsWith(start))
        .toArray()
      // "!" sorts just after the space that comes before a scope.
      const merged = yield* database.rows<[string]>(`SELECT id FROM ${CHOSEN_IDS} WHERE id > ? AND id < ?`, [
        start,
        to === undefined ? `${id}!` : scopedId(to, id),
      ])
      const holders = yield* keyValue.read(CHOSEN_IDS, [...unmerged, ...merged.flat()], "synced")
      const oldest = holders.reduce((least, seq) => Math.min(least, Number(seq ?? Infinity)), Infinity)
      return oldest <= head ? (yield* at([oldest]))[0] : undefined
    }),

    descendants: (member, after) =>
      named(
        after,
        [member.correlationId ?? member.id],
        (entry) => entry.correlationId !== undefined && treeKey(entry) === treeKey(member),
      ),

    related(after, names) {
      const wanted = new Set<string | undefined>(names)
      return named(after, names, ({ key, correlationId }) => wanted.has(key) || wanted.has(correlationId))
    },

    // The index reads forwards, so the stretch with too many candidates is halved until its end has few enough.
    candidatesBefore: Effect.fnUntraced(function* (key, after, before) {
      const seqs: Array<number> = []
      let [crowded, from, end] = [after, after, Math.min(head, before - 1)]
      while (end > crowded && seqs.length < MAX_PAGE_EVENTS / 8) {
        const found = yield* index.find([key], from, end, MAX_PAGE_EVENTS + 1)
        if (found.seqs.length > MAX_PAGE_EVENTS) crowded = from
        else {
          seqs.push(...found.seqs.toReversed())
          end = from
        }
        from = end - crowded > MAX_PAGE_EVENTS ? Math.floor((crowded + end) / 2) : crowded
      }
      return { seqs, next: end + 1 }
    }),

    envelopesBefore: Effect.fnUntraced(function* (
      before,
      { topicPrefix, key, tenant, until = Number.MAX_SAFE_INTEGER },
    ) {
      const [among, from] = topicPrefix.startsWith(TOPICS.run)
        ? yield* runsBefore(before)
        : ["seq < ? AND seq >= ?", Math.max(1, before - MAX_SCANNED_EVENTS)]
      const conditions: ReadonlyArray<Condition> = [
        startingWith(topicPrefix),
        key === undefined ? [""] : ["AND key = ?", key],
        maybeOfTenant(tenant),
      ]
      const sql = `SELECT ${ENVELOPE_COLUMNS}, CAST(octet_length(payload) AS TEXT) FROM events
        WHERE ${among} AND time <= ? ${conditions.map(([text]) => text).join(" ")} ORDER BY seq DESC LIMIT ${MAX_PAGE_EVENTS}`
      const rows = yield* database.rows<EventRow>(sql, [
        before,
        from,
        until,
        ...conditions.flatMap(([, ...values]) => values),
      ])
      return {
        found: rows
          .map((row) => ({
            entry: { ...fromRow(row), json: "" },
            size: row.slice(0, -1).reduce<number>((sum, cell) => sum + String(cell ?? "").length, Number(row[8])),
          }))
          .filter(({ entry }) => accepts({ tenant }, entry)),
        next: rows.length === MAX_PAGE_EVENTS ? rows.at(-1)![0] : from,
      }
    }),

    fromPeers(after, last) {
      const upTo = Math.min(last, after + MAX_PAGE_EVENTS)
      const sql = `${SELECT_SMALL} WHERE seq > ? AND seq <= ? ORDER BY seq`
      return Effect.flatMap(database.rows<EventRow>(sql, [after, upTo]), (rows) =>
        rows.length === upTo - after ? withPayloads(rows.map(fromRow)) : Effect.fail(leftBehind),
      )
    },

    afterCommit(entries) {
      for (const entry of entries) {
        recent.push(entry)
        recentCharacters += entry.json.length
      }
      head += entries.length
      while (recent.length > 4 * MAX_PAGE_EVENTS || recentCharacters > 2 * MAX_PAGE_BYTES) {
        const dropped = recent.splice(0, Math.ceil(recent.length / 2))
        for (const { json } of dropped) recentCharacters -= json.length
      }
    },

    afterErase(entries) {
      if (entries.some(({ seq }) => seq > head - recent.length)) forgetRecent()
    },
  }
}
