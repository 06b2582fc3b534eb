import { expectFunction, oneOf } from "@evabus/agent-runtime"
import { type DurationInput, EvaError, invalid, parseCount, parseMillis } from "@evabus/core"
import type { Actors, Defined, Named, NoActors, Provided } from "@evabus/runtime/ports"
import * as Effect from "effect/Effect"
import {
  FAMILIES,
  type Fault,
  type FaultFamily,
  type FaultKind,
  fixedPlan,
  type Injector,
  type Plan,
  randomPlan,
  siteOf,
} from "./world/Faults.ts"
import { makeHandle, type TestRuntime } from "./Handle.ts"
import { checkRun, showViolations } from "./checks/RunChecks.ts"
import { type Definitions, prepare } from "./world/Subject.ts"
import { type Tools, World, type WorldOptions } from "./world/World.ts"

export interface Simulation<D, S extends object> extends Omit<WorldOptions<S>, "services"> {
  /** Each has the seed after that of the one before. Defaults to 100. */
  readonly runs?: number | undefined
  /** Makes fresh fakes for each run. They outlive the crashes within it. */
  readonly services?: ((tools: Tools) => S) | undefined
  /** Which faults to inject. Defaults to all. */
  readonly faults?: ReadonlyArray<FaultFamily> | undefined
  /** Timers that are due within this time of the scenario's end fire before the check. Defaults to 30 days. */
  readonly horizon?: DurationInput | undefined
  /** What the outside world does, while the faults strike. A Promise or an Effect that it returns is waited for. */
  scenario(this: void, eva: TestRuntime<NoInfer<D>>, services: NoInfer<S>): unknown
  /** Throws, or gives false, if what must hold does not. It runs once the faults have stopped and all work has finished. */
  check?(this: void, eva: TestRuntime<NoInfer<D>>, services: NoInfer<S>): unknown
}

export type SimulateOptions<A extends Actors = Actors, S extends object = object, D = A> = Definitions<A> &
  Simulation<D, S>

export interface SimulationReport {
  readonly runs: number
  /** How often each fault struck. */
  readonly faults: Partial<Record<FaultKind, number>>
}

interface Failure {
  /** What failed: `scenario`, `check`, or a rule. Shrinking keeps to the same one. */
  readonly what: string
  readonly message: string
  readonly cause?: unknown
  readonly timeline: string
}

interface Run extends Pick<Injector, "struck" | "visits"> {
  readonly failure: Failure | undefined
}

/** A run that failed, with no more faults than it takes. */
export class SimulationError extends Error {
  override readonly name = "SimulationError"
  readonly seed: number
  /** How many runs it took to find. */
  readonly runs: number
  readonly faults: ReadonlyArray<Fault>
  readonly timeline: string

  constructor(seed: number, runs: number, faults: ReadonlyArray<Fault>, { message, cause, timeline }: Failure) {
    const needs =
      faults.length === 0
        ? "no fault at all"
        : `${faults.length === 1 ? "1 fault" : `${faults.length} faults`}: ${faults.map(({ kind }) => kind).join(", ")}`
    super(
      `Run ${runs} failed, with seed ${seed}. It takes ${needs}.\n\n${message}\n\n${timeline}\n\nTo replay it, pass { seed: ${seed}, runs: 1 }.`,
      { cause },
    )
    this.seed = seed
    this.runs = runs
    this.faults = faults
    this.timeline = timeline
    // It is in the message, and Node would print it a second time.
    Object.defineProperty(this, "timeline", { enumerable: false })
  }
}

/** The most runs that go into looking for one fault that does what several did. */
const MAX_SINGLE_FAULT_RUNS = 300

const shrink = async (found: Run, replay: (faults: ReadonlyArray<Fault>) => Promise<Run>): Promise<Run> => {
  const failsAlike = (run: Run): boolean => run.failure?.what === found.failure?.what
  const calm = await replay([])
  if (failsAlike(calm)) return calm

  let best = found
  for (let index = best.struck.length - 1; index >= 0 && best.struck.length > 1; index--) {
    const run = await replay(best.struck.toSpliced(index, 1))
    if (failsAlike(run) && run.struck.length < best.struck.length) [best, index] = [run, run.struck.length]
  }
  if (best.struck.length <= 1) return best

  // Taking a fault away moves the places of those after it, so one alone may do at another place.
  const singles = [...new Set(best.struck.map(({ kind }) => kind))].flatMap((kind) =>
    Array.from({ length: calm.visits[siteOf(kind)] }, (_, index): Fault => ({ kind, index: index + 1 })),
  )
  for (const fault of singles.slice(0, MAX_SINGLE_FAULT_RUNS)) {
    const run = await replay([fault])
    if (failsAlike(run)) return run
  }
  return best
}

