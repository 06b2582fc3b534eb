import {
  childOf,
  decodeJson,
  type Event,
  type EventId,
  type Json,
  type Lineage,
  type RequestId,
  type Target,
  type Topic,
} from "@evabus/core"

/** An event that has been checked and not yet stored. */
export interface Draft extends Lineage {
  readonly topic: Topic
  /** The payload as JSON text, so that every reader decodes its own copy. */
  readonly json: string
  readonly source: string
  readonly key?: string | undefined
  /** Where given, the event is stored only once under it. */
  readonly id?: EventId | undefined
  readonly target?: Target | undefined
  readonly requestId?: RequestId | undefined
  /** What the runtime needs to know about this event, and users do not: a deadline, a timer's token. */
  readonly note?: Json | undefined
  /** The index of its cause among the events that are submitted with it. The event takes its lineage from that cause. */
  readonly causeIndex?: number | undefined
}

/** An event in the log. */
export interface Entry extends Draft {
  readonly seq: number
  readonly id: EventId
  readonly time: number
}

/** The start of the ID of every event stored at `time` without one. The event's `seq` is the rest, so such an ID is not stored. */
export const idPrefix = (time: number): string => {
  // The events of one commit share their time, and are read one after another.
  if (time !== latest.time) latest = { time, prefix: `ev_${time.toString(36)}_` }
  return latest.prefix
}

let latest = { time: -1, prefix: "" }

/** The `seq` inside an ID that the log made. */
export const seqInId = (id: string): number | undefined => {
  const digits = /^ev_[0-9a-z]+_(\d{1,15})$/u.exec(id)?.[1]
  return digits === undefined ? undefined : Number(digits)
}

export const toEntry = (draft: Draft, seq: number, time: number, prefix: string): Entry => ({
  seq,
  // The prefix and a number always have an ID's shape.
  id: draft.id ?? ((prefix + seq) as EventId),
  time,
  topic: draft.topic,
  json: draft.json,
  source: draft.source,
  key: draft.key,
  tenant: draft.tenant,
  target: draft.target,
  correlationId: draft.correlationId,
  causationId: draft.causationId,
  correlationSeq: draft.correlationSeq,
  causationSeq: draft.causationSeq,
  hops: draft.hops,
  requestId: draft.requestId,
  traceparent: draft.traceparent,
  note: draft.note,
})

/** `draft` in the causal tree of `cause`. */
export const causedBy = (draft: Draft, cause: Entry): Draft => ({
  ...draft,
  ...childOf(cause),
  tenant: draft.tenant ?? cause.tenant,
  traceparent: draft.traceparent ?? cause.traceparent,
})

/** A fresh copy of the event, as users see it. */
export const toEvent = (entry: Entry): Event => {
  const { seq, id, topic, time, source, hops } = entry
  const event: { -readonly [Field in keyof Event]: Event[Field] } = {
    seq,
    id,
    topic,
    payload: decodeJson(entry.json),
    time,
    source,
    hops,
  }
  if (entry.key !== undefined) event.key = entry.key
  if (entry.tenant !== undefined) event.tenant = entry.tenant
  if (entry.target) event.target = { ...entry.target }
  if (entry.correlationId) event.correlationId = entry.correlationId
  if (entry.causationId) event.causationId = entry.causationId
  if (entry.correlationSeq) event.correlationSeq = entry.correlationSeq
  if (entry.causationSeq) event.causationSeq = entry.causationSeq
  if (entry.requestId) event.requestId = entry.requestId
  if (entry.traceparent) event.traceparent = entry.traceparent
  return event
}

/** The entry that `toEvent` would make this event of. It has no `note`. */
export const fromEvent = ({ payload, ...envelope }: Event): Entry => ({ ...envelope, json: JSON.stringify(payload) })
