import { layerLogs, layerSpans, Metrics } from "@evabus/adapter-telemetry"
import { Admin } from "@evabus/admin"
import { layerRuns, type ProgramServices, type RunServices } from "@evabus/agent-runtime"
import { layerChannels, UserAuth } from "@evabus/channel"
import { type EvaError, makeRedact } from "@evabus/core"
import { type Database, EventLog } from "@evabus/eventbus"
import { Redaction, Scheduler, type SchedulerServices } from "@evabus/scheduler"
import { Tokens } from "@evabus/auth"
import { layerSessions, type Sessions } from "@evabus/session"
import * as Layer from "effect/Layer"
import type { LogLevel, Setup } from "./Setup.ts"
import type { Telemetry } from "./Telemetry.ts"

export type Services = Foundation | OwnServices

/** What each generation has of its own. */
type OwnServices = ProgramServices | Sessions | Tokens | Admin

/** What outlives a reload. */
export type Foundation = SchedulerServices | RunServices | Metrics

/** The log, the timers and what watches them, on any store. */
export const layerFoundation = ({ telemetry }: Setup): Layer.Layer<Foundation, EvaError, Database> =>
  Layer.merge(Metrics.layer, layerSpans(telemetry.providers, telemetry.redact)).pipe(
    Layer.merge(layerRuns),
    Layer.provideMerge(Scheduler.layer),
    Layer.provide(EventLog.layer),
    Layer.provideMerge(Layer.succeed(Redaction, telemetry.redact)),
  )

/** What a reload replaces. */
export const layerGeneration = ({
  program,
  channels,
  auth,
  agents,
  data,
  retention,
}: Setup): Layer.Layer<OwnServices, EvaError, Foundation> =>
  Layer.merge(layerChannels(channels), Admin.layer({ data, agents, retention })).pipe(
    Layer.provideMerge(Tokens.layer),
    Layer.provideMerge(layerSessions(program, agents)),
    Layer.merge(Layer.succeed(UserAuth, auth)),
  )

/** Logs at `level`, or else as the definitions say, and with their secrets hidden. */
export const layerQuiet = (level?: LogLevel, telemetry?: Telemetry): Layer.Layer<never> =>
  layerLogs({ ...telemetry?.logs, ...(level !== undefined && { level }) }, telemetry?.redact ?? makeRedact(process.env))
