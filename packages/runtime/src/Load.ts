import { checkStopped } from "@evabus/admin"
import { type Definitions, describe } from "@evabus/agent-runtime"
import { type AnyDefinitions, type Checkup, EvaError, type Info, type Redact, redactSecrets } from "@evabus/core"
import type { LoadOptions } from "@evabus/project"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { join } from "node:path"
import { type Probe, probeProviders } from "./Capabilities.ts"
import { layerQuiet } from "./Layers.ts"
import { type Runtime, startRuntime } from "./Runtime.ts"
import {
  type Actors,
  checkOptions,
  compileAll,
  type Defined,
  makeSetup,
  type Named,
  type NoActors,
  type Provided,
  type RuntimeOptions,
  type Setup,
} from "./Setup.ts"
import { chooseStore } from "./Store.ts"

/** Only the installed package can resolve this name. It is passed as a value, so that no bundler follows it. */
const importLoader = async (name = "#evabus/project-loader"): Promise<typeof import("./project-loader.ts")> => {
  let url: string
  try {
    url = import.meta.resolve(name)
  } catch {
    const message =
      'A bundled evabus cannot load a project\'s folder. Give createRuntime the definitions in place of dir, or mark "evabus" as external in the bundler.'
    throw new EvaError({ kind: "unsupported", message })
  }
  return import(/* webpackIgnore: true */ /* @vite-ignore */ url)
}

/** A project's files import evabus by name, and must get the copy that is running. */
export const modules: Record<string, () => Promise<object>> = {
  evabus: async () => ({
    ...(await import("./exports.ts")),
    createRuntime,
    examineProject,
    inspectProject,
    probeProject,
  }),
  "evabus/core": () => import("@evabus/core"),
  "evabus/tools": () => import("@evabus/toolbox"),
  "evabus/chat": () => import("@evabus/adapter-chat"),
  "evabus/ai-sdk": async () => (await importLoader()).loadAiSdk(),
  "evabus/client": () => import("@evabus/client"),
}

/** Closes the project's services if `work` fails. Its error is the one that the user needs to hear. */
const orDispose = async <A>(project: Setup["project"], work: () => A | Promise<A>): Promise<A> => {
  try {
    return await work()
  } catch (error) {
    await project?.dispose().catch(() => {})
    throw error
  }
}

/** Loads definitions from `options` or from their `dir`, passes them through `adapt`, and checks them. */
export const setUp = async (
  options: RuntimeOptions,
  adapt = (definitions: Definitions): Definitions => definitions,
): Promise<Setup> => {
  const data = checkOptions("createRuntime", options)
  if (options.dir === undefined) return makeSetup(adapt(options), { ...options, data }, process.env)
  const { loadProject } = await importLoader()
  const check: LoadOptions["check"] = (loaded, variables) => compileAll(loaded, variables, data).findings.problems
  const project = await Effect.runPromise(loadProject({ dir: options.dir, modules, check }))
  const { definitions, env } = project
  const services = options.services ? { ...definitions.services, ...options.services } : definitions.services
  const setup = await orDispose(project, () =>
    makeSetup(adapt({ ...definitions, services }), { ...options, data }, env),
  )
  return { ...setup, project }
}

/** A runtime, and what the command that hosts it needs in order to report the faults of its process. */
export interface Hosted<D = AnyDefinitions> {
  readonly runtime: Runtime<D>
  readonly drainMillis: number
  readonly redact: Redact
  logError(this: void, message: string): void
}

/** `afterLoad` is told of each load that has no problems. */
export const hostRuntime = async <D = AnyDefinitions>(
  options: RuntimeOptions,
  afterLoad?: (setup: Setup) => void,
): Promise<Hosted<D>> => {
  const first = await setUp(options)
  afterLoad?.(first)
  // The logger and the scheduler outlive a reload, and must hide the secrets of every generation.
  const secrets = new Set(first.telemetry.secrets)
  let newest = first.telemetry.redact
  const redact = (text: string): string => newest(text)
  const load = async (): Promise<Setup> => {
    const next = await setUp(options)
    for (const secret of next.telemetry.secrets) secrets.add(secret)
    newest = redactSecrets([...secrets])
    afterLoad?.(next)
    return next
  }
  const setup = { ...first, telemetry: { ...first.telemetry, redact } }
  const { runtime, context } = await orDispose(first.project, async () => {
    const ports = Layer.provideMerge(await chooseStore(setup), layerQuiet(options.logLevel, setup.telemetry))
    return startRuntime<D>(setup, ports, first.project && load)
  })
  const logError = (message: string): void => Effect.runSyncWith(context)(Effect.logError(message))
  return { runtime, drainMillis: setup.program.drainMillis, redact, logError }
}

/** Starts evabus in this process, on one SQLite file or on PostgreSQL, from definitions in code or from a project's folder. */
export const createRuntime = async <
  A extends Actors = NoActors,
  Agents = unknown,
  Capabilities = unknown,
  Workflows = unknown,
  Workers = unknown,
  Adapters = unknown,
  Dir extends string | undefined = undefined,
>(
  options: RuntimeOptions<A> & Provided<A, Agents, Capabilities, Workflows> & Named<Workers, Adapters, Dir>,
): Promise<Runtime<Defined<A, Agents, Capabilities, Workflows, Workers, Adapters, Dir>>> =>
  (await hostRuntime<Defined<A, Agents, Capabilities, Workflows, Workers, Adapters, Dir>>(options)).runtime

/** Gives `use` the project in `dir`, and then closes the project's services. */
const withProject = async <A>(dir: string, use: (setup: Setup) => A | Promise<A>): Promise<A> => {
  const setup = await setUp({ dir })
  try {
    return await use(setup)
  } finally {
    await setup.project?.dispose()
  }
}

/** Loads and checks the project in `dir`, and says how it is wired. It opens no store. */
export const inspectProject = (dir: string): Promise<Info> =>
  withProject(dir, ({ program }) => describe(program, Date.now()))

/** Loads the project in `dir`, and probes the providers of its capabilities, or of `only` one. It opens no store. */
export const probeProject = (dir: string, only?: string): Promise<Array<Probe>> =>
  withProject(dir, ({ program, telemetry }) => probeProviders(program, only, telemetry.redact))

/** Checks the project in `dir`, and its store, while no daemon serves it. It runs no handler. */
export const examineProject = async (dir: string, deep = false): Promise<Array<Checkup>> => {
  const setup = await setUp({ dir }).catch(EvaError.from)
  if (setup instanceof EvaError) {
    const store = await checkStopped({ data: join(dir, ".eva"), agents: [], database: undefined }, deep)
    return [{ name: "project", status: "failed", detail: setup.message }, ...store]
  }
  try {
    return [{ name: "project", status: "ok", detail: "It loads." }, ...(await checkStopped(setup, deep))]
  } finally {
    await setup.project?.dispose()
  }
}
