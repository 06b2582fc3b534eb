import * as PgClient from "@effect/sql-pg/PgClient"
import { EvaError, invalid, isEvaError } from "@evabus/core"
import { Database, IsLengthy, storageError, type Value } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Redacted from "effect/Redacted"
import type * as SqlClient from "effect/sql/SqlClient"
import type { SqlError } from "effect/sql/SqlError"
import { readerFor, type Statement, translate } from "./Dialect.ts"
import { holdDatabase } from "./Lock.ts"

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

const configFor = (url: string, node: string | undefined): PgClient.PgPoolConfig => ({
  url: Redacted.make(url),
  applicationName: node ? `evabus ${node}` : "evabus",
  startupParameters: { ...settings, ...(node && { idle_in_transaction_session_timeout: `${STALLED_COMMIT_MILLIS}` }) },
  connectTimeout: CONNECT_TIMEOUT_MILLIS,
  maxConnections: MAX_CONNECTIONS,
  preparedStatementCacheSize: PREPARED_STATEMENTS,
  maxMessageSize: MAX_ROW_BYTES,
})

// The URL holds a password, so no message repeats it.
const cannotOpen = (url: string, error: EvaError | SqlError): EvaError => {
  if (isEvaError(error)) return error
  const { host, pathname } = new URL(url)
  const message = `Cannot use the PostgreSQL database at ${host}${pathname}. ${storageError(error).message}`
  return new EvaError({ kind: "unavailable", message })
}

/** A pool of connections to the schema of the store at `url`. */
export const layerClient = (
  url: string,
  node?: string,
): Layer.Layer<PgClient.PgClient | SqlClient.SqlClient, EvaError> =>
  /^postgres(?:ql)?:$/u.test(URL.parse(url)?.protocol ?? "")
    ? Layer.catch(PgClient.layer(configFor(url, node)), (error) => failing(cannotOpen(url, error)))
    : failing(invalid("A database's URL looks like postgres://user:password@host:5432/name."))

const failing = (error: EvaError): Layer.Layer<PgClient.PgClient | SqlClient.SqlClient, EvaError> =>
  Layer.effectContext(Effect.fail(error))

const silent = new EvaError({ kind: "unavailable", message: "The store failed: PostgreSQL does not answer." })

const makeDatabase = (client: PgClient.PgClient): Database["Service"] => {
  const statements = new Map<string, Statement>()
  const prepare = (text: string): Statement => {
    if (statements.size > 4 * PREPARED_STATEMENTS) statements.clear()
    return statements.get(text) ?? statements.set(text, translate(text)).get(text)!
  }
  return {
    dialect: "postgres",
    rows: <Row>(text: string, parameters: ReadonlyArray<Value> = []) => {
      const { sql, bind } = prepare(text)
      const query = client.queryTextValues(sql, parameters.map(bind)).pipe(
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
      Effect.mapError(client.withTransaction(work), (error) => (isEvaError(error) ? error : storageError(error))),
  }
}

/** The store in the database at `url`, made if need be. One runtime holds it, or else the nodes of one cluster. */
export const layerPostgres = (url: string, node?: string): Layer.Layer<Database, EvaError> => {
  const open = Effect.gen(function* () {
    const client = yield* PgClient.PgClient
    yield* holdDatabase(configFor(url, node), node)
    // Asked first, since a role may have been given the schema and no right to make one.
    const makeSchema = Effect.gen(function* () {
      yield* client.unsafe("SELECT pg_advisory_xact_lock(hashtext('evabus formats'))::text")
      const found = yield* client.unsafe("SELECT 1 FROM pg_namespace WHERE nspname = 'eva'")
      if (found.length === 0) yield* client.unsafe("CREATE SCHEMA eva")
    })
    yield* client.withTransaction(makeSchema)
    return makeDatabase(client)
  })
  return Layer.effect(
    Database,
    Effect.mapError(open, (error) => cannotOpen(url, error)),
  ).pipe(Layer.provide(layerClient(url, node)))
}
