import { EvaError, instanceKey, TENANT_MARK } from "@evabus/core"
import * as Effect from "effect/Effect"
import type { Entry } from "../Entry.ts"
import { createKeyValueTable, KeyValueStore, readJournal } from "../kv/KeyValue.ts"
import { type Database, IsLengthy, type Value } from "./Database.ts"
import * as Rows from "./EventRows.ts"

/** The newest store format that this release knows. Raise it with every migration, in whichever package. */
export const STORE_FORMAT = 3

/** A statement, or code for what SQL cannot do on both databases. */
export type Migration = string | ((database: Database["Service"]) => Effect.Effect<void, EvaError>)

/** The steps that bring one package's tables to each format, by format. */
export type Migrations = { readonly [format: number]: ReadonlyArray<Migration> }

const MIGRATED_ROWS_PER_READ = 256

/** A migration that passes `column` of the rows that meet `condition` through `change`, a page at a time. */
export const rewriteColumn = (
  table: string,
  keyColumns: ReadonlyArray<string>,
  column: string,
  condition: string,
  change: (text: string) => string,
): Migration =>
  Effect.fnUntraced(function* (database) {
    const [keys, given] = [keyColumns.join(), keyColumns.map(() => "?").join()]
    for (let last: ReadonlyArray<Value> | undefined = []; last;) {
      const sql: string = `SELECT ${column}, ${keys} FROM ${table} WHERE ${condition}
        ${last.length > 0 ? `AND (${keys}) > (${given})` : ""} ORDER BY ${keys} LIMIT ${MIGRATED_ROWS_PER_READ}`
      const rows: ReadonlyArray<[string, ...Array<Value>]> = yield* database.rows<[string, ...Array<Value>]>(sql, last)
      for (const [text, ...key] of rows)
        yield* database.rows(`UPDATE ${table} SET ${column} = ? WHERE (${keys}) = (${given})`, [change(text), ...key])
      last = rows.at(-1)?.slice(1)
    }
  })

/**
 * A migration that turns the keys in `column` into instance keys, which changes only those that imitate a tenant's. Each
 * key follows `words` names, each with a space after it.
 */
export const escapeKeys = (table: string, column: string, words = 0): Migration =>
  Effect.fnUntraced(function* (database) {
    const select = `SELECT DISTINCT ${column} FROM ${table} WHERE ${column} LIKE ?`
    const found = (yield* database.rows<[string]>(select, [`%${TENANT_MARK}%`])).flat()
    // The longest go first, since a shorter key's new form may be a longer key's old one.
    for (const old of found.toSorted((one, other) => other.length - one.length)) {
      const parts = old.split(" ")
      const escaped = [...parts.slice(0, words), instanceKey(undefined, parts.slice(words).join(" "))].join(" ")
      yield* database.rows(`UPDATE ${table} SET ${column} = ? WHERE ${column} = ?`, [escaped, old])
    }
  })

const SCANNED_EVENTS_PER_READ = 16

/** Visits the events past `after` that meet a condition, in order. For migrations, which run before there is a reader. */
export const scanEvents = Effect.fnUntraced(function* (
  database: Database["Service"],
  after: number,
  [condition, ...parameters]: Rows.Condition,
  visit: (entry: Entry) => Effect.Effect<void, EvaError>,
): Effect.fn.Return<void, EvaError> {
  const sql = `SELECT ${Rows.ENVELOPE_COLUMNS}, payload FROM events WHERE seq > ? ${condition}
    ORDER BY seq LIMIT ${SCANNED_EVENTS_PER_READ}`
  for (let last: number | undefined = after; last !== undefined;) {
    const rows: ReadonlyArray<Rows.EventRow> = yield* database.rows<Rows.EventRow>(sql, [last, ...parameters])
    for (const row of rows) yield* visit(Rows.fromRow(row))
    last = rows.at(-1)?.[0]
  }
})

