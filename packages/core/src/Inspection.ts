import * as Schema from "effect/Schema"
import { Event, Seq, Target } from "./Event.ts"
import type { Named } from "./Named.ts"
import type { Paged, PageQuery } from "./Paged.ts"
import type { InTenant } from "./Tenant.ts"
import { Topic } from "./Topic.ts"

export interface HistoryQuery {
  /** Defaults to every event. */
  readonly pattern?: string | undefined
  /** Only this tenant's. */
  readonly tenant?: string | undefined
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
  timers(query?: PageQuery & InTenant): Promise<Paged<PendingTimer>>
  activity(): Promise<Activity>
}

export interface ConsoleLink {
  /** Signs one browser in to the console as the operator, once. */
  readonly url: string
  readonly expiresAt: number
}
