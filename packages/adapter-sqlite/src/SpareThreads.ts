// Starting a thread is three quarters of opening a store, and a suite of tests opens one store after another.
import { clearTimeout, setTimeout } from "node:timers"
import type { Worker } from "node:worker_threads"
import { program } from "./write-worker.program.ts"
import { startSqliteWorker } from "./SqliteWorker.ts"

const SPARE_MILLIS = 5000

const spares = new Map<Worker, NodeJS.Timeout>()

/** A write thread that has no store open. */
export const takeThread = (): Worker => {
  for (const [worker, timer] of spares) {
    spares.delete(worker)
    clearTimeout(timer)
    // One that has exited would never answer.
    if (worker.threadId !== -1) return worker
  }
  return startSqliteWorker(program)
}

/** Keeps a thread that has closed its store, in case another is opened soon. It does not keep the process alive. */
export const keepThread = (worker: Worker): void => {
  worker.unref()
  const end = (): void => {
    if (spares.delete(worker)) void worker.terminate()
  }
  spares.set(worker, setTimeout(end, SPARE_MILLIS).unref())
}
