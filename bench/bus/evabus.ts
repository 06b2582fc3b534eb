import assert from "node:assert/strict"
import { randomUUID } from "node:crypto"
import { join } from "node:path"
import { createRuntime, type Eva } from "evabus"
import { createProject, serve } from "../harness/Daemon.ts"
import type { Job, Step } from "../harness/Job.ts"
import { until } from "../harness/Measure.ts"
import keyed, { seen } from "../projects/keyed/actors/sink.ts"
import plain from "../projects/plain/actors/sink.ts"
import { assertStates, drained, topicOf } from "./Sink.ts"
import { keyOf, measure, payloadOf, type Sizes, type Tally } from "./Workload.ts"

const SETTLE_TIMEOUT_MILLIS = 120_000

export const stateless = (job: Job, eva: Eva, sizes?: Sizes): Promise<number> =>
  measure(
    job,
    {
      timesDelivery: "listen" in eva,
      publish: (n) => eva.publish({ topic: topicOf(n), payload: payloadOf(n) }),
      async settle() {
        // It queues behind the events, and is answered once its commit, and so theirs, is synced.
        const response = await eva.invoke({
          target: { agent: "sink" },
          input: "tally",
          timeoutMs: SETTLE_TIMEOUT_MILLIS,
        })
        assert.ok(response.status === "completed", JSON.stringify(response))
        await drained(eva)
        // The workload compares it with the tally that it expects.
        return response.output as Tally
      },
    },
    sizes,
  )

export const embedded: Step = async (job) => {
  const eva = await createRuntime({ data: join(job.dir, ".eva"), actors: { sink: plain } })
  await stateless(job, eva)
  await eva.close()
}

export const daemon: Step = async (job) => {
  const dir = join(job.dir, "project")
  createProject(job, "plain", dir)
  await using served = await serve(job, dir)
  await stateless(job, served.client)
}

export const keyedWithIds = async (job: Job, eva: Eva, sizes?: Sizes): Promise<void> => {
  const published = await measure(
    job,
    {
      publish: (n) => eva.publish({ topic: topicOf(n), payload: payloadOf(n), key: keyOf(n), id: randomUUID() }),
      async settle(events) {
        await until(() => seen.count >= events)
        await drained(eva)
        return seen
      },
    },
    sizes,
  )
  await assertStates(eva, published)
}

export const withStateAndIds: Step = async (job) => {
  const eva = await createRuntime({ data: join(job.dir, ".eva"), actors: { sink: keyed } })
  await keyedWithIds(job, eva)
  await eva.close()
}
