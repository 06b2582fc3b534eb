import {
  type ActorContext,
  type ActorEvent,
  type ActorOptions,
  actorDefinition,
  derivedId,
  Findings,
  type ActorDefinition,
  settled,
} from "@evabus/agent-runtime"
import { bus, childOf, EvaError, operator, type SessionFact } from "@evabus/core"
import { factFor } from "@evabus/session"
import * as Effect from "effect/Effect"
import { type Binding, makeArgs, type Ports } from "./Args.ts"
import type { OutboundContext, Reply } from "./Channel.ts"
import type { Handover } from "./Handover.ts"
import { type ChannelSpec, channelTopic, subscriberOf } from "./Spec.ts"

/** With the default backoff, this rides out about eight minutes of a platform being down. */
const DEFAULT_ATTEMPTS = 10
const APPROVAL_TYPES = ["input.requested", "input.resolved"]

/** By session; null for one that is not this channel's. */
type Context = ActorContext<Binding | null>

const replyIn = ({ type, data }: SessionFact): Reply | undefined => {
  if (type === "turn.completed" && data.error) return { text: "Sorry, I could not finish that.", error: data.error }
  const isAnswer =
    type === "message.completed" && data.text.trim() !== "" && !data.content?.some((part) => part.type === "tool-call")
  return isAnswer ? { text: data.text } : undefined
}

/** Waits for what outbound code returned. `fetch` resolves when a platform refuses a post, and that is a failure too. */
const finished = async ({ kernel }: Ports, what: string, result: unknown, ctx: Context): Promise<void> => {
  const value = await settled(kernel, result, () => ctx.signal)
  if (value instanceof Response && !value.ok)
    throw new EvaError({ kind: "unavailable", message: `${what} returned a response with the status ${value.status}.` })
}

const post = async (ports: Ports, spec: ChannelSpec, event: ActorEvent, ctx: Context): Promise<void> => {
  const { events = {}, deliver, state: initial } = spec.definition.options
  const [, , , agent = "", type = ""] = event.topic.split("/")
  const sessionId = event.key!
  const binding = ctx.state
  if (!binding) {
    if (!APPROVAL_TYPES.includes(type) || !spec.approvalTargets.has(agent)) return
    if ((await ports.kernel.run(ports.sessions.get(operator, sessionId))).owner !== bus.id) return
  }

  const { services, step, signal, log, attempt } = ctx
  const outbound: OutboundContext<unknown, unknown> = {
    services,
    step,
    signal,
    log,
    attempt,
    agent,
    sessionId,
    address: binding?.address,
    target: binding ? undefined : spec.approvalTargets.get(agent),
    state: binding?.state === undefined ? structuredClone(initial) : binding.state,
    idempotencyKey: derivedId(spec.name, event.seq, event.time),
  }
  // Only the runtime publishes under /eva, and it wrote this data for this type.
  const stored = { type, data: event.payload } as SessionFact
  // A channel posts to users, so it gets no more than a user would.
  const fact = factFor(bus, stored, ports.kernel.host.redact)
  await finished(ports, `events["${type}"]`, events[fact.type]?.(fact.data as never, outbound), ctx)
  const reply = replyIn(fact)
  if (reply) await finished(ports, "deliver", deliver?.(reply, outbound), ctx)
  if (binding) ctx.state = { ...binding, state: outbound.state }
}

const receive = async (
  ports: Ports,
  spec: ChannelSpec,
  event: ActorEvent<string, unknown>,
  ctx: Context,
): Promise<void> => {
  // Only `handoverTo` writes on this topic.
  const { message, target, principal = bus } = event.payload as Handover
  const { args, commit } = makeArgs(ports, spec, { principal }, childOf(event))
  await commit(() => {
    const result = spec.definition.options.receive?.({ message, target, id: event.id }, { ...args, step: ctx.step })
    return finished(ports, "receive", result, ctx)
  })
}

/** The way out: an ordinary actor with an instance for each session, so replies are ordered, retried and never lost. */
export const outboundDefinition = (
  spec: ChannelSpec,
  ports: Promise<Ports>,
  maxStateBytes: number,
): ActorDefinition => {
  const { events = {}, deliver, retry } = spec.definition.options
  const types = new Set([...Object.keys(events), ...(deliver ? ["message.completed", "turn.completed"] : [])])
  const [binds, receives] = [channelTopic(spec, "bind"), channelTopic(spec, "receive")]
  const on = [
    binds,
    receives,
    ...(spec.agent ? [...types].map((type) => `/eva/session/${spec.agent?.name}/${type}`) : []),
    ...[...spec.approvalTargets.keys()].flatMap((agent) =>
      APPROVAL_TYPES.map((type) => `/eva/session/${agent}/${type}`),
    ),
  ]
  const actor: ActorOptions<string, Binding | null> = {
    // An actor takes a list of patterns, which its erased type does not show.
    on: [...new Set(on)] as never,
    emits: [],
    state: null,
    retry: { attempts: DEFAULT_ATTEMPTS, ...retry },
    async handle(event, ctx) {
      // Only `makeArgs` writes on this topic.
      if (event.topic === binds) ctx.state = { ...ctx.state, ...(event.payload as Binding) }
      else if (event.topic === receives) await receive(await ports, spec, event, ctx)
      else await post(await ports, spec, event, ctx)
    },
  }
  const definition = actorDefinition(subscriberOf(spec), actor, maxStateBytes, new Findings())!
  return {
    ...definition,
    internal: "a channel",
    // Handovers can go round for ever. A reply must go out, however long the chain that led to it.
    open: (interests) =>
      Effect.map(definition.open(interests), (subscribers) =>
        subscribers.map((each) => ({ ...each, loop: { ...each.loop, topic: receives } })),
      ),
  }
}
