import {
  decodeJson,
  type Lineage,
  type SessionData,
  type SessionEvent,
  type SessionFact,
  type Topic,
} from "@evabus/core"
import { type Draft, type Entry, RUNTIME, type Write } from "@evabus/eventbus"
import { type Host, randomId } from "@evabus/scheduler"
import type { Control } from "./Inputs.ts"
import { ADDRESSES, sessionOrigins, sessionProgress } from "./Tables.ts"

/** One session's place on the bus. */
export interface Address {
  readonly agent: string
  readonly id: string
}

/** The lineage of what a person does, which no event caused. */
export const ROOT: Lineage = { hops: 0 }

// An agent's name and an event's type are both fit to be segments.
const topicOf = (kind: "session" | "control" | "wake", agent: string, type?: string): Topic =>
  `/eva/${kind}/${agent}${type ? `/${type}` : ""}` as Topic

export const messageTopic = (agent: string): Topic => topicOf("session", agent, "user.message")
export const controlTopic = (agent: string): Topic => topicOf("control", agent)
export const wakeTopic = (agent: string): Topic => topicOf("wake", agent)

const draft = (
  topic: Topic,
  key: string,
  json: string,
  { correlationId, causationId, correlationSeq, causationSeq, hops, traceparent }: Lineage,
): Draft => ({
  topic,
  key,
  json,
  source: RUNTIME,
  correlationId,
  causationId,
  correlationSeq,
  causationSeq,
  hops,
  traceparent,
})

export const factDraft = ({ agent, id }: Address, { type, data }: SessionFact, lineage: Lineage): Draft =>
  draft(topicOf("session", agent, type), id, JSON.stringify(data), lineage)

export const controlDraft = ({ agent, id }: Address, control: Control, lineage: Lineage): Draft =>
  draft(controlTopic(agent), id, JSON.stringify(control), lineage)

/** Has a session take up work that did not come with a message, once there is room for it. */
export const wakeDraft = ({ agent, id }: Address, lineage: Lineage): Draft =>
  draft(wakeTopic(agent), id, "null", lineage)

export const toSessionEvent = ({
  seq,
  topic,
  time,
  json,
}: Pick<Entry, "seq" | "topic" | "time" | "json">): SessionEvent =>
  // Only the runtime publishes under /eva, and it wrote this data for this type.
  ({ seq, type: topic.slice(topic.lastIndexOf("/") + 1), time, data: decodeJson(json) }) as SessionEvent

export const addressId = (agent: string, key: string): string => `${agent} ${key}`

/** A new session's ID, and what to record to make it. */
export interface Creation {
  readonly id: string
  readonly events: ReadonlyArray<Draft>
  readonly writes: ReadonlyArray<Write>
}

export const creation = (
  host: Host,
  origin: SessionData["session.created"],
  lineage: Lineage,
  tokenHash: string | null = null,
): Creation => {
  const { agent, owner, key, parent, fork } = origin
  const [id, now] = [`s_${randomId(host)}`, host.now()]
  const writes: Array<Write> = [
    sessionOrigins.put([id], [agent, owner.id, key ?? null, parent?.sessionId ?? null, tokenHash, now]),
    sessionProgress.put([id], ["idle", fork?.turn ?? 0, 0, now]),
  ]
  if (key !== undefined) writes.push({ namespace: ADDRESSES, id: addressId(agent, key), value: id })
  return { id, events: [factDraft({ agent, id }, { type: "session.created", data: origin }, lineage)], writes }
}

/** The event that lets a call go on which waits for a sign-in, or with `refusal`, fails it. */
export const authorizedDraft = (session: Address, callId: string, refusal?: string): Draft =>
  controlDraft(session, { _tag: "Authorized", callId, refusal }, ROOT)
