import type { Activity, AgentId, EvaError, Status, Topic } from "@evabus/core"
import * as Context from "effect/Context"
import type * as Effect from "effect/Effect"
import type { Dispatcher } from "./delivery/Dispatcher.ts"
import type { Routable } from "./delivery/Routing.ts"
import type { Waits } from "./flow/Waits.ts"
import type { DeadLetters } from "./operator/DeadLetters.ts"
import type { Steering } from "./operator/Steering.ts"
import type { Observer, Subscriber } from "./Subscriber.ts"

/** The subscriptions of a store: who they are, what they are doing, and what an operator can do to them. */
export class Subscriptions extends Context.Service<
  Subscriptions,
  {
    /** Absent for an orphan, and for a name that was never declared. */
    subscriber(this: void, name: string): Subscriber | undefined
    /** Those that get this event, by the present patterns. */
    receivers(this: void, event: Routable): ReadonlyArray<AgentId>
    /** The receivers whose pattern names the topic most exactly. */
    closest(this: void, event: Routable & { readonly topic: Topic }): ReadonlyArray<AgentId>
    /** Has a subscription look for work, after its subscriber's `hasRoom` may have become true. */
    wake(this: void, name: string): void
    /** Whether events are on their way from disk or about to start, for one subscription or for any. */
    isLoading(this: void, name?: string): boolean
    /** Whether a subscription has started any attempt in this process. */
    hasRun(this: void, name: string): boolean
    /** Whether this process handles the key's events. Alone, it handles all. */
    owns(this: void, key: string): boolean
    /** True once the runtime starts no more handlers, because it is closing. */
    isClosing(this: void): boolean
    /** While a restored store is held, the error for whatever must wait for its release. */
    held(this: void): EvaError | undefined
    readonly waits: Pick<Waits, "begin" | "end" | "cycleThrough">
    readonly observers: Set<Observer>
    readonly deadLetters: Pick<DeadLetters, "list" | "resolve">
    readonly steering: Steering
    readonly status: Effect.Effect<Status, EvaError>
    readonly activity: Effect.Effect<Activity, EvaError>
    /** Brings the stored progress of the nodes that answer up to date. */
    readonly checkpoint: Effect.Effect<void, EvaError>
    readonly dispatcher: Dispatcher
  }
>()("evabus/Subscriptions") {}
