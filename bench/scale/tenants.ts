import assert from "node:assert/strict"
import { join } from "node:path"
import { setTimeout as sleep } from "node:timers/promises"
import { createRuntime, defineActor, type Eva } from "evabus"
import { drained } from "../bus/Sink.ts"
import { payloadOf, PUBLISHERS } from "../bus/Workload.ts"
import type { Job, Step } from "../harness/Job.ts"
import { inParallel, until } from "../harness/Measure.ts"
import { megabytes } from "../harness/Memory.ts"

const PROBES = 20
const KEYS = 10_000

const floodOf = ({ quick }: Job): number => (quick ? 10_000 : 1_000_000)

/** One tenant's events each take 10 ms, eight at a time, so nearly all of them wait on disk. */
const openSlow = async (job: Job) => {
  const probe = { started: (): void => {} }
  const slow = defineActor({
    on: "/bench",
    concurrency: 8,
    handle: ({ tenant }) => (tenant === "quiet" ? probe.started() : sleep(10)),
  })
  const eva = await createRuntime({ data: join(job.dir, ".eva"), actors: { slow } })
  /** From the call that publishes another tenant's event until its handler starts. */
  const measure = async (row: string): Promise<void> => {
    const millis: Array<number> = []
    for (let n = 0; n < PROBES; n++) {
      const { promise, resolve } = Promise.withResolvers<void>()
      probe.started = resolve
      const began = performance.now()
      await Promise.all([eva.publish({ topic: "/bench", key: "k", tenant: "quiet" }), promise])
      millis.push(performance.now() - began)
      await sleep(25)
    }
    const { backlog } = (await eva.status()).subscriptions[0]!
    assert.ok(backlog > floodOf(job) / 2, `Only ${backlog} events are waiting.`)
    job.record("slowestStartMillis", Math.max(...millis), row)
    job.record("peakRssMegabytes", megabytes(process.resourceUsage().maxRSS), row)
  }
  return { eva, measure }
}

export const flood: Step = async (job) => {
  const { eva, measure } = await openSlow(job)
  await inParallel(PUBLISHERS, floodOf(job), (n) =>
    eva.publish({ topic: "/bench", payload: payloadOf(n), key: `k${n}`, tenant: "busy" }),
  )
  await measure("behind a flood")
  await eva.close()
}

export const restart: Step = async (job) => {
  const began = performance.now()
  const { eva, measure } = await openSlow(job)
  job.record("readyMillis", performance.now() - began, "after a restart")
  await measure("after a restart")
  await eva.close()
}

/** The same events, on the same number of instances, from this many tenants: first as they come, and then from a backlog. */
const spread =
  (tenants: number): Step =>
  async (job) => {
    const events = job.quick ? 5000 : 200_000
    const seen = { count: 0 }
    const sink = defineActor({ on: "/bench", handle: () => ++seen.count })
    const eva = await createRuntime({ data: join(job.dir, ".eva"), actors: { sink } })
    const publish = (n: number): ReturnType<Eva["publish"]> =>
      eva.publish([
        {
          topic: "/bench",
          payload: payloadOf(n),
          key: `k${n % KEYS}`,
          tenant: tenants ? `t${n % tenants}` : undefined,
        },
      ])
    const time = async (metric: string, total: number, work: () => Promise<unknown>): Promise<void> => {
      const began = performance.now()
      await work()
      await until(() => seen.count >= total)
      await drained(eva)
      job.record(metric, events / ((performance.now() - began) / 1000))
      assert.equal(seen.count, total)
    }
    await time("eventsPerSecond", events, () => inParallel(PUBLISHERS, events, publish))
    await time("backlogEventsPerSecond", 2 * events, async () => {
      await eva.admin.pause("sink")
      await inParallel(PUBLISHERS, events, publish)
      await eva.admin.resume("sink")
    })
    await eva.close()
  }

export const none: Step = spread(0)
export const ten: Step = spread(10)
export const tenThousand: Step = spread(10_000)
