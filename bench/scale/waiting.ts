import { join } from "node:path"
import { setTimeout as sleep } from "node:timers/promises"
import { createProject, type Daemon, serve } from "../harness/Daemon.ts"
import type { Job, Step } from "../harness/Job.ts"
import { median, millisOf, until } from "../harness/Measure.ts"
import { compareStartUp } from "./StartUp.ts"

const FULL = { runs: 50_000, woken: 200 }
const QUICK = { runs: 20, woken: 5 }
const RUNS_PER_PUBLISH = 5000
/** Longer than a waiting run stays in memory. */
const SETTLE_MILLIS = 2000

const storeOf = (job: Job) => {
  const { runs } = job.quick ? QUICK : FULL
  return { runs, dir: join(job.dir, "filled"), row: `${runs.toLocaleString("en-US")} waiting runs` }
}

const waitingIn = async (eva: Daemon["client"]): Promise<number> => (await eva.status()).subscriptions[0]!.waiting!

const begin = async (eva: Daemon["client"], keys: ReadonlyArray<string>): Promise<void> => {
  const before = await waitingIn(eva)
  for (let from = 0; from < keys.length; from += RUNS_PER_PUBLISH) {
    const some = keys.slice(from, from + RUNS_PER_PUBLISH)
    await eva.publish(some.map((key) => ({ topic: "/orders/placed", key })))
    await until(async () => (await waitingIn(eva)) === before + from + some.length)
  }
  await sleep(SETTLE_MILLIS)
}

export const fill: Step = async (job) => {
  const { runs, dir } = storeOf(job)
  createProject(job, "order", dir)
  await using daemon = await serve(job, dir)
  await begin(
    daemon.client,
    Array.from({ length: runs }, (_, n) => `waiting-${n}`),
  )
}

/** From sending a run that waits on disk its event, to hearing that it has ended. */
const wakeMillis = async (job: Job, dir: string): Promise<number> => {
  await using daemon = await serve(job, dir)
  const eva = daemon.client
  const keys = Array.from({ length: (job.quick ? QUICK : FULL).woken }, (_, n) => `woken-${n}`)
  await begin(eva, keys)
  const ends = eva
    .events({ pattern: "/eva/run/order/completed", after: (await eva.status()).head })
    [Symbol.asyncIterator]()
  const times: Array<number> = []
  for (const key of keys)
    times.push(await millisOf(() => Promise.all([ends.next(), eva.publish({ topic: "/orders/paid", key })])))
  await ends.return?.()
  return median(times)
}

export const start: Step = async (job) => {
  const store = storeOf(job)
  await compareStartUp(job, "order", store)
  job.record("wakeMillis", await wakeMillis(job, join(job.dir, "empty")), "empty store")
  job.record("wakeMillis", await wakeMillis(job, store.dir), store.row)
}
