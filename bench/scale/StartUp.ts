import { join } from "node:path"
import { createProject, serve } from "../harness/Daemon.ts"
import type { Job } from "../harness/Job.ts"
import { idleRssMegabytes } from "../harness/Memory.ts"

const STARTS = 5

/** Starts `eva serve` by turns on the filled `dir` and on an empty store of the same project. */
export const compareStartUp = async (
  job: Job,
  project: string,
  filled: { row: string; dir: string },
): Promise<void> => {
  const empty = { row: "empty store", dir: join(job.dir, "empty") }
  createProject(job, project, empty.dir)
  // The first start creates the empty store and fills the caches, so it does not count.
  for (let start = 0; start <= (job.quick ? 1 : STARTS); start++) {
    for (const { row, dir } of [empty, filled]) {
      await using daemon = await serve(job, dir)
      if (start === 0) continue
      job.record("readyMillis", daemon.readyMillis, row)
      job.record("idleRssMegabytes", await idleRssMegabytes(daemon.pid), row)
    }
  }
}
