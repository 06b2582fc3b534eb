import assert from "node:assert/strict"
import { Queue, Worker } from "bullmq"
import type { Step } from "../harness/Job.ts"
import { until } from "../harness/Measure.ts"
import { startServer } from "../harness/Server.ts"
import { add, measure, type Payload, payloadOf, PUBLISHERS, tallyOf, TOPICS } from "./Workload.ts"

const durable = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]

export const synced: Step = async (job) => {
  await using server = await startServer("redis-server", (port) => [
    "--bind",
    "127.0.0.1",
    "--port",
    port,
    "--dir",
    job.dir,
    ...durable,
  ])
  const connection = { host: "127.0.0.1", port: server.port }
  const queue = new Queue<Payload>("bench", { connection, defaultJobOptions: { removeOnComplete: true } })
  const tally = tallyOf(0)
  const worker = new Worker<Payload>("bench", async ({ data }) => add(tally, data), {
    connection,
    concurrency: PUBLISHERS,
  })
  let completed = 0
  worker.on("completed", () => completed++)

  await measure(job, {
    timesDelivery: true,
    publish: (n) => queue.add(`t${n % TOPICS}`, payloadOf(n)),
    async settle(events) {
      await until(() => completed >= events)
      return tally
    },
  })
  assert.equal(await queue.getJobCountByTypes("waiting", "active", "failed"), 0)
  await worker.close()
  await queue.close()
}
