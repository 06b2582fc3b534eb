import { type BulkAction, decodeJson, type EvaError } from "@evabus/core"
import { type Database, inCommit, type TableWriter, type Value, type Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"

// The table `bulk_actions`. A row says what to do and how much is done. What is left to do follows from the work itself.

/** How many ended actions are kept. */
const KEPT = 100

export interface StoredBulkAction extends BulkAction {
  /** A dead letter's serial, or for runs a `seq`. Nothing past it is touched. */
  readonly asOf: number
}

const progress: TableWriter = {
  apply: Effect.fnUntraced(function* (database, writes) {
    for (const [id, done] of Map.groupBy(writes, ({ key }) => key[0]!))
      yield* database.rows("UPDATE bulk_actions SET done = done + ? WHERE id = ?", [done.length, id])
  }),
}

/** The write that counts one dead letter or run as done, for the commit that acts on it. */
export const countDone = (id: string, item: string): Write => ({
  table: progress,
  id: `${id} ${item}`,
  key: [id],
  values: [],
})

export interface BulkRows {
  get(this: void, id: string): Effect.Effect<StoredBulkAction | undefined, EvaError>
  /** Newest first. */
  readonly all: Effect.Effect<Array<StoredBulkAction>, EvaError>
  /** Oldest first. */
  readonly running: Effect.Effect<Array<StoredBulkAction>, EvaError>
  add(this: void, action: StoredBulkAction): Write
  /** It changes only an action that is running, as `noteError` does. */
  end(this: void, id: string, status: "done" | "stopped", time: number): Write
  noteError(this: void, id: string, message: string | null): Write
}

type Row = [
  BulkAction["id"],
  BulkAction["action"],
  string,
  number,
  BulkAction["status"],
  number,
  number,
  number,
  number | null,
  string | null,
]

export const bulkRows = (database: Database["Service"]): BulkRows => {
  const select = (rest: string, values: ReadonlyArray<Value> = []): Effect.Effect<Array<StoredBulkAction>, EvaError> =>
    Effect.map(
      database.rows<Row>(
        `SELECT id, action, criteria, as_of, status, total, done, started, ended, error FROM bulk_actions ${rest}`,
        values,
      ),
      (rows) =>
        rows.map(([id, action, filter, asOf, status, total, done, startedAt, endedAt, error]) => ({
          id,
          action,
          filter: decodeJson(filter),
          asOf,
          status,
          total,
          done,
          startedAt,
          ...(endedAt !== null && { endedAt }),
          ...(error !== null && { error }),
        })),
    )
  const run = (sql: string, values: ReadonlyArray<Value>): Effect.Effect<void, EvaError> =>
    Effect.asVoid(database.rows(sql, values))
  const forgetOld = `DELETE FROM bulk_actions WHERE status <> 'running'
    AND number NOT IN (SELECT number FROM bulk_actions ORDER BY number DESC LIMIT ${KEPT})`

  return {
    get: (id) => Effect.map(select("WHERE id = ?", [id]), ([action]) => action),
    all: select("ORDER BY number DESC"),
    running: select("WHERE status = 'running' ORDER BY number"),
    add: ({ id, action, filter, asOf, total, startedAt }) =>
      inCommit(
        Effect.andThen(
          run(
            `INSERT INTO bulk_actions (id, action, criteria, tenant, as_of, status, total, done, started)
             VALUES (?, ?, ?, ?, ?, 'running', ?, 0, ?)`,
            [id, action, JSON.stringify(filter), filter.tenant ?? "", asOf, total, startedAt],
          ),
          run(forgetOld, []),
        ),
      ),
    end: (id, status, time) =>
      inCommit(
        run("UPDATE bulk_actions SET status = ?, ended = ?, error = NULL WHERE id = ? AND status = 'running'", [
          status,
          time,
          id,
        ]),
      ),
    noteError: (id, message) =>
      inCommit(run("UPDATE bulk_actions SET error = ? WHERE id = ? AND status = 'running'", [message, id])),
  }
}
