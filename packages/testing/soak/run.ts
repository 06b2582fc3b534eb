// npm run soak -- [--seeds 20000] [--first 1] [--without <feature>]... [--keep-going] [--fixed 3000] [--kills 200]
import { parseArgs } from "node:util"
import { simulate, type SimulationReport } from "@evabus/testing"
import { parseFeature } from "./generated/Generate.ts"
import { soak } from "./generated/Soak.ts"
import { killSoak } from "./Kills.ts"
import { team } from "./Team.ts"
import { simulation } from "./Workload.ts"

const { values } = parseArgs({
  options: {
    seeds: { type: "string", default: "20000" },
    without: { type: "string", multiple: true, default: [] },
    "keep-going": { type: "boolean", default: false },
    fixed: { type: "string", default: "3000" },
    first: { type: "string", default: "1" },
    kills: { type: "string", default: "200" },
  },
})

for (const name of ["seeds", "first", "fixed", "kills"] as const)
  if (!/^\d+$/u.test(values[name])) throw new Error(`--${name} takes a whole number, and not "${values[name]}".`)

const seed = Number(values.first)

const timed = async (run: () => Promise<SimulationReport>): Promise<void> => {
  const [began, used] = [performance.now(), process.cpuUsage()]
  const report = await run()
  const { user, system } = process.cpuUsage(used)
  const per = (millis: number): number => Math.round((report.runs / millis) * 1000)
  console.log({
    ...report,
    runsPerSecond: per(performance.now() - began),
    runsPerCpuSecond: per((user + system) / 1000),
  })
}

/** Prints the seed and the first problem. Running that seed alone then prints the rest. */
const noteFailure = ({ message }: Error): void => {
  console.error(message.split("\n\n", 3).join("\n  "))
  process.exitCode = 1
}

try {
  const generated = { first: seed, seeds: Number(values.seeds), without: values.without.map(parseFeature) }
  const onward = values["keep-going"] && { shrinkMillis: 0, onFailure: noteFailure }
  if (values.seeds !== "0") await timed(() => soak({ ...generated, ...onward }))
  if (values.fixed !== "0") {
    await timed(() => simulate({ ...simulation, seed, runs: Number(values.fixed) }))
    await timed(() => simulate({ ...team, seed, runs: Number(values.fixed) }))
  }
  if (values.kills !== "0") console.log(await killSoak(Number(values.kills), seed))
} catch (error) {
  console.error(error)
  process.exit(1)
}
