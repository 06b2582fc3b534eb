import { Worker, type WorkerOptions } from "node:worker_threads"

/**
 * What a worker thread runs: a file, or the text of a whole module. `x-worker.program.ts` exports the file `x-worker.ts`,
 * and the build puts that file's bundled text in its place, because a user's bundler leaves other files behind.
 */
export type WorkerProgram = URL | string

/** The thread gets none of the process's own flags, such as a loader or `--inspect`. It shares Node's compile cache. */
export const startWorker = (program: WorkerProgram, options: WorkerOptions): Worker =>
  new Worker(program, {
    ...options,
    ...(typeof options.env === "object" && {
      env: { NODE_COMPILE_CACHE: process.env["NODE_COMPILE_CACHE"] ?? "", ...options.env },
    }),
    ...(typeof program === "string" ? { eval: true, execArgv: ["--input-type=module"] } : { execArgv: [] }),
  })
