import assert from "node:assert/strict"
import { cpSync } from "node:fs"
import { join } from "node:path"
import { createRuntime } from "evabus"
import { assertStates, drained, topicOf } from "../bus/Sink.ts"
import { keyOf, payloadOf, PUBLISHERS, tallyOf } from "../bus/Workload.ts"
import { createProject, serve } from "../harness/Daemon.ts"
import type { Job, Step } from "../harness/Job.ts"
import { inParallel, until } from "../harness/Measure.ts"
import { megabytes, rssMegabytes } from "../harness/Memory.ts"
import sink, { seen } from "../projects/keyed/actors/sink.ts"
import { compareStartUp } from "./StartUp.ts"

const FULL_EVENTS = 1_000_000
const QUICK_EVENTS = 2000
const SAMPLE_MILLIS = 100

const storeOf = (job: Job) => {
  const events = job.quick ? QUICK_EVENTS : FULL_EVENTS
  const dir = join(job.dir, "filled")
  return { events, dir, data: join(dir, ".eva"), row: `${events.toLocaleString("en-US")} events` }
}

export const fill: Step = async (job) => {
  const { events, dir, data } = storeOf(job)
  createProject(job, "keyed", dir)
  const eva = await createRuntime({ data })
  await inParallel(PUBLISHERS, events, (n) => eva.publish({ topic: topicOf(n), payload: payloadOf(n), key: keyOf(n) }))
  await eva.close()
}

/** Drains a copy of the store, so that `drain` finds the backlog too. */
export const drainServed: Step = async (job) => {
  const { events, data, row } = storeOf(job)
  const dir = join(job.dir, "served")
  createProject(job, "keyed", dir)
  cpSync(data, join(dir, ".eva"), { recursive: true })
  const startedAt = performance.now()
  await using daemon = await serve(job, dir)
  let peak = 0
  const sampler = setInterval(() => (peak = Math.max(peak, rssMegabytes(daemon.pid))), SAMPLE_MILLIS)
  await drained(daemon.client)
  clearInterval(sampler)
  job.record("servedSeconds", (performance.now() - startedAt) / 1000, row)
  job.record("servedRssMegabytes", Math.max(peak, rssMegabytes(daemon.pid)), row)
  await assertStates(daemon.client, events)
}

export const drain: Step = async (job) => {
  const { events, data, row } = storeOf(job)
  const startedAt = performance.now()
  const eva = await createRuntime({ data, actors: { sink } })
  await until(() => seen.count >= events)
  await drained(eva)
  job.record("drainSeconds", (performance.now() - startedAt) / 1000, row)
  job.record("peakRssMegabytes", megabytes(process.resourceUsage().maxRSS), row)
  await assertStates(eva, events)
  await eva.close()
  assert.deepEqual(seen, tallyOf(events))
}

export const start: Step = (job) => compareStartUp(job, "keyed", storeOf(job))
