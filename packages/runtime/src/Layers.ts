import { layerLogs, layerSpans, Metrics } from "@evabus/adapter-telemetry"
import { Admin, Triage } from "@evabus/admin"
import {
  layerRunServices,
  type ProgramServices,
  type RequirementsOf,
  type RunServices,
  type RunsLayer,
} from "@evabus/agent-runtime"
import { Tokens } from "@evabus/auth"
import { layerChannels, UserAuth, UserOrigins } from "@evabus/channel"
import { attempt, EvaError, invalid, makeRedact, storedError } from "@evabus/core"
import { type Database, EventLog } from "@evabus/eventbus"
import { Executor, Redaction, Scheduler, type SchedulerServices } from "@evabus/scheduler"
import { layerSessions, type Sessions, Spending } from "@evabus/session"
import * as Cause from "effect/Cause"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import {
  type Actors,
  checkOptions,
  type CodeDefinitions,
  type CodeOptions,
  type LogLevel,
  makeSetup,
  type Setup,
} from "./Setup.ts"
import type { Telemetry } from "./Telemetry.ts"

export type Services = SharedServices | GenerationServices

/** What each generation has of its own. */
type GenerationServices = ProgramServices | Sessions | Spending | Tokens | Admin | Triage

/** What outlives a reload. */
export type SharedServices = SchedulerServices | RunServices | Metrics

/** What `layerRuntime` provides. */
export type RuntimeServices = GenerationServices | RunServices | Metrics

const layerTelemetry = ({ providers, redact }: Telemetry): Layer.Layer<Metrics, never, SchedulerServices> =>
  Layer.merge(Metrics.layer, layerSpans(providers, redact))

/** The `layer` option, whose failure becomes an `EvaError`. */
const layerOfUser = ({ layer, telemetry }: Setup): Layer.Layer<never, EvaError> =>
  Layer.catchCause(layer, (cause) => {
    const error = storedError(Cause.squash(cause), telemetry.redact)
    const message = `The layer option failed to build. ${error.message}`
    return Layer.effectDiscard(Effect.fail(new EvaError({ ...error, message })))
  })

/** The log, the scheduler, telemetry and the user's services, on any store. */
export const layerShared = (setup: Setup): Layer.Layer<SharedServices, EvaError, Database> =>
  Layer.merge(layerTelemetry(setup.telemetry), layerRunServices).pipe(
    Layer.provideMerge(Scheduler.layer),
    Layer.provide(EventLog.layer),
    Layer.provideMerge(Layer.succeed(Redaction, setup.telemetry.redact)),
    Layer.provideMerge(layerOfUser(setup)),
  )

/** What a reload replaces. */
export const layerGeneration = ({
  program,
  channels,
  auth,
  origins,
  agents,
  budgets,
  data,
  retention,
}: Setup): Layer.Layer<GenerationServices, EvaError, SharedServices> =>
  Layer.mergeAll(layerChannels(channels), Admin.layer({ data, agents, retention }), Triage.layer(agents)).pipe(
    Layer.provideMerge(Tokens.layer),
    Layer.provideMerge(
      Spending.layer(
        budgets,
        agents.flatMap(({ name, isSubagent }) => (isSubagent ? [] : name)),
      ),
    ),
    Layer.provideMerge(layerSessions(program, agents)),
    Layer.merge(Layer.succeed(UserAuth, auth)),
    Layer.merge(Layer.succeed(UserOrigins, origins)),
  )

/** Logs at `level`, or else as the definitions say, and with their secrets hidden. */
export const layerQuiet = (level?: LogLevel, telemetry?: Telemetry): Layer.Layer<never> =>
  layerLogs({ ...telemetry?.logs, ...(level !== undefined && { level }) }, telemetry?.redact ?? makeRedact(process.env))

/** The options of `createRuntime`, except those that choose what the surrounding layers provide. */
export interface LayerOptions<A extends Actors = Actors>
  extends CodeDefinitions<A>, Pick<CodeOptions, "data" | "logLevel"> {}

const NOT_FOR_LAYER: Record<Exclude<keyof CodeOptions, keyof LayerOptions>, string> = {
  dir: "Use createRuntime to load a project's folder.",
  database: `Provide layerPostgres from "evabus/adapter-postgres".`,
  cluster: `Provide layerCluster from "evabus/adapter-cluster".`,
  token: `Give it to listen or makeFetch from "evabus/daemon".`,
  basePath: `Give it to listen or makeFetch from "evabus/daemon".`,
  layer: "Use Layer.provide.",
}

/**
 * Runs actors, workflows, agents, channels and capabilities on a scheduler, and needs the services that their Effects need. It
 * fails with every problem in `options` at once. To wrap or replace `Invocations`, pass your own `runs`.
 */
export const layerRuntime = <A extends Actors = Actors, Agents = unknown, Capabilities = unknown, Workflows = unknown>(
  options: LayerOptions<A> & {
    readonly agents?: Agents
    readonly capabilities?: Capabilities
    readonly workflows?: Workflows
  },
  runs: RunsLayer = layerRunServices,
): Layer.Layer<
  RuntimeServices,
  EvaError,
  | SchedulerServices
  | RequirementsOf<A>
  | RequirementsOf<Agents>
  | RequirementsOf<Capabilities>
  | RequirementsOf<Workflows>
> =>
  Layer.unwrap(
    attempt(() => {
      const data = checkOptions("layerRuntime", options)
      for (const [name, advice] of Object.entries(NOT_FOR_LAYER))
        if (Reflect.get(options, name) !== undefined) throw invalid(`layerRuntime has no option "${name}". ${advice}`)
      const setup = makeSetup(options, { data }, process.env)
      const { telemetry } = setup
      // The scheduler was built without the definitions, so it does not know their secrets.
      const executor = Effect.map(Effect.service(Executor), (given) => ({
        ...given,
        redact: (text: string) => telemetry.redact(given.redact(text)),
      }))
      return layerGeneration(setup).pipe(
        Layer.provideMerge(Layer.merge(layerTelemetry(telemetry), runs)),
        Layer.provide(Layer.effect(Executor, executor)),
        Layer.provide((options.logs ?? options.logLevel) ? layerQuiet(options.logLevel, telemetry) : Layer.empty),
      )
    }),
  )