/** Brings `owner`'s tables up to date, all or nothing. A store of a newer format is refused, and left untouched. */
export const migrate = (
  database: Database["Service"],
  owner: string,
  migrations: Migrations,
): Effect.Effect<void, EvaError> =>
  database.transaction(
    Effect.gen(function* () {
      // Nodes that start together take turns, so each migration runs once.
      if (database.dialect === "postgres")
        yield* database.rows("SELECT pg_advisory_xact_lock(hashtext('evabus formats'))")
      yield* database.rows("CREATE TABLE IF NOT EXISTS formats (owner TEXT PRIMARY KEY, format INTEGER NOT NULL)")
      const stored = new Map(yield* database.rows<[string, number]>("SELECT owner, format FROM formats"))
      const newest = Math.max(...stored.values())
      if (newest > STORE_FORMAT) {
        return yield* new EvaError({
          kind: "unsupported",
          message: `This store has format ${newest}, and this evabus knows formats up to ${STORE_FORMAT}. Upgrade evabus.`,
        })
      }
      for (const [format, steps] of Object.entries(migrations)) {
        if (Number(format) <= (stored.get(owner) ?? 0)) continue
        for (const step of steps) yield* typeof step === "string" ? database.rows(step) : step(database)
        yield* database.rows(
          "INSERT INTO formats VALUES (?, ?) ON CONFLICT (owner) DO UPDATE SET format = excluded.format",
          [owner, Number(format)],
        )
      }
      return undefined
    }).pipe(Effect.provideService(IsLengthy, true)),
  )

// The rest of this file is the history of the log's own tables.

const MAX_UPDATED_EVENTS = 1024
const MAX_UPDATED_BYTES = 4 * 1024 * 1024

/** An UPDATE of `event_rows` in short runs, because SQLite keeps in memory each page that one statement changes. */
const updateEvents = (assignments: string, condition: string): Migration =>
  Effect.fnUntraced(function* (database) {
    const select = `SELECT seq, octet_length(payload) FROM event_rows WHERE seq > ? AND (${condition})
      ORDER BY seq LIMIT ${MAX_UPDATED_EVENTS}`
    const update = `UPDATE event_rows SET ${assignments} WHERE seq BETWEEN ? AND ? AND (${condition})`
    for (let after = 0; ;) {
      const rows = yield* database.rows<[seq: number, size: number]>(select, [after])
      if (rows.length === 0) return
      let bytes = 0
      after = rows.filter(([, size]) => (bytes += size) - size < MAX_UPDATED_BYTES).at(-1)![0]
      yield* database.rows(update, [rows[0]![0], after])
    }
  })

/** Format 2 stored the last segment of a stream's topic as a letter in front: A for the first of these, Z for any other. */
const LETTERED = `session.created user.message turn.started turn.steered context.built model.delta reasoning.delta
  model.retried message.completed actions.requested permission.requested permission.resolved tool.started
  action.result input.requested input.resolved turn.completed session.waiting`.split(/\s+/u)

/** Format 2 stored each of these in a stream's payloads as a control character, from 2 up, skipping JSON's white space. */
const PHRASES = [
  '{"text":"","content":[{"type":"tool-call","id":"',
  '{"text":"',
  '{"id":"',
  '{"turn":',
  '{"model":"',
  '{"calls":[{"callId":"',
  '{"callId":"',
  '{"reason":"idle"}',
  '","text":"',
  '","content":[{"type":"',
  '","name":"',
  '","arguments":"',
  '","tool":"',
  '","input":',
  '","messages":',
  '","decision":"allow","by":"policy"}',
  '","status":"ok","output":',
  '","usage":{"input":',
  '"}],"usage":{"input":',
  ',"messages":["',
  ',"tokens":',
  ',"output":',
  ',"cacheRead":',
  ',"reasoning":',
  ',"stopReason":"final"}',
]

const CONTROLS = Array.from({ length: 30 }, (_, index) => String.fromCharCode(index + 2)).filter(
  (control) => !"\t\n\r".includes(control),
)

const lastSegments = LETTERED.map((segment, index) => `WHEN '${String.fromCharCode(65 + index)}' THEN '/${segment}'`)
const plainPayload = PHRASES.reduce(
  (sql, phrase, index) => `replace(${sql}, '${CONTROLS[index]}', '${phrase}')`,
  "payload",
)

const IN_STREAM = `topic >= '${Rows.STREAM_MARK}'`
const PREFIX_LENGTH = Rows.STREAM_TOPICS.length

/** SQLite ends every index with `seq` by itself. Without it, PostgreSQL would sort a whole stream for each page. */
export const streamIndex = (dialect: Database["Service"]["dialect"]): string =>
  `CREATE INDEX events_by_stream ON event_rows (${Rows.indexedPart("key")}${dialect === "postgres" ? ", seq" : ""}) WHERE ${IN_STREAM}`

