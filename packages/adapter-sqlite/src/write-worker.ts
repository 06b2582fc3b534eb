// The thread that holds the connection that writes, to one store at a time.
import type { Value } from "@evabus/eventbus"
import { backup, DatabaseSync } from "node:sqlite"
import { parentPort } from "node:worker_threads"
import { preparing, type Rows } from "./Prepared.ts"

/** A statement that returns fewer than `least` rows fails. */
type Statement = [sql: string, parameters: ReadonlyArray<Value>, least: number]

/** Statements to run in order, or the path of a copy to make. */
export type Request = ReadonlyArray<Statement> | string

export interface Failure {
  readonly message?: string
  readonly errcode?: number
  /** The index of the statement that returned too few rows. */
  readonly unmet?: number
}

const port = parentPort!
let path = ""
let store: DatabaseSync | undefined
let query: ReturnType<typeof preparing> | undefined

const failure = ({ message, errcode, unmet }: Failure): Failure => ({ message, errcode, unmet })

const run = (statements: ReadonlyArray<Statement>): Rows | Failure => {
  let rows: Rows = []
  try {
    query ??= preparing((store = new DatabaseSync(path)))
    for (const [index, [sql, parameters, least]] of statements.entries()) {
      rows = query(sql, parameters)
      if (rows.length < least) throw Object.assign(new Error("Too few rows"), { unmet: index })
    }
    return rows
  } catch (error) {
    // After some errors SQLite has rolled back by itself.
    if (store?.isTransaction) store.exec("ROLLBACK")
    // SQLite throws only errors.
    return failure(error as Error)
  }
}

// A message gives the next store's path, or is a request, or closes the store with `null`.
port.on("message", (message: string | [id: number, request: Request | null]) => {
  if (typeof message === "string") return void (path = message)
  const [id, request] = message
  const answer = (reply: Rows | Failure): void => port.postMessage([id, reply])
  if (request === null) {
    store?.close()
    store = query = undefined
    answer([])
  } else if (typeof request === "string")
    void backup(store!, request)
      .then((): Rows => [], failure)
      .then(answer)
  else answer(run(request))
})
