import * as PgConnection from "@effect/sql-pg/PgConnection"
import { conflict, type EvaError } from "@evabus/core"
import { STORE_FORMAT } from "@evabus/eventbus"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Schedule from "effect/Schedule"
import type * as Scope from "effect/Scope"
import type { SqlError } from "effect/sql/SqlError"

/** The server ends the lock's session once it has been silent for this long, so a lost machine frees it too. */
const SILENCE_MILLIS = 5000
const PING_MILLIS = 1000
/** The server takes a moment to notice that a process has died. */
const RETRIES = { times: 10, schedule: Schedule.spaced(100) }

const OWN_FORMAT = `evabus format ${STORE_FORMAT}`

const TAKE = "SELECT pg_try_advisory_lock(hashtextextended($1, 0))"
const SHARE = "SELECT pg_try_advisory_lock_shared(hashtextextended($1, 0))"
/** Whether all who hold the database also hold this lock. */
const IS_COMMON = `SELECT NOT EXISTS (
  SELECT FROM pg_locks JOIN pg_database ON pg_database.oid = database,
    LATERAL (SELECT classid::bigint << 32 | objid::bigint) AS lock (key)
  WHERE locktype = 'advisory' AND datname = current_database() GROUP BY pid
  HAVING bool_or(key = hashtextextended('evabus', 0)) AND NOT bool_or(key = hashtextextended($1, 0)))`

const acquire = (
  connection: PgConnection.PgConnection,
  sql: string,
  name: string,
  message: string,
): Effect.Effect<void, EvaError | SqlError> =>
  connection.queryValues(sql, [name]).pipe(
    Effect.flatMap(([row]) => (row?.[0] === true ? Effect.void : Effect.fail(conflict(message)))),
    Effect.retry(RETRIES),
  )

/**
 * Keeps other processes off the database until the scope closes: all of them, or for a cluster's `node`, those that are
 * not in the cluster or have its address or another store format. A process that gets in while the server
 * restarts is stopped by the fence in its first commit.
 */
export const holdDatabase = Effect.fnUntraced(function* (
  config: PgConnection.Config,
  node: string | undefined,
): Effect.fn.Return<void, EvaError | SqlError, Scope.Scope> {
  const held = Deferred.makeUnsafe<void, EvaError | SqlError>()
  const hold = Effect.gen(function* () {
    const connection = yield* PgConnection.make(config)
    yield* connection.query(`SET idle_session_timeout = ${SILENCE_MILLIS}`)
    if (node === undefined) {
      const message = "This database is in use by another evabus. Stop it, or start each with --cluster HOST:PORT."
      yield* acquire(connection, TAKE, "evabus", message)
    } else {
      // A migration would change the tables under a node that is using them.
      const mixed = "The cluster runs an evabus with another store format. Stop every node, then start the new version."
      yield* acquire(connection, SHARE, OWN_FORMAT, mixed)
      const alone = "This database is in use by an evabus that was started without --cluster. Stop it first."
      yield* acquire(connection, SHARE, "evabus", alone)
      yield* acquire(connection, IS_COMMON, OWN_FORMAT, mixed)
      const duplicate = `The cluster has a node ${node} already. Give each node an address of its own.`
      yield* acquire(connection, TAKE, `evabus ${node}`, duplicate)
    }
    yield* Deferred.succeed(held, undefined)
    return yield* Effect.forever(
      Effect.delay(Effect.timeoutOption(connection.query("SELECT 1"), SILENCE_MILLIS), PING_MILLIS),
    )
  })
  yield* Effect.scoped(hold).pipe(
    Effect.catch((error) => Effect.andThen(Deferred.fail(held, error), Effect.sleep(PING_MILLIS))),
    Effect.forever,
    Effect.forkScoped,
  )
  yield* Deferred.await(held)
})
