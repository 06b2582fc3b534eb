import { EvaError } from "@evabus/core"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import * as Schedule from "effect/Schedule"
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

/** SQLite's ERROR, TOOBIG, CONSTRAINT, MISMATCH and RANGE, and PostgreSQL's classes for bad data, constraints, bad SQL and limits. */
const REJECTION_CODES = /^(?:1|18|19|20|25|(?:22|23|42|54)\w{3})$/u
/** PostgreSQL's insufficient_privilege, which the operator can mend while the runtime waits. */
const NO_PRIVILEGE = "42501"

/** Whether the store works, and has refused a statement for what it says or writes. */
export const isRejection = (error: EvaError | undefined): boolean => error?.context?.["rejected"] === true

const codeOf = (driver: unknown): unknown => {
  // The low byte of one of SQLite's extended codes is its primary code.
  if (Predicate.hasProperty(driver, "errcode")) return Number(driver.errcode) & 0xff
  return Predicate.hasProperty(driver, "code") ? driver.code : undefined
}

/** Every driver error but damage is worth another try: a full disk gets room, and a server comes back. */
export const driverError = (driver: unknown): EvaError => {
  const detail = String(Predicate.hasProperty(driver, "message") ? driver.message : driver)
  const code = codeOf(driver)
  if (DAMAGE_CODES.includes(code)) return damageError(detail)
  const rejected = REJECTION_CODES.test(String(code)) && code !== NO_PRIVILEGE
  const message = `The store failed: ${detail}.`
  return new EvaError({ kind: "unavailable", message, ...(rejected && { context: { rejected } }) })
}

export const storageError = (error: SqlError): EvaError =>
  driverError(Predicate.hasProperty(error.reason.cause, "message") ? error.reason.cause : error)

/** A transaction fails with `error` if a write of it returns fewer than `least` rows. */
export interface Expected {
  readonly least: number
  readonly error: EvaError
}

/**
 * The storage port. A retryable error means "try again"; any other stops the runtime. A transaction that succeeds
 * is on disk, and no other fiber sees it before then. Transactions do not nest. A write's error may come as
 * late as the end of its transaction.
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
    /** Where a transaction's writes are sent together: adds one whose rows are counted there, to save a round trip. */
    readonly expectRows?: (
      expected: Expected,
      sql: string,
      parameters: ReadonlyArray<Value>,
    ) => Effect.Effect<unknown, EvaError>
    /** Where the store is a file: copies it into the empty file at `path`, while commits go on, and checks every page. */
    readonly copyTo?: (path: string) => Effect.Effect<void, EvaError>
    /** Where the store is a file: writes it anew while commits wait, and gives its new size. */
    readonly compact?: Effect.Effect<number, EvaError>
    /** Where the store is a file: overwrites every copy of the rows that were deleted so far, while commits go on. Gives its size. */
    readonly scrub?: Effect.Effect<number, EvaError>
    /** Where the store is a file: gives up the room that it keeps aside, so that rows can be deleted on a full disk. */
    readonly freeReserve?: Effect.Effect<void>
  }
>()("evabus/Database") {}

/** Runs a write with RETURNING, for a transaction that must not commit unless the write finds its rows. */
export const expectRows = (
  database: Database["Service"],
  expected: Expected,
  sql: string,
  parameters: ReadonlyArray<Value>,
): Effect.Effect<unknown, EvaError> =>
  database.expectRows?.(expected, sql, parameters) ??
  Effect.flatMap(database.rows(sql, parameters), ({ length }) =>
    length < expected.least ? expected.error : Effect.void,
  )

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