/** What users' code gave, whether at once, with a Promise or with an Effect. */
export const awaited = async (answer: unknown): Promise<unknown> =>
  // One that needs services fails with Effect's own message.
  Effect.isEffect(answer) ? Effect.runPromise(answer as Effect.Effect<unknown, unknown>) : answer

/**
 * Runs a scenario many times, each with other crashes and faults, and then checks it and evabus's own promises. It
 * rejects with a {@link SimulationError}: the seed, the fewest faults that break the check, and a timeline.
 */
export const simulate = async <
  A extends Actors = NoActors,
  S extends object = object,
  Agents = unknown,
  Capabilities = unknown,
  Workflows = unknown,
  Workers = unknown,
  Adapters = unknown,
  Dir extends string | undefined = undefined,
>(
  options: SimulateOptions<A, S, Defined<A, Agents, Capabilities, Workflows, Workers, Adapters, Dir>> &
    Provided<A, Agents, Capabilities, Workflows> &
    Named<Workers, Adapters, Dir>,
): Promise<SimulationReport> => {
  const {
    runs = 100,
    seed: first = 1,
    faults = FAMILIES,
    horizon = "30 days",
    scenario,
    check,
    ...rest
  }: SimulateOptions<A, S, Defined<A, Agents, Capabilities, Workflows, Workers, Adapters, Dir>> = options
  const { now, services, patience, wrapStore, ...definitions } = rest
  parseCount("runs", runs)
  expectFunction("scenario", scenario, true)
  expectFunction("check", check)
  if (services !== undefined && typeof services !== "function")
    throw invalid("services must be a function, so that each run gets fakes of its own: services: () => ({ ... }).")
  if (!Array.isArray(options.faults ?? [])) throw invalid(`faults must be a list, such as ["crash"].`)
  for (const family of faults) oneOf("Each of faults", family, FAMILIES)
  const horizonMillis = parseMillis("horizon", horizon)
  await using subject = await prepare(definitions)

  const play = async (seed: number, plan: Plan): Promise<Run> => {
    const world = new World(subject, { seed, now, services, patience, wrapStore })
    const { injector, fakes } = world
    world.supervised = true
    try {
      const eva = await makeHandle<A>(world)
      const attempt = (what: string, work: () => Promise<unknown>): Promise<Omit<Failure, "timeline"> | undefined> =>
        work().then(
          () => undefined,
          (cause: unknown) => ({ what, cause, message: `The ${what} failed: ${EvaError.from(cause).message}` }),
        )
      injector.plan = plan
      let failure = await attempt("scenario", async () => {
        await awaited(scenario(eva, fakes))
        await world.finish(horizonMillis)
      })
      injector.plan = undefined
      const violations = await world.finish(0).then(async () => checkRun(world, await world.running(), true))
      if (violations[0]) failure = { what: violations[0].rule, message: showViolations(violations) }
      failure ??= await attempt("check", async () => {
        if ((await awaited(check?.(eva, fakes))) === false) throw new Error("It gave false.")
      })
      return {
        struck: injector.struck,
        visits: injector.visits,
        failure: failure && { ...failure, timeline: await eva.timeline() },
      }
    } finally {
      await world.close()
    }
  }

  const counts: SimulationReport["faults"] = {}
  for (let index = 0; index < runs; index++) {
    const seed = first + index
    const run = await play(seed, randomPlan(seed, faults))
    for (const { kind } of run.struck) counts[kind] = (counts[kind] ?? 0) + 1
    if (!run.failure) continue
    const { struck, failure } = await shrink(run, (chosen) => play(seed, fixedPlan(chosen)))
    throw new SimulationError(seed, index + 1, struck, failure!)
  }
  return { runs, faults: counts }
}
