import type { Value } from "@evabus/eventbus"
import type { DatabaseSync } from "node:sqlite"

export type Rows = Array<Array<Value>>

const MAX_REMEMBERED = 1000

/** `make`, which remembers its latest results. */
export const bySql = <A>(make: (sql: string) => A): ((sql: string) => A) => {
  const known = new Map<string, A>()
  return (sql) => {
    let value = known.get(sql)
    if (value !== undefined) return value
    if (known.size === MAX_REMEMBERED) known.clear()
    known.set(sql, (value = make(sql)))
    return value
  }
}

/** Runs statements on `store`, and prepares each only once. */
export const preparing = (store: DatabaseSync): ((sql: string, parameters: ReadonlyArray<Value>) => Rows) => {
  const prepare = bySql((sql) => {
    const statement = store.prepare(sql)
    statement.setReturnArrays(true)
    return statement
  })
  // Node's types do not know what `setReturnArrays` does to a row.
  return (sql, parameters) => prepare(sql).all(...parameters) as unknown as Rows
}
