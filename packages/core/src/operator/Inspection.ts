import { type IdOf } from "../identity/Id.ts"
import * as Schema from "effect/Schema"
import { Event, Seq, Target } from "../event/Event.ts"
import { DeliveryStatus, type ExplainedEvent } from "./Explanation.ts"
import type { Named } from "../Named.ts"
import type { Paged, PageQuery } from "../calls/Paged.ts"
import { DeadLetter } from "./Reports.ts"
import { RunSummary } from "../calls/Runs.ts"
import { SessionSummary } from "../session/SessionCalls.ts"
import type { InTenant } from "../identity/Tenant.ts"
import { Topic } from "../event/Topic.ts"

export interface HistoryQuery {
  /** Defaults to every event. */
  readonly pattern?: string | undefined
  /** Only this tenant's. */
  readonly tenant?: string | undefined
  /** Only events with this key. It is found by index. */
  readonly key?: string | undefined
  /** Such as `operator`, `user:ann` or `actor:billing`. */
  readonly source?: string | undefined
  /** Only events stored at this time or later, in milliseconds since 1970. */
  readonly since?: number | undefined
  /** Only events stored at this time or earlier. */
  readonly until?: number | undefined
  /** Payload fields and the values that they must have, such as `{ "customer.id": 42 }`. */
  readonly where?: Readonly<Record<string, unknown>> | undefined
  /** False leaves out the runtime's own events, under `/eva`. */
  readonly runtime?: boolean | undefined
  /** Only events below this `seq`. Defaults to just past the log's end. */
  readonly before?: number | undefined
  /** Only events past this `seq`. */
  readonly after?: number | undefined
  /** Defaults to 100; at most 1,000. */
  readonly limit?: number | undefined
}

/** Events, newest first. One call scans a bounded stretch, so a page may be short or empty and still have a `next`. */
export const HistoryPage = Schema.Struct({
  items: Schema.Array(Event),
  /** The `seq` of the newest event in the log. */
  head: Seq,
  /** The `before` of the following page. */
  next: Schema.optionalKey(Seq),
})
export type HistoryPage = Named<typeof HistoryPage.Type>

export interface InstanceQuery extends PageQuery {
  /** Only this tenant's. */
  readonly tenant?: string | undefined
  /** Only keys that start with this text: those of `tenant`, or without that, those that have no tenant. */
  readonly prefix?: string | undefined
}

/** One key of an actor, with its synced state. Events without a key have the empty one. */
export const Instance = Schema.Struct({
  key: Schema.String,
  tenant: Schema.optionalKey(Schema.String),
  state: Schema.Json,
})
export type Instance = Named<typeof Instance.Type>

/** An event that will be published at `due`: a timer, a delayed event or a deadline. */
export const PendingTimer = Schema.Struct({
  id: Schema.String,
  due: Schema.Natural,
  topic: Topic,
  payload: Schema.Json,
  source: Schema.String,
  key: Schema.optionalKey(Schema.String),
  tenant: Schema.optionalKey(Schema.String),
  target: Schema.optionalKey(Target),
}).annotate({ identifier: "PendingTimer" })
export type PendingTimer = Named<typeof PendingTimer.Type>

export interface TimerQuery extends PageQuery {
  /** Only this tenant's. */
  readonly tenant?: string | undefined
  /** A key of `tenant`, or without that, a key that has no tenant. */
  readonly key?: string | undefined
}

const firstPage = <Item extends Schema.Top>(item: Item) =>
  Schema.Struct({ items: Schema.Array(item), next: Schema.optionalKey(Schema.String) })

/** All about one key of one tenant, or of none. Each list is the first page of the call that lists such things. */
export const KeyOverview = Schema.Struct({
  key: Schema.String,
  tenant: Schema.optionalKey(Schema.String),
  /** The other tenants that the key's newest events belong to. Null stands for events that have none. */
  otherTenants: Schema.Array(Schema.NullOr(Schema.String)),
  /** The actors that have stored a state for it. */
  states: Schema.Array(Schema.Struct({ actor: Schema.String, state: Schema.Json })),
  /** What is waiting, running or retrying: among `events`, and the event at which each subscriber stands. */
  unfinished: Schema.Array(Schema.Struct({ seq: Seq, topic: Topic, ...DeliveryStatus.fields })),
  events: HistoryPage,
  timers: firstPage(PendingTimer),
  runs: firstPage(RunSummary),
  sessions: firstPage(SessionSummary),
  deadLetters: firstPage(DeadLetter),
}).annotate({ identifier: "KeyOverview" })
export type KeyOverview = Named<typeof KeyOverview.Type>

export interface KeyQuery extends InTenant {
  /** The most items in each list. Defaults to 20; at most 1,000. */
  readonly limit?: number | undefined
}

/** Counters at one instant. Two of them give rates. */
export const Activity = Schema.Struct({
  time: Schema.Natural,
  head: Seq,
  /** How many attempts each subscription has ended in this process, failed ones included. */
  subscriptions: Schema.Array(Schema.Struct({ name: Schema.String, attempts: Schema.Natural })),
})
export type Activity = Named<typeof Activity.Type>

/** Bounded looks into the store, for the operator. */
export interface InspectCalls {
  history(query?: HistoryQuery): Promise<HistoryPage>
  /** The keys that have stored state, in order. */
  instances(actor: string, query?: InstanceQuery): Promise<Paged<Instance>>
  /** The soonest first. */
  timers(query?: TimerQuery): Promise<Paged<PendingTimer>>
  /** `trace`, with where each subscriber is with each event. */
  explain(id: IdOf<"EventId">, options?: InTenant): Promise<ReadonlyArray<ExplainedEvent>>
  /** A key's state, events, timers, runs, sessions and dead letters. */
  key(key: string, query?: KeyQuery): Promise<KeyOverview>
  activity(): Promise<Activity>
}

export interface ConsoleLink {
  /** Signs one browser in to the console as the operator, once. */
  readonly url: string
  readonly expiresAt: number
}
