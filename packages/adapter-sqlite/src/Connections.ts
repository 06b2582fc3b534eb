// Reads run on this thread, and see the last synced commit. A transaction's writes are kept until it ends, or until it
// needs an answer that depends on them, so an ordinary commit is one message to the write thread.
import type { EvaError } from "@evabus/core"
import type { Database } from "@evabus/eventbus"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import * as Semaphore from "effect/Semaphore"
import { bySql, type Rows } from "./Prepared.ts"
import { type Query, typed } from "./LocalConnection.ts"
import type { Statement, WriteThread } from "./WriteThread.ts"

/** Runs a statement, and gives the first number of its result. */
export type Run = (sql: string) => Effect.Effect<number, EvaError>

/** Does `work` with the write connection to itself, so that no commit comes between its statements. */
export type Reserve = <A>(work: (run: Run) => Effect.Effect<A, EvaError>) => Effect.Effect<A, EvaError>

interface Transaction {
  unsent: Array<Statement>
  /** Whether the write thread has begun it. */
  isSent: boolean
}

const Current = Context.Reference<Transaction | undefined>("evabus/Transaction", { defaultValue: () => undefined })

/** Any statement that is in doubt is `answered`, which is right for all of them and only slower. */
const kindOf = bySql((sql): "read" | "write" | "answered" => {
  if (/^\s*(?:SELECT|WITH)\b/u.test(sql) && !/\b(?:INSERT|UPDATE|DELETE|total_changes)\b/u.test(sql)) return "read"
  const isWrite = /^\s*(?:INSERT|UPDATE|DELETE|CREATE|ALTER|DROP)\b/u.test(sql)
  return isWrite && !/\bRETURNING\b/iu.test(sql) ? "write" : "answered"
})

const plain = (sql: string): Statement => ({ sql, parameters: [] })
const [BEGIN, COMMIT, ROLLBACK] = [plain("BEGIN IMMEDIATE"), plain("COMMIT"), plain("ROLLBACK")]
const nothing: Effect.Effect<Rows> = Effect.succeed([])

/** The store, as one connection that reads and one that writes. */
export const joinConnections = (read: Query, thread: WriteThread): [Database["Service"], Reserve] => {
  const turn = Semaphore.makeUnsafe(1)
  let running: Transaction | undefined
  /** While the write thread has a commit: the store's version before it, and what opens once its caller has been told. */
  let committing: { readonly version: unknown; readonly told: Latch.Latch } | undefined
  const version = Effect.map(
    Effect.suspend(() => read("PRAGMA data_version")),
    ([row]) => row![0],
  )

  // A read can see a commit a moment before this thread hears of it. Its rows then wait, so that none is ahead of memory.
  const readInOrder: Query = (sql, parameters) => {
    const known = committing
    if (!known) return read(sql, parameters)
    const caughtUp = Effect.flatMap(version, (now) => (now === known.version ? Effect.void : known.told.await))
    return Effect.tap(read(sql, parameters), caughtUp)
  }

  const send = (transaction: Transaction, last: Statement): Effect.Effect<Rows, EvaError> => {
    const statements = [...(transaction.isSent ? [] : [BEGIN]), ...transaction.unsent, last]
    transaction.unsent = []
    transaction.isSent = true
    return thread.run(statements)
  }
  const commit = (transaction: Transaction): Effect.Effect<Rows, EvaError> =>
    Effect.flatMap(version, (before) => {
      const { told } = (committing = { version: before, told: Latch.makeUnsafe() })
      return Effect.onExit(send(transaction, COMMIT), () => ((committing = undefined), told.open))
    })
  const hasWritten = ({ isSent, unsent }: Transaction): boolean => isSent || unsent.length > 0

  const execute = (statement: Statement, kind: ReturnType<typeof kindOf>): Effect.Effect<Rows, EvaError> =>
    Effect.withFiber((fiber) => {
      const transaction = running && fiber.getRef(Current) === running ? running : undefined
      if (kind === "read" && !(transaction && hasWritten(transaction)))
        return readInOrder(statement.sql, statement.parameters)
      if (!transaction) return turn.withPermit(thread.run([statement]))
      if (kind !== "write") return send(transaction, statement)
      transaction.unsent.push(statement)
      return nothing
    })

  const transaction = <A>(work: Effect.Effect<A, EvaError>): Effect.Effect<A, EvaError> =>
    turn.withPermit(
      Effect.suspend(() => {
        const own: Transaction = (running = { unsent: [], isSent: false })
        return Effect.provideService(work, Current, own).pipe(
          Effect.tap(() => (hasWritten(own) ? commit(own) : nothing)),
          Effect.onExit((exit) => {
            running = undefined
            // A statement that failed has rolled it back already, and SQLite refuses to do that again.
            return exit._tag === "Failure" && own.isSent ? Effect.ignore(thread.run([ROLLBACK])) : Effect.void
          }),
        )
      }),
    )

  const run: Run = (sql) => Effect.map(thread.run([plain(sql)]), ([row]) => Number(row?.[0] ?? 0))
  return [
    {
      dialect: "sqlite",
      rows: typed((sql, parameters = []) => execute({ sql, parameters }, kindOf(sql))),
      expectRows: (expected, sql, parameters) => execute({ sql, parameters, expected }, "write"),
      transaction,
    },
    (work) => turn.withPermit(Effect.suspend(() => work(run))),
  ]
}
