import { Bus, derivedId, Generation, makeLogger } from "@evabus/agent-runtime"
import { parseUser } from "@evabus/auth"
import {
  childOf,
  type Continuing,
  decodeJson,
  EvaError,
  type Event,
  EventId,
  type InputRequest,
  invalid,
  type Lineage,
  parseKey,
  type Principal,
} from "@evabus/core"
import { type Draft, EventLog } from "@evabus/eventbus"
import { Executor } from "@evabus/scheduler"
import { entering, findSession, sessionAt, Sessions, wholeFile } from "@evabus/session"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import { type CallTracker, trackCalls } from "./CallTracker.ts"
import type { ChannelArgs, ChannelSession, SpeakerOptions, ToolOutcome } from "./Channel.ts"
import type { Identity } from "./Expiry.ts"
import { handoverTo } from "./Handover.ts"
import { type ChannelSpec, channelTopic, findChannel, subscriberOf } from "./Spec.ts"
import { withFiles } from "./Uploads.ts"

/** Tells a channel's subscriber that a session is one of its own, or changes that session's state. */
export interface Binding {
  readonly address?: string | undefined
  readonly state?: unknown
}

/** Makes the `args` of one request or handover. Run the user's code with them inside `commit`. */
export type MakeArgs = (
  spec: ChannelSpec,
  identity: Identity,
  handover?: Lineage & Pick<Event, "id" | "seq">,
) => Omit<CallTracker, "track"> & { readonly args: ChannelArgs<unknown> }

const viaChannel = (principal: Principal): Principal => entering(principal, { isChannel: true })
const vouchFor = (principal: Principal): Principal => entering(principal, { isChannel: true, isVouchedFor: true })

/** `channels` are those that `args.to` can reach. */
export const argsMaker = Effect.fnUntraced(function* (
  channels: ReadonlyArray<ChannelSpec>,
): Effect.fn.Return<MakeArgs, never, Bus | EventLog | Executor | Generation | Sessions> {
  const [bus, log, executor, sessions] = yield* Effect.all([Bus, EventLog, Executor, Sessions])
  const [{ intake, program }, { run }] = [yield* Generation, executor]

  return (spec, { principal, expired }, handover) => {
    const lineage = handover ? childOf(handover) : { hops: 0 }
    const { options } = spec.definition
    const source = subscriberOf(spec)
    const { track, commit, wasUsed } = trackCalls(makeLogger(executor, { channel: spec.name }))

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

    const reached = new Set<string>()
    /** Records that the handover is an input of this session, so that deleting the session erases it too. */
    const reach = (key: string): void => {
      if (!handover || reached.has(key)) return
      reached.add(key)
      const event = { topic: channelTopic(spec, "reached"), key, json: String(handover.seq), source, hops: 0 }
      log.writer.record((commit) => commit.publish([event]))
    }

    const session = (locate: (owner: Principal) => Effect.Effect<string, EvaError>): ChannelSession<unknown> => {
      const at = <A>(who: Principal, act: (who: Principal, id: string) => Effect.Effect<A, EvaError>): Promise<A> =>
        run(
          Effect.flatMap(locate(who), (id) => {
            reach(id)
            return act(vouchFor(who), id)
          }),
        )
      /** An address's session may end between being found and being used. The address then leads to a new one. */
      const atLatest: typeof at = (who, act) =>
        at(who, (vouched, first) =>
          Effect.catchIf(
            act(vouched, first),
            ({ kind }) => kind === "conflict",
            (error) => Effect.flatMap(locate(who), (id) => (id === first ? error : (reach(id), act(vouched, id)))),
          ),
        )
      const send: ChannelSession<unknown>["send"] = async (inbound, given = {}) => {
        const message =
          typeof inbound === "string" ? inbound : await withFiles(options, inbound, sessions.fileBytes(agent()))
        const { id, state } = given
        // A state that cannot be stored is refused before a session is made.
        const json = state === undefined ? undefined : intake.json("The channel's state", state)
        return atLatest(
          speaker(given),
          Effect.fnUntraced(function* (who, sessionId) {
            if (json !== undefined) {
              // A repeated delivery must not turn the state back.
              const once = id === undefined ? undefined : EventId.parse(derivedId(sessionId, id, json))
              yield* log.append([{ ...bind(sessionId, { state: decodeJson(json) }), id: once }])
            }
            return {
              ...(yield* sessions.send(who, sessionId, { message, id, turnPolicy: options.turnPolicy })),
              sessionId,
            }
          }),
        )
      }
      return {
        send: (message, given) => track(send(message, given)),
        answer: (answer, given) =>
          track(at(speaker(given), (who, id) => Effect.asVoid(sessions.answer(who, id, answer)))),
        cancel: () => track(at(principal, (who, id) => sessions.cancel(who, id, {}))),
        end: () => track(at(principal, (who, id) => sessions.end(who, id, {}))),
        id: (given) => track(run(locate(speaker(given)))),
        waiting: () => track(at(principal, (who, id) => sessions.waitingIn(who, id))),
        file: (file) => track(at(principal, (who, id) => Effect.flatMap(sessions.file(who, id, file), wholeFile))),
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
      await run(log.append([bind(id, {})]))
      return session(() => Effect.succeed(id))
    }

    const resolveSession = async (address: string): Promise<ChannelSession<unknown> | undefined> => {
      const id = await run(findSession(log, agent(), keyOf(address)))
      return id === undefined ? undefined : session(() => Effect.succeed(id))
    }

    const args: ChannelArgs<unknown> = {
      principal,
      services: program.services,
      publish: (event) => track(run(Effect.map(bus.publish([event], { source }), ([receipt]) => receipt!))),
      from(address) {
        const origin = { agent: agent(), key: keyOf(address) }
        return session((owner) => sessionAt(log, executor, { ...origin, owner }, (id) => [bind(id, { address })]))
      },
      resolveSession: (address) => track(resolveSession(address)),
      attachSession: (id, proof) => track(attachSession(id, proof)),
      answer: ({ sessionId, ...answer }, given) =>
        track(run(Effect.asVoid(sessions.answer(viaChannel(speaker(given)), sessionId, answer)))),
      to: (channel, target) => ({
        send(message, given) {
          if (!given?.principal) throw invalid("Say who speaks: to(channel, target).send(message, { principal }).")
          const other = findChannel(channels, channel, spec.agent?.name)
          const event = handoverTo(other, { message, target, principal: speaker(given) })
          // One delivery may be passed on to several targets under its one ID, and two channels may choose the same ID.
          const route = other === spec ? [other.name] : [spec.name, other.name]
          const id = given.id === undefined ? undefined : EventId.parse(derivedId(...route, event.key, given.id))
          const stored = log.append([{ ...event, ...lineage, id, source }])
          return track(run(Effect.map(stored, ([receipt]) => receipt!)))
        },
      }),
      invokeTool: (tool, input = {}) => track(invokeTool(tool, input)),
      describe: () => ({ channel: spec.name, agent: spec.agent?.name, description: spec.agent?.description }),
    }

    return { args, commit, wasUsed }
  }
})
