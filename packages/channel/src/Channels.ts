import { Bus, Kernel, type KernelService, type ActorDefinition } from "@evabus/agent-runtime"
import { Sessions } from "@evabus/session"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import type { Ports } from "./Args.ts"
import { inboundRoutes } from "./Inbound.ts"
import { outboundDefinition } from "./Outbound.ts"
import type { ChannelSpec } from "./Spec.ts"

/** The names of the channels that hold conversations. The key of each conversation starts with one. */
export const AgentChannels = Context.Reference<ReadonlyArray<string>>("evabus/AgentChannels", {
  defaultValue: () => [],
})

// Subscribers start before the services above them exist, and one program may be started many times.
const connections = new WeakMap<KernelService, PromiseWithResolvers<Ports>>()

const connectionOf = (kernel: KernelService): PromiseWithResolvers<Ports> => {
  if (!connections.has(kernel)) connections.set(kernel, Promise.withResolvers())
  return connections.get(kernel)!
}

/** A channel's subscriber, to run with the program. Its handlers wait for {@link layerChannels}. */
export const channelDefinition = (spec: ChannelSpec): ActorDefinition => ({
  ...outboundDefinition(spec, Promise.withResolvers<Ports>().promise, Infinity),
  open: (interests) =>
    Kernel.use((kernel) =>
      outboundDefinition(spec, connectionOf(kernel).promise, kernel.program.maxPayloadBytes).open(interests),
    ),
})

/** Connects channels to the running program, and adds their routes. */
export const layerChannels = (
  channels: ReadonlyArray<ChannelSpec>,
): Layer.Layer<never, never, Bus | Kernel | Sessions> =>
  Layer.effect(
    AgentChannels,
    Effect.gen(function* () {
      const ports: Ports = { kernel: yield* Kernel, bus: yield* Bus, sessions: yield* Sessions, channels }
      ports.kernel.routes.push(...channels.flatMap((spec) => inboundRoutes(ports, spec)))
      connectionOf(ports.kernel).resolve(ports)
      return channels.flatMap(({ name, agent }) => (agent ? [name] : []))
    }),
  )
