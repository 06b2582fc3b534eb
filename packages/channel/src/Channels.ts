import { type Bus, Generation, OpenRoutes } from "@evabus/agent-runtime"
import type { EventLog, KeyValue } from "@evabus/eventbus"
import { Executor, type Subscriptions } from "@evabus/scheduler"
import { Sessions } from "@evabus/session"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import { argsMaker } from "./Args.ts"
import { holdConnection } from "./Connection.ts"
import { inboundRoutes } from "./Inbound.ts"
import { lateServicesOf } from "./Outbound.ts"
import type { ChannelSpec } from "./Spec.ts"

/** The names of the channels that hold conversations. The key of each conversation starts with one. */
export const AgentChannels = Context.Reference<ReadonlyArray<string>>("evabus/AgentChannels", {
  defaultValue: () => [],
})

/** Connects channels to the running program, and adds their routes. */
export const layerChannels = (
  channels: ReadonlyArray<ChannelSpec>,
): Layer.Layer<
  never,
  never,
  Bus | EventLog | Executor | Generation | KeyValue | OpenRoutes | Sessions | Subscriptions
> =>
  Layer.effect(
    AgentChannels,
    Effect.gen(function* () {
      const [executor, routes, makeArgs] = [yield* Executor, yield* OpenRoutes, yield* argsMaker(channels)]
      const sessions = yield* Sessions
      for (const spec of channels)
        routes.all.push(...inboundRoutes(executor, makeArgs, spec, spec.agent && sessions.fileBytes(spec.agent.name)))
      lateServicesOf(yield* Generation).resolve([makeArgs, sessions])
      for (const spec of channels) yield* holdConnection(spec, makeArgs)
      return channels.flatMap(({ name, agent }) => (agent ? [name] : []))
    }),
  )
