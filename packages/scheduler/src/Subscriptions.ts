import type { Activity, AgentId, EvaError, Status, Topic } from "@evabus/core"
import type { Entry, Page } from "@evabus/eventbus"
import * as Context from "effect/Context"
import type * as Effect from "effect/Effect"
import type { Routable } from "./delivery/Routing.ts"
import type { Waits } from "./flow/Waits.ts"
import type { DeadLetters } from "./operator/DeadLetters.ts"
import type { Deliveries } from "./operator/Deliveries.ts"
import type { Backlog } from "./operator/Status.ts"
import type { Steering } from "./operator/Steering.ts"
import type { Unfinished } from "./operator/Unfinished.ts"
import type { Observer, Subscriber } from "./Subscriber.ts"
import type { Condition } from "./wake/Conditions.ts"

/** The subscriptions of a store: who they are, what they are doing, and what an operator can do to them. */
export class Subscriptions extends Context.Service<
  Subscriptions,
  {
    /** The names of all stored subscriptions, orphans included. */
    names(this: void): ReadonlyArray<AgentId>
    /** Absent for an orphan, and for a name that was never declared. */
    subscriber(this: void, name: string): Subscriber | undefined
    /** The subscriptions that get this event, by their present patterns. */
    receivers(this: void, event: Routable): ReadonlyArray<AgentId>
    /** The receivers whose pattern names the topic most exactly. */
    closest(this: void, event: Routable & { readonly topic: Topic }): ReadonlyArray<AgentId>
    /** Has a subscription look for work, after its subscriber's `hasRoom` may have become true. */
    wake(this: void, name: string): void
    /** Whether events are on their way from disk or about to start, for one subscription or for any. */
    isLoading(this: void, name?: string): boolean
    /** Whether a subscription has started any attempt in this process. */
    hasRun(this: void, name: string): boolean
    /** Whether this process handles the key's events. Outside a cluster it handles all keys. */
    owns(this: void, key: string): boolean
    /** The part of all keys that this process handles, from 0 to 1. */
    share(this: void): number
    /** True on one node of a cluster, for chores that only one should do. A process that runs alone is that node. */
    isLeader(this: void): boolean
    /** True once the runtime starts no more handlers, because it is closing. */
    isClosing(this: void): boolean
    /** While a restored store is held, the error for whatever must wait for its release. */
    held(this: void): EvaError | undefined
    readonly waits: Waits
    /** Tells `listener` of each new event that meets `condition`, during its commit, until the returned function is called. */
    watch(this: void, condition: Condition, listener: (entry: Entry) => void): () => void
    /** The next page of the stored events past `after` that meet `condition`. Ask again until `through` is the head. */
    search(this: void, condition: Condition, after: number): Effect.Effect<Page, EvaError>
    readonly unfinished: Unfinished
    readonly deliveries: Deliveries
    /** Add an observer to be told of each attempt on this node. */
    readonly observers: Set<Observer>
    readonly deadLetters: DeadLetters
    readonly steering: Steering
    /** The state and backlog of every subscription, summed over the nodes that answer. */
    readonly status: Effect.Effect<Status, EvaError>
    /** How many attempts each subscription has ended. It reads no table, so it is cheap to poll. */
    readonly activity: Effect.Effect<Activity, EvaError>
    /** Brings the stored progress of the nodes that answer up to date. */
    readonly checkpoint: Effect.Effect<void, EvaError>
    /** Reads the stored unfinished work. With `name`, `events` has only that subscription's. Call `checkpoint` first. */
    backlog(this: void, name?: string): Effect.Effect<Backlog, EvaError>
  }
>()("evabus/Subscriptions") {}
