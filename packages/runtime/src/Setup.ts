import { compileOffers, type McpServerOptions } from "@evabus/adapter-mcp"
import type { LogLevel } from "@evabus/adapter-telemetry"
import { compileRetention, type Rule } from "@evabus/admin"
import {
  type AnyActor,
  type BusOptions,
  busOptionParsers,
  compile,
  type Definitions,
  Findings,
  type Program,
  type RequirementsOf,
} from "@evabus/agent-runtime"
import { type Authenticator, channelDefinition, type ChannelSpec, reminderDefinitions } from "@evabus/channel"
import {
  type AnyDefinitions,
  asGiven,
  invalid,
  parseFields,
  type Parsers,
  type RegisteredDefinitions,
  type RetentionRule,
} from "@evabus/core"
import type { Project } from "@evabus/project"
import { agentDefinition, type AgentSpec, type BudgetRule } from "@evabus/session"
import * as Layer from "effect/Layer"
import { join, resolve } from "node:path"
import { type AgentDefinitions, compileAgents } from "./Agents.ts"
import { type CapabilityDefinitions, capabilityDefinitions } from "./Capabilities.ts"
import { type ChannelDefinitions, compileChannels } from "./Channels.ts"
import { compileSchedules } from "./Schedules.ts"
import type { StoreLocation } from "./Store.ts"
import { compileTelemetry, type Telemetry, type TelemetryDefinitions } from "./Telemetry.ts"

export type { LogLevel }

interface ProcessOptions {
  /** The folder for the store and the token. Defaults to `.eva`, inside `dir` if there is one. */
  readonly data?: string | undefined
  /** The operator's bearer token for HTTP. Defaults to `EVA_TOKEN`, or else to one that is made in `data`. */
  readonly token?: string | undefined
  /** What comes before the path of every HTTP route, such as `/api/eva`. */
  readonly basePath?: string | undefined
  /** A PostgreSQL URL, for a store there. Defaults to `EVA_DATABASE_URL`. */
  readonly database?: string | undefined
  /** This node's address, as `HOST:PORT`, to share `database` with other processes. */
  readonly cluster?: string | undefined
  /** The least that is written to standard error. Defaults to `info`. */
  readonly logLevel?: LogLevel | undefined
  /** Provides the services that the Effects of handlers, workflows, tools and capabilities need. It closes after they have drained. */
  readonly layer?: Layer.Layer<never, unknown> | undefined
}

export type Actors = Readonly<Record<string, AnyActor>>

export type NoActors = Record<never, never>

/** Definitions written in code. */
export interface CodeDefinitions<A extends Actors = Actors>
  extends AgentDefinitions, CapabilityDefinitions, ChannelDefinitions, TelemetryDefinitions, BusOptions {
  readonly actors?: A | undefined
  /** Which events may be deleted, once nothing needs them. Without it, none ever is. */
  readonly retention?: ReadonlyArray<RetentionRule> | undefined
  readonly mcp?: McpServerOptions | undefined
}

export interface CodeOptions<A extends Actors = Actors> extends CodeDefinitions<A>, ProcessOptions {
  readonly dir?: undefined
}

/** Definitions loaded from a project's folder. */
export interface FolderOptions extends ProcessOptions {
  readonly dir: string
  /** These replace the ones of the same names in the project's `services.ts`. */
  readonly services?: object | undefined
}

export type RuntimeOptions<A extends Actors = Actors> = CodeOptions<A> | FolderOptions

/** The options of definitions whose Effects need the services `R`. The compiler's error shows this name. */
export interface RequiredServices<R> {
  readonly layer: Layer.Layer<R, unknown>
}

type LayerFor<R> = [R] extends [never] ? unknown : RequiredServices<R>

/** Infers the services that the definitions need, and demands a `layer` that provides them. */
export type Provided<A, Agents = unknown, Capabilities = unknown, Workflows = unknown> = {
  readonly agents?: Agents
  readonly capabilities?: Capabilities
  readonly workflows?: Workflows
} & NoInfer<
  LayerFor<RequirementsOf<A> | RequirementsOf<Agents> | RequirementsOf<Capabilities> | RequirementsOf<Workflows>>
>

/** Infers the names that `Provided` does not. */
export interface Named<Workers, Adapters, Dir> {
  readonly workers?: Workers
  readonly adapters?: Adapters
  readonly dir?: Dir
}

type Section<Members> = unknown extends Members ? unknown : NonNullable<Members>

type InCode<A, Agents, Capabilities, Workflows, Workers, Adapters> = A &
  Section<Workflows> &
  Section<Agents> & {
    [Name in keyof Section<Workers>]: unknown
  } & { [Name in keyof Section<Capabilities> & string as `capability:${Name}`]: Section<Capabilities>[Name] } &
  // An adapter may serve capabilities that its options do not name.
  (unknown extends Adapters ? unknown : { [name: `capability:${string}`]: unknown })

/** The definitions of a runtime that was given these options, as one record. Those of a folder are the registered ones. */
export type Defined<A, Agents, Capabilities, Workflows, Workers, Adapters, Dir> = [Dir] extends [undefined]
  ? InCode<A, Agents, Capabilities, Workflows, Workers, Adapters> extends infer All
    ? { readonly [Name in keyof All]: All[Name] }
    : never
  : [Dir] extends [string]
    ? RegisteredDefinitions
    : AnyDefinitions

