import type { AgentId, EvaError, TopicPattern } from "@evabus/core"
import type { Change, Commit, Entry, Outcome, Write } from "@evabus/eventbus"
import type * as Effect from "effect/Effect"
import type { ExpectedEvent, RetryPolicy, RetryState, Wake } from "./delivery/Retry.ts"
import type { Batching } from "./flow/Batching.ts"
import type { Rate } from "./flow/Limits.ts"
import type { Concurrency } from "./flow/Policy.ts"
import type { Instance } from "./flow/Waits.ts"
import type { Condition } from "./wake/Conditions.ts"

/** Topics that a subscription receives. With `share`, only that part of their keys, as for competing workers. */
export interface Interest {
  readonly pattern: TopicPattern
  readonly share?: readonly [index: number, of: number] | undefined
}

export interface LoopLimits {
  readonly maxHops: number
  /** How many events of one causal tree the subscriber takes past the tree's eighth hop. */
  readonly budget: number
  /** The only topic that is guarded, for a subscriber whose other events must all be handled. */
  readonly topic?: string
}

/** How a run ends. Each `change` is stored in the same commit as that ending. */
export type RunResult =
  /** Acknowledges the event. The key's next event may start at once. `done` is told when the commit is synced. */
  | { readonly _tag: "Complete"; readonly change?: Change | undefined; readonly done?: (outcome: Outcome) => void }
  /**
   * Gives up its place and its memory. The event is delivered again at `wake`, or sooner. With a `Wake` it keeps its key.
   * With conditions it waits on disk alone, for the next event that meets one, and its key goes on.
   */
  | { readonly _tag: "Suspend"; readonly wake: Wake | ReadonlyArray<Condition>; readonly change?: Change | undefined }
  /** The event is tried again, or becomes a dead letter. `endedBy` ends the delay before that retry. */
  | {
      readonly _tag: "Fail"
      readonly error: EvaError
      readonly change?: Change | undefined
      readonly endedBy?: ExpectedEvent
    }
  /** Gives the event back at no cost, because the runtime is stopping or its key is moving. */
  | { readonly _tag: "Release" }

/** Is told of every attempt that completes or fails. It must not throw. */
export type Observer = (subscription: string, delivery: Delivery, began: number, error?: EvaError) => void

/** One attempt at one event. */
export interface Delivery {
  readonly entry: Entry
  /** For a subscriber with `batch`: all the events that this attempt is for, from `entry` on. They are the same on every attempt. */
  readonly batch: ReadonlyArray<Entry> | undefined
  /** The `instanceKey` of the instance that the event belongs to. Without a tenant, it is empty for events without a key. */
  readonly key: string
  /** The highest among the events of its key that waited when it began. */
  readonly priority: number
  /** From 1. */
  readonly attempt: number
  /** Whether an operator retried the event after it became a dead letter. */
  readonly revived: boolean
  /** The same on every attempt that follows one such retry, and different for the next. */
  readonly revival: number | undefined
  /** False only if no attempt at this event has begun before, in any process. */
  readonly mayHaveRun: boolean
  /** If an event has just woken its run on disk: no event between `after` and `by` met any of that run's conditions. */
  readonly woken: RetryState["woken"]
  /** The subscription's name, or if that was renamed while this event was unfinished, its name before. */
  readonly firstName: string
  /** The mailbox that this attempt keeps busy. */
  readonly instance: Instance
  readonly ended: boolean
  /** Whether the runtime is stopping, or handing its key to another node. */
  readonly draining: boolean
  /** Only the first call counts. If the `change` of a `Complete` throws, so does this, and the attempt goes on. */
  end(result: RunResult): void
  /** Says that the handler waits for another handler, so a crash meanwhile is not counted against this event. */
  waiting(): void
  /**
   * Lends the attempt's place to awaited work. When the wait is over, call the returned function, which calls `resume`
   * once the attempt has a place again.
   */
  lendPlace(): (resume: () => void) => void
  /** `lendPlace` for a handler that may wait for long: any work may take its place, and a pause keeps it from going on. */
  yieldPlace(): (resume: () => void) => void
  /** Whether failing with `error` would make the event a dead letter. */
  isFinal(error: EvaError): boolean
  /** Counts attempts from 1 again, for a long run that has got past whatever failed. */
  forgetFailures(): void
}

/** Whoever takes a subscription's events: an actor, an agent, or workers in other processes. */
export interface Subscriber {
  readonly name: AgentId
  readonly interests: ReadonlyArray<Interest>
  readonly from: "start" | "end"
  readonly ordered: boolean
  readonly concurrency: Concurrency
  readonly rate: Rate | undefined
  readonly batch?: Batching | undefined
  /** Higher goes first among one tenant's keys. It is asked once for each event, and may throw. */
  readonly priority?: ((entry: Entry) => number) | undefined
  readonly retry: RetryPolicy
  readonly onDead: "skip" | "hold"
  readonly loop: LoopLimits
  /** Its handlers run elsewhere, so they are never suspected of killing this process. */
  readonly remote?: boolean
  /** Its runs wait on disk, and may later read any event that came after their own. */
  readonly waitsOnDisk?: boolean
  /** The only topics that they may read, where that is known. */
  readonly waitsFor?: ReadonlyArray<TopicPattern> | undefined
  /** Must not throw. */
  keyOf(entry: Entry): string
  /** Whether `keyOf` never gives two tenants the same key, so that one tenant's events can be read ahead of the others'. */
  readonly keysHoldTenants?: boolean
  /** Must not throw, and must end the delivery sooner or later. */
  run(delivery: Delivery): void
  /** False for an event that need not wait for `rate` or count against it. Must not throw. */
  isRated?(entry: Entry): boolean
  /**
   * While false, nothing starts. `coming` deliveries are on their way already, and wait for their permits in a cluster.
   * Call `wake` on the subscription when it may have become true.
   */
  hasRoom?(coming: number): boolean
  /** `hasRoom` for one tenant's events. The others go on meanwhile. */
  hasRoomFor?(tenant: string | undefined): boolean
  /** A tenant is being deleted. End the deliveries of its events with `Release`. */
  whenDeleting?(tenant: string): void
  /** Whether it has work under way outside its deliveries, which closing should wait for. */
  isBusy?(): boolean
  /** For an event that keeps killing the process: its dead letter's error, and what to commit along with that. */
  explainCrashes?(entry: Entry, error: EvaError): Effect.Effect<readonly [EvaError, Change], EvaError>
  /** What to commit along with a dead letter. */
  whenDead?(commit: Commit, entry: Entry, error: EvaError): void
  /** What to commit along with the retry of a dead letter. */
  whenRevived?(entry: Entry): ReadonlyArray<Write>
  /** Some deliveries are now `draining`. End with `Release` those that cannot finish by themselves. */
  whenDraining?(): void
  /** A reload has replaced or removed this subscriber. End the deliveries that only wait. */
  whenReplaced?(): void
  /** The time to finish is up. End every delivery that is `draining` with `Release`. */
  whenStopped?(): void
  /** Some keys are now another node's, or their events are erased: forget what is cached about keys that are not at work. */
  whenReleased?(): void
}
