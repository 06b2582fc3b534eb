import type {
  AckRequest,
  DeadLetterPage,
  DeadLetterQuery,
  EvaError,
  Event,
  EventQuery,
  Idempotent,
  Info,
  InTenant,
  InvokeInput,
  InvokeResponse,
  Json,
  Lease,
  NackRequest,
  PublishInput,
  PullRequest,
  Receipt,
  Status,
  TenantLimit,
  Topic,
} from "@evabus/core"
import * as Context from "effect/Context"
import type * as Effect from "effect/Effect"
import type * as Stream from "effect/Stream"

/** Who publishes or invokes. Event IDs and request IDs are each sender's own, within each tenant. Where none is given, it is the operator. */
export interface Sender {
  readonly source: string
  readonly tenant?: TenantLimit
  /** Whether it may name others' events on this topic. Defaults to all. */
  sees?(topic: Topic): boolean
  /** Throws unless it may invoke this definition. */
  expectResponder?(name: string): void
}

export const userSource = (id: string): string => `user:${id}`

/**
 * All that a sender or an operator can do. The library and the daemon are both thin skins over it. Every method
 * checks its own arguments, unknown fields included, so they may come straight from `JSON.parse`.
 */
export class Bus extends Context.Service<
  Bus,
  {
    /** Stores all of `events` or none, and succeeds once they are synced. */
    publish(events: ReadonlyArray<PublishInput>, sender?: Sender): Effect.Effect<ReadonlyArray<Receipt>, EvaError>
    /** `publish` without a fiber, for callers that publish tens of thousands of times a second. */
    publishUnsafe(
      events: ReadonlyArray<PublishInput>,
      done: (result: ReadonlyArray<Receipt> | EvaError) => void,
      sender?: Sender,
    ): void
    /** Fails only when the request is refused. Interrupting it stops the wait, not the work: `cancel` does that. */
    invoke(request: InvokeInput, sender?: Sender): Effect.Effect<InvokeResponse, EvaError>
    /** Ends an invocation as `cancelled`, unless it has ended already, and gives its response. */
    cancel(requestId: string, options?: InTenant, sender?: Sender): Effect.Effect<InvokeResponse, EvaError>
    /** An instance's synced state; the initial state if it has handled nothing, and null if the actor keeps none. */
    state(actor: string, key?: string, options?: InTenant): Effect.Effect<Json, EvaError>
    /**
     * Checks the query and fixes its starting point, `after`, then gives the events. A reader that stops pulling
     * costs nothing. A following stream never ends quietly: it fails with `unavailable` when the runtime closes.
     */
    events(
      query: EventQuery,
    ): Effect.Effect<{ readonly after: number; readonly stream: Stream.Stream<Event, EvaError> }, EvaError>
    /** Every event in the causal tree that holds the event `id`, in order of `seq`, the root first. */
    trace(id: string, options?: InTenant, sender?: Sender): Effect.Effect<ReadonlyArray<Event>, EvaError>
    deadLetters(query: DeadLetterQuery): Effect.Effect<DeadLetterPage, EvaError>
    /** Delivers it again, to that subscription alone, with its finished steps kept. */
    retryDeadLetter(id: string, options?: Idempotent, sender?: Sender): Effect.Effect<void, EvaError>
    dropDeadLetter(id: string, options?: Idempotent, sender?: Sender): Effect.Effect<void, EvaError>
    /** Leases events of a worker subscription: at most one of each key at a time. */
    pull(subscription: string, request: PullRequest, sender?: Sender): Effect.Effect<ReadonlyArray<Lease>, EvaError>
    /** Gives the receipts of what it published. A lease that has expired or was used is a `conflict`. */
    ack(subscription: string, request: AckRequest, sender?: Sender): Effect.Effect<ReadonlyArray<Receipt>, EvaError>
    nack(subscription: string, request: NackRequest, sender?: Sender): Effect.Effect<void, EvaError>
    readonly status: Effect.Effect<Status, EvaError>
    readonly info: Effect.Effect<Info>
    /** False while commits fail, and once the runtime is closing. */
    readonly ready: Effect.Effect<boolean>
    /** The largest payload that is accepted. */
    readonly maxPayloadBytes: number
  }
>()("evabus/Bus") {}
