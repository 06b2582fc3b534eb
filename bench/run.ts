import { parseArgs } from "node:util"
import { buildEvabus, installPeers, requirePrograms, versions } from "./harness/Setup.ts"
import { machine, markdown } from "./harness/Report.ts"
import { runSuite, type SuiteResult } from "./harness/Runner.ts"
import { type Suite, suites } from "./suites.ts"

const usage = `Usage: npm run bench -- [suite...] [options]

  --only a,b   Run only these contenders
  --runs N     Runs of each contender, interleaved; the tables give medians
  --quick      Tiny sizes and one run: checks that everything works, measures nothing
  --json       Print JSON, with every sample, instead of Markdown
  --source     Skip the build and run packages/*/src
  --profile    Write CPU profiles of evabus's processes to bench/.profiles

Suites and their contenders:
${suites.map((suite) => `  ${suite.name.padEnd(10)}${suite.contenders.map(({ name }) => name).join(", ")}`).join("\n")}`

const refuseUnknown = (what: string, asked: ReadonlyArray<string>, known: ReadonlyArray<{ name: string }>): void => {
  const names = [...new Set(known.map(({ name }) => name))]
  const unknown = asked.find((name) => !names.includes(name))
  if (unknown !== undefined) throw new Error(`Unknown ${what} "${unknown}". Choose from: ${names.join(", ")}.`)
}

const select = (names: ReadonlyArray<string>, only: ReadonlyArray<string> | undefined): ReadonlyArray<Suite> => {
  refuseUnknown("suite", names, suites)
  const chosen = suites.filter(({ name }) => names.length === 0 || names.includes(name))
  if (!only) return chosen
  refuseUnknown(
    "contender",
    only,
    chosen.flatMap((suite) => suite.contenders),
  )
  return chosen
    .map((suite) => ({ ...suite, contenders: suite.contenders.filter(({ name }) => only.includes(name)) }))
    .filter((suite) => suite.contenders.length > 0)
}

const main = async (): Promise<void> => {
  const flag = { type: "boolean", default: false } as const
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      only: { type: "string" },
      runs: { type: "string" },
      quick: flag,
      json: flag,
      source: flag,
      profile: flag,
      help: flag,
    },
  })
  if (values.help) return console.log(usage)
  if (values.runs !== undefined && !/^[1-9]\d*$/u.test(values.runs)) {
    throw new Error(`--runs takes a whole number of 1 or more, not "${values.runs}".`)
  }
  const chosen = select(positionals, values.only?.split(","))
  const contenders = chosen.flatMap((suite) => suite.contenders)
  const { quick, source, profile } = values

  requirePrograms(contenders)
  installPeers()
  if (!source && contenders.some((contender) => !contender.peer)) buildEvabus()

  const about = { machine: machine(), versions: versions(contenders), quick, source, profile }
  const results: Array<SuiteResult> = []
  for (const suite of chosen) {
    const runs = Number(values.runs ?? (quick ? 1 : suite.runs))
    results.push(await runSuite(suite, runs, { quick, source, profile }))
  }
  console.log(values.json ? JSON.stringify({ ...about, results }, null, 2) : markdown(about, results))
  if (results.some(({ failures }) => failures.length > 0)) process.exitCode = 1
}

// Exiting, unlike dying of the signal, runs the handlers that stop servers and remove folders.
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1))

await main().catch((error: unknown) => {
  console.error(error instanceof Error ? error.message : error)
  process.exitCode = 2
})
