import { Bus, derivedId, Generation, makeLogger } from "@evabus/agent-runtime"
import { parseUser } from "@evabus/auth"
import {
  attempt,
  childOf,
  chooseTenant,
  type Continuing,
  decodeJson,
  type EvaError,
  type Event,
  EventId,
  expectKeys,
  type InputRequest,
  type InTenant,
  invalid,
  type Json,
  type Lineage,
  notFound,
  parseKey,
  type Principal,
  tenantField,
} from "@evabus/core"
import { type Draft, EventLog } from "@evabus/eventbus"
import { Executor } from "@evabus/scheduler"
import { findSession, sessionAt, Sessions, wholeFile, withAdmission } from "@evabus/session"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import { type CallTracker, trackCalls } from "./CallTracker.ts"
import type { ChannelArgs, ChannelSession, SpeakerOptions, ToolOutcome } from "./Channel.ts"
import { runCommand } from "./Commands.ts"
import type { Identity } from "./Expiry.ts"
import { handoverTo } from "./Handover.ts"
import { type ChannelAgent, type ChannelSpec, channelTopic, findAgent, findChannel, subscriberOf } from "./Spec.ts"
import { withFiles } from "./Uploads.ts"

/** Tells a channel's subscriber that a session is one of its own, or changes that session's state. */
export interface Binding {
  readonly address?: string | undefined
  readonly state?: unknown
  /** Only under the key of the channel's held connection: where it resumes, and which holder last asked for that. */
  readonly cursor?: Json
  readonly reader?: string
}

/** Makes the `args` of one request or handover. Run the user's code with them inside `commit`. */
export type MakeArgs = (
  spec: ChannelSpec,
  identity: Identity,
  handover?: Lineage & Pick<Event, "id" | "seq">,
) => Omit<CallTracker, "track"> & { readonly args: ChannelArgs<unknown> }

/** What one `args` acts for. */
interface Scope extends Identity, Pick<CallTracker, "track"> {
  readonly spec: ChannelSpec
  readonly chosen: ChannelAgent | undefined
  readonly handover: Parameters<MakeArgs>[2]
  /** The sessions that the handover has been recorded as an input of. */
  readonly reached: Set<string>
}

const viaChannel = (principal: Principal): Principal => withAdmission(principal, { isChannel: true })
const vouchFor = (principal: Principal): Principal => withAdmission(principal, { isChannel: true, isVouchedFor: true })

