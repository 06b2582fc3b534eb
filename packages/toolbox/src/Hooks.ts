import {
  type ActorContext,
  actorDefinition,
  type ActorDefinition,
  type ActorOptions,
  expectFunction,
  Findings,
  type FindingsAt,
  listOf,
  members,
} from "@evabus/agent-runtime"
import {
  AgentId,
  asGiven,
  DEFAULT_MAX_PAYLOAD_BYTES,
  invalid,
  isReserved,
  parseFields,
  type Parsers,
  SESSION_TOPICS,
  type SessionEvent,
  type SessionEventType,
} from "@evabus/core"
import { expectEventType } from "@evabus/session"
import * as Predicate from "effect/Predicate"

export type HookEvent<Type extends SessionEventType = SessionEventType> = Extract<SessionEvent, { type: Type }> & {
  readonly agent: string
  readonly sessionId: string
}

export interface HookOptions<Type extends SessionEventType, State> extends Pick<
  ActorOptions<string, State>,
  | "emits"
  | "capabilities"
  | "state"
  | "version"
  | "migrate"
  | "timeout"
  | "from"
  | "concurrency"
  | "rate"
  | "retry"
  | "onDead"
> {
  /** Defaults to every type. */
  readonly on?: Type | ReadonlyArray<Type> | undefined
  /** `ctx` is an actor's, with one instance for each session. */
  handle(this: void, event: HookEvent<NoInfer<Type>>, ctx: ActorContext<NoInfer<State>>): unknown
}

export interface Hook extends HookOptions<SessionEventType, unknown> {
  readonly _tag: "Hook"
}

/** A durable subscriber to an agent's session events, in order for each session. It cannot delay or fail a turn. */
export const defineHook = <const Type extends SessionEventType = SessionEventType, State = undefined>(
  options: HookOptions<Type, State>,
): Hook => ({ ...options, _tag: "Hook" })

const parseTypes = (on: Hook["on"]): Array<string> => {
  if (on === undefined) return ["*"]
  const types = listOf(on)
  if (types.length === 0) throw invalid("on must name a type of session event. Leave it out to get all of them.")
  types.map(String).forEach(expectEventType)
  return types
}

/** `actorDefinition` checks the options that a hook shares with an actor. */
const hookParsers = {
  _tag: asGiven,
  handle: (handle) => expectFunction("handle", handle, true),
  on: parseTypes,
  emits: asGiven,
  capabilities: asGiven,
  state: asGiven,
  version: asGiven,
  migrate: asGiven,
  timeout: asGiven,
  from: asGiven,
  concurrency: asGiven,
  rate: asGiven,
  retry: asGiven,
  onDead: asGiven,
} satisfies Parsers<Hook>

/** A hook needs no loop guard. If its emits wake its agent again and again, the agent's own guard stops that. */
const UNGUARDED = { maxHops: Number.MAX_SAFE_INTEGER, budget: Number.MAX_SAFE_INTEGER }

const hookDefinition = (
  agent: string,
  name: string,
  hook: Hook,
  { findings, path }: FindingsAt,
): ActorDefinition | undefined => {
  if (!Predicate.isTagged(hook, "Hook")) throw invalid("This is not a hook. Make one with defineHook({ on, handle }).")
  const { on: types } = parseFields("A hook", hook, hookParsers)
  const { _tag, on: _, handle, emits = [], ...options } = hook
  const prefix = `${SESSION_TOPICS}${agent}/`
  const actor: ActorOptions<string, unknown> = {
    ...options,
    // An actor takes a list of patterns, which its erased type does not show.
    on: types.map((type) => prefix + type) as never,
    emits,
    loop: UNGUARDED,
    handle({ seq, time, topic, key: sessionId, payload: data, timer }, ctx) {
      if (timer !== undefined) throw invalid("A hook gets no timers. Emit an event with a delay to an actor.")
      // Only the runtime publishes under /eva, and nobody can target a hook.
      return handle({ seq, time, type: topic.slice(prefix.length), data, agent, sessionId } as HookEvent, ctx)
    },
  }
  const own = new Findings()
  const id = AgentId.parse(`${agent}:hook:${name.replaceAll("/", ".")}`)
  const definition = actorDefinition(id, actor, DEFAULT_MAX_PAYLOAD_BYTES, own)
  for (const problem of own.problems) findings.problems.push({ ...problem, path: [...path, ...problem.path.slice(2)] })
  if (definition?.emits?.some(isReserved)) throw invalid("emits names /eva, which belongs to the runtime.")
  return definition && { ...definition, internal: `a hook of ${agent}` }
}

/** The actors that run an agent's hooks, each named `<agent>:hook:<prefix><name>`. */
export const hookDefinitions = (
  agent: string,
  hooks: Readonly<Record<string, Hook>> | undefined,
  at: FindingsAt,
  prefix = "",
): Array<ActorDefinition> =>
  members(at, "hooks", hooks, (hook, name, hookAt) => hookDefinition(agent, prefix + name, hook, hookAt)).map(
    ([, definition]) => definition,
  )
