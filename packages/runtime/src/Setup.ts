import { compileOffers, type McpServerOptions } from "@evabus/adapter-mcp"
import type { LogLevel } from "@evabus/adapter-telemetry"
import { compileRetention, type Rule } from "@evabus/admin"
import { type AnyActor, compile, type Definitions, describe, Findings, type Program } from "@evabus/agent-runtime"
import { type Authenticator, channelDefinition, type ChannelSpec } from "@evabus/channel"
import { expectKeys, type Info, invalid, type RetentionRule } from "@evabus/core"
import type { LoadOptions, Project } from "@evabus/project"
import { agentDefinition, type AgentSpec } from "@evabus/session"
import * as Effect from "effect/Effect"
import { join, resolve } from "node:path"
import { type AgentDefinitions, compileAgents } from "./Agents.ts"
import { type CapabilityDefinitions, capabilityDefinitions, type Probe, probeProviders } from "./Capabilities.ts"
import { type ChannelDefinitions, compileChannels } from "./Channels.ts"
import { compileSchedules } from "./Schedules.ts"
import { compileTelemetry, type Telemetry, type TelemetryDefinitions } from "./Telemetry.ts"

export type { LogLevel }

interface HostOptions {
  /** The folder for the store and the token. Defaults to `.eva`, inside `dir` if there is one. */
  readonly data?: string | undefined
  /** The operator's bearer token for HTTP. Defaults to `EVA_TOKEN`, or else to one that is made in `data`. */
  readonly token?: string | undefined
  /** A PostgreSQL URL, for a store there. Defaults to `EVA_DATABASE_URL`. */
  readonly database?: string | undefined
  /** This node's address, as `HOST:PORT`, to share `database` with other processes. */
  readonly cluster?: string | undefined
  /** The least that is written to standard error. Defaults to `info`. */
  readonly logLevel?: LogLevel | undefined
}

export type Actors = Readonly<Record<string, AnyActor>>

/** Definitions written in code. */
export interface CodeOptions<A extends Actors = Actors>
  extends
    HostOptions,
    AgentDefinitions,
    CapabilityDefinitions,
    ChannelDefinitions,
    TelemetryDefinitions,
    Omit<Definitions, "actors" | "baseDir" | "ignored"> {
  readonly actors?: A | undefined
  /** Which events may be deleted, once nothing needs them. Without it, none ever is. */
  readonly retention?: ReadonlyArray<RetentionRule> | undefined
  readonly mcp?: McpServerOptions | undefined
  readonly dir?: undefined
}

/** Definitions loaded from a project's folder. */
export interface FolderOptions extends HostOptions {
  readonly dir: string
  /** Laid over those of the project's `services.ts`. */
  readonly services?: object | undefined
}

export type RuntimeOptions<A extends Actors = Actors> = CodeOptions<A> | FolderOptions

/** All that a runtime starts from, checked. */
export interface Setup {
  /** Absent where the definitions were written in code. */
  readonly project?: Pick<Project, "dispose" | "withdraw"> | undefined
  readonly program: Program
  readonly agents: ReadonlyArray<AgentSpec>
  readonly channels: ReadonlyArray<ChannelSpec>
  readonly auth: ReadonlyArray<Authenticator>
  readonly telemetry: Telemetry
  readonly retention: ReadonlyArray<Rule>
  readonly data: string
  readonly database: string | undefined
  readonly cluster: string | undefined
  readonly token: string | undefined
}

const HOST_OPTIONS = ["dir", "data", "token", "database", "cluster", "logLevel", "services"]
const DEFINITIONS = [
  "actors",
  "schedules",
  "routes",
  "workers",
  "topics",
  "limits",
  "retention",
  "agents",
  "model",
  "providers",
  "policy",
  "mcp",
  "capabilities",
  "adapters",
  "logs",
  "instrumentation",
  "channels",
  "auth",
]

/** A project's files import evabus by name, and must get the copy that is running. */
export const modules: Record<string, () => Promise<object>> = {
  evabus: () => import("./index.ts"),
  "evabus/core": () => import("@evabus/core"),
  "evabus/tools": () => import("@evabus/toolbox"),
  "evabus/chat": () => import("@evabus/adapter-chat"),
  "evabus/client": () => import("@evabus/client"),
}