/** All that a runtime starts from, checked. */
export interface Setup extends StoreLocation {
  /** Absent where the definitions were written in code. */
  readonly project?: Pick<Project, "dir" | "fileOf" | "dispose" | "withdraw"> | undefined
  readonly program: Program
  readonly agents: ReadonlyArray<AgentSpec>
  readonly budgets: ReadonlyArray<BudgetRule>
  readonly channels: ReadonlyArray<ChannelSpec>
  readonly auth: ReadonlyArray<Authenticator>
  readonly origins: ReadonlyArray<string>
  readonly basePath: string
  readonly telemetry: Telemetry
  readonly retention: ReadonlyArray<Rule>
  readonly token: string | undefined
  readonly layer: Layer.Layer<never, unknown>
}

const parseText =
  (name: string) =>
  (value: string | undefined): string | undefined => {
    if (value === undefined || (typeof value === "string" && value !== "")) return value
    throw invalid(`${name} must be a string that is not empty.`)
  }

const folderParsers = {
  dir: parseText("dir"),
  data: parseText("data"),
  token: parseText("token"),
  basePath(path: string | undefined) {
    if (path !== undefined && !(typeof path === "string" && /^(?:\/(?!\.\.?(?:\/|$))[\w.~-]+)*\/?$/u.test(path)))
      throw invalid(`basePath must be a path such as "/api/eva".`)
  },
  database: parseText("database"),
  cluster: parseText("cluster"),
  logLevel: asGiven,
  layer(layer: ProcessOptions["layer"]) {
    if (layer !== undefined && !Layer.isLayer(layer)) throw invalid("layer must be an Effect Layer.")
  },
  services: asGiven,
} satisfies Parsers<FolderOptions>

/** `compileAll` checks these, because it reports a problem for each member of an option. */
const definitionParsers: Parsers<CodeDefinitions> = {
  ...busOptionParsers,
  retention: asGiven,
  agents: asGiven,
  model: asGiven,
  providers: asGiven,
  policy: asGiven,
  budgets: asGiven,
  mcp: asGiven,
  capabilities: asGiven,
  adapters: asGiven,
  logs: asGiven,
  instrumentation: asGiven,
  channels: asGiven,
  auth: asGiven,
  cors: asGiven,
}

/** Checks the options themselves, but not the definitions in them, and gives the data folder. */
export const checkOptions = (caller: string, options: RuntimeOptions): string => {
  if (options?.dir === undefined) parseFields(caller, options, { ...folderParsers, ...definitionParsers })
  else parseFields(`${caller}, given a dir,`, options, folderParsers)
  return resolve(options.data ?? join(options.dir ?? ".", ".eva"))
}

export const compileAll = (
  definitions: Definitions & CodeDefinitions,
  env: NodeJS.ProcessEnv,
  data: string,
  { token, database }: ProcessOptions = {},
): Pick<Setup, "telemetry" | "program" | "agents" | "budgets" | "channels" | "auth" | "origins" | "retention"> & {
  findings: Findings
} => {
  const findings = new Findings()
  const { agents, budgets, topLevel, hooks, a2a, contents, withheld } = compileAgents(definitions, {
    data,
    env,
    findings,
  })
  const agentActors = agents.map((spec) => ({ ...agentDefinition(spec), has: contents.get(spec.name) }))
  const ignored = [...(definitions.ignored ?? []), ...withheld]
  const { channels, auth, origins } = compileChannels(definitions, topLevel, findings)
  const { withMessage, withTopic } = compileSchedules(definitions, topLevel, channels, findings)
  const others = [
    ...agentActors,
    ...hooks,
    ...capabilityDefinitions(definitions, findings),
    ...channels.map(channelDefinition),
    ...topLevel.flatMap(({ name, options, path }) =>
      reminderDefinitions(name, options.reminders, channels, { findings, path }),
    ),
  ]
  const program = compile({ ...definitions, schedules: withTopic, ignored }, findings, others)
  const descriptions = new Map(agents.map(({ name, description }) => [name, description]))
  const offers = compileOffers(definitions.mcp, { program, descriptions, findings })
  return {
    program: { ...program, offers, a2a, schedules: [...program.schedules, ...withMessage] },
    agents,
    budgets,
    telemetry: compileTelemetry(definitions, [env, { token, database }], findings),
    channels,
    auth,
    origins,
    retention: compileRetention(definitions.retention, findings),
    findings,
  }
}

/** Checks definitions, and throws all of their problems as one error. */
export const makeSetup = (
  definitions: Definitions,
  options: ProcessOptions & { readonly data: string },
  env: NodeJS.ProcessEnv,
): Setup => {
  const { data, cluster, database = env["EVA_DATABASE_URL"] || undefined, layer = Layer.empty } = options
  const { findings, ...compiled } = compileAll(definitions, env, data, options)
  findings.settle()
  if (cluster !== undefined && database === undefined)
    throw invalid("A cluster shares a PostgreSQL database. Set EVA_DATABASE_URL to its URL.")
  const basePath = options.basePath?.replace(/\/$/u, "") ?? ""
  return { ...compiled, basePath, data, database, cluster, layer, token: options.token ?? env["EVA_TOKEN"] }
}
