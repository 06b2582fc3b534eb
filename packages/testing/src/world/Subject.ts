import { invalid } from "@evabus/core"
import type { RuntimeOptions } from "@evabus/runtime"
import { type Actors, type CodeOptions, type LogLevel, type Setup, setUp } from "@evabus/runtime/ports"
import * as Predicate from "effect/Predicate"
import { randomUUID } from "node:crypto"
import { tmpdir } from "node:os"
import { join } from "node:path"
import type { SimulatedProcess } from "./SimulatedProcess.ts"
import { applyStubs, type Stubs } from "./Stubs.ts"
import { instrumentActor, instrumentModel, instrumentTool } from "../instrument/Definitions.ts"
import { instrumentWorkflow } from "../instrument/Workflows.ts"

/** What is tested: definitions as `createRuntime` takes them, or a project's folder. */
export type Definitions<A extends Actors = Actors> = Stubs &
  (
    | Omit<CodeOptions<A>, "data" | "services">
    | ({ readonly dir: string } & Pick<CodeOptions, "token" | "basePath" | "logLevel" | "layer">)
  )

/** The project's collector is for real traffic, and a test's spans would pass for that. */
export const unexported = ({ telemetry, ...setup }: Setup): Setup => {
  const providers = telemetry.providers.map((each) => ({ ...each, options: { ...each.options, otlp: undefined } }))
  return { ...setup, telemetry: { ...telemetry, providers } }
}

/** A data folder that no real store is in. It is made only if something, such as a sandbox, needs it. */
export const scratchFolder = (): string => join(tmpdir(), `evabus-test-${randomUUID()}`)

/** Definitions, loaded and checked once, for any number of processes, one at a time. Disposing of it closes a project's services. */
export interface Subject extends AsyncDisposable {
  readonly setup: Setup
  readonly logLevel: LogLevel
  /** The actors and agents, by name. */
  readonly wrapped: ReadonlySet<string>
  proc: SimulatedProcess | undefined
}

/** What is malformed is passed on as it is, for the runtime to report. */
const mapNamed = <A>(
  named: Readonly<Record<string, A>> | undefined,
  change: (name: string, value: A) => A,
): Readonly<Record<string, A>> | undefined =>
  Predicate.isObject(named)
    ? Object.fromEntries(Object.entries(named).map(([name, value]) => [name, change(name, value)]))
    : named

export const prepare = async ({ models, tools, ...options }: Definitions): Promise<Subject> => {
  if ("data" in options) throw invalid("A test's store is in memory, so it takes no data folder.")
  const wrapped = new Set<string>()
  const current = (): SimulatedProcess => subject.proc!
  const setup = await setUp(
    { token: "test-token", ...options, data: scratchFolder() } satisfies RuntimeOptions,
    ({ actors, workflows, ...loaded }) => ({
      ...loaded,
      actors: mapNamed(actors, (name, actor) => (wrapped.add(name), instrumentActor(current, name, actor))),
      workflows: mapNamed(workflows, (name, workflow) => instrumentWorkflow(current, name, workflow)),
    }),
  )
  applyStubs(
    setup.agents,
    { models, tools },
    {
      model: (model) => instrumentModel(current, model),
      tool: (name, tool) => instrumentTool(current, name, tool),
      answer: (answer, signal) => current().track(answer, signal),
    },
  )
  for (const { name } of setup.agents) wrapped.add(name)
  let disposed: Promise<void> | undefined
  const subject: Subject = {
    setup: unexported(setup),
    wrapped,
    logLevel: options.logLevel ?? "none",
    proc: undefined,
    [Symbol.asyncDispose]: async () => (disposed ??= setup.project?.dispose()),
  }
  return subject
}

/** `fakes`, laid over the services that a project's folder has. */
export const servicesOf = ({ program }: Setup, fakes: object | undefined): object =>
  fakes && Object.keys(program.services).length === 0 ? fakes : { ...program.services, ...fakes }