/** `channels` are those that `args.to` can reach. */
export const argsMaker = Effect.fnUntraced(function* (
  channels: ReadonlyArray<ChannelSpec>,
): Effect.fn.Return<MakeArgs, never, Bus | EventLog | Executor | Generation | Sessions> {
  const [bus, log, executor, sessions] = yield* Effect.all([Bus, EventLog, Executor, Sessions])
  const [{ intake, program }, { run }] = [yield* Generation, executor]

  const argsOf = (scope: Scope): ChannelArgs<unknown> => {
    const { spec, principal, expired, handover, track, reached, chosen } = scope
    const lineage = handover ? childOf(handover) : { hops: 0 }
    const { options } = spec.definition
    const source = subscriberOf(spec)

    const agent = (): string => {
      if (chosen) return chosen.name
      throw invalid(
        `The channel ${spec.name} belongs to no agent. Move it into an agent's channels/, or publish to a topic.`,
      )
    }
    // A caller or a handover that has a tenant confines the channel's code to it. Otherwise that code may name any.
    const limit = principal.tenant ?? handover?.tenant
    const inTenant = (who: Principal, named: string | undefined): Principal => {
      const tenant = chooseTenant(named, who.tenant)
      return tenant === who.tenant ? who : { ...who, ...tenantField(tenant) }
    }
    const speaker = (given?: SpeakerOptions): Principal =>
      inTenant(given?.principal && given.principal !== principal ? parseUser(given.principal) : principal, limit)
    const tenantIn = (given: InTenant = {}): string | undefined => {
      expectKeys("The options", given, ["tenant"])
      return chooseTenant(limit, given.tenant)
    }
    const keyOf = (address: string): string => parseKey(`${spec.name}:${parseKey(address)}`)
    const bind = (key: string, tenant: string | undefined, binding: Binding): Draft => ({
      topic: channelTopic(spec, "bind"),
      key,
      tenant,
      json: intake.json("The channel's state", binding),
      source,
      hops: 0,
    })

    /** Records that the handover is an input of this session, so that deleting the session erases it too. */
    const reach = (key: string, tenant: string | undefined): void => {
      if (!handover || reached.has(key)) return
      reached.add(key)
      const event = { topic: channelTopic(spec, "reached"), key, tenant, json: String(handover.seq), source, hops: 0 }
      log.writer.record((commit) => commit.publish([event]))
    }

    /** Where `tenant` is not known yet, the first speaker who has one decides it. */
    const session = (
      tenant: string | undefined,
      locate: (owner: Principal) => Effect.Effect<string, EvaError>,
    ): ChannelSession<unknown> => {
      const member = (given?: SpeakerOptions): Principal => {
        const who = inTenant(speaker(given), tenant)
        tenant = who.tenant
        return who
      }
      const at = <A>(who: Principal, act: (who: Principal, id: string) => Effect.Effect<A, EvaError>): Promise<A> =>
        run(
          Effect.flatMap(locate(who), (id) => {
            reach(id, who.tenant)
            return act(vouchFor(who), id)
          }),
        )
      /** An address's session may end between being found and being used. The address then leads to a new one. */
      const atLatest: typeof at = (who, act) =>
        at(who, (vouched, first) =>
          Effect.catchIf(
            act(vouched, first),
            ({ kind }) => kind === "conflict",
            (error) =>
              Effect.flatMap(locate(who), (id) => (id === first ? error : (reach(id, who.tenant), act(vouched, id)))),
          ),
        )
      const send: ChannelSession<unknown>["send"] = async (inbound, given = {}) => {
        const who = member(given)
        const message =
          typeof inbound === "string" ? inbound : await withFiles(options, inbound, sessions.fileBytes(agent()))
        const { id, state } = given
        // A state that cannot be stored is refused before a session is made.
        const json = state === undefined ? undefined : intake.json("The channel's state", state)
        return atLatest(
          who,
          Effect.fnUntraced(function* (vouched, sessionId) {
            if (json !== undefined) {
              // A repeated delivery must not turn the state back.
              const once = id === undefined ? undefined : EventId.parse(derivedId(sessionId, id, json))
              yield* log.append([{ ...bind(sessionId, who.tenant, { state: decodeJson(json) }), id: once }])
            }
            return {
              ...(yield* sessions.send(vouched, sessionId, { message, id, turnPolicy: options.turnPolicy })),
              sessionId,
            }
          }),
        )
      }
      return {
        send: (message, given) => track(send(message, given)),
        answer: (answer, given) =>
          track(at(member(given), (who, id) => Effect.asVoid(sessions.answer(who, id, answer)))),
        cancel: () => track(at(member(), (who, id) => sessions.cancel(who, id, {}))),
        end: () => track(at(member(), (who, id) => sessions.end(who, id, {}))),
        id: (given) => track(run(locate(member(given)))),
        waiting: () => track(at(member(), (who, id) => sessions.waitingIn(who, id))),
        file: (file) => track(at(member(), (who, id) => Effect.flatMap(sessions.file(who, id, file), wholeFile))),
        compact: () => track(at(member(), (who, id) => Effect.asVoid(sessions.compact(who, id, {})))),
        summary: () => track(at(member(), (who, id) => sessions.get(who, id))),
        events(query = {}) {
          const opened = Effect.flatMap(locate(member()), (id) => sessions.stream(vouchFor(member()), id, query))
          const events = Stream.unwrap(Effect.map(opened, ({ stream }) => stream))
          return Stream.toAsyncIterable(expired ? Stream.interruptWhen(events, expired) : events)
        },
      }
    }

    const invokeTool = async (tool: string, input: unknown): Promise<ToolOutcome> => {
      const { sessionId } = await run(
        sessions.call(speaker(), agent(), { tool, input: decodeJson(intake.json("The input", input)) }),
      )
      const requests: Array<InputRequest> = []
      for await (const { type, data } of session(limit, () => Effect.succeed(sessionId)).events()) {
        if (type === "input.requested") requests.push(data)
        if (type === "session.waiting") break
        if (type === "action.result") return { sessionId, status: data.status, output: data.output, text: data.text }
      }
      return { sessionId, status: "parked", requests }
    }

    const attachSession = async (id: string, proof?: Continuing): Promise<ChannelSession<unknown>> => {
      const summary = await run(sessions.get(viaChannel(speaker()), id, proof))
      if (summary.agent !== agent()) throw notFound(`That session is not one of ${agent()}.`)
      await run(log.append([bind(id, limit, {})]))
      return session(limit, () => Effect.succeed(id))
    }

    const resolveSession = async (address: string, given?: InTenant): Promise<ChannelSession<unknown> | undefined> => {
      const tenant = tenantIn(given)
      const id = await run(findSession(log, agent(), tenant, keyOf(address)))
      return id === undefined ? undefined : session(tenant, () => Effect.succeed(id))
    }

    const args: ChannelArgs<unknown> = {
      principal,
      services: program.services,
      publish: (event) =>
        track(run(Effect.map(bus.publish([event], { source, tenant: limit }), ([receipt]) => receipt!))),
      from(address, given) {
        const origin = { agent: agent(), key: keyOf(address) }
        return session(tenantIn(given), (owner) => {
          const { tenant } = owner
          return Effect.andThen(
            attempt(() => intake.closedTenants.expectOpen(tenant)),
            sessionAt(log, executor, { ...origin, owner, tenant }, (id) => [bind(id, tenant, { address })]),
          )
        })
      },
      resolveSession: (address, given) => track(resolveSession(address, given)),
      attachSession: (id, proof) => track(attachSession(id, proof)),
      answer: ({ sessionId, ...answer }, given) =>
        track(run(Effect.asVoid(sessions.answer(viaChannel(speaker(given)), sessionId, answer)))),
      to: (channel, target) => ({
        send(message, given) {
          if (!given?.principal) throw invalid("Say who speaks: to(channel, target).send(message, { principal }).")
          const other = findChannel(channels, channel, spec.agent?.name)
          const who = speaker(given)
          intake.closedTenants.expectOpen(who.tenant)
          const event = handoverTo(other, { message, target, principal: who })
          // One delivery may be passed on to several targets under its one ID, and two channels may choose the same ID.
          const route = other === spec ? [other.name] : [spec.name, other.name]
          const id = given.id === undefined ? undefined : EventId.parse(derivedId(...route, event.key, given.id))
          const stored = log.append([{ ...event, ...lineage, tenant: who.tenant, id, source }])
          return track(run(Effect.map(stored, ([receipt]) => receipt!)))
        },
      }),
      invokeTool: (tool, input = {}) => track(invokeTool(tool, input)),
      with: (choice) =>
        argsOf({
          ...scope,
          principal: speaker(choice),
          chosen: choice.agent === undefined ? chosen : findAgent(spec.agents, choice.agent, "this channel's"),
        }),
      command: (address, text, { step } = {}) =>
        track(
          runCommand(
            chosen?.commands,
            text,
            { ...args, address, log: makeLogger(executor, { channel: spec.name }) },
            step,
          ),
        ),
      describe: () => ({
        channel: spec.name,
        agent: chosen?.name,
        agents: spec.agents.map(({ name }) => name),
        description: chosen?.description,
      }),
    }
    return args
  }

  return (spec, identity, handover) => {
    const { track, commit, wasUsed } = trackCalls(makeLogger(executor, { channel: spec.name }))
    const args = argsOf({ ...identity, spec, handover, track, reached: new Set(), chosen: spec.agent })
    return { args, commit, wasUsed }
  }
})
