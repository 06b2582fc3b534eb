import assert from "node:assert/strict"
import { randomUUID } from "node:crypto"
import { AckPolicy, jetstream, jetstreamManager, StorageType } from "@nats-io/jetstream"
import { connect } from "@nats-io/transport-node"
import type { Job, Step } from "../harness/Job.ts"
import { until } from "../harness/Measure.ts"
import { startServer } from "../harness/Server.ts"
import { add, measure, type Payload, payloadOf, tallyOf, TOPICS } from "./Workload.ts"

const PREFETCH_MESSAGES = 2000

const run = async (job: Job, options: () => { msgID: string } | undefined): Promise<void> => {
  await using server = await startServer("nats-server", (port) => [
    "-js",
    "-a",
    "127.0.0.1",
    "-p",
    port,
    "-sd",
    job.dir,
  ])
  const connection = await connect({ servers: `127.0.0.1:${server.port}`, noAsyncTraces: true })
  const manager = await jetstreamManager(connection)
  await manager.streams.add({ name: "bench", subjects: ["bench.>"], storage: StorageType.File })
  await manager.consumers.add("bench", { durable_name: "sink", ack_policy: AckPolicy.Explicit, max_ack_pending: -1 })

  const client = jetstream(connection)
  const consumer = await client.consumers.get("bench", "sink")
  const tally = tallyOf(0)
  const messages = await consumer.consume({
    max_messages: PREFETCH_MESSAGES,
    callback: (message) => {
      add(tally, message.json<Payload>())
      message.ack()
    },
  })

  const published = await measure(job, {
    timesDelivery: true,
    publish: (n) => client.publish(`bench.t${n % TOPICS}`, JSON.stringify(payloadOf(n)), options()),
    async settle(events) {
      await until(() => tally.count >= events)
      await until(async () => (await consumer.info()).num_ack_pending === 0)
      return tally
    },
  })
  assert.equal((await manager.streams.info("bench")).state.messages, published)
  await messages.close()
  await connection.close()
}

export const plain: Step = (job) => run(job, () => undefined)

export const withIds: Step = (job) => run(job, () => ({ msgID: randomUUID() }))
