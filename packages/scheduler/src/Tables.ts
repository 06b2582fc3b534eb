import { decodeJson, type ErrorJson, type EvaError, instanceKey, keyOfInstance } from "@evabus/core"
import {
  type Database,
  escapeKeys,
  migrate,
  type Migrations,
  rewriteColumn,
  type RowWrite,
  type Table,
  table,
} from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { errorGroup } from "./operator/ErrorGroup.ts"

/** How many partitions a new store gets. A store keeps its count for good. */
const PARTITIONS = 16

/** Format 2 kept an event's retry state as loose flags. */
const tagRetryState = (text: string): string => {
  type Flags = { failures?: number; crashes?: number; retryAt?: number; held?: true; revived?: true; replayed?: true }
  const { failures, crashes, retryAt, held, revived, replayed } = decodeJson<Flags>(text)
  const backoff = retryAt === undefined ? undefined : { _tag: "Backoff", until: retryAt, millis: retryAt }
  const origin = revived ? "revived" : replayed && "replayed"
  return JSON.stringify({ failures, crashes, origin, blocker: held ? { _tag: "Held" } : backoff })
}

const groupDeadLetters = Effect.fnUntraced(function* (database: Database["Service"]) {
  type Row = [seq: number, subscription: string, key: string, error: string]
  const select = `SELECT seq, subscription, key, error FROM dead_letters WHERE (seq, subscription) > (?, ?)
    ORDER BY seq, subscription LIMIT 1000`
  const update = "UPDATE dead_letters SET error_group = ? WHERE seq = ? AND subscription = ?"
  for (let last: Row | undefined = [0, "", "", ""]; last;) {
    const rows: ReadonlyArray<Row> = yield* database.rows<Row>(select, last.slice(0, 2))
    for (const [seq, name, key, error] of rows)
      yield* database.rows(update, [errorGroup(decodeJson<ErrorJson>(error), keyOfInstance(key)), seq, name])
    last = rows.at(-1)
  }
})

