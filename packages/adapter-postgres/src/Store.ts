import * as PgClient from "@effect/sql-pg/PgClient"
import { attempt, conflict, type EvaError, isEvaError, unavailable } from "@evabus/core"
import { Database, IsLengthy, storageError, type Value } from "@evabus/eventbus"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Reactivity from "effect/reactivity/Reactivity"
import * as SqlClient from "effect/sql/SqlClient"
import type { SqlError } from "effect/sql/SqlError"
import { hostOf, locate, parseUrl } from "./Address.ts"
import { readerFor, type Statement, translate } from "./Dialect.ts"
import { holdDatabase } from "./Lock.ts"
import { expectSessions, makePool, type Pool } from "./Pool.ts"

const MAX_CONNECTIONS = 8
const PREPARED_STATEMENTS = 500
const MAX_ROW_BYTES = 1024 * 1024 * 1024
const CONNECT_TIMEOUT_MILLIS = 5000
/** A connection can break without reporting an error. */
const STATEMENT_TIMEOUT_MILLIS = 30_000
/** How long a frozen node may keep the head locked, and every other node waiting. */
const STALLED_COMMIT_MILLIS = 4000

const settings = {
  search_path: "eva",
  synchronous_commit: "on",
  // Every statement is written for an index, and a plan that was made while its table was empty must still use it.
  enable_seqscan: "off",
  enable_hashjoin: "off",
  enable_mergejoin: "off",
  jit: "off",
}

const configFor = (node: string | undefined): PgClient.PgPoolConfig => ({
  applicationName: node ? `evabus ${node}` : "evabus",
  connectTimeout: CONNECT_TIMEOUT_MILLIS,
  maxConnections: MAX_CONNECTIONS,
  preparedStatementCacheSize: PREPARED_STATEMENTS,
  maxMessageSize: MAX_ROW_BYTES,
})

// The URL holds a password, so no message repeats it.
const cannotOpen = (text: string, error: EvaError | SqlError): EvaError => {
  if (isEvaError(error)) return error
  const url = parseUrl(text)
  const message = `Cannot use the PostgreSQL database at ${hostOf(url)}${url.pathname}. ${storageError(error).message}`
  return unavailable(message)
}

const connect = Effect.fnUntraced(function* (url: string, node: string | undefined) {
  const config = yield* locate(yield* attempt(() => parseUrl(url)), configFor(node))
  const stalls = node ? { idle_in_transaction_session_timeout: `${STALLED_COMMIT_MILLIS}` } : undefined
  return { config, pool: yield* makePool(config, { ...settings, ...stalls }) }
})

/** A pool of connections to the schema of the store at `url`. */
export const layerClient = (
  url: string,
  node?: string,
): Layer.Layer<PgClient.PgClient | SqlClient.SqlClient, EvaError> =>
  Effect.mapBoth(connect(url, node), {
    onFailure: (error) => cannotOpen(url, error),
    onSuccess: ({ pool }) =>
      Context.add(Context.make(PgClient.PgClient, pool.driver), SqlClient.SqlClient, pool.client),
  }).pipe(Layer.effectContext, Layer.provide(Reactivity.layer))

const silent = unavailable("The store failed: PostgreSQL does not answer.")

const makeDatabase = (pool: Pool): Database["Service"] => {
  const statements = new Map<string, Statement>()
  const prepare = (text: string): Statement => {
    if (statements.size > 4 * PREPARED_STATEMENTS) statements.clear()
    return statements.get(text) ?? statements.set(text, translate(text)).get(text)!
  }
  return {
    dialect: "postgres",
    rows: <Row>(text: string, parameters: ReadonlyArray<Value> = []) => {
      const { sql, bind } = prepare(text)
      const query = pool.query(sql, parameters.map(bind)).pipe(
        Effect.mapBoth({
          onFailure: storageError,
          onSuccess: ({ fields, values }) => {
            const readers = fields.map(({ dataTypeId }) => readerFor(dataTypeId))
            // SQL has no static types: the statement and `Row` stand side by side at each call.
            return values.map(
              (row) => row.map((cell, column) => (cell === null ? null : readers[column]!(cell))) as Row,
            )
          },
        }),
      )
      return Effect.withFiber((fiber) =>
        fiber.getRef(IsLengthy)
          ? query
          : Effect.timeoutOrElse(query, { duration: STATEMENT_TIMEOUT_MILLIS, orElse: () => Effect.fail(silent) }),
      )
    },
    transaction: (work) =>
      Effect.mapError(pool.transaction(work), (error) => (isEvaError(error) ? error : storageError(error))),
  }
}

/** Version 0.1.0 made its tables there behind a pooler that dropped its `search_path`. */
const IS_IN_PUBLIC = `SELECT 1 WHERE to_regclass('eva.log_head') IS NULL AND EXISTS (
  SELECT FROM pg_tables WHERE schemaname = 'public' AND tablename = 'log_head')`

/** The store in the database at `url`, made if need be. One runtime holds it, or else the nodes of one cluster. */
export const layerPostgres = (url: string, node?: string): Layer.Layer<Database, EvaError> => {
  const open = Effect.gen(function* () {
    const { config, pool } = yield* connect(url, node)
    yield* expectSessions(config)
    yield* holdDatabase(config, node)
    const database = makeDatabase(pool)
    // Asked first, since a role may have been given the schema and no right to make one.
    const makeSchema = Effect.gen(function* () {
      yield* pool.query("SELECT pg_advisory_xact_lock(hashtext('evabus formats'))::text")
      const found = yield* pool.query("SELECT 1 FROM pg_namespace WHERE nspname = 'eva'")
      if (found.values.length === 0) yield* pool.query("CREATE SCHEMA eva")
      if ((yield* pool.query(IS_IN_PUBLIC)).values.length > 0)
        yield* conflict(
          "This database has a store in the schema public. Move each of its tables with ALTER TABLE <name> SET SCHEMA eva.",
        )
    })
    yield* pool.transaction(makeSchema)
    return database
  })
  return Layer.effect(
    Database,
    Effect.mapError(open, (error) => cannotOpen(url, error)),
  ).pipe(Layer.provide(Reactivity.layer))
}
