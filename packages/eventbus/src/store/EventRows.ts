import { decodeJson, type EvaError, type EventId, isSessionTopic, type Topic } from "@evabus/core"
import * as Effect from "effect/Effect"
import { type Draft, type Entry, idPrefix, toEntry } from "../Entry.ts"
import { createKeyValueTable } from "../kv/KeyValue.ts"
import type { Database, Value } from "./Database.ts"
import type { Migrations } from "./Migrations.ts"
import { FULL_TOPIC_SQL, fullPayload, IN_SESSION_SQL, shortPayload, shortTopic } from "./SessionRows.ts"
import { type Bulk, bulk } from "./Table.ts"

/** The dictionary from an ID that was chosen, and who chose it, to its event's `seq`. */
export const CHOSEN_IDS = "chosen_ids"

/** The index holds only five of a session ID's random characters, which few sessions share. */
const indexed = (id: string): string => `substr(${id}, 3, 5)`

/** The condition that finds a session's events by index, and its parameters. */
export const ofSession = (id: string): [sql: string, ...parameters: Array<string>] => [
  `AND in_session AND ${indexed("key")} = ${indexed("?")} AND key = ?`,
  id,
  id,
]

const UNWRITTEN_SOURCE = "eva"

const HAS_OWN_IDS = "source LIKE 'user:%' OR source LIKE 'channel:%'"

const nearestRoot = (column: string): string =>
  `(SELECT ${column} FROM named_roots WHERE id = event_rows.correlation AND seq < event_rows.seq
      ORDER BY seq DESC LIMIT 1)`

export const migrations: Migrations = {
  1: [
    // The payload comes last, so that a scan which skips it never reads a large one's pages.
    `CREATE TABLE events (
       seq INTEGER PRIMARY KEY, time INTEGER NOT NULL, topic TEXT NOT NULL, key TEXT, source TEXT NOT NULL,
       id TEXT, correlation TEXT, extra TEXT, payload TEXT NOT NULL)`,
    "CREATE TABLE log_head (seq INTEGER NOT NULL, commits INTEGER NOT NULL)",
    "INSERT INTO log_head VALUES (0, 0)",
    "CREATE TABLE log_writers (id TEXT PRIMARY KEY, commits INTEGER NOT NULL)",
    "CREATE TABLE journal (position INTEGER PRIMARY KEY, changes TEXT NOT NULL)",
    // By topic or pattern, the newest event that retention has deleted.
    "CREATE TABLE floors (pattern TEXT PRIMARY KEY, seq INTEGER NOT NULL)",
    createKeyValueTable(CHOSEN_IDS),
  ],
  2: [
    // In place, since a copy would take disk and memory in step with the log.
    "ALTER TABLE events RENAME TO event_rows",
    "UPDATE event_rows SET extra = '[0]' WHERE extra IS NULL AND correlation IS NOT NULL",
    "DROP INDEX IF EXISTS events_by_session",
    `CREATE INDEX events_by_session ON event_rows (${indexed("key")}) WHERE ${IN_SESSION_SQL}`,
    // All reading goes through this, so no query has to know how an envelope is shortened.
    `CREATE VIEW events AS SELECT seq, time, ${FULL_TOPIC_SQL} AS topic, key,
       coalesce(nullif(source, ''), '${UNWRITTEN_SOURCE}') AS source,
       id, correlation, extra, payload, ${IN_SESSION_SQL} AS in_session FROM event_rows`,
  ],
  // Events in a tree that a user or a channel began get the root's `seq`: that of the nearest root with that ID.
  3: [
    `CREATE TABLE named_roots AS SELECT id, seq, source FROM events
       WHERE id IN (SELECT id FROM events WHERE ${HAS_OWN_IDS}) AND correlation IS NULL AND topic NOT LIKE '/eva/%'
         AND coalesce(extra, '') NOT LIKE '%"requestId":%'`,
    "CREATE INDEX named_roots_by_id ON named_roots (id, seq)",
    `UPDATE event_rows SET extra = CASE
         WHEN extra IS NULL THEN '[1,null,null'
         WHEN extra LIKE '%}]' THEN rtrim(extra, ']')
         WHEN extra LIKE '%"]' THEN rtrim(extra, ']') || ',null'
         ELSE rtrim(extra, ']') || ',null,null' END || ',' || ${nearestRoot("seq")} || ']'
       WHERE correlation IS NOT NULL
         AND ${nearestRoot(HAS_OWN_IDS)}`,
    "DROP TABLE named_roots",
  ],
}

