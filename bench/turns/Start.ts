import assert from "node:assert/strict"
import type { Job } from "../harness/Job.ts"
import { millisOf } from "../harness/Measure.ts"
import { idleRssMegabytes } from "../harness/Memory.ts"
import { answer, question } from "./Script.ts"
import type { Agent } from "./Workload.ts"

export interface Served extends Agent {
  readonly pid: number
  readonly readyMillis: number
}

/** The first turn shows what a server has put off in order to be ready sooner. */
export const measureStart = async (job: Job, start: () => Promise<Served>, row?: string): Promise<void> => {
  const turn = async (agent: Agent) => assert.equal(await (await agent.newSession())(question(1)), answer)
  {
    // This start creates the store and fills the caches.
    await using served = await start()
    await turn(served)
  }
  await using served = await start()
  job.record("readyMillis", served.readyMillis, row)
  job.record("idleRssMegabytes", await idleRssMegabytes(served.pid), row)
  job.record("firstTurnMillis", await millisOf(() => turn(served)), row)
  job.record("usedRssMegabytes", await idleRssMegabytes(served.pid), row)
}
