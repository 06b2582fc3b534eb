// The thread that reads every page of a file, and posts what is wrong with it. `workerData` is the file's path.
import { DatabaseSync } from "node:sqlite"
import { parentPort, workerData } from "node:worker_threads"

const [CORRUPT, NOTADB] = [11, 26]

const check = (): Array<unknown> => {
  try {
    const copy = new DatabaseSync(workerData, { readOnly: true })
    const rows = copy.prepare("PRAGMA integrity_check(5)").all()
    copy.close()
    return rows.map((row) => row["integrity_check"]).filter((line) => line !== "ok")
  } catch (error) {
    // SQLite throws only errors. Any other code says nothing of the file's pages.
    const { errcode = 0, message } = error as Error & { errcode?: number }
    if (![CORRUPT, NOTADB].includes(errcode & 0xff)) throw error
    return [message]
  }
}

parentPort!.postMessage(check())
