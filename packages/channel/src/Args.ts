import { type Bus, derivedId, type KernelService, makeLogger } from "@evabus/agent-runtime"
import {
  type Continuing,
  decodeJson,
  EvaError,
  EventId,
  type InputRequest,
  invalid,
  type Lineage,
  parseKey,
  type Principal,
} from "@evabus/core"
import type { Draft } from "@evabus/eventbus"
import { parseUser } from "@evabus/auth"
import { entering, findSession, sessionAt, type Sessions } from "@evabus/session"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import type { ChannelArgs, ChannelSession, SpeakerOptions, ToolOutcome } from "./Channel.ts"
import type { Identity } from "./Expiry.ts"
import { handoverTo } from "./Handover.ts"
import { type ChannelSpec, channelTopic, findChannel, subscriberOf } from "./Spec.ts"
import { withFiles } from "./Uploads.ts"

/** What channels work through, once the runtime is up. */
export interface Ports {
  readonly kernel: KernelService
  readonly bus: Bus["Service"]
  readonly sessions: Sessions["Service"]
  readonly channels: ReadonlyArray<ChannelSpec>
}

/** Tells a channel's subscriber that a session is one of its own, or changes that session's state. */
export interface Binding {
  readonly address?: string | undefined
  readonly state?: unknown
}

interface Call {
  readonly args: ChannelArgs<unknown>
  /** Runs the user's code, then waits for all that it started through `args`. It rejects if any of that failed unheard. */
  readonly commit: <A>(code: () => A | Promise<A>) => Promise<A>
  /** Whether anything was started through `args`. */
  readonly wasUsed: () => boolean
}

const viaChannel = (principal: Principal): Principal => entering(principal, { isChannel: true })
const vouchFor = (principal: Principal): Principal => entering(principal, { isChannel: true, isVouchedFor: true })

