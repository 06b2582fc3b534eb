import { parentPort, workerData } from "node:worker_threads"
import { runJob } from "./Job.ts"

parentPort!.postMessage(runJob(workerData))