/** Stores the streams of formats 1 and 2 as `pushRow` does. The index comes first, so that it needs no sort in memory. */
const plainStreams: ReadonlyArray<Migration> = [
  "DROP VIEW IF EXISTS events",
  "DROP INDEX IF EXISTS events_by_session",
  (database) => Effect.asVoid(database.rows(streamIndex(database.dialect))),
  updateEvents(
    `topic = '${Rows.STREAM_MARK}' || substr(topic, ${PREFIX_LENGTH + 1})`,
    `substr(topic, 1, ${PREFIX_LENGTH}) = '${Rows.STREAM_TOPICS}'`,
  ),
  updateEvents(
    `topic = '${Rows.STREAM_MARK}' || substr(topic, 2) || CASE substr(topic, 1, 1) ${lastSegments.join(" ")} ELSE '' END,
     payload = ${plainPayload}`,
    `topic >= 'A' AND NOT ${IN_STREAM}`,
  ),
  `CREATE VIEW events AS SELECT seq, time,
     CASE WHEN ${IN_STREAM} THEN '${Rows.STREAM_TOPICS}' || substr(topic, 2) ELSE topic END AS topic, key,
     coalesce(nullif(source, ''), '${Rows.DEFAULT_SOURCE}') AS source,
     id, correlation, extra, payload, ${IN_STREAM} AS in_stream FROM event_rows`,
]

const nearestRoot = (column: string): string =>
  `(SELECT ${column} FROM named_roots WHERE id = event_rows.correlation AND seq < event_rows.seq
      ORDER BY seq DESC LIMIT 1)`

/** Gives each event in a tree that a user or a channel began the `seq` of the nearest earlier root with that ID. */
const rootSeqs: ReadonlyArray<Migration> = [
  "CREATE TABLE named_roots (id TEXT, seq INTEGER, source TEXT, PRIMARY KEY (id, seq)) WITHOUT ROWID",
  `INSERT INTO named_roots SELECT id, seq, source FROM events
     WHERE id IS NOT NULL AND correlation IS NULL AND topic NOT LIKE '/eva/%'
       AND coalesce(extra, '') NOT LIKE '%"requestId":%'`,
  updateEvents(
    `extra = CASE
       WHEN extra IS NULL THEN '[1,null,null'
       WHEN extra LIKE '%}]' THEN rtrim(extra, ']')
       WHEN extra LIKE '%"]' THEN rtrim(extra, ']') || ',null'
       ELSE rtrim(extra, ']') || ',null,null' END || ',' || ${nearestRoot("seq")} || ']'`,
    `correlation IS NOT NULL AND ${nearestRoot("source LIKE 'user:%' OR source LIKE 'channel:%'")}`,
  ),
  "DROP TABLE named_roots",
]

const logMigrations: Migrations = {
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
    createKeyValueTable(Rows.CHOSEN_IDS),
  ],
  2: [
    "ALTER TABLE events RENAME TO event_rows",
    updateEvents("extra = '[0]'", "extra IS NULL AND correlation IS NOT NULL"),
  ],
  3: [
    ...plainStreams,
    ...rootSeqs,
    `CREATE INDEX events_of_runs ON event_rows (seq) WHERE ${Rows.OF_RUNS}`,
    // The owners of key-value tables migrate them next, and must find every entry there.
    (database) => Effect.flatMap(readJournal(database), (journal) => new KeyValueStore(database, journal).merge()),
    "ALTER TABLE log_head ADD COLUMN writer TEXT",
    "CREATE TABLE scrubs (requested INTEGER NOT NULL, done INTEGER NOT NULL)",
    // An older store may hold copies of rows that were deleted from it, so it begins with a request for a scrub.
    "INSERT INTO scrubs SELECT CASE WHEN seq > 0 THEN 1 ELSE 0 END, 0 FROM log_head",
    `CREATE TABLE key_index (
       base INTEGER NOT NULL, highest INTEGER NOT NULL, postings TEXT NOT NULL, PRIMARY KEY (base, highest))`,
    // The last event that the index covers, and the newest that has been deleted. The index is built in the background.
    "CREATE TABLE key_index_head (seq INTEGER NOT NULL, erased INTEGER NOT NULL)",
    "INSERT INTO key_index_head VALUES (0, 0)",
  ],
}

export const migrateLog = (database: Database["Service"]): Effect.Effect<void, EvaError> =>
  migrate(database, "eventbus", logMigrations)
