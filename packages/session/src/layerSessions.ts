import { layerProgram, type Program, type ProgramServices, type RunServices } from "@evabus/agent-runtime"
import type { EvaError } from "@evabus/core"
import { EventLog, migrate } from "@evabus/eventbus"
import type { SchedulerServices } from "@evabus/scheduler"
import * as Layer from "effect/Layer"
import { Sessions } from "./Sessions.ts"
import type { AgentSpec } from "./Spec.ts"
import { migrations } from "./Tables.ts"
import { Tokens } from "./Tokens.ts"

const layerTables = Layer.effectDiscard(EventLog.use(({ database }) => migrate(database, "session", migrations)))

/** Runs a program whose actors include `agents`, with the services that reach their sessions. */
export const layerSessions = (
  program: Program,
  agents: ReadonlyArray<AgentSpec>,
): Layer.Layer<ProgramServices | Sessions | Tokens, EvaError, SchedulerServices | RunServices> =>
  Layer.provideMerge(
    Layer.merge(Sessions.layer(agents), Tokens.layer),
    Layer.provide(layerProgram(program), layerTables),
  )