const compileAll = (
  definitions: Definitions &
    Pick<CodeOptions, "mcp" | "retention"> &
    AgentDefinitions &
    CapabilityDefinitions &
    TelemetryDefinitions &
    ChannelDefinitions,
  env: NodeJS.ProcessEnv,
  data: string,
  { token, database }: HostOptions = {},
): Pick<Setup, "telemetry" | "program" | "agents" | "channels" | "auth" | "retention"> & { findings: Findings } => {
  const findings = new Findings()
  const { agents, reachable, hooks, contents, withheld } = compileAgents(definitions, { data, env, findings })
  const agentActors = agents.map((spec) => ({ ...agentDefinition(spec), has: contents.get(spec.name) }))
  const ignored = [...(definitions.ignored ?? []), ...withheld]
  const { channels, auth } = compileChannels(definitions, reachable, findings)
  const { withMessage, withTopic } = compileSchedules(definitions, reachable, channels, findings)
  const guests = [
    ...agentActors,
    ...hooks,
    ...capabilityDefinitions(definitions, findings),
    ...channels.map(channelDefinition),
  ]
  const program = compile({ ...definitions, schedules: withTopic, ignored }, findings, guests)
  const descriptions = new Map(agents.map(({ name, description }) => [name, description]))
  const offers = compileOffers(definitions.mcp, { program, descriptions, findings })
  return {
    program: { ...program, offers, schedules: [...program.schedules, ...withMessage] },
    agents,
    telemetry: compileTelemetry(definitions, [env, { token, database }], findings),
    channels,
    auth,
    retention: compileRetention(definitions.retention, findings),
    findings,
  }
}

const load = async (
  options: RuntimeOptions,
  data: string,
): Promise<{ definitions: Definitions; env: NodeJS.ProcessEnv; project?: Project }> => {
  if (options.dir === undefined) return { definitions: options, env: process.env }
  const { loadProject } = await import("@evabus/project")
  const check: LoadOptions["check"] = (loaded, variables) => compileAll(loaded, variables, data).findings.problems
  const project = await Effect.runPromise(loadProject({ dir: options.dir, modules, check }))
  const { definitions, env } = project
  const services = options.services ? { ...definitions.services, ...options.services } : definitions.services
  return { definitions: { ...definitions, services }, env, project }
}

/** Loads and checks definitions. `adapt` gets them in between, wherever they came from. */
export const setUp = async (
  options: RuntimeOptions,
  adapt = (definitions: Definitions): Definitions => definitions,
): Promise<Setup> => {
  const fromFolder = options?.dir !== undefined
  expectKeys(
    fromFolder ? "createRuntime, given a dir," : "createRuntime",
    options,
    fromFolder ? HOST_OPTIONS : [...HOST_OPTIONS, ...DEFINITIONS],
  )
  for (const name of ["dir", "data", "token", "database", "cluster"] as const) {
    const value = options[name]
    if (value !== undefined && (typeof value !== "string" || value === ""))
      throw invalid(`${name} must be a string that is not empty.`)
  }
  const data = resolve(options.data ?? join(options.dir ?? ".", ".eva"))
  const { definitions, env, project } = await load(options, data)
  const { findings, ...compiled } = compileAll(adapt(definitions), env, data, options)
  findings.settle()
  const { cluster, database = env["EVA_DATABASE_URL"] || undefined } = options
  if (cluster !== undefined && database === undefined)
    throw invalid("A cluster shares a PostgreSQL database. Set EVA_DATABASE_URL to its URL.")
  return {
    ...compiled,
    project,
    data,
    database,
    cluster,
    token: options.token ?? env["EVA_TOKEN"],
  }
}

/** Loads and checks the project in `dir`, and says how it is wired. It opens no store. */
export const inspectProject = async (dir: string): Promise<Info> => describe((await setUp({ dir })).program, Date.now())

/** Loads the project in `dir`, and probes the providers of its capabilities, or of `only` one. It opens no store. */
export const probeProject = async (dir: string, only?: string): Promise<Array<Probe>> => {
  const { program, telemetry } = await setUp({ dir })
  return probeProviders(program, only, telemetry.redact)
}
