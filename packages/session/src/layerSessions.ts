import { type Bus, type Kernel, layerProgram, migrateActors, type Program } from "@evabus/agent-runtime"
import type { EvaError } from "@evabus/core"
import { migrate } from "@evabus/eventbus"
import { Scheduler } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { Sessions } from "./Sessions.ts"
import type { AgentSpec } from "./Spec.ts"
import { migrations } from "./Tables.ts"
import { Tokens } from "./Tokens.ts"

const layerTables = Layer.effectDiscard(
  Scheduler.use(({ host: { log } }) =>
    // A migration of sessions writes to the journal's table.
    Effect.andThen(migrateActors(log.database), migrate(log.database, "session", migrations)),
  ),
)

/** Runs a program whose actors include `agents`, with the services that reach their sessions. */
export const layerSessions = (
  program: Program,
  agents: ReadonlyArray<AgentSpec>,
): Layer.Layer<Bus | Kernel | Sessions | Tokens, EvaError, Scheduler> =>
  Layer.provideMerge(
    Layer.merge(Sessions.layer(agents), Tokens.layer),
    Layer.provide(layerProgram(program), layerTables),
  )
