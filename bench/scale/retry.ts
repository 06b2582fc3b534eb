import assert from "node:assert/strict"
import { join } from "node:path"
import { setTimeout as sleep } from "node:timers/promises"
import { createRuntime } from "evabus"
import { drained } from "../bus/Sink.ts"
import { createProject, serve } from "../harness/Daemon.ts"
import type { Job, Step } from "../harness/Job.ts"
import { inParallel, median, millisOf, until } from "../harness/Measure.ts"
import { ordersActor } from "../projects/flaky/actors/sink.ts"

const KEYS = 1000
const PUBLISHERS = 8
const POLL_MILLIS = 100

const lettersOf = (job: Job): number => (job.quick ? 2000 : 100_000)

export const fill: Step = async (job) => {
  const dir = join(job.dir, "filled")
  createProject(job, "flaky", dir)
  await using eva = await createRuntime({
    data: join(dir, ".eva"),
    actors: { sink: ordersActor(true) },
    logLevel: "none",
  })
  for (let payload = 0; payload < lettersOf(job) / KEYS; payload++)
    await eva.publish(Array.from({ length: KEYS }, (_, key) => ({ topic: "/orders", key: String(key), payload })))
  await until(async () => (await eva.status()).subscriptions[0]!.backlog === 0)
}

export const retry: Step = async (job) => {
  await using daemon = await serve(job, join(job.dir, "filled"))
  const { client } = daemon
  const letters = lettersOf(job)

  /** Times every publish for as long as `work` takes. */
  const publishDuring = async (row: string | undefined, work: () => Promise<unknown>): Promise<void> => {
    const times: Array<number> = []
    let isOver = false
    const publishing = inParallel(PUBLISHERS, PUBLISHERS, async () => {
      do times.push(await millisOf(() => client.publish({ topic: "/other" })))
      // oxlint-disable-next-line no-unmodified-loop-condition -- it changes while this awaits
      while (!isOver)
    })
    const millis = await millisOf(work).finally(() => (isOver = true))
    await publishing
    if (row === undefined) return
    times.sort((a, b) => a - b)
    job.record("medianMillis", median(times), row)
    job.record("p99Millis", times[Math.floor(times.length * 0.99)]!, row)
    job.record("slowestMillis", times.at(-1)!, row)
    job.record("seconds", millis / 1000, row)
  }

  const rest = (): Promise<void> => sleep(job.quick ? 100 : 2000)
  await publishDuring(undefined, rest)
  await publishDuring("nothing else", rest)
  await publishDuring("grouping", async () => assert.equal((await client.deadLetterGroups()).items[0]?.count, letters))
  await publishDuring(`retrying ${letters.toLocaleString("en-US")}`, async () => {
    const { id } = await client.bulk.start({ action: "retry" })
    while ((await client.bulk.get(id)).status === "running") await sleep(POLL_MILLIS)
    await drained(client)
  })

  assert.equal((await client.deadLetterGroups()).total, 0)
  await inParallel(PUBLISHERS, KEYS, async (key) =>
    assert.deepEqual(await client.state("sink", String(key)), { count: letters / KEYS }),
  )
}
