import { EvaError, invalid, type SqlResult } from "@evabus/core"
import { execFile } from "node:child_process"
import { watchWal } from "./Snapshot.ts"

const MAX_ROWS = 100_000
const MAX_RESULT_BYTES = 16 * 1024 * 1024
const WATCH_MILLIS = 100

// A process and not a thread, since nothing else can stop SQLite in the middle of a statement. It ends itself at the
// time limit, so that it also ends if its parent is killed.
const READER = `
  const { DatabaseSync } = require("node:sqlite")
  const { Worker } = require("node:worker_threads")
  const { path, views, query, millis } = JSON.parse(require("node:fs").readFileSync(0, "utf8"))
  new Worker("setTimeout(() => process.kill(process.pid, 'SIGKILL'), " + millis + ")", { eval: true }).unref()
  const plain = (cell) =>
    typeof cell === "bigint" ? (Number.isSafeInteger(Number(cell)) ? Number(cell) : String(cell))
    : cell instanceof Uint8Array ? Buffer.from(cell).toString("hex") : cell
  const answer = () => {
    const store = new DatabaseSync(path, { readOnly: true, timeout: millis })
    store.function("base36", { deterministic: true }, (number) => number.toString(36))
    for (const [name, sql] of Object.entries(views)) store.exec("CREATE TEMP VIEW " + name + " AS " + sql)
    // Only a SELECT can be a view. A read-only connection would still run VACUUM INTO, which writes a file.
    const text = "CREATE TEMP VIEW query_result AS " + query
    const view = store.prepare(text)
    if (/[^\\s;]/.test(text.slice(view.sourceSQL.length).replace(/--.*/g, ""))) throw new Error("it has a second statement")
    view.run()
    const select = store.prepare("SELECT * FROM query_result")
    select.setReturnArrays(true)
    select.setReadBigInts(true)
    const rows = []
    let bytes = 0
    for (const row of select.iterate()) {
      const cells = row.map(plain)
      bytes += Buffer.byteLength(JSON.stringify(cells)) + 1
      if (rows.push(cells) > ${MAX_ROWS} || bytes > ${MAX_RESULT_BYTES})
        return { error: "The result has more than ${MAX_ROWS} rows or ${MAX_RESULT_BYTES / 1024 ** 2} MiB. Add a LIMIT." }
    }
    return { columns: select.columns().map(({ name }) => name), rows }
  }
  let result
  try { result = answer() } catch (error) { result = { error: "The query must be one valid SELECT: " + error.message + "." } }
  process.stdout.write(JSON.stringify(result))`

export interface Query {
  /** The store's file. */
  readonly path: string
  /** Each view's SELECT, by its name. A view hides a table of the same name. They may call `base36(number)`. */
  readonly views: Readonly<Record<string, string>>
  readonly query: string
  readonly millis: number
}

/** Runs one SELECT on one snapshot of a store, while commits go on. */
export const runQuery = (request: Query, signal: AbortSignal, maxWalBytes?: number): Promise<SqlResult> =>
  new Promise((resolve, reject) => {
    // The parent's NODE_OPTIONS and secrets are of no use to it.
    const env = { SQLITE_TMPDIR: process.env["SQLITE_TMPDIR"], TMPDIR: process.env["TMPDIR"] }
    const options = { env, signal, maxBuffer: 2 * MAX_RESULT_BYTES }
    const reader = execFile(process.execPath, ["--no-warnings", "--eval", READER], options, (failure, output) => {
      clearInterval(watch)
      if (failure?.signal === "SIGKILL") {
        const message = `The query was stopped at its limit of ${request.millis} ms.`
        return reject(new EvaError({ kind: "timeout", message, retryable: false }))
      }
      if (failure)
        return reject(new EvaError({ kind: "internal", message: "The query's process failed.", cause: failure }))
      const result: SqlResult | { readonly error: string } = JSON.parse(output)
      return "error" in result ? reject(invalid(result.error)) : resolve(result)
    })
    const mustGiveUp = watchWal(request.path, maxWalBytes)
    const watch = setInterval(() => {
      if (!mustGiveUp()) return
      const message = "The query was stopped, since the WAL grew too large while it ran. Narrow it, or query a backup."
      reject(new EvaError({ kind: "resource_exhausted", message }))
      reader.kill("SIGKILL")
    }, WATCH_MILLIS)
    // If it ends before it has read this, the callback says why.
    reader.stdin?.on("error", () => {}).end(JSON.stringify(request))
  })
