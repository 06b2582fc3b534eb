import type { AddedScheduleCalls } from "./calls/AddedSchedules.ts"
import { type AnyRole, type WatchedAt, type WatchedName } from "./calls/Watch.ts"
import type { RegisteredDefinitions } from "./calls/Definitions.ts"
import type { IdOf } from "./identity/Id.ts"
import type { Abortable, Idempotent } from "./parse/Options.ts"
import type { AdminCalls, TenantCalls } from "./operator/Admin.ts"
import type { DeadLetterFilter, TriageCalls } from "./operator/Bulk.ts"
import type { Event, PublishInput, Receipt } from "./event/Event.ts"
import type { InspectCalls } from "./operator/Inspection.ts"
import type { InvokeResponse } from "./calls/Invoke.ts"
import type { MemoryCalls } from "./session/Notes.ts"
import type { DeadLetterPage, Info, Lease, Status } from "./operator/Reports.ts"
import type { RunCalls } from "./calls/Runs.ts"
import type { TokenCalls } from "./session/SessionCalls.ts"
import type { SessionMethods } from "./session/SessionHandle.ts"
import type { BudgetCalls, UsageQuery, UsageReport } from "./session/Spending.ts"
import type { InTenant } from "./identity/Tenant.ts"
import type { TypedCalls } from "./calls/TypedCalls.ts"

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
  readonly lease: IdOf<"LeaseId">
  /** Stored in the same commit as the acknowledgement, as children of the leased event. */
  readonly publish?: ReadonlyArray<Pick<PublishInput, "topic" | "payload" | "key">> | undefined
  /** The answer, where the event was an invocation. */
  readonly output?: unknown
}

export interface NackRequest {
  readonly lease: IdOf<"LeaseId">
  /** Why it failed, for the dead letter. */
  readonly error?: string | undefined
  /** False makes it a dead letter at once. */
  readonly retryable?: boolean | undefined
}

/** The methods that an embedded runtime and a remote client share. Each rejects with an `EvaError`. */
export interface Eva<D = RegisteredDefinitions, Role extends AnyRole = AnyRole>
  extends TypedCalls<D>, SessionMethods<D>, TriageCalls {
  /** Only a type, for `DefinitionsOf`. With `object`, runtimes of different definitions can stand in for each other. */
  readonly "~definitions"?: [D] | object
  /** Only a type, for `RoleOf`. */
  readonly "~role"?: Role
  readonly tokens: TokenCalls
  readonly memory: MemoryCalls
  readonly tenants: TenantCalls
  readonly schedules: AddedScheduleCalls & {
    /** Each with its next run, soonest first. */
    list(): Promise<Info["schedules"]>
    /** Fires one now, beside its timetable. */
    run(name: string, options?: Idempotent): Promise<Receipt>
  }
  readonly runs: RunCalls
  readonly budgets: BudgetCalls
  /** What model calls have cost. */
  usage(query?: UsageQuery): Promise<UsageReport>
  readonly inspect: InspectCalls
  readonly admin: AdminCalls
  /** Ends an invocation as `cancelled`, unless it has ended already, and gives its response. */
  cancel(requestId: IdOf<"RequestId">, options?: InTenant): Promise<InvokeResponse>
  /**
   * An instance's state or, for a workflow, the key's current run: now, and after each commit that changes it. A reader that
   * is slow gets only the latest. A user gets what `view` returns, which may be undefined. Aborting `signal` ends the iteration.
   */
  watch<const Name extends string, Definitions = D, As = Role>(
    actor: WatchedName<Definitions, Name, As>,
    key?: string,
    options?: InTenant & Abortable,
  ): AsyncIterable<WatchedAt<Definitions, Name, As>>
  /** Every event in the causal tree that holds the event `id`, the root first. `"#42"` names an event by its `seq`. */
  trace(id: IdOf<"EventId">, options?: InTenant): Promise<ReadonlyArray<Event>>
  deadLetters(query?: DeadLetterQuery): Promise<DeadLetterPage>
  retryDeadLetter(id: IdOf<"DeadLetterId" | "RunId">, options?: Idempotent): Promise<void>
  dropDeadLetter(id: IdOf<"DeadLetterId" | "RunId">, options?: Idempotent): Promise<void>
  pull(subscription: string, request?: PullRequest & Abortable): Promise<ReadonlyArray<Lease>>
  ack(subscription: string, request: AckRequest): Promise<ReadonlyArray<Receipt>>
  nack(subscription: string, request: NackRequest): Promise<void>
  status(): Promise<Status>
  info(): Promise<Info>
  /** Finishes what is under way, then lets go of everything. Open streams and pulls reject. */
  close(): Promise<void>
}
