// A contender is a shape, and a step is a driver. Ten times the size should cost no more than ten times the time.
import assert from "node:assert/strict"
import { writeFileSync } from "node:fs"
import { join } from "node:path"
import { createRuntime, type Eva } from "evabus"
import { keyOf, payloadOf } from "../bus/Workload.ts"
import { createProject, type Daemon, serve } from "../harness/Daemon.ts"
import type { Job, Step } from "../harness/Job.ts"
import { millisOf, until } from "../harness/Measure.ts"
import { peakRssMegabytes } from "../harness/Memory.ts"
import { type CliDriver, cliDriver } from "./CliDriver.ts"
import { type Driver, methodsDriver } from "./Driver.ts"
import { httpDriver } from "./HttpDriver.ts"
import { shapes } from "./Shapes.ts"

const TRANSFERRED_EVENTS = 100_000

interface Opened<D extends Driver = Driver | CliDriver> extends AsyncDisposable {
  readonly driver: D
  /** For the checks, which are the same behind every driver. */
  readonly eva: Eva
  /** The serving process. */
  readonly pid: number
}

interface Cost {
  readonly millis: number
  readonly serverMegabytes: number
  readonly cliMegabytes: number | undefined
}

const project = (job: Job, name: string, listeners = 0): string => {
  const dir = join(job.dir, `${job.step}-${name}`)
  createProject(job, "wide", dir)
  for (let n = 0; n < listeners; n++) {
    const source = `import { listener } from "../lib/listener.ts"\n\nexport default listener(${n})\n`
    writeFileSync(join(dir, `actors/listener-${n}.ts`), source)
  }
  return dir
}

const served = async <D extends Driver>(job: Job, dir: string, driverOf: (daemon: Daemon) => D): Promise<Opened<D>> => {
  const daemon = await serve(job, dir)
  return { ...daemon, driver: driverOf(daemon), eva: daemon.client }
}

const costOf = async ({ driver, pid }: Opened, work: () => Promise<unknown>): Promise<Cost> => {
  const cliPeak = () => ("takePeakRssMegabytes" in driver ? driver.takePeakRssMegabytes() : undefined)
  cliPeak()
  const millis = await millisOf(work)
  return { millis, serverMegabytes: await peakRssMegabytes(pid), cliMegabytes: cliPeak() }
}

const record = (job: Job, row: string, small: Cost, large: Cost): void => {
  job.record("growth", large.millis / small.millis, row)
  for (const [size, cost] of Object.entries({ small, large })) {
    for (const [figure, value] of Object.entries(cost)) if (value) job.record(`${size}.${figure}`, value, row)
  }
}

const sizesOf = (job: Job, size: number) => {
  const large = Math.round(job.quick ? size / 10 : size)
  return { small: Math.round(large / 10), large }
}

const measure = async (job: Job, open: (dir: string) => Promise<Opened>): Promise<void> => {
  const shape = shapes[job.contender]
  assert.ok(shape, `There is no shape "${job.contender}".`)
  const { small, large } = sizesOf(job, shape.size)

  const costAt = async (size: number): Promise<Cost> => {
    await using opened = await open(project(job, String(size), shape.hasListeners && size))
    const { driver, eva } = opened
    const counted = async (count: number): Promise<void> =>
      assert.partialDeepStrictEqual(await eva.invoke({ target: { agent: "tally" }, input: count }), { output: count })

    const warmUp = await shape.prepare({
      driver,
      counted,
      name: "warm",
      after: 0,
      size: shape.hasListeners ? size : small,
    })
    await warmUp()
    const { head } = await eva.status()
    const cost = await costOf(opened, await shape.prepare({ driver, counted, name: "real", after: head, size }))
    await until(async () => (await eva.status()).subscriptions.every(({ backlog }) => backlog === 0))
    // Nothing was handled twice, nor late.
    await counted(0)
    return cost
  }
  record(job, `${shape.title}: ${job.step}`, await costAt(small), await costAt(large))
}

export const library: Step = (job) =>
  measure(job, async (dir) => {
    const eva = await createRuntime({ dir })
    return { driver: methodsDriver(eva), eva, pid: process.pid, [Symbol.asyncDispose]: () => eva.close() }
  })

export const http: Step = (job) => measure(job, (dir) => served(job, dir, httpDriver))

export const client: Step = (job) => measure(job, (dir) => served(job, dir, (daemon) => methodsDriver(daemon.client)))

const throughCli = (job: Job, dir: string): Promise<Opened<CliDriver>> =>
  served(job, dir, (daemon) => cliDriver(job, daemon))

export const cli: Step = (job) => measure(job, (dir) => throughCli(job, dir))

/** Exports one daemon's log, and imports it into another. */
export const transfer: Step = async (job) => {
  const costsAt = async (events: number) => {
    const file = join(job.dir, `${events}.jsonl`)
    await using source = await throughCli(job, project(job, `source-${events}`))
    await using target = await throughCli(job, project(job, `target-${events}`))
    await source.driver.publish(events, (n) => ({ topic: "/moved", key: keyOf(n), payload: payloadOf(n) }))
    const exported = await costOf(source, () => source.driver.run(["export", file]))
    const imported = await costOf(target, () => target.driver.run(["import", file]))
    assert.equal((await target.eva.status()).head, events)
    return { exported, imported }
  }
  const sizes = sizesOf(job, TRANSFERRED_EVENTS)
  const [small, large] = [await costsAt(sizes.small), await costsAt(sizes.large)]
  record(job, "100,000 events of 200 bytes: eva export", small.exported, large.exported)
  record(job, "100,000 events of 200 bytes: eva import", small.imported, large.imported)
}