const migrations: Migrations = {
  1: [
    // `routed`: every subscription without a row in `cursors` has been given all events up to it.
    `CREATE TABLE partitions (
       number INTEGER PRIMARY KEY, epoch INTEGER NOT NULL, routed INTEGER NOT NULL, running INTEGER NOT NULL)`,
    `INSERT INTO partitions VALUES ${Array.from({ length: PARTITIONS }, (_, number) => `(${number}, 0, 0, 0)`).join()}`,
    "CREATE TABLE epochs (latest INTEGER NOT NULL)",
    "INSERT INTO epochs VALUES (0)",
    "CREATE TABLE subscriptions (name TEXT PRIMARY KEY, interests TEXT NOT NULL)",
    `CREATE TABLE cursors (
       subscription TEXT, number INTEGER, seq INTEGER NOT NULL, PRIMARY KEY (subscription, number)) WITHOUT ROWID`,
    // The exceptions to a cursor: events that it has passed, and that are not finished.
    `CREATE TABLE pending (
       subscription TEXT, key TEXT, seq INTEGER, trouble TEXT, PRIMARY KEY (subscription, key, seq)) WITHOUT ROWID`,
    `CREATE TABLE dead_letters (
       seq INTEGER, subscription TEXT, key TEXT NOT NULL, held INTEGER NOT NULL, attempts INTEGER NOT NULL,
       time INTEGER NOT NULL, error TEXT NOT NULL, PRIMARY KEY (seq, subscription))`,
    "CREATE INDEX dead_letters_by_subscription ON dead_letters (subscription, seq)",
    "CREATE TABLE timers (id TEXT PRIMARY KEY, due INTEGER NOT NULL, number INTEGER NOT NULL, event TEXT NOT NULL)",
    "CREATE INDEX timers_by_due ON timers (due)",
    "CREATE TABLE pauses (name TEXT PRIMARY KEY, since INTEGER NOT NULL)",
    "CREATE TABLE schedules (name TEXT PRIMARY KEY, cron TEXT NOT NULL, fired INTEGER NOT NULL)",
  ],
  2: [
    // Old events that an operator has added to a subscription's work, until the owner of their partition takes them.
    `CREATE TABLE referrals (
       subscription TEXT, seq INTEGER, number INTEGER NOT NULL, key TEXT NOT NULL, trouble TEXT, ahead INTEGER NOT NULL,
       PRIMARY KEY (subscription, seq)) WITHOUT ROWID`,
    "CREATE TABLE legacies (id INTEGER PRIMARY KEY, subscription TEXT NOT NULL, legacy TEXT NOT NULL)",
    // For a pause that a process holds for its own work, and that ends with it.
    "ALTER TABLE pauses ADD COLUMN epoch INTEGER",
  ],
  3: [
    rewriteColumn("pending", ["subscription", "key", "seq"], "trouble", "trouble IS NOT NULL", tagRetryState),
    rewriteColumn("referrals", ["subscription", "seq"], "trouble", "trouble IS NOT NULL", tagRetryState),
    "ALTER TABLE pending RENAME COLUMN trouble TO retry",
    "ALTER TABLE referrals RENAME COLUMN trouble TO retry",
    "ALTER TABLE referrals RENAME TO redeliveries",
    ...["pending", "dead_letters", "redeliveries"].map((name) => escapeKeys(name, "key")),
    "ALTER TABLE legacies RENAME COLUMN legacy TO progress",
    "ALTER TABLE legacies RENAME TO former_names",
    // Where `fired` had come to before the clock was set back.
    "ALTER TABLE schedules ADD COLUMN reached INTEGER NOT NULL DEFAULT 0",
    // The instance key of a timer's event, unless the timer was due soon when it was set.
    "ALTER TABLE timers ADD COLUMN key TEXT",
    "UPDATE timers SET key = event",
    rewriteColumn("timers", ["id"], "key", "1 = 1", (event) =>
      instanceKey(undefined, decodeJson<{ key?: string }>(event).key ?? ""),
    ),
    "CREATE INDEX timers_by_key ON timers (key, due) WHERE key IS NOT NULL",
    // Whether the latest start or reload declared the subscription.
    "ALTER TABLE subscriptions ADD COLUMN declared INTEGER NOT NULL DEFAULT 1",
    "ALTER TABLE subscriptions ADD COLUMN waits_on_disk INTEGER NOT NULL DEFAULT 0",
    // For the pause of an actor that may have been renamed: its possible old names, as a JSON array.
    "ALTER TABLE pauses ADD COLUMN renamed_from TEXT",
    // On PostgreSQL, what the server called this store's tables at the latest start.
    "CREATE TABLE store_identity (oids TEXT NOT NULL)",
    // The unfinished events whose runs wait on disk for an event past `since`. No start reads them. `tokens` is a JSON array.
    `CREATE TABLE suspended (
       subscription TEXT, key TEXT, seq INTEGER, retry TEXT NOT NULL, since INTEGER NOT NULL, tokens TEXT NOT NULL,
       PRIMARY KEY (subscription, key, seq)) WITHOUT ROWID`,
    // One row for each of their conditions.
    `CREATE TABLE wakes (
       token TEXT, subscription TEXT, seq INTEGER, key TEXT NOT NULL, PRIMARY KEY (token, subscription, seq)) WITHOUT ROWID`,
    "ALTER TABLE pending ADD COLUMN tenant TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE pending ADD COLUMN priority INTEGER NOT NULL DEFAULT 0",
    // The key's partition, only for an event that waits in its tenant's overflow. No start opens a mailbox for such a row.
    "ALTER TABLE pending ADD COLUMN overflow INTEGER",
    "CREATE INDEX pending_overflow ON pending (subscription, tenant, priority, seq, overflow) WHERE overflow IS NOT NULL",
    // How far tenants have been given their events past their subscription's cursor. `partitions` has a bit for each.
    `CREATE TABLE tenant_cursors (
       subscription TEXT, tenant TEXT, partitions INTEGER, seq INTEGER NOT NULL,
       PRIMARY KEY (subscription, tenant, partitions)) WITHOUT ROWID`,
    // The events of each unfinished batch. Every other table knows a batch by its first event, which is its `leader`.
    `CREATE TABLE batches (
       subscription TEXT, leader INTEGER, seq INTEGER, key TEXT NOT NULL, PRIMARY KEY (subscription, leader, seq)) WITHOUT ROWID`,
    `CREATE TABLE rate_starts (
       subscription TEXT, bucket TEXT, epoch INTEGER, serial INTEGER, time INTEGER NOT NULL,
       PRIMARY KEY (subscription, bucket, epoch, serial)) WITHOUT ROWID`,
    "CREATE TABLE permits (subscription TEXT, epoch INTEGER, claims TEXT NOT NULL, PRIMARY KEY (subscription, epoch))",
    // Every event up to it has been looked up in `wakes`.
    "ALTER TABLE partitions ADD COLUMN checked INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE dead_letters ADD COLUMN tenant TEXT NOT NULL DEFAULT ''",
    "ALTER TABLE dead_letters ADD COLUMN error_group TEXT NOT NULL DEFAULT ''",
    // Rises with each commit that adds dead letters, so it tells those that a count has seen from those that came later.
    "ALTER TABLE dead_letters ADD COLUMN serial INTEGER NOT NULL DEFAULT 0",
    "CREATE TABLE dead_letter_serials (latest INTEGER NOT NULL)",
    "INSERT INTO dead_letter_serials VALUES (0)",
    groupDeadLetters,
    // It has all that a filter tests, so that a count reads no error.
    "CREATE INDEX dead_letters_by_group ON dead_letters (subscription, error_group, seq, serial, time, tenant, key)",
    `CREATE TABLE bulk_actions (
       number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, action TEXT NOT NULL, criteria TEXT NOT NULL,
       tenant TEXT NOT NULL, as_of INTEGER NOT NULL, status TEXT NOT NULL, total INTEGER NOT NULL, done INTEGER NOT NULL,
       started INTEGER NOT NULL, ended INTEGER, error TEXT)`,
  ],
}

