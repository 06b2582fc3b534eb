import { EvaError } from "@evabus/core"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Predicate from "effect/Predicate"
import * as Schedule from "effect/Schedule"
import * as SqlClient from "effect/sql/SqlClient"
import type { SqlError } from "effect/sql/SqlError"

export type Value = string | number | null

/** The error for stored bytes that are not what was written. No later try can succeed. */
export const damageError = (detail: string): EvaError =>
  new EvaError({
    kind: "unavailable",
    message: `The store is damaged: ${detail}. Nothing more is written to it. Keep a copy, and restore a backup.`,
    retryable: false,
    context: { damaged: true },
  })

export const isDamage = (error: EvaError): boolean => error.context?.["damaged"] === true

/** SQLite's CORRUPT and NOTADB, and PostgreSQL's data_corrupted and index_corrupted. */
const DAMAGE_CODES: ReadonlyArray<unknown> = [11, 26, "XX001", "XX002"]

const codeOf = (driver: unknown): unknown => {
  // The low byte of one of SQLite's extended codes is its primary code.
  if (Predicate.hasProperty(driver, "errcode")) return Number(driver.errcode) & 0xff
  return Predicate.hasProperty(driver, "code") ? driver.code : undefined
}

/** Every driver error but damage is worth another try: a full disk gets room, and a server comes back. */
export const storageError = (error: SqlError): EvaError => {
  const driver = error.reason.cause
  const detail = Predicate.hasProperty(driver, "message") ? String(driver.message) : error.message
  if (DAMAGE_CODES.includes(codeOf(driver))) return damageError(detail)
  return new EvaError({ kind: "unavailable", message: `The store failed: ${detail}.` })
}

// A commit is a few short statements. Building each as a Statement, and the spans and savepoints of `withTransaction`,
// would cost more than running them, so a transaction uses its connection directly.
const onSqlite = (client: SqlClient.SqlClient): Database["Service"] => {
  const rows = <Row>(sql: string, parameters: ReadonlyArray<Value> = []): Effect.Effect<Array<Row>, EvaError> =>
    Effect.withFiber((fiber) => {
      const connection = Context.getOrUndefined(fiber.context, client.transactionService)?.[0]
      const found = connection?.executeValues(sql, parameters) ?? client.unsafe(sql, parameters).values
      // SQL has no static types: the statement and `Row` stand side by side at each call.
      return Effect.mapError(found, storageError) as Effect.Effect<Array<Row>, EvaError>
    })
  // After some errors SQLite has rolled back by itself, and refuses to do it again.
  const rollBack = Effect.ignore(rows("ROLLBACK"))
  const transaction = <A>(work: Effect.Effect<A, EvaError>): Effect.Effect<A, EvaError> =>
    Effect.flatMap(Effect.mapError(client.reserve, storageError), (connection) =>
      rows("BEGIN IMMEDIATE").pipe(
        Effect.andThen(work),
        Effect.tap(rows("COMMIT")),
        Effect.onError(() => rollBack),
        Effect.provideService(client.transactionService, [connection, 0]),
      ),
    ).pipe(Effect.scoped)
  return { dialect: "sqlite", rows, transaction }
}

/**
 * The storage port. A retryable error means "try again"; any other stops the runtime. A transaction that succeeds
 * is on disk, and no other fiber sees it before then. Transactions do not nest.
 */
export class Database extends Context.Service<
  Database,
  {
    /** SQL is written for SQLite, and an adapter translates what it can. A PostgreSQL store may have other writers. */
    readonly dialect: "sqlite" | "postgres"
    /** Runs one statement with `?` parameters. `Row` is the type of the selected columns, and is not checked. */
    rows<Row extends ReadonlyArray<Value>>(
      sql: string,
      parameters?: ReadonlyArray<Value>,
    ): Effect.Effect<ReadonlyArray<Row>, EvaError>
    transaction<A>(work: Effect.Effect<A, EvaError>): Effect.Effect<A, EvaError>
    /** Where the store is a file: copies it into the empty file at `path`, while commits go on, and checks every page. */
    readonly copyTo?: (path: string) => Effect.Effect<void, EvaError>
    /** Where the store is a file: writes it anew while commits wait, and gives its new size. */
    readonly compact?: Effect.Effect<number, EvaError>
    /** Where the store is a file: overwrites every copy of the rows that were deleted so far, while commits go on. Gives its size. */
    readonly scrub?: Effect.Effect<number, EvaError>
    /** Where the store is a file: gives up the room that it keeps aside, so that rows can be deleted on a full disk. */
    readonly freeReserve?: Effect.Effect<void>
  }
>()("evabus/Database") {
  static readonly layer: Layer.Layer<Database, never, SqlClient.SqlClient> = Layer.effect(
    Database,
    Effect.map(Effect.service(SqlClient.SqlClient), onSqlite),
  )
}

/** Set for statements whose time grows with the store, so that an adapter does not time them out. */
export const IsLengthy: Context.Reference<boolean> = Context.Reference("evabus/IsLengthy", {
  defaultValue: () => false,
})

/** `database`, which also calls `report` when a read or a copy finds damage. */
export const reportingDamage = (
  database: Database["Service"],
  report: (error: EvaError) => void,
): Database["Service"] => {
  const { copyTo, compact, scrub } = database
  const notice = (error: EvaError): EvaError => {
    if (isDamage(error)) report(error)
    return error
  }
  return {
    ...database,
    rows: (sql, parameters) => Effect.mapError(database.rows(sql, parameters), notice),
    ...(copyTo && { copyTo: (path) => Effect.mapError(copyTo(path), notice) }),
    ...(compact && { compact: Effect.mapError(compact, notice) }),
    ...(scrub && { scrub: Effect.mapError(scrub, notice) }),
  }
}

export const STORAGE_RETRY_MILLIS = 100

/** Repeats a read until the store answers. For background work, where no caller could take the error. */
export const retryStorage = <A>(read: Effect.Effect<A, EvaError>): Effect.Effect<A, EvaError> =>
  Effect.retry(read, { while: (error) => error.retryable, schedule: Schedule.spaced(STORAGE_RETRY_MILLIS) })
