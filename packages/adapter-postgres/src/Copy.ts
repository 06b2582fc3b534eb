import { conflict, EvaError } from "@evabus/core"
import { bulk, type Database, emptyJournal, streamIndex, type Value } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { isDeepStrictEqual } from "node:util"

const PAGE_ROWS = 256

type Store = Database["Service"]
type Row = ReadonlyArray<Value>

/** How many of one table's rows have been copied and read back. */
export interface Progress {
  readonly table: string
  readonly rows: number
  readonly of: number
}

// A full-text index belongs to its database, and is built again on first use.
const OWN_TABLES = `SELECT name FROM pragma_table_list
  WHERE type = 'table' AND name NOT LIKE 'sqlite_%' AND name NOT GLOB '_litestream_*'`
const DEFINITIONS = `SELECT type, name, sql FROM sqlite_schema
  WHERE type = 'view' OR type IN ('table', 'index') AND sql IS NOT NULL AND tbl_name IN (${OWN_TABLES})
  ORDER BY type != 'table', name`

const countRows = (store: Store, table: string): Effect.Effect<number, EvaError> =>
  Effect.map(store.rows<[number]>(`SELECT count(*) FROM ${table}`), ([row]) => row![0])

const copyTable = Effect.fnUntraced(function* (
  from: Store,
  to: Store,
  table: string,
  report: (progress: Progress) => void,
): Effect.fn.Return<Progress, EvaError> {
  const layout = yield* from.rows<[string, number]>("SELECT name, pk FROM pragma_table_info(?) ORDER BY pk = 0, pk", [
    table,
  ])
  const columns = layout.map(([name]) => name)
  // A table without a key has only one row.
  const key = columns.slice(0, layout.filter(([, place]) => place > 0).length || 1)
  const insert = bulk(columns.length, (rows) => `INSERT INTO ${table} (${columns.join()}) VALUES ${rows}`)
  const page = (store: Store, last: Row | undefined): Effect.Effect<ReadonlyArray<Row>, EvaError> => {
    const past = last ? `WHERE (${key.join()}) > (${key.map(() => "?").join()})` : ""
    const sql = `SELECT ${columns.join()} FROM ${table} ${past} ORDER BY ${key.join()} LIMIT ${PAGE_ROWS}`
    return store.rows(sql, last?.slice(0, key.length))
  }
  const differs = new EvaError({ kind: "internal", message: `The copy of ${table} differs. Nothing was moved.` })

  const of = yield* countRows(from, table)
  let last: Row | undefined
  for (let rows = 0; rows < of;) {
    const original = yield* page(from, last)
    yield* insert(to, original.flat())
    if (original.length === 0 || !isDeepStrictEqual(yield* page(to, last), original)) return yield* differs
    last = original.at(-1)
    report({ table, rows: (rows += original.length), of })
  }
  // New rows must be numbered past the copied ones. This does nothing where the key is not a counter.
  const [counter] = yield* to.rows<[string | null]>("SELECT pg_get_serial_sequence(?, ?)", [table, key[0]!])
  if (counter?.[0] && Number(last?.[0]) > 0) yield* to.rows("SELECT setval(?, ?)", [counter[0], last![0]!])
  return { table, rows: of, of }
})

/** Copies every table of a SQLite store into an empty PostgreSQL one, all or nothing, and compares each row. */
export const copyStore = (
  from: Store,
  to: Store,
  report: (progress: Progress) => void,
): Effect.Effect<ReadonlyArray<Progress>, EvaError> =>
  to.transaction(
    Effect.gen(function* () {
      if ((yield* to.rows("SELECT 1 FROM pg_tables WHERE schemaname = 'eva' LIMIT 1")).length > 0) {
        const message =
          "That database has an evabus store already. Use an empty one, or first run: DROP SCHEMA eva CASCADE"
        return yield* conflict(message)
      }
      yield* emptyJournal(from)
      const definitions = yield* from.rows<[type: string, name: string, sql: string]>(DEFINITIONS)
      for (const [, name, sql] of definitions)
        yield* to.rows(name === "events_by_stream" ? streamIndex(to.dialect) : sql)
      const tables = definitions.filter(([type]) => type === "table")
      return yield* Effect.forEach(tables, ([, table]) => copyTable(from, to, table, report))
    }),
  )
