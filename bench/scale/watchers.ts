import { fork } from "node:child_process"
import { once } from "node:events"
import { join } from "node:path"
import { setTimeout as sleep } from "node:timers/promises"
import { createRuntime, defineActor, type Runtime } from "evabus"
import { drained } from "../bus/Sink.ts"
import { payloadOf, PUBLISHERS } from "../bus/Workload.ts"
import { benchDir, type Job, type Step } from "../harness/Job.ts"
import { inParallel, median, millisOf, until } from "../harness/Measure.ts"
import { type Audience, gather } from "./Audience.ts"
import type { Order } from "./watching-process.ts"

const FULL = { watchers: 5000, eventsPerKey: 60, rounds: 5, settleMillis: 1000 }
const QUICK = { watchers: 50, eventsPerKey: 10, rounds: 1, settleMillis: 0 }

type Gather = (eva: Pick<Runtime, "watch" | "listen">, keys: Array<string>, job: Job) => Promise<Audience>

const embedded: Gather = async (eva, keys) => gather(keys, () => eva)

const overHttp =
  (clientsFor: (watchers: number) => number): Gather =>
  async (eva, keys, job) => {
    const assignment = JSON.stringify({ ...job, file: "scale/watching-process.ts", step: "serve" })
    const child = fork(join(benchDir, "harness/child.ts"), [assignment], { execArgv: [] })
    const failed = once(child, "exit").then(([code]) => Promise.reject(new Error(`The watchers exited with ${code}.`)))
    const answer = async (): Promise<number> => (await Promise.race([once(child, "message"), failed]))[0]
    const order = (what: Order): Promise<number> => (child.send(what), answer())
    await answer()
    await order({ do: "gather", ...(await eva.listen({ port: 0 })), keys, clients: clientsFor(keys.length) })
    return {
      reach: (count) => order({ do: "reach", count }),
      leave: () => order({ do: "leave" }).then(() => child.disconnect()),
    }
  }

/** Times the same events without watchers and with them, by turns. With `isIdle`, they watch keys that get no events. */
const compare = async (job: Job, gatherOn: Gather, isIdle = false): Promise<void> => {
  const { watchers, eventsPerKey, rounds, settleMillis } = job.quick ? QUICK : FULL
  const events = watchers * eventsPerKey
  let [handled, batches] = [0, 0]
  const sink = defineActor({
    on: "/bench",
    state: { count: 0 },
    handle(_, ctx) {
      ctx.state.count++
      handled++
    },
  })
  const eva = await createRuntime({ data: join(job.dir, ".eva"), actors: { sink } })
  const keys = Array.from({ length: watchers }, (_, n) => `${isIdle ? "idle" : "k"}${n}`)
  const count = (): number => (isIdle ? 0 : batches * eventsPerKey)

  const time = async (): Promise<{ readonly millis: number; readonly cpu: number }> => {
    await sleep(settleMillis)
    const before = process.cpuUsage()
    const millis = await millisOf(async () => {
      batches++
      await inParallel(PUBLISHERS, events, (n) =>
        eva.publish({ topic: "/bench", payload: payloadOf(n), key: `k${n % watchers}` }),
      )
      await until(() => handled === batches * events)
      await drained(eva)
    })
    const { user, system } = process.cpuUsage(before)
    return { millis, cpu: user + system }
  }

  await time()
  const samples: Array<Record<string, number>> = []
  for (let round = 0; round < rounds; round++) {
    const bare = await time()
    const audience = await gatherOn(eva, keys, job)
    const first = await audience.reach(count())
    const watched = await time()
    let values = 0
    const lagMillis = await millisOf(async () => (values = (await audience.reach(count())) - first))
    await audience.leave()
    samples.push({
      unwatchedPerSecond: events / (bare.millis / 1000),
      watchedPerSecond: events / (watched.millis / 1000),
      costPercent: 100 * (1 - bare.millis / watched.millis),
      cpuPercent: 100 * (watched.cpu / bare.cpu - 1),
      valuesPerSecond: values / ((watched.millis + lagMillis) / 1000),
      lagMillis,
    })
  }
  for (const metric of Object.keys(samples[0]!)) job.record(metric, median(samples.map((each) => each[metric]!)))
  await eva.close()
}

export const idle: Step = (job) => compare(job, embedded, true)
export const busy: Step = (job) => compare(job, embedded)
export const client: Step = (job) =>
  compare(
    job,
    overHttp(() => 1),
  )
export const connections: Step = (job) =>
  compare(
    job,
    overHttp((watchers) => watchers),
  )
