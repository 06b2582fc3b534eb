import { join } from "node:path"
import { createRuntime, type Eva } from "evabus"
import { createProject, serve } from "../harness/Daemon.ts"
import type { Job, Step } from "../harness/Job.ts"
import { median } from "../harness/Measure.ts"
import counter from "../projects/counter/actors/counter.ts"
import { connectionsTo } from "./Connections.ts"
import { commitsDuring } from "./Wal.ts"
import { Callers, HTTP_STEPS, measureServed } from "./Workload.ts"

const EMBEDDED_CALLERS = 64
const FULL = { warmUpMillis: 1500, timedMillis: 2000, loneCalls: 21 }
const QUICK = { warmUpMillis: 50, timedMillis: 50, loneCalls: 5 }

type Response = Awaited<ReturnType<Eva["invoke"]>>

const target = { agent: "counter" }

const outputOf = (response: Response): unknown => (response.status === "completed" ? response.output : response)

const countOf = (state: unknown): unknown => (state instanceof Object && "count" in state ? state.count : state)

export const daemon: Step = async (job) => {
  const dir = join(job.dir, "project")
  createProject(job, "counter", dir)
  await using served = await serve(job, dir)
  await using http = connectionsTo(served.url, { authorization: `Bearer ${served.token}` })
  await measureServed(job, {
    add: (key) => http.send<Response>(key, "/v1/invoke", { target, key, input: HTTP_STEPS }).then(outputOf),
    read: async (key) => countOf((await http.send<{ state: unknown }>(key, `/v1/state/counter?key=${key}`)).state),
  })
}

const embedded = async (job: Job, steps: number): Promise<void> => {
  const { warmUpMillis, timedMillis, loneCalls } = job.quick ? QUICK : FULL
  const data = join(job.dir, ".eva")
  await using eva = await createRuntime({ data, actors: { counter } })
  const callers = new Callers({
    add: (key) => eva.invoke({ target, key, input: steps }).then(outputOf),
    read: (key) => eva.state("counter", key).then(countOf),
  })
  await callers.runFor(EMBEDDED_CALLERS, warmUpMillis)
  job.record("embeddedCallsPerSecond", await callers.runFor(EMBEDDED_CALLERS, timedMillis))

  const syncs: Array<number> = []
  for (let call = 0; call < loneCalls; call++) {
    // This commits whatever the last call left behind, which the next call does not wait for.
    await eva.status()
    const commits = await commitsDuring(join(data, "eva.db-wal"), () => callers.call("lone"))
    if (commits !== undefined) syncs.push(commits)
  }
  job.record("loneSyncs", median(syncs))
  await callers.assertStates()
}

export const noStep: Step = (job) => embedded(job, 0)

export const threeSteps: Step = (job) => embedded(job, 3)

export const tenSteps: Step = (job) => embedded(job, 10)
