import { startWorker, type WorkerProgram } from "@evabus/agent-runtime"
import type { Worker } from "node:worker_threads"

/** Starts a thread without warnings, since Node 22 warns in each thread that `node:sqlite` is experimental. */
export const startSqliteWorker = (program: WorkerProgram, workerData?: string): Worker =>
  startWorker(program, { workerData, env: { ...process.env, NODE_OPTIONS: "--no-warnings" } })