export const migrateScheduler = (database: Database["Service"]): Effect.Effect<void, EvaError> =>
  migrate(database, "scheduler", migrations)

export const cursors: Table<[subscription: string, partition: number], [seq: number]> = table(
  "cursors",
  ["subscription", "number"],
  ["seq"],
)

export const tenantCursors: Table<[subscription: string, tenant: string, partitions: number], [seq: number]> = table(
  "tenant_cursors",
  ["subscription", "tenant", "partitions"],
  ["seq"],
)

export const pending: Table<
  [subscription: string, key: string, seq: number],
  [retry: string | null, tenant: string, priority: number, overflow: number | null]
> = table("pending", ["subscription", "key", "seq"], ["retry", "tenant", "priority", "overflow"])

export const batches: Table<[subscription: string, leader: number, seq: number], [key: string]> = table(
  "batches",
  ["subscription", "leader", "seq"],
  ["key"],
)

export const rateStarts: Table<[subscription: string, bucket: string, epoch: number, serial: number], [time: number]> =
  table("rate_starts", ["subscription", "bucket", "epoch", "serial"], ["time"])

export const permits: Table<[subscription: string, epoch: number], [claims: string]> = table(
  "permits",
  ["subscription", "epoch"],
  ["claims"],
)

export const suspended: Table<
  [subscription: string, key: string, seq: number],
  [retry: string, since: number, tokens: string]
> = table("suspended", ["subscription", "key", "seq"], ["retry", "since", "tokens"])

export const wakes: Table<[token: string, subscription: string, seq: number], [key: string]> = table(
  "wakes",
  ["token", "subscription", "seq"],
  ["key"],
)

export const redeliveries: Table<
  [subscription: string, seq: number],
  [partition: number, key: string, retry: string | null, ahead: number]
> = table("redeliveries", ["subscription", "seq"], ["number", "key", "retry", "ahead"])

type LetterKey = [seq: number, subscription: string]
type Letter = [key: string, held: number, attempts: number, time: number, error: string, tenant: string, group: string]

const letterRows = table<LetterKey, [...Letter, serial: number]>(
  "dead_letters",
  ["seq", "subscription"],
  ["key", "held", "attempts", "time", "error", "tenant", "error_group", "serial"],
)

/** Its rows get their serial inside the commit, since only commits are in one order on all nodes. */
export const deadLetters: Omit<Table<LetterKey, Letter>, "removeAll"> = {
  put: (key, letter) => ({ ...letterRows.remove(key), table: deadLetters, values: letter }),
  remove: (key) => ({ ...letterRows.remove(key), table: deadLetters }),
  apply: Effect.fnUntraced(function* (database, writes) {
    const all = [...writes]
    const next = "UPDATE dead_letter_serials SET latest = latest + 1 RETURNING latest"
    const [serial = []] = all.some(({ values }) => values) ? yield* database.rows<[number]>(next) : []
    const numbered = all.map((write): RowWrite => ({ ...write, values: write.values && [...write.values, ...serial] }))
    yield* letterRows.apply(database, numbered)
  }),
}

export const timers: Table<[id: string], [due: number, partition: number, event: string, key: string | null]> = table(
  "timers",
  ["id"],
  ["due", "number", "event", "key"],
)

export const schedules: Table<[name: string], [cron: string, fired: number, reached: number]> = table(
  "schedules",
  ["name"],
  ["cron", "fired", "reached"],
)

export const pauses: Table<[name: string], [since: number, epoch: number | null, renamedFrom: string | null]> = table(
  "pauses",
  ["name"],
  ["since", "epoch", "renamed_from"],
)
