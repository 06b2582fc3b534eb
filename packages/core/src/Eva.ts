import type { Abortable, Idempotent } from "./Options.ts"
import type { AdminCalls, TenantCalls } from "./Admin.ts"
import type { DeadLetterFilter, TriageCalls } from "./Bulk.ts"
import type { Event, PublishInput, Receipt } from "./Event.ts"
import type { InspectCalls } from "./Inspection.ts"
import type { InvokeInput, InvokeResponse } from "./Invoke.ts"
import type { Json } from "./Json.ts"
import type { MemoryCalls } from "./Notes.ts"
import type { DeadLetterPage, Info, Lease, Status } from "./Reports.ts"
import type { RunCalls } from "./Runs.ts"
import type { TokenCalls } from "./SessionCalls.ts"
import type { SessionMethods } from "./SessionHandle.ts"
import type { BudgetCalls, UsageQuery, UsageReport } from "./Spending.ts"
import type { InTenant } from "./Tenant.ts"
import type { TopicLiteral } from "./Topic.ts"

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

export interface DeadLetterQuery extends DeadLetterFilter {
  /** The `next` of the page before. */
  readonly after?: string | undefined
  /** Defaults to 100; at most 1,000. */
  readonly limit?: number | undefined
}

export interface PullRequest {
  /** Only this tenant's. */
  readonly tenant?: string | undefined
  /** The most events to lease. Defaults to 1; at most 1,000. */
  readonly max?: number | undefined
  /** How long to wait when there is none. Defaults to 0; at most 60,000. */
  readonly waitMs?: number | undefined
  /** How long the worker has for each event. Defaults to 30,000. */
  readonly leaseMs?: number | undefined
}

export interface AckRequest {
  readonly lease: string
  /** Stored in the same commit as the acknowledgement, as children of the leased event. */
  readonly publish?: ReadonlyArray<Pick<PublishInput, "topic" | "payload" | "key">> | undefined
  /** The answer, where the event was an invocation. */
  readonly output?: unknown
}

export interface NackRequest {
  readonly lease: string
  /** Why it failed, for the dead letter. */
  readonly error?: string | undefined
  /** False makes it a dead letter at once. */
  readonly retryable?: boolean | undefined
}

/** The methods that an embedded runtime and a remote client share. Each rejects with an `EvaError`. */
export interface Eva extends SessionMethods, TriageCalls {
  readonly tokens: TokenCalls
  readonly memory: MemoryCalls
  readonly tenants: TenantCalls
  readonly schedules: {
    /** Each with its next run, soonest first. */
    list(): Promise<Info["schedules"]>
    /** Fires one now, beside its timetable. */
    run(name: string): Promise<Receipt>
  }
  readonly runs: RunCalls
  readonly budgets: BudgetCalls
  /** What model calls have cost. */
  usage(query?: UsageQuery): Promise<UsageReport>
  readonly inspect: InspectCalls
  readonly admin: AdminCalls
  /** Stores all of the events or none. */
  publish(events: ReadonlyArray<PublishInput>): Promise<ReadonlyArray<Receipt>>
  /** Resolves once the event is synced to disk. */
  publish<const Text extends string>(event: PublishInput<TopicLiteral<Text>>): Promise<Receipt>
  /** Rejects only when the request is refused; a failure is a response. Aborting `signal` cancels the invocation. */
  invoke(request: InvokeInput, options?: Abortable): Promise<InvokeResponse>
  /** Ends an invocation as `cancelled`, unless it has ended already, and gives its response. */
  cancel(requestId: string, options?: InTenant): Promise<InvokeResponse>
  /** An instance's state: the initial one if it has handled nothing, and null if the actor keeps none. */
  state(actor: string, key?: string, options?: InTenant): Promise<Json>
  /**
   * An instance's state or, for a workflow, the key's current run: now, and after each commit that changes it. A reader that
   * is slow gets only the latest. A user gets what `view` returns, which may be undefined. Aborting `signal` ends the iteration.
   */
  watch(actor: string, key?: string, options?: InTenant & Abortable): AsyncIterable<Json | undefined>
  /** Aborting `signal` ends the iteration. */
  events(query?: EventQuery & Abortable): AsyncIterable<Event>
  /** Every event in the causal tree that holds the event `id`, the root first. `"#42"` names an event by its `seq`. */
  trace(id: string, options?: InTenant): Promise<ReadonlyArray<Event>>
  deadLetters(query?: DeadLetterQuery): Promise<DeadLetterPage>
  retryDeadLetter(id: string, options?: Idempotent): Promise<void>
  dropDeadLetter(id: string, options?: Idempotent): Promise<void>
  pull(subscription: string, request?: PullRequest & Abortable): Promise<ReadonlyArray<Lease>>
  ack(subscription: string, request: AckRequest): Promise<ReadonlyArray<Receipt>>
  nack(subscription: string, request: NackRequest): Promise<void>
  status(): Promise<Status>
  info(): Promise<Info>
  /** Finishes what is under way, then lets go of everything. */
  close(): Promise<void>
}
