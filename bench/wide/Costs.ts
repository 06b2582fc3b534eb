// Takes a shape through one interface at two sizes. Ten times the size should cost no more than ten times the time.
import assert from "node:assert/strict"
import { writeFileSync } from "node:fs"
import { join } from "node:path"
import { createRuntime, type Eva } from "evabus"
import { createProject, type Daemon, serve } from "../harness/Daemon.ts"
import type { Job } from "../harness/Job.ts"
import { cpuMillis, millisOf, until } from "../harness/Measure.ts"
import { peakRssMegabytes } from "../harness/Memory.ts"
import { type CliDriver, cliDriver } from "./CliDriver.ts"
import { clientDriver, type Driver, libraryDriver } from "./Driver.ts"
import { httpDriver } from "./HttpDriver.ts"
import type { Shape } from "./Shape.ts"

interface Opened<D extends Driver = Driver | CliDriver> extends AsyncDisposable {
  readonly driver: D
  readonly eva: Eva
  /** The serving process. */
  readonly pid: number
}

/** Starts the project in `dir`, on the PostgreSQL database at a URL or else on SQLite. */
type Open<D extends Driver = Driver | CliDriver> = (job: Job, dir: string, database?: string) => Promise<Opened<D>>

export interface Cost {
  readonly millis: number
  readonly serverCpuMillis: number
  readonly serverMegabytes: number
  readonly cliMegabytes: number | undefined
}

export interface Costs {
  readonly small: Cost
  readonly large: Cost
}

const served =
  <D extends Driver>(driverOf: (daemon: Daemon, job: Job) => D): Open<D> =>
  async (job, dir, database) => {
    const daemon = await serve(job, dir, [], { EVA_DATABASE_URL: database })
    return { ...daemon, driver: driverOf(daemon, job), eva: daemon.client }
  }

export const interfaces: Record<"library" | "http" | "client", Open> & { readonly cli: Open<CliDriver> } = {
  async library(_, dir, database) {
    const eva = await createRuntime({ dir, database })
    return { driver: libraryDriver(eva), eva, pid: process.pid, [Symbol.asyncDispose]: () => eva.close() }
  },
  http: served(httpDriver),
  client: served(clientDriver),
  cli: served((daemon, job) => cliDriver(job, daemon)),
}

export const project = (job: Job, name: string, listeners = 0): string => {
  const dir = join(job.dir, `${job.step}-${name}`)
  createProject(job, "wide", dir)
  for (let n = 0; n < listeners; n++) {
    const source = `import { listener } from "../lib/listener.ts"\n\nexport default listener(${n})\n`
    writeFileSync(join(dir, `actors/listener-${n}.ts`), source)
  }
  return dir
}

export const costOf = async ({ driver, pid }: Opened, work: () => Promise<unknown>): Promise<Cost> => {
  const cliPeak = () => ("takePeakRssMegabytes" in driver ? driver.takePeakRssMegabytes() : undefined)
  cliPeak()
  const cpuBefore = cpuMillis(pid)
  const millis = await millisOf(work)
  const serverCpuMillis = cpuMillis(pid) - cpuBefore
  return { millis, serverCpuMillis, serverMegabytes: await peakRssMegabytes(pid), cliMegabytes: cliPeak() }
}

export const record = (job: Job, row: string, costs: Costs, prefix = ""): void => {
  job.record(`${prefix}growth`, costs.large.millis / costs.small.millis, row)
  for (const size of ["small", "large"] as const) {
    for (const [figure, value] of Object.entries(costs[size]))
      if (value) job.record(`${prefix}${size}.${figure}`, value, row)
  }
}

export const sizesOf = (job: Job, size: number): { small: number; large: number } => {
  const large = Math.round(job.quick ? size / 10 : size)
  return { small: Math.round(large / 10), large }
}

/** The costs of each part of `shape`. With `newDatabase`, each size gets a PostgreSQL database from it. */
export const measure = async (
  job: Job,
  shape: Shape,
  open: Open,
  newDatabase?: () => Promise<string>,
): Promise<Array<[part: string, costs: Costs]>> => {
  const sizes = sizesOf(job, shape.size)

  const costsAt = async (size: number): Promise<Map<string, Cost>> => {
    const dir = project(job, String(size), shape.hasListeners && size)
    if (shape.config) writeFileSync(join(dir, "eva.yaml"), shape.config)
    await using opened = await open(job, dir, await newDatabase?.())
    const { driver, eva } = opened
    const counted = async (count: number): Promise<void> =>
      assert.partialDeepStrictEqual(await eva.invoke({ target: { agent: "tally" }, input: count }), { output: count })

    const costs = new Map<string, Cost>()
    const timed = async (work: () => Promise<unknown>, part = ""): Promise<void> =>
      void costs.set(part, await costOf(opened, work))
    const shared = { driver, eva, counted, timed }
    await shape.run({ ...shared, name: "warm", after: 0, size: shape.hasListeners ? size : sizes.small })
    // Its costs replace those of the warm-up.
    await shape.run({ ...shared, name: "real", after: (await eva.status()).head, size })
    await until(async () => (await eva.status()).subscriptions.every(({ backlog }) => backlog === 0))
    assert.deepEqual((await eva.deadLetters()).items, [])
    // Nothing was handled twice, nor late.
    await counted(0)
    return costs
  }
  const [small, large] = [await costsAt(sizes.small), await costsAt(sizes.large)]
  return Array.from(large, ([part, cost]) => [part, { small: small.get(part)!, large: cost }])
}