/** The `args` of one request or handover. */
export const makeArgs = (
  { kernel, bus, sessions, channels }: Ports,
  spec: ChannelSpec,
  { principal, expired }: Identity,
  lineage: Lineage = { hops: 0 },
): Call => {
  const { options } = spec.definition
  const { run, intake, host } = kernel
  const source = subscriberOf(spec)
  const unsettled = new Set<Promise<unknown>>()
  const failures: Array<{ readonly error: unknown; readonly wasHeard: () => boolean }> = []
  let [wasUsed, isOver] = [false, false]

  const noteFailure = (error: unknown, wasHeard: () => boolean): void => {
    if (!isOver) return void failures.push({ error, wasHeard })
    if (wasHeard()) return
    const { message } = EvaError.from(error)
    makeLogger(kernel.host, { channel: spec.name }).error(
      `A call failed after the code that made it had returned: ${message}`,
    )
  }

  // A failure that the route never looked at must still fail the request, or the caller would take it as stored.
  const tracked = <A>(work: Promise<A>): Promise<A> => {
    wasUsed = true
    let wasHeard = false
    const watched = work
      .catch((error: unknown) => noteFailure(error, () => wasHeard))
      .finally(() => unsettled.delete(watched))
    unsettled.add(watched)
    const heard = (): Promise<A> => ((wasHeard = true), work)
    return {
      // oxlint-disable-next-line unicorn/no-thenable -- it notes whether anyone awaits it
      then: (...handlers) => heard().then(...handlers),
      catch: (handler) => heard().catch(handler),
      finally: (handler) => heard().finally(handler),
      [Symbol.toStringTag]: "Promise",
    }
  }

  const agent = (): string => {
    if (spec.agent) return spec.agent.name
    throw invalid(
      `The channel ${spec.name} belongs to no agent. Move it into an agent's channels/, or publish to a topic.`,
    )
  }
  const speaker = (given?: SpeakerOptions): Principal =>
    given?.principal && given.principal !== principal ? parseUser(given.principal) : principal
  const keyOf = (address: string): string => parseKey(`${spec.name}:${parseKey(address)}`)
  const bind = (key: string, binding: Binding): Draft => ({
    topic: channelTopic(spec, "bind"),
    key,
    json: intake.json("The channel's state", binding),
    source,
    hops: 0,
  })

  const session = (locate: (owner: Principal) => Effect.Effect<string, EvaError>): ChannelSession<unknown> => {
    const at = <A>(who: Principal, act: (who: Principal, id: string) => Effect.Effect<A, EvaError>): Promise<A> =>
      run(Effect.flatMap(locate(who), (id) => act(vouchFor(who), id)))
    const send: ChannelSession<unknown>["send"] = async (inbound, given = {}) => {
      const message = typeof inbound === "string" ? inbound : await withFiles(options, inbound)
      const { id, state } = given
      // Refused before a session is made for it.
      const json = state === undefined ? undefined : intake.json("The channel's state", state)
      return at(
        speaker(given),
        Effect.fnUntraced(function* (who, sessionId) {
          if (json !== undefined) {
            // A repeated delivery must not turn the state back.
            const once = id === undefined ? undefined : EventId.parse(derivedId(sessionId, id, json))
            yield* host.log.append([{ ...bind(sessionId, { state: decodeJson(json) }), id: once }])
          }
          return {
            ...(yield* sessions.send(who, sessionId, { message, id, turnPolicy: options.turnPolicy })),
            sessionId,
          }
        }),
      )
    }
    return {
      send: (message, given) => tracked(send(message, given)),
      answer: (answer, given) =>
        tracked(at(speaker(given), (who, id) => Effect.asVoid(sessions.answer(who, id, answer)))),
      cancel: () => tracked(at(principal, (who, id) => sessions.cancel(who, id, {}))),
      end: () => tracked(at(principal, (who, id) => sessions.end(who, id, {}))),
      id: (given) => tracked(run(locate(speaker(given)))),
      waiting: () => tracked(at(principal, (who, id) => sessions.waitingIn(who, id))),
      events(query = {}) {
        const opened = Effect.flatMap(locate(principal), (id) => sessions.stream(vouchFor(principal), id, query))
        const events = Stream.unwrap(Effect.map(opened, ({ stream }) => stream))
        return Stream.toAsyncIterable(expired ? Stream.interruptWhen(events, expired) : events)
      },
    }
  }

  const invokeTool = async (tool: string, input: unknown): Promise<ToolOutcome> => {
    const { sessionId } = await run(
      sessions.call(principal, agent(), { tool, input: decodeJson(intake.json("The input", input)) }),
    )
    const requests: Array<InputRequest> = []
    for await (const { type, data } of session(() => Effect.succeed(sessionId)).events()) {
      if (type === "input.requested") requests.push(data)
      if (type === "session.waiting") break
      if (type === "action.result") return { sessionId, status: data.status, output: data.output, text: data.text }
    }
    return { sessionId, status: "parked", requests }
  }

  const attachSession = async (id: string, proof?: Continuing): Promise<ChannelSession<unknown>> => {
    const summary = await run(sessions.get(viaChannel(principal), id, proof))
    if (summary.agent !== agent())
      throw new EvaError({ kind: "not_found", message: `That session is not one of ${agent()}.` })
    await run(host.log.append([bind(id, {})]))
    return session(() => Effect.succeed(id))
  }

  const resolveSession = async (address: string): Promise<ChannelSession<unknown> | undefined> => {
    const id = await run(findSession(kernel.host.log, agent(), keyOf(address)))
    return id === undefined ? undefined : session(() => Effect.succeed(id))
  }

  const args: ChannelArgs<unknown> = {
    principal,
    services: kernel.program.services,
    publish: (event) => tracked(run(Effect.map(bus.publish([event], { source }), ([receipt]) => receipt!))),
    from(address) {
      const origin = { agent: agent(), key: keyOf(address) }
      return session((owner) =>
        sessionAt(kernel.host.log, kernel.host, { ...origin, owner }, (id) => [bind(id, { address })]),
      )
    },
    resolveSession: (address) => tracked(resolveSession(address)),
    attachSession: (id, proof) => tracked(attachSession(id, proof)),
    answer: ({ sessionId, ...answer }, given) =>
      tracked(run(Effect.asVoid(sessions.answer(viaChannel(speaker(given)), sessionId, answer)))),
    to: (channel, target) => ({
      send(message, given) {
        if (!given?.principal) throw invalid("Say who speaks: to(channel, target).send(message, { principal }).")
        const other = findChannel(channels, channel, spec.agent?.name)
        const event = handoverTo(other, { message, target, principal: speaker(given) })
        // One delivery may be passed on to several targets under its one ID.
        const id = given.id === undefined ? undefined : EventId.parse(derivedId(other.name, event.key, given.id))
        const stored = host.log.append([{ ...event, ...lineage, id, source }])
        return tracked(run(Effect.map(stored, ([receipt]) => receipt!)))
      },
    }),
    invokeTool: (tool, input = {}) => tracked(invokeTool(tool, input)),
    describe: () => ({ channel: spec.name, agent: spec.agent?.name, description: spec.agent?.description }),
  }

  const commit: Call["commit"] = async (code) => {
    let result: Awaited<ReturnType<typeof code>>
    try {
      result = await code()
    } finally {
      while (unsettled.size > 0) await Promise.all(unsettled)
      isOver = true
    }
    const unheard = failures.find(({ wasHeard }) => !wasHeard())
    if (unheard) throw unheard.error
    return result
  }
  return { args, commit, wasUsed: () => wasUsed }
}
