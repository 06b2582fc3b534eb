import {
  decodeJson,
  didYouMean,
  instanceKey,
  invalid,
  type Lineage,
  quote,
  SESSION_TOPICS,
  type SessionData,
  type SessionEvent,
  type SessionEventType,
  type SessionFact,
  type Topic,
  TOPICS,
} from "@evabus/core"
import { type Draft, type Entry, RUNTIME, type Write } from "@evabus/eventbus"
import { Executor, randomId } from "@evabus/scheduler"
import type { CancelInvocations, Control } from "./machine/Inputs.ts"
import { ADDRESSES, sessionOrigins, sessionProgress } from "./Tables.ts"

/** One session's place on the bus. */
export interface Address {
  readonly agent: string
  readonly id: string
  readonly tenant: string | undefined
}

/** The lineage of what a person does, which no event caused. */
export const ROOT: Lineage = { hops: 0 }

// An agent's name and an event's type are both valid segments of a topic.
export const factTopic = (agent: string, type: SessionEventType): Topic => `${SESSION_TOPICS}${agent}/${type}` as Topic
export const controlTopic = (agent: string): Topic => (TOPICS.control + agent) as Topic
export const wakeTopic = (agent: string): Topic => (TOPICS.wake + agent) as Topic
export const resumeTopic = (agent: string): Topic => (TOPICS.resume + agent) as Topic
export const messageTopic = (agent: string): Topic => factTopic(agent, "user.message")

/** The last segment of a topic, which for a session's event is its type. */
export const typeOf = (topic: string): string => topic.slice(topic.lastIndexOf("/") + 1)

const draft = (
  topic: Topic,
  { id: key, tenant }: Address,
  json: string,
  { correlationId, causationId, correlationSeq, causationSeq, hops, traceparent }: Lineage,
): Draft => ({
  topic,
  key,
  tenant,
  json,
  source: RUNTIME,
  correlationId,
  causationId,
  correlationSeq,
  causationSeq,
  hops,
  traceparent,
})

export const factDraft = (session: Address, { type, data }: SessionFact, lineage: Lineage): Draft =>
  draft(factTopic(session.agent, type), session, JSON.stringify(data), lineage)

export const controlDraft = (session: Address, control: Control | CancelInvocations, lineage: Lineage): Draft =>
  draft(controlTopic(session.agent), session, JSON.stringify(control), lineage)

/** Asks for a delivery of the agent's turns subscription, for work that has no message's delivery ahead of it. */
export const wakeDraft = (session: Address, lineage: Lineage): Draft =>
  draft(wakeTopic(session.agent), session, "null", lineage)

/** Ends the suspension of a turn that waits in a line. No subscription takes it, so it adds nothing to a backlog. */
export const resumeDraft = (session: Address, lineage: Lineage): Draft =>
  draft(resumeTopic(session.agent), session, "null", lineage)

export const toSessionEvent = ({
  seq,
  topic,
  time,
  json,
}: Pick<Entry, "seq" | "topic" | "time" | "json">): SessionEvent =>
  // Only the runtime publishes under /eva, and it wrote this data for this type.
  ({ seq, type: typeOf(topic), time, data: decodeJson(json) }) as SessionEvent

export const addressId = (agent: string, tenant: string | undefined, key: string): string =>
  `${agent} ${instanceKey(tenant, key)}`

/** A new session's ID, and what to record to make it. */
export interface Creation {
  readonly id: string
  readonly events: ReadonlyArray<Draft>
  readonly writes: ReadonlyArray<Write>
}

export const creation = (
  executor: Executor["Service"],
  origin: SessionData["session.created"],
  lineage: Lineage,
  tokenHash: string | null = null,
): Creation => {
  const { agent, owner, tenant, key, chat, parent, fork } = origin
  const [id, now] = [`s_${randomId(executor)}`, executor.now()]
  const writes: Array<Write> = [
    sessionOrigins.put(
      [id],
      [agent, owner.id, key ?? null, parent?.sessionId ?? null, tokenHash, now, tenant ?? null, chat ?? null],
    ),
    sessionProgress.put([id], ["idle", fork?.turn ?? 0, 0, now, null]),
  ]
  if (key !== undefined) writes.push({ namespace: ADDRESSES, id: addressId(agent, tenant, key), value: id })
  return { id, events: [factDraft({ agent, id, tenant }, { type: "session.created", data: origin }, lineage)], writes }
}

/** The event that lets a call go on which waits for a sign-in, or with `refusal`, fails it. */
export const authorizedDraft = (session: Address, callId: string, refusal?: string): Draft =>
  controlDraft(session, { _tag: "Authorized", callId, refusal }, ROOT)

/** A record, so that the compiler notices a type that is missing. */
const TYPES: Record<SessionEventType, true> = {
  "session.created": true,
  "user.message": true,
  "turn.started": true,
  "turn.steered": true,
  "context.built": true,
  "model.delta": true,
  "reasoning.delta": true,
  "model.retried": true,
  "model.checked": true,
  "model.waiting": true,
  "message.completed": true,
  "actions.requested": true,
  "permission.requested": true,
  "permission.resolved": true,
  "tool.started": true,
  "tool.waiting": true,
  "tool.woken": true,
  "action.result": true,
  "input.requested": true,
  "input.resolved": true,
  "authorization.required": true,
  "authorization.completed": true,
  "subagent.called": true,
  "subagent.completed": true,
  "context.compacted": true,
  "turn.completed": true,
  "session.waiting": true,
  "session.completed": true,
}

export const expectEventType = (type: string): void => {
  if (!Object.hasOwn(TYPES, type))
    throw invalid(`There is no session event ${quote(type)}.${didYouMean(type, Object.keys(TYPES))}`)
}

/** The same for an event whose payload is decoded already. */
export const toSessionFact = ({ topic, payload }: { readonly topic: string; readonly payload: unknown }): SessionFact =>
  // Only the runtime publishes under /eva, and it wrote this data for this type.
  ({ type: typeOf(topic), data: payload }) as SessionFact
