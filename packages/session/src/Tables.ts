import type { EvaError } from "@evabus/core"
import {
  createKeyValueTable,
  type Database,
  escapeKeys,
  migrate,
  type Migrations,
  type Table,
  table,
} from "@evabus/eventbus"
import type * as Effect from "effect/Effect"
import { spendingTables } from "./budget/Tables.ts"
import { adoptToolsRequests, moveFilesOut } from "./Migration.ts"

/** From an agent, a tenant and a key to its session. */
export const ADDRESSES = "session_addresses"

// Sessions live in the log. These tables index them, and hold what must stay out of it: continuation tokens' hashes and blobs.
const migrations: Migrations = {
  1: [
    createKeyValueTable(ADDRESSES),
    `CREATE TABLE sessions (
       id TEXT PRIMARY KEY, agent TEXT, owner TEXT, key TEXT, parent TEXT, token TEXT, created INTEGER,
       status TEXT, turns INTEGER, tokens INTEGER, updated INTEGER) WITHOUT ROWID`,
    "CREATE INDEX sessions_by_age ON sessions (created)",
    "CREATE INDEX sessions_by_parent ON sessions (parent) WHERE parent IS NOT NULL",
    `CREATE TABLE waiting_inputs (
       session TEXT, request TEXT, agent TEXT NOT NULL, owner TEXT NOT NULL, kind TEXT NOT NULL, time INTEGER NOT NULL,
       data TEXT NOT NULL, PRIMARY KEY (session, request))`,
    "CREATE INDEX waiting_inputs_by_age ON waiting_inputs (time, session, request)",
  ],
  3: [
    adoptToolsRequests,
    "CREATE TABLE session_blobs (id TEXT, part INTEGER, data TEXT NOT NULL, PRIMARY KEY (id, part))",
    "CREATE TABLE session_blob_uses (session TEXT, id TEXT, type TEXT, PRIMARY KEY (session, id)) WITHOUT ROWID",
    "CREATE INDEX session_blob_uses_by_id ON session_blob_uses (id)",
    moveFilesOut,
    escapeKeys(ADDRESSES, "id", 1),
    "ALTER TABLE sessions ADD COLUMN tenant TEXT",
    "CREATE INDEX sessions_by_tenant ON sessions (tenant, created) WHERE tenant IS NOT NULL",
    "DROP INDEX IF EXISTS sessions_by_age",
    "CREATE INDEX sessions_by_activity ON sessions (updated, id)",
    "CREATE INDEX sessions_by_owner ON sessions (owner)",
    "CREATE INDEX sessions_by_key ON sessions (key) WHERE key IS NOT NULL",
    "ALTER TABLE waiting_inputs ADD COLUMN tenant TEXT",
    "ALTER TABLE waiting_inputs ADD COLUMN key TEXT",
    "UPDATE waiting_inputs SET key = (SELECT key FROM sessions WHERE id = waiting_inputs.session)",
    "CREATE INDEX waiting_inputs_by_tenant ON waiting_inputs (tenant, time, session, request) WHERE tenant IS NOT NULL",
    // A later format that changes `SessionState` or its fold must empty this table.
    `CREATE TABLE session_snapshots (
       session TEXT PRIMARY KEY, message INTEGER NOT NULL, turn INTEGER NOT NULL, state TEXT NOT NULL)`,
    "ALTER TABLE sessions ADD COLUMN usd REAL",
    `CREATE TABLE waiting_turns (
       session TEXT PRIMARY KEY, agent TEXT NOT NULL, key TEXT NOT NULL, tenant TEXT, line TEXT NOT NULL,
       place INTEGER NOT NULL, needs INTEGER NOT NULL, wants INTEGER NOT NULL)`,
    "CREATE INDEX waiting_turns_by_line ON waiting_turns (line, place, session, needs)",
    "CREATE TABLE provider_calls (id TEXT PRIMARY KEY, provider TEXT NOT NULL, time INTEGER NOT NULL, expires INTEGER NOT NULL)",
    "ALTER TABLE sessions ADD COLUMN chat TEXT",
    "CREATE INDEX sessions_by_chat ON sessions (chat, owner) WHERE chat IS NOT NULL",
    ...spendingTables,
  ],
}

export const migrateSessions = (database: Database["Service"]): Effect.Effect<void, EvaError> =>
  migrate(database, "session", migrations)

/** The half of a session's row that never changes. */
export const sessionOrigins: Table<
  [id: string],
  [
    agent: string,
    owner: string,
    key: string | null,
    parent: string | null,
    token: string | null,
    created: number,
    tenant: string | null,
    chat: string | null,
  ]
> = table("sessions", ["id"], ["agent", "owner", "key", "parent", "token", "created", "tenant", "chat"])

export const sessionProgress: Table<
  [id: string],
  [status: string, turns: number, tokens: number, updated: number, usd: number | null]
> = table("sessions", ["id"], ["status", "turns", "tokens", "updated", "usd"])

/** The turns that wait for a provider or a budget. */
export const waitingTurns: Table<
  [session: string],
  [agent: string, key: string, tenant: string | null, line: string, place: number, needs: number, wants: number]
> = table("waiting_turns", ["session"], ["agent", "key", "tenant", "line", "place", "needs", "wants"])

/** The recent calls of providers that have a `rate`. */
export const providerCalls: Table<[id: string], [provider: string, time: number, expires: number]> = table(
  "provider_calls",
  ["id"],
  ["provider", "time", "expires"],
)

export const waitingInputs: Table<
  [session: string, request: string],
  [agent: string, owner: string, kind: string, time: number, data: string, tenant: string | null, key: string | null]
> = table("waiting_inputs", ["session", "request"], ["agent", "owner", "kind", "time", "data", "tenant", "key"])

export const snapshots: Table<[session: string], [message: number, turn: number, state: string]> = table(
  "session_snapshots",
  ["session"],
  ["message", "turn", "state"],
)
