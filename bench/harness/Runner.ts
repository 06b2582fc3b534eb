import { fork } from "node:child_process"
import { once } from "node:events"
import { mkdirSync, mkdtempSync, rmSync } from "node:fs"
import { join } from "node:path"
import type { Column, Contender, Suite } from "../suites.ts"
import { type Assignment, benchDir, type Mode, profileFlags, type Sample } from "./Job.ts"
import { median } from "./Measure.ts"
import { startServer } from "./Server.ts"
import { buildSlowDisk } from "./Setup.ts"

const STEP_TIMEOUT_MILLIS = 300_000

export interface SuiteResult {
  readonly suite: string
  readonly runs: number
  readonly columns: ReadonlyArray<Column>
  readonly rows: ReadonlyArray<Row>
  readonly failures: ReadonlyArray<string>
}

export interface Row {
  readonly name: string
  readonly metrics: Record<string, { readonly median: number; readonly samples: ReadonlyArray<number> } | undefined>
}

// A developer's own settings must not point a run at their database, nor send its traces anywhere.
const env = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(
      ([name]) => !/^(EVA|EVE|LANGCHAIN|LANGSMITH|OPENAI|OTEL|RESTATE|VERCEL|WORKFLOW)(_|$)/u.test(name),
    ),
  ),
  EVE_TELEMETRY_DISABLED: "1",
  MASTRA_TELEMETRY_DISABLED: "1",
  MASTRA_OFFLINE: "1",
  NODE_ENV: "production",
}

// With process IDs of their own, the servers that a step starts end when bwrap does.
const BWRAP_FLAGS = "--unshare-net --unshare-pid --die-with-parent --dev-bind / / --proc /proc --tmpfs /run".split(" ")

const runStep = async (job: Assignment, { peer, isolated, slowDisk }: Contender): Promise<Array<Sample>> => {
  const execArgv = peer ? [] : profileFlags(job, job.step)
  const child = fork(join(import.meta.dirname, "child.ts"), [JSON.stringify(job)], {
    cwd: job.dir,
    env: slowDisk ? { ...env, LD_PRELOAD: buildSlowDisk(job.dir) } : env,
    ...(isolated ? { execPath: "bwrap", execArgv: [...BWRAP_FLAGS, process.execPath, ...execArgv] } : { execArgv }),
    // Standard output is kept for the report.
    stdio: ["ignore", 2, 2, "ipc"],
    timeout: STEP_TIMEOUT_MILLIS,
  })
  const samples: Array<Sample> = []
  child.on("message", (sent: Array<Sample>) => samples.push(...sent))
  await once(child, "close")
  if (child.killed) throw new Error(`step "${job.step}" took more than ${STEP_TIMEOUT_MILLIS / 1000} s`)
  if (child.exitCode !== 0) throw new Error(`step "${job.step}" ended with ${child.exitCode ?? child.signalCode}`)
  return samples
}

const runContender = async (contender: Contender, shared: Mode & { suite: string; modelUrl: string }) => {
  // Not the system's temporary folder: that is often in memory, where syncing costs nothing.
  mkdirSync(join(benchDir, ".tmp"), { recursive: true })
  const dir = mkdtempSync(join(benchDir, ".tmp", `${contender.name}-`))
  const remove = (): void => rmSync(dir, { recursive: true, force: true, maxRetries: 5 })
  process.on("exit", remove)
  try {
    const samples: Array<Sample> = []
    for (const step of contender.steps) {
      const job = { ...shared, contender: contender.name, file: contender.file, step, dir }
      samples.push(...(await runStep(job, contender)))
    }
    return samples
  } finally {
    process.off("exit", remove)
    remove()
  }
}

const summarize = (samples: ReadonlyArray<Sample>): Array<Row> =>
  Array.from(
    Map.groupBy(samples, ({ row }) => row),
    ([name, ofRow]) => ({
      name,
      metrics: Object.fromEntries(
        Array.from(
          Map.groupBy(ofRow, ({ metric }) => metric),
          ([metric, ofMetric]) => {
            const values = ofMetric.map(({ value }) => value)
            return [metric, { median: median(values), samples: values }]
          },
        ),
      ),
    }),
  )

/** Runs every contender once, then all of them again, so that a machine's drift falls on each alike. */
export const runSuite = async (suite: Suite, runs: number, mode: Mode): Promise<SuiteResult> => {
  await using model = suite.needsModel
    ? await startServer(process.execPath, (port) => [join(benchDir, "turns/model-server.ts"), port])
    : undefined
  const shared = { ...mode, suite: suite.name, modelUrl: model ? `http://127.0.0.1:${model.port}/v1` : "" }
  const samples = new Map(suite.contenders.map((contender) => [contender, new Array<Sample>()]))
  const failures: Array<string> = []
  for (let run = 1; run <= runs; run++) {
    for (const [contender, taken] of samples) {
      console.error(`${suite.name} ${run}/${runs}: ${contender.name}`)
      try {
        taken.push(...(await runContender(contender, shared)))
      } catch (error) {
        // A contender that failed once gets no figures at all.
        samples.delete(contender)
        failures.push(`${contender.name}: ${error instanceof Error ? error.message : String(error)}`)
      }
    }
  }
  return { suite: suite.name, runs, columns: suite.columns, rows: summarize([...samples.values()].flat()), failures }
}
