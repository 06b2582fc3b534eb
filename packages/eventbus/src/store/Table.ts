import type { EvaError } from "@evabus/core"
import * as Effect from "effect/Effect"
import type { Database, Value } from "./Database.ts"

const MAX_ROWS_PER_STATEMENT = 256
const MAX_ROWS_IN_EXACT_RUN = 16

/** Runs a statement over many rows, given as one flat list, and gives what it returns. */
export type Bulk<Row> = (
  database: Database["Service"],
  values: ReadonlyArray<Value>,
) => Effect.Effect<ReadonlyArray<Row>, EvaError>

/**
 * A statement that takes any number of rows of `width` values; `sqlFor` gets their `(?,?),(?,?)`. Many rows go in
 * runs whose lengths are powers of two, so that a few prepared statements serve every count.
 */
export const bulk = <Row extends ReadonlyArray<Value> = never>(
  width: number,
  sqlFor: (tuples: string) => string,
): Bulk<Row> => {
  const tuple = `(${Array.from({ length: width }, () => "?").join(",")})`
  const statements: Array<string> = []
  const runs = Effect.fnUntraced(function* (database: Database["Service"], values: ReadonlyArray<Value>) {
    const returned: Array<Row> = []
    for (let offset = 0; offset < values.length;) {
      const left = Math.min((values.length - offset) / width, MAX_ROWS_PER_STATEMENT)
      const count = left <= MAX_ROWS_IN_EXACT_RUN ? left : 1 << (31 - Math.clz32(left))
      const sql = (statements[count] ??= sqlFor(Array.from({ length: count }, () => tuple).join(",")))
      returned.push(...(yield* database.rows<Row>(sql, values.slice(offset, (offset += width * count)))))
    }
    return returned
  })
  return (database, values) => (values.length === 0 ? nothing : runs(database, values))
}

const nothing = Effect.succeed([])

type Values = ReadonlyArray<Value>
type ColumnNames<Columns extends Values> = { readonly [Index in keyof Columns]: string }

/** A change to one row, as data. Of several to the same row in one commit, the last counts. */
export interface RowWrite {
  readonly table: TableWriter
  /** Tells this row from the table's others. */
  readonly id: string
  readonly key: Values
  /** Absent for a deletion. */
  readonly values: Values | undefined
}

export interface TableWriter {
  apply(database: Database["Service"], writes: Iterable<RowWrite>): Effect.Effect<void, EvaError>
}

export interface Table<Key extends Values, Row extends Values> extends TableWriter {
  put(key: Key, values: Row): RowWrite
  remove(key: Key): RowWrite
  /** Removes the rows whose keys start with `prefix`, including any that the same commit puts. */
  removeAll(prefix: Values): RowWrite
}

/** How a package writes to a table that it owns. It reads with plain SQL. */
export const table = <Key extends Values, Row extends Values>(
  name: string,
  keyColumns: ColumnNames<Key>,
  valueColumns: ColumnNames<Row>,
): Table<Key, Row> => {
  const keys = keyColumns.join(", ")
  const updates = valueColumns.map((column) => `${column} = excluded.${column}`).join(", ")
  const upsert = bulk(
    keyColumns.length + valueColumns.length,
    (tuples) =>
      `INSERT INTO ${name} (${keys}, ${valueColumns.join(", ")}) VALUES ${tuples}
       ON CONFLICT (${keys}) DO UPDATE SET ${updates}`,
  )
  // By the length of the key. Without the inner SELECT, SQLite scans the table instead of using its key.
  const removals = keyColumns.map((_, index) => {
    const columns = keyColumns.slice(0, index + 1).join(", ")
    return bulk(
      index + 1,
      (tuples) => `DELETE FROM ${name} WHERE (${columns}) IN (SELECT * FROM (VALUES ${tuples}) AS doomed)`,
    )
  })
  const write = (key: Values, values: Row | undefined): RowWrite => ({
    table: self,
    id: keyColumns.length === 1 ? String(key[0]) : JSON.stringify(key),
    key,
    values,
  })
  const self: Table<Key, Row> = {
    put: write,
    remove: (key) => write(key, undefined),
    removeAll: (prefix) => write(prefix, undefined),
    apply: Effect.fnUntraced(function* (database, writes) {
      const kept: Array<Value> = []
      const removed = keyColumns.map((): Array<Value> => [])
      for (const { key, values } of writes) {
        if (values) kept.push(...key, ...values)
        else removed[key.length - 1]!.push(...key)
      }
      yield* upsert(database, kept)
      for (const [index, values] of removed.entries()) if (values.length > 0) yield* removals[index]!(database, values)
    }),
  }
  return self
}

/** A write that is not data: `work` runs inside its commit, with no other writer at work, and again at each try. */
export const inCommit = (work: Effect.Effect<void, EvaError>): RowWrite => ({
  table: { apply: () => work },
  id: "",
  key: [],
  values: undefined,
})
