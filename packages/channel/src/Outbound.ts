import {
  type ActorContext,
  actorDefinition,
  type ActorDefinition,
  type ActorEvent,
  type ActorOptions,
  derivedId,
  Findings,
  Generation,
  settled,
} from "@evabus/agent-runtime"
import { bus, operator, SESSION_TOPICS, type SessionFact, unavailable } from "@evabus/core"
import { Executor } from "@evabus/scheduler"
import { factFor, type Sessions, toSessionFact, wholeFile } from "@evabus/session"
import * as Effect from "effect/Effect"
import type { Binding, MakeArgs } from "./Args.ts"
import type { OutboundContext, Reply } from "./Channel.ts"
import type { Handover } from "./Handover.ts"
import { Progress, PROGRESS_TYPES } from "./Progress.ts"
import { type ChannelSpec, channelTopic, subscriberOf } from "./Spec.ts"

/** With the default backoff, this rides out about eight minutes of a platform being down. */
const DEFAULT_ATTEMPTS = 10
const APPROVAL_TYPES = ["input.requested", "input.resolved"]

/** Each session has an instance. Its state is null if the session is not this channel's. */
type Context = ActorContext<Binding | null>

const replyIn = ({ type, data }: SessionFact): Reply | undefined => {
  if (type === "turn.completed" && data.error) return { text: "Sorry, I could not finish that.", error: data.error }
  const isAnswer =
    type === "message.completed" && data.text.trim() !== "" && !data.content?.some((part) => part.type === "tool-call")
  if (!isAnswer) return undefined
  return data.cutOff ? { text: `${data.text}\n\n[This reply was cut off.]`, cutOff: true } : { text: data.text }
}

/** Waits for what outbound code returned. `fetch` resolves when a platform refuses a post, and that is a failure too. */
const finished = async (executor: Executor["Service"], what: string, result: unknown, ctx: Context): Promise<void> => {
  const value = await settled(executor, result, () => ctx.signal)
  if (value instanceof Response && !value.ok)
    throw unavailable(`${what} returned a response with the status ${value.status}.`)
}

const post = async (
  executor: Executor["Service"],
  sessions: Sessions["Service"],
  spec: ChannelSpec,
  progress: Progress,
  event: ActorEvent,
  ctx: Context,
): Promise<void> => {
  const { events = {}, deliver, state: initial } = spec.definition.options
  const [, , , agent = "", type = ""] = event.topic.split("/")
  const sessionId = event.key!
  const binding = ctx.state
  if (!binding) {
    if (!APPROVAL_TYPES.includes(type) || !spec.approvalTargets.has(agent)) return
    // A deleted session has no approval left to show.
    const summary = Effect.catchIf(
      sessions.get(operator, sessionId),
      ({ kind }) => kind === "not_found",
      () => Effect.undefined,
    )
    if ((await executor.run(summary))?.owner !== bus.id) return
  }

  const { tenant, services, step, signal, log, attempt } = ctx
  const outbound: OutboundContext<unknown, unknown> = {
    tenant,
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
    file: (id) => executor.run(Effect.flatMap(sessions.file(operator, sessionId, id), wholeFile)),
  }
  // A channel posts to users, so it gets no more than a user would.
  const fact = factFor(bus, toSessionFact(event), executor.redact)
  if (binding?.address !== undefined) progress.follow(sessionId, binding.address, fact, log)
  await finished(executor, `events["${type}"]`, events[fact.type]?.(fact.data as never, outbound), ctx)
  const reply = replyIn(fact)
  if (reply) await finished(executor, "deliver", deliver?.(reply, outbound), ctx)
  if (binding) ctx.state = { ...binding, state: outbound.state }
}

const receive = async (
  executor: Executor["Service"],
  makeArgs: MakeArgs,
  spec: ChannelSpec,
  event: ActorEvent<string, unknown>,
  ctx: Context,
): Promise<void> => {
  // Only `handoverTo` writes on this topic.
  const { message, target, principal = bus } = event.payload as Handover
  const { args, commit } = makeArgs(spec, { principal }, event)
  await commit(() => {
    const result = spec.definition.options.receive?.({ message, target, id: event.id }, { ...args, step: ctx.step })
    return finished(executor, "receive", result, ctx)
  })
}

type Options = ActorOptions<string, Binding | null>

const actorOf = (spec: ChannelSpec, maxStateBytes: number, handle: Options["handle"]): ActorDefinition => {
  const { events = {}, deliver, progress, retry } = spec.definition.options
  const types = new Set([
    ...Object.keys(events),
    ...(deliver ? ["message.completed", "turn.completed"] : []),
    ...(progress ? PROGRESS_TYPES : []),
  ])
  const on = [
    channelTopic(spec, "bind"),
    channelTopic(spec, "receive"),
    ...spec.agents.flatMap(({ name }) => [...types].map((type) => `${SESSION_TOPICS}${name}/${type}`)),
    ...[...spec.approvalTargets.keys()].flatMap((agent) =>
      APPROVAL_TYPES.map((type) => `${SESSION_TOPICS}${agent}/${type}`),
    ),
  ]
  const actor: Options = {
    // An actor takes a list of patterns, which its erased type does not show.
    on: [...new Set(on)] as never,
    emits: [],
    state: null,
    retry: { attempts: DEFAULT_ATTEMPTS, ...retry },
    handle,
  }
  return actorDefinition(subscriberOf(spec), actor, maxStateBytes, new Findings())!
}

type LateServices = PromiseWithResolvers<readonly [MakeArgs, Sessions["Service"]]>

const lateServices = new WeakMap<Generation["Service"], LateServices>()

/** A generation's subscribers open before its `Bus` and `Sessions` exist. `layerChannels` resolves this once they do. */
export const lateServicesOf = (generation: Generation["Service"]): LateServices => {
  if (!lateServices.has(generation)) lateServices.set(generation, Promise.withResolvers())
  return lateServices.get(generation)!
}

/**
 * A channel's outbound side: an ordinary actor with an instance for each session, so replies are ordered, retried and
 * never lost. Its handlers wait for `layerChannels`.
 */
export const channelDefinition = (spec: ChannelSpec): ActorDefinition => ({
  // The real handler needs services, so `open` makes the actor again with them.
  ...actorOf(spec, Infinity, () => {}),
  internal: "a channel",
  // No other name can take over a channel's state, so a new channel is never paused as a possible rename.
  stateful: false,
  open: Effect.fnUntraced(function* (interests) {
    const [executor, generation] = [yield* Executor, yield* Generation]
    const [binds, receives] = [channelTopic(spec, "bind"), channelTopic(spec, "receive")]
    const progress = new Progress(spec.definition.options.progress)
    yield* Effect.addFinalizer(() => Effect.sync(() => progress.stop()))
    const actor = actorOf(spec, generation.program.maxPayloadBytes, async (event, ctx) => {
      // Only a channel's `args` write on this topic.
      if (event.topic === binds) return void (ctx.state = { ...ctx.state, ...(event.payload as Binding) })
      const [makeArgs, sessions] = await lateServicesOf(generation).promise
      if (event.topic === receives) await receive(executor, makeArgs, spec, event, ctx)
      else await post(executor, sessions, spec, progress, event, ctx)
    })
    // Only handovers can loop, so the loop guard covers only their topic. A reply goes out however long its chain is.
    return (yield* actor.open(interests)).map((each) => ({ ...each, loop: { ...each.loop, topic: receives } }))
  }),
})
