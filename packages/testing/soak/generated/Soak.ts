import { simulate, SimulationError, type SimulationReport } from "@evabus/testing"
import { inspect } from "node:util"
import { compare } from "./Compare.ts"
import { type Feature, generate } from "./Generate.ts"
import type { Outside } from "./Interpret.ts"
import { definitionsOf } from "./Nodes.ts"
import { Observer } from "./Observer.ts"
import type { Program } from "./Program.ts"
import { play } from "./Scenario.ts"
import { shrink } from "./Shrink.ts"

/** How many seeds of faults a smaller program gets, since taking a part away moves the places where they strike. */
const SHRINK_RUNS = 8
const MAX_SHRINK_MILLIS = 30_000

export interface RunOptions {
  /** Decides the faults. */
  readonly seed: number
  readonly runs?: number
  /** Runs it with no faults. */
  readonly calm?: boolean
}

/** Runs a program under faults, and rejects with a `SimulationError` unless it does what the model says. */
export const runProgram = (program: Program, { seed, runs = 1, calm }: RunOptions): Promise<SimulationReport> => {
  let observer: Observer
  return simulate({
    ...definitionsOf(program, () => observer),
    seed,
    runs,
    faults: calm ? [] : undefined,
    services({ now, sleep }): Outside {
      const { effects } = (observer = new Observer(now))
      return { sleep, act: async (step, idempotencyKey) => void effects.push({ step, idempotencyKey, time: now() }) }
    },
    scenario: (eva) => play(eva, observer, program),
    async check(eva) {
      const problems = await compare(eva, observer, program)
      if (problems.length > 0) throw new Error(problems.join("\n"))
    },
  })
}

const failureOf = (run: Promise<unknown>): Promise<SimulationError | undefined> =>
  run.then(
    () => undefined,
    (error: unknown) => (error instanceof SimulationError ? error : Promise.reject(error)),
  )

/** Such as "Stalled", or the rule that one of the simulator's own checkers found broken. */
const kindOf = ({ message }: SimulationError): string =>
  /^(?:The \w+ failed|Broken): ([^:.\n]*)/mu.exec(message)?.[1] ?? "Failed"

/** Makes a failing program as small as it can in the time allowed, and describes it. */
const explain = async (program: Program, found: SimulationError, shrinkMillis: number): Promise<string> => {
  const calm = found.faults.length === 0
  const deadline = performance.now() + shrinkMillis
  let last = found
  const smallest = await shrink(program, async (smaller) => {
    if (performance.now() >= deadline) return false
    const failure = await failureOf(runProgram(smaller, { seed: last.seed, runs: calm ? 1 : SHRINK_RUNS, calm }))
    if (!failure || kindOf(failure) !== kindOf(found)) return false
    last = failure
    return true
  })
  const text = inspect(smallest, { depth: null, breakLength: 120, compact: 20 })
  return `${last.message}\n\nPass those options to runProgram, with this program:\n\n${text}`
}

export interface SoakOptions {
  readonly first: number
  readonly seeds: number
  readonly without?: ReadonlyArray<Feature>
  readonly programOf?: typeof generate
  /** The real time to spend on making a failing program smaller. */
  readonly shrinkMillis?: number
  /** Gets each failure, and the soak goes on. By default the first one is thrown. */
  readonly onFailure?: ((error: Error) => void) | undefined
}

/** Runs the program of each seed, under the faults of that seed. */
export const soak = async (options: SoakOptions): Promise<SimulationReport> => {
  const { first, seeds, without = [], shrinkMillis = MAX_SHRINK_MILLIS, programOf = generate, onFailure } = options
  const faults: Record<string, number> = {}
  for (let seed = first; seed < first + seeds; seed++) {
    const program = programOf(seed, without)
    const counted = runProgram(program, { seed }).then((report) => {
      for (const [kind, count] of Object.entries(report.faults)) faults[kind] = (faults[kind] ?? 0) + count
    })
    const failure = await failureOf(counted)
    if (!failure) continue
    const flags = [`--first ${seed} --seeds 1 --fixed 0 --kills 0`, ...without.map((name) => `--without ${name}`)]
    const error = new Error(
      `The program of seed ${seed} failed: ${kindOf(failure)}. To repeat it: npm run soak -- ${flags.join(" ")}\n\n${await explain(program, failure, shrinkMillis)}`,
    )
    if (!onFailure) throw error
    onFailure(error)
  }
  return { runs: seeds, faults }
}
