import { derivedId } from "@evabus/agent-runtime"
import { causeKey, type EvaError, eventKey, treeKey } from "@evabus/core"
import type { Entry } from "@evabus/eventbus"
import type { Delivery } from "@evabus/scheduler"

export type Attributes = Readonly<Record<string, string | number | undefined>>

/** One finished piece of work. Times are in milliseconds since 1970. */
export interface Span {
  readonly traceId: string
  readonly spanId: string
  readonly parentSpanId: string | undefined
  readonly name: string
  readonly kind: "internal" | "client" | "consumer"
  readonly start: number
  readonly end: number
  readonly attributes: Attributes
  /** The kind of failure, if it failed. */
  readonly error: string | undefined
}

/** Redacts a text and cuts it to size. JSON is built from what it gives, and so stays whole. */
export type Clean = (text: string | undefined) => string | undefined

/** A span, with the content that only a provider with `content: true` gets. */
export interface Observed extends Span {
  /** The subscription or agent that did the work. */
  readonly owner: string
  readonly content: (clean: Clean) => Attributes
}

// IDs are derived and not random, so a child knows its parent's ID with no lookup, even after a restart or on another
// node.
export const spanId = (...parts: Array<string | number>): string => derivedId(...parts).slice(0, 16)
export const traceOf = (entry: Entry): string => entry.traceparent?.slice(3, 35) ?? derivedId(treeKey(entry))

/** The span in which `entry` was published: that of its cause's handler, or else the sender's. */
export const publisherOf = (entry: Entry, fallback?: string): string | undefined => {
  const { source, traceparent } = entry
  const cause = causeKey(entry)
  const handler = /^(?:actor|agent|worker|workflow):(.+)$/u.exec(source)?.[1] ?? fallback
  return cause && handler ? spanId(cause, handler) : traceparent?.slice(36, 52)
}

export const attemptSpan = (
  owner: string,
  { entry, attempt }: Delivery,
  start: number,
  end: number,
  error: EvaError | undefined,
): Observed => ({
  owner,
  traceId: traceOf(entry),
  spanId: error ? spanId(eventKey(entry), owner, attempt, start) : spanId(eventKey(entry), owner),
  parentSpanId: publisherOf(entry),
  name: `process ${owner}`,
  kind: "consumer",
  start,
  end,
  error: error?.kind,
  attributes: {
    "messaging.system": "evabus",
    "messaging.operation.name": "process",
    "messaging.operation.type": "process",
    "messaging.destination.name": entry.topic,
    "messaging.destination.subscription.name": owner,
    "messaging.message.id": entry.id,
    "eva.attempt": attempt,
  },
  content: (clean) => ({
    "eva.key": clean(entry.key),
    "eva.payload": clean(entry.json),
    "exception.message": clean(error?.message),
  }),
})