/** The rarer fields, in one column. A root has none, nor has its child; a cause that is the correlation is left out. */
type Extra = [
  hops: number,
  cause?: EventId | null | undefined,
  rest?: Pick<Draft, "target" | "requestId" | "traceparent" | "note"> | null,
  correlationSeq?: number | null | undefined,
  causationSeq?: number,
]

export type EventRow = readonly [
  seq: number,
  time: number,
  topic: Topic,
  key: string | null,
  source: string,
  id: EventId | null,
  correlation: EventId | null,
  extra: string | null,
  payload: string,
]

export const ENVELOPE_COLUMNS = "seq, time, topic, key, source, id, correlation, extra"

export const insertEvents: Bulk<never> = bulk(9, (rows) => `INSERT INTO event_rows VALUES ${rows}`)

export const selectEvents: Bulk<EventRow> = bulk(
  1,
  (seqs) => `SELECT ${ENVELOPE_COLUMNS}, payload FROM events WHERE seq IN (${seqs}) ORDER BY seq`,
)

const encodeExtra = (draft: Draft): Value => {
  const { hops, causationId, correlationId, causationSeq, correlationSeq, target, requestId, traceparent, note } = draft
  const cause = causationId === correlationId && causationSeq === correlationSeq ? undefined : causationId
  const rest =
    target || requestId || traceparent || note !== undefined ? { target, requestId, traceparent, note } : null
  if (cause && causationSeq) return JSON.stringify([hops, cause, rest, correlationSeq, causationSeq] satisfies Extra)
  if (correlationSeq) return JSON.stringify([hops, cause, rest, correlationSeq] satisfies Extra)
  if (rest) return JSON.stringify([hops, cause, rest] satisfies Extra)
  return cause ? `[${hops},"${cause}"]` : hops === (correlationId ? 1 : 0) ? null : `[${hops}]`
}

/** Adds one event's columns to the flat list that `insertEvents` takes. */
export const pushRow = (values: Array<Value>, draft: Draft, seq: number, time: number): void => {
  const { topic, key, source, id, correlationId, json } = draft
  const isShort = isSessionTopic(topic)
  values.push(
    seq,
    time,
    isShort ? shortTopic(topic) : topic,
    key ?? null,
    source === UNWRITTEN_SOURCE ? "" : source,
    id ?? null,
    correlationId ?? null,
    encodeExtra(draft),
    isShort ? shortPayload(json) : json,
  )
}

export const fromRow = ([seq, time, topic, key, source, id, correlation, extra, json]: EventRow): Entry => {
  const [hops, cause, rest, correlationSeq, causationSeq]: Extra =
    extra === null ? [correlation ? 1 : 0] : decodeJson<Extra>(extra)
  const draft: Draft = {
    topic,
    json: isSessionTopic(topic) ? fullPayload(json) : json,
    source,
    key: key ?? undefined,
    id: id ?? undefined,
    correlationId: correlation ?? undefined,
    causationId: cause ?? correlation ?? undefined,
    correlationSeq: correlationSeq ?? undefined,
    causationSeq: causationSeq ?? (cause ? undefined : (correlationSeq ?? undefined)),
    hops,
    ...rest,
  }
  return toEntry(draft, seq, time, id === null ? idPrefix(time) : "")
}

const SCANNED_EVENTS_PER_READ = 16

/** Visits the events past `after` that meet a condition, which starts with AND, in order. For migrations, which have no reader yet. */
export const scanEvents = Effect.fnUntraced(function* (
  database: Database["Service"],
  after: number,
  [condition, ...parameters]: readonly [sql: string, ...parameters: Array<string>],
  visit: (entry: Entry) => Effect.Effect<void, EvaError>,
): Effect.fn.Return<void, EvaError> {
  const sql = `SELECT ${ENVELOPE_COLUMNS}, payload FROM events WHERE seq > ? ${condition}
    ORDER BY seq LIMIT ${SCANNED_EVENTS_PER_READ}`
  for (let last: number | undefined = after; last !== undefined;) {
    const rows: ReadonlyArray<EventRow> = yield* database.rows<EventRow>(sql, [last, ...parameters])
    for (const row of rows) yield* visit(fromRow(row))
    last = rows.at(-1)?.[0]
  }
})
