// A pooler such as PgBouncer refuses or drops settings that are sent as a connection starts, and the driver has no hook
// for a new connection. So each connection gets its settings here, when it is first used.
import * as PgClient from "@effect/sql-pg/PgClient"
import * as PgConnection from "@effect/sql-pg/PgConnection"
import { type EvaError, invalid } from "@evabus/core"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type { Reactivity } from "effect/reactivity/Reactivity"
import type * as Scope from "effect/Scope"
import * as SqlClient from "effect/sql/SqlClient"
import type { Connection } from "effect/sql/SqlConnection"
import type { SqlError } from "effect/sql/SqlError"

export interface Pool {
  /** Its statements have no settings, so it is only for LISTEN and NOTIFY. */
  readonly driver: PgClient.PgClient & SqlClient.SqlClient
  readonly client: SqlClient.SqlClient
  readonly query: PgClient.PgClient["queryTextValues"]
  transaction<A, E>(work: Effect.Effect<A, E>): Effect.Effect<A, E | SqlError>
}

type Lease = PgConnection.PgConnection & { readonly base: object }

/** The driver's version is pinned, and each connection that it reserves holds a lease on a `base` that lasts. */
const leaseOf = (reserved: Connection): Lease => (reserved as unknown as { connection: Lease }).connection

/** Fails behind a pooler in transaction mode, where settings and locks would pass from one connection to another. */
export const expectSessions = Effect.fnUntraced(function* (
  config: PgConnection.Config,
): Effect.fn.Return<void, EvaError | SqlError, Scope.Scope> {
  const unprepared = { ...config, prepare: false }
  const [one, other] = [yield* PgConnection.make(unprepared), yield* PgConnection.make(unprepared)]
  const [first, second, again] = yield* Effect.forEach([one, other, one], (connection) =>
    Effect.map(connection.queryValues("SELECT pg_backend_pid()"), ([row]) => row?.[0]),
  )
  if (first === second || first !== again)
    yield* invalid("The database is behind a pooler in transaction mode. Use session mode, or connect directly.")
}, Effect.scoped)

export const makePool = Effect.fnUntraced(function* (
  config: PgClient.PgPoolConfig,
  settings: Readonly<Record<string, string>>,
): Effect.fn.Return<Pool, SqlError, Scope.Scope | Reactivity> {
  const driver = yield* PgClient.make(config)
  const calls = Object.entries(settings).map(([name, value]) => `set_config('${name}', '${value}', false)`)
  const ready = new WeakSet<object>()
  const prepare = (lease: Lease): Effect.Effect<unknown, SqlError> =>
    ready.has(lease.base) ? Effect.void : lease.query(`SELECT ${calls.join()}`)
  const reserve = Effect.tap(driver.reserve, (connection) =>
    Effect.map(prepare(leaseOf(connection)), () => ready.add(leaseOf(connection).base)),
  )
  return {
    driver,
    client: yield* SqlClient.make({
      driver: "pg",
      acquirer: reserve,
      compiler: PgClient.makeCompiler(),
      spanAttributes: [],
    }),
    query: (sql, parameters) =>
      Effect.withFiber((fiber) =>
        Context.getOrUndefined(fiber.context, driver.transactionService)
          ? driver.queryTextValues(sql, parameters)
          : Effect.scoped(
              Effect.flatMap(reserve, (connection) => leaseOf(connection).queryTextValues(sql, parameters)),
            ),
      ),
    transaction: (work) =>
      Effect.withFiber((fiber) => {
        const lease = leaseOf(Context.getOrUndefined(fiber.context, driver.transactionService)![0])
        return Effect.map(Effect.andThen(prepare(lease), work), (result) => ({ result, lease }))
      }).pipe(
        driver.withTransaction,
        // A rollback would have taken the settings back.
        Effect.map(({ result, lease }) => (ready.add(lease.base), result)),
      ),
  }
})
