import { readdirSync, realpathSync, statSync } from "node:fs"
import { join, resolve } from "node:path"
import {
  checkDefinitions,
  defineActor,
  defineCapability,
  defineWorkflow,
  type Definitions,
  isActor,
  isWorkflow,
  type Problem,
} from "@evabus/agent-runtime"
import { didYouMean, EvaError, invalid } from "@evabus/core"
import * as Effect from "effect/Effect"
import { loadAgents } from "./Agents.ts"
import { loadConfig } from "./Config.ts"
import { type Env, applyEnv, loadEnv } from "./Environment.ts"
import { Findings, type Path } from "./Findings.ts"
import { admit, type Kind, kindOf, loadFile, loadFolder } from "./Folder.ts"
import { Importer, type Modules } from "./Importer.ts"
import { readLua } from "./Lua.ts"
import { type Members, recordOf } from "./Part.ts"
import { scheduleKind } from "./Schedules.ts"
import { disposeOf, loadServices } from "./Services.ts"

export interface LoadOptions {
  readonly dir: string
  /** Chooses the overlay `eva.<environment>.yaml`. Defaults to the variable `EVA_ENV`. */
  readonly environment?: string | undefined
  /** The variables, which win over those of `.env`. Defaults to `process.env`. */
  readonly env?: Env | undefined
  readonly modules?: Modules | undefined
  /** Judges what was loaded. The default knows nothing of agents, which the runtime puts together. */
  readonly check?: ((definitions: Definitions, env: Env) => ReadonlyArray<Problem>) | undefined
}

export interface Project {
  /** The folder's real, absolute path. */
  readonly dir: string
  /** The given variables and those of `.env`. */
  readonly env: Env
  readonly definitions: Definitions
  /** The file that a definition was loaded from, or for an agent without an `agent.ts`, its folder. */
  fileOf(this: void, section: string, name: string): string
  /** Closes what `services.ts` opened, if its object is disposable. */
  dispose(this: void): Promise<void>
  /** Puts `process.env` back, for a project that will not run after all. */
  withdraw(this: void): void
}

const AGENT_FOLDERS = ["agents", "agent"]

/**
 * The folders with one definition to a file; each becomes the field of the definitions with its name. A `standIn`
 * holds the name of a file that failed, so that what refers to it is not reported as well.
 */
const kinds: ReadonlyMap<string, Kind & { readonly standIn?: unknown }> = new Map(
  Object.entries({
    actors: {
      define: "defineActor",
      is: isActor,
      readLua,
      misplaced: { is: isWorkflow, advice: "this is a workflow. Move the file to workflows/." },
      standIn: defineActor({ handle() {} }),
    },
    workflows: {
      define: "defineWorkflow",
      is: isWorkflow,
      misplaced: { is: isActor, advice: "this is an actor. Move the file to actors/." },
      standIn: defineWorkflow({ run() {} }),
    },
    schedules: scheduleKind,
    channels: kindOf("Channel"),
    capabilities: { ...kindOf("Capability"), standIn: defineCapability({ execute() {} }) },
    instrumentation: kindOf("Instrumentation"),
  }),
)

const authKind: Kind = {
  define: "jwt",
  is: (value) => typeof value === "function" || Array.isArray(value),
  isNamed: true,
}

/** A check that judges a whole definition at once names the option at fault only at the start of its message. */
const narrow = (path: Path, message: string): Path => {
  const option = /^(?:unknown \w+ ")?(\w+)/u.exec(message)?.[1]
  return option === undefined || path.includes(option) ? path : [...path, option]
}

const load = async (options: LoadOptions): Promise<Project> => {
  if (!statSync(options.dir, { throwIfNoEntry: false })?.isDirectory()) {
    throw invalid(
      `${resolve(options.dir)} is not a folder. Name the one that holds actors/, workflows/, agents/ or eva.yaml.`,
    )
  }
  const dir = realpathSync.native(options.dir)
  const names = readdirSync(dir).toSorted()
  const findings = new Findings(dir)

  // Before any of the user's code, which may read `process.env` as it loads.
  const envBefore = applyEnv(dir, {})
  const env = loadEnv(dir, options.env ?? process.env, findings)
  const config = await loadConfig({ dir, names, env, environment: options.environment ?? env["EVA_ENV"] }, findings)

  const importer = new Importer(dir, options.modules ?? {}, findings)
  const loader = { dir, importer, findings }
  const folders: Members = new Map()
  for (const name of names) {
    const kind = kinds.get(name)
    const file = join(dir, name)
    if (!kind) {
      const hint = AGENT_FOLDERS.includes(name) ? "" : didYouMean(name, [...kinds.keys(), ...AGENT_FOLDERS])
      if (hint) findings.ignore(file, `nothing is loaded from this name.${hint}`)
      continue
    }
    const members = await loadFolder(file, kind, loader)
    for (const [member, part] of members) {
      if (part.value !== undefined) continue
      findings.explain([name, member])
      members.set(member, { ...part, value: kind.standIn })
    }
    folders.set(
      name,
      recordOf(members, () => ({ file })),
    )
  }
  for (const name of names.filter((each) => /^auth\.m?[jt]s$/u.test(each)))
    admit(folders, "auth", await loadFile(join(dir, name), authKind, loader), findings)
  const agents = await loadAgents({ ...loader, env })
  if (agents.size > 0)
    folders.set(
      "agents",
      recordOf(agents, () => ({ file: join(dir, "agents") })),
    )
  const { value: loaded, locate } = recordOf(folders, config.locate)
  const services = await loadServices(dir, names, importer, findings)

  // These may hold anything until the check below has passed.
  const definitions: Definitions = {
    ...config.values,
    ...loaded,
    ...(services && { services }),
    ...("adapters" in config.values && { baseDir: dir }),
    ignored: findings.ignored,
  }
  for (const { path, message } of (options.check ?? checkDefinitions)(definitions, env)) {
    if (findings.isExplained(path)) continue
    findings.report(locate(narrow(path, message)), message)
  }
  let disposed: Promise<void> | undefined
  const dispose = (): Promise<void> => (disposed ??= disposeOf(services).finally(() => importer.release()))
  const withdraw = (): void => void applyEnv(dir, envBefore)
  try {
    findings.conclude()
  } catch (problems) {
    withdraw()
    // The problems are what the user needs to hear.
    await dispose().catch(() => {})
    throw problems
  }
  return { dir, env, definitions, fileOf: (section, name) => locate([section, name]).file, dispose, withdraw }
}

/**
 * Loads and checks the project in a folder, running its files. It fails with one `invalid_argument` that has every
 * problem on a line of its message, and in `context.problems`. Each call evaluates the project's own files afresh.
 */
export const loadProject = (options: LoadOptions): Effect.Effect<Project, EvaError> =>
  Effect.tryPromise({ try: () => load(options), catch: EvaError.from })
