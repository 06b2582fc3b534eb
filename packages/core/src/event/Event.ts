import * as Schema from "effect/Schema"
import { invalid } from "../error/EvaError.ts"
import { AdapterId, AgentId, CapabilityName, EventId, GenerationId, type IdOf, Key, RequestId } from "../identity/Id.ts"
import type { Named } from "../Named.ts"
import { textParser } from "../parse/Parser.ts"
import { Tenant } from "../identity/Tenant.ts"
import { isReserved, Topic } from "./Topic.ts"

/** A position in the log. The first event has 1, so `after: 0` is the start. */
export const Seq = Schema.Natural

/** Who gets an event, whatever its topic. */
export const Target = Schema.Union([
  Schema.Struct({ agent: AgentId }),
  Schema.Struct({ capability: CapabilityName }),
  Schema.Struct({ adapter: AdapterId }),
]).annotate({ identifier: "Target" })
export type Target = typeof Target.Type

/** The one field of a target, as a name and a value. Throws unless it is exactly one of `kinds`. */
export const targetField = (target: unknown, kinds: ReadonlyArray<string>): [kind: string, name: unknown] => {
  const [field, extra] = typeof target === "object" && target !== null ? Object.entries(target) : []
  if (field && !extra && kinds.includes(field[0])) return field
  throw invalid(`A target must have exactly one of ${kinds.join(", ")}, such as { "agent": "billing" }.`)
}

/** Version `ff` and IDs of all zeros are invalid. */
const traceparentShape = /^(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}$/u

const Traceparent = Schema.String.check(Schema.isPattern(traceparentShape))

export const isTraceparent = (input: unknown): input is string =>
  typeof input === "string" && traceparentShape.test(input)

export const parseTraceparent: (input: unknown) => string = textParser("traceparent", (text) =>
  traceparentShape.test(text) ? undefined : "traceparent must be a W3C trace context: version-trace-parent-flags.",
)

/** Something that happened, as the log holds it. The runtime sets `seq`, `time`, `source` and `hops`. */
export const Event = Schema.Struct({
  seq: Seq,
  id: EventId,
  topic: Topic,
  payload: Schema.Json,
  /** Milliseconds since 1970, UTC. */
  time: Schema.Natural,
  /** Who published it: `operator`, `user:<id>`, `actor:<name>`, `workflow:<name>`, `schedule:<name>` or `eva`. */
  source: Schema.String,
  key: Schema.optionalKey(Key),
  /** The customer that it belongs to. All that it causes inherits this. */
  tenant: Schema.optionalKey(Tenant),
  target: Schema.optionalKey(Target),
  /** The ID of the event that began the chain. That event itself has none. */
  correlationId: Schema.optionalKey(EventId),
  /** The ID of the event whose handling led to this one. */
  causationId: Schema.optionalKey(EventId),
  /** The `seq` of the event that began the chain, where a user, a channel or a tenant has its own ID, which others may have too. */
  correlationSeq: Schema.optionalKey(Seq),
  /** The same for the cause. */
  causationSeq: Schema.optionalKey(Seq),
  /** How many hand-overs lie between this event and the start of its chain. */
  hops: Schema.Natural,
  requestId: Schema.optionalKey(RequestId),
  generationId: Schema.optionalKey(GenerationId),
  traceparent: Schema.optionalKey(Traceparent),
}).annotate({ identifier: "Event" })
export type Event = Named<typeof Event.Type>

/** The fields that place an event in its causal tree, and that it passes on. */
export interface Lineage {
  readonly tenant?: string | undefined
  readonly correlationId?: EventId | undefined
  readonly causationId?: EventId | undefined
  readonly correlationSeq?: number | undefined
  readonly causationSeq?: number | undefined
  readonly hops: number
  readonly traceparent?: string | undefined
}

/** Whether `source` chooses event IDs that are its own, beside those of the operator and the runtime. */
export const hasOwnIds = (source: string): boolean => source.startsWith("user:") || source.startsWith("channel:")

type Parent = Lineage & Pick<Event, "id"> & { readonly [Field in keyof Ambiguity]?: Ambiguity[Field] | undefined }
type Ambiguity = Required<Pick<Event, "seq" | "source" | "topic" | "requestId">>

/** The event's `seq`, if its ID alone may not identify it. The runtime makes the IDs of invocations and under /eva. */
const seqIfAmbiguous = ({ id, seq, source, topic, requestId, tenant }: Parent): number | undefined => {
  if (source === undefined || !(hasOwnIds(source) || (tenant !== undefined && source === "operator"))) return undefined
  if (requestId !== undefined || (topic && isReserved(topic))) return undefined
  return id.startsWith("ev_") && id.endsWith(`_${seq}`) ? undefined : seq
}

/** The lineage of an event that `parent` causes. */
export const childOf = (parent: Parent): Lineage => {
  const causationSeq = seqIfAmbiguous(parent)
  return {
    correlationId: parent.correlationId ?? parent.id,
    causationId: parent.id,
    correlationSeq: parent.correlationId ? parent.correlationSeq : causationSeq,
    causationSeq,
    hops: parent.hops + 1,
    traceparent: parent.traceparent,
    tenant: parent.tenant,
  }
}

const qualified = (id: string, seq: number | undefined): string => (seq === undefined ? id : `${id}#${seq}`)

/** Identifies an event in its store, whoever else chose the same ID. */
export const eventKey = (event: Parent): string => qualified(event.id, seqIfAmbiguous(event))

/** The `eventKey` of an event's cause. */
export const causeKey = ({ causationId, causationSeq }: Lineage): string | undefined =>
  causationId && qualified(causationId, causationSeq)

/** The `eventKey` of the root of an event's causal tree. */
export const treeKey = (event: Parent): string =>
  event.correlationId ? qualified(event.correlationId, event.correlationSeq) : eventKey(event)

/** What a sender may say about an event. */
export const PublishRequest = Schema.Struct({
  topic: Topic,
  payload: Schema.optionalKey(Schema.Json),
  key: Schema.optionalKey(Key),
  tenant: Schema.optionalKey(Tenant),
  /** Makes publishing safe to repeat: the same ID from the same sender is stored once. */
  id: Schema.optionalKey(EventId),
  target: Schema.optionalKey(Target),
  causationId: Schema.optionalKey(EventId),
  traceparent: Schema.optionalKey(Traceparent),
}).annotate({ identifier: "PublishRequest" })

/** A {@link PublishRequest} as code writes it, before it is checked. */
export interface PublishInput<TopicText = string> {
  readonly topic: TopicText
  readonly payload?: unknown
  readonly key?: string | undefined
  readonly tenant?: string | undefined
  readonly id?: string | undefined
  readonly target?: typeof Target.Encoded | undefined
  readonly causationId?: IdOf<"EventId"> | undefined
  readonly traceparent?: string | undefined
}

/** Proof that an event is on disk. With `duplicate`, it already was, and `seq` is the first one's. */
export const Receipt = Schema.Struct({ id: EventId, seq: Seq, duplicate: Schema.Boolean }).annotate({
  identifier: "Receipt",
})
export type Receipt = Named<typeof Receipt.Type>

export interface EventQuery {
  /** Defaults to every event, the runtime's own under `/eva` included. */
  readonly pattern?: string | undefined
  /** Only this tenant's. */
  readonly tenant?: string | undefined
  /** Only events past this `seq`; 0 is the start. Defaults to the log's end when following, and to the oldest kept when not. */
  readonly after?: number | undefined
  /** Whether to wait for more at the log's end. Defaults to true. */
  readonly follow?: boolean | undefined
}
