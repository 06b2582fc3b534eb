import type { AgentId, EvaError } from "@evabus/core"
import { type Commit, type Entry, type Log, type Participant, retryStorage, TICK, writing } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import * as Semaphore from "effect/Semaphore"
import type { Partitions } from "../cluster/Partitions.ts"
import { PERMITS_CHANGED } from "../cluster/Permits.ts"
import { Isolation } from "../flow/CrashIsolation.ts"
import { Pacer } from "../flow/Limits.ts"
import { WaitGraph } from "../flow/Waits.ts"
import type { Interest, Observer, Subscriber } from "../Subscriber.ts"
import type { Executor } from "../time/Executor.ts"
import { PastMatches } from "../wake/PastMatches.ts"
import { StoredWakes } from "../wake/StoredWakes.ts"
import { makeWakeups, type Wakeups } from "../wake/Wakeups.ts"
import { Watchers } from "../wake/Watchers.ts"
import { Cursor } from "./Cursor.ts"
import { type Registration, storedTenantCursors } from "./Registry.ts"
import type { RetryState } from "./Retry.ts"
import { Router } from "./Routing.ts"
import type { SubscriberGeneration } from "./SubscriberGeneration.ts"
import { Subscription, type SubscriptionOwner } from "./Subscription.ts"

/**
 * The handlers of this many events take about as long as a sync. Their senders get their receipts and send again first,
 * so that the handlers run while the next commit syncs.
 */
const LARGE_COMMIT_EVENTS = 128

/** A subscription whose actor is gone. Its events stay in the log, behind its cursor. */
export interface Orphan {
  readonly name: AgentId
  readonly interests: ReadonlyArray<Interest>
  readonly cursor: Cursor
}

/** Hands each committed event to its subscriptions, and their progress to each commit. */
export class Dispatcher implements Participant, SubscriptionOwner {
  readonly subscriptions = new Map<string, Subscription>()
  /** Routes to the declared subscriptions, and not to orphans. */
  router = new Router<Subscription>([])
  /** Subscribers that were replaced or removed, and still have attempts under way. */
  readonly outgoing = new Set<SubscriberGeneration>()
  /** Held by whatever reads work from the store and then adds it to mailboxes. */
  readonly loadLock = Semaphore.makeUnsafe(1)
  /** Closed while the store is held. It never closes after the start. */
  readonly released = Latch.makeUnsafe(true)
  phase: SubscriptionOwner["phase"] = "starting"
  /** The names in the table `pauses`, as this node last read them. */
  paused = new Set<string>()
  readonly unsaved = new Set<Subscription>()
  readonly observers = new Set<Observer>()
  readonly partitions: Partitions
  readonly pacer: Pacer
  readonly isolation: Isolation
  readonly waits: WaitGraph
  readonly watchers = new Watchers()
  readonly pastMatches: PastMatches
  readonly wakeups: Wakeups
  readonly storedWakes: StoredWakes

  readonly #log: Log
  readonly #executor: Executor["Service"]
  #orphans: Array<Orphan> = []
  #orphanRouter = new Router<Orphan>([])

  constructor(log: Log, executor: Executor["Service"], partitions: Partitions) {
    this.#log = log
    this.#executor = executor
    this.partitions = partitions
    this.pacer = new Pacer(executor.now)
    this.isolation = new Isolation(executor, () => this.wakeAll())
    this.waits = new WaitGraph(log, this.subscriptions)
    this.pastMatches = new PastMatches(log)
    this.wakeups = makeWakeups(log, executor, this.watchers)
    this.storedWakes = new StoredWakes(log, executor, this)
    log.peers.hear(PERMITS_CHANGED, (name) => this.subscriptions.get(name)?.permits?.retry())
    log.peers.hear(TICK, () => this.retryPermits())
  }

  /** Opens the subscriptions and orphans that a start finds. */
  load(registrations: ReadonlyArray<Registration>): void {
    const orphans: Array<Orphan> = []
    for (const registration of registrations) {
      const { name, subscriber, history } = registration
      if (subscriber) this.open(registration, subscriber)
      else {
        const cursor = new Cursor(this.#log, registration, this.partitions.count)
        orphans.push({ name, interests: history.at(-1)?.interests ?? [], cursor })
      }
    }
    this.reroute(orphans)
  }

  /** Adds a subscription. It gets events after the next `reroute`. */
  open(registration: Registration, subscriber: Subscriber): Subscription {
    const subscription = new Subscription(this, this.#log, this.#executor, registration, subscriber)
    this.subscriptions.set(subscription.name, subscription)
    return subscription
  }

  /** Rebuilds the routers from the present subscriptions and these orphans. */
  reroute(orphans: Array<Orphan>): void {
    this.#orphans = orphans
    this.router = new Router([...this.subscriptions.values()])
    this.#orphanRouter = new Router(orphans)
  }

  enqueue(name: string, key: string, seq: number, retry: RetryState): boolean {
    const subscription = this.subscriptions.get(name)
    if (!subscription || subscription.isDetached) return false
    subscription.enqueueWoken(key, seq, retry)
    return true
  }

  /** Asks again for the permits that attempts wait for, and gives back those attempts whose keys are being drained. */
  retryPermits(): void {
    for (const { permits } of this.atWork()) permits?.retry()
  }

  wakeAll(): void {
    for (const { wake } of this.subscriptions.values()) wake()
  }

  /** All that may have attempts under way: the subscriptions, and the subscribers that a reload has replaced. */
  atWork(): Array<Subscription | SubscriberGeneration> {
    return [...this.subscriptions.values(), ...this.outgoing]
  }

  forgetOrphan(name: string): void {
    this.reroute(this.#orphans.filter((orphan) => orphan.name !== name))
  }

  /** Whether no handler is running or about to start. What waits for the clock or for a worker does not count. */
  get quiet(): boolean {
    const busy = ({ running, isLoading, subscriber }: Subscription): boolean =>
      isLoading || (running > 0 && !subscriber.remote) || (subscriber.isBusy?.() ?? false)
    return !this.storedWakes.isChecking && !this.subscriptions.values().some(busy)
  }

  beforeCommit(commit: Pick<Commit, "write">): void {
    for (const subscription of this.unsaved) commit.write(subscription.checkpoint())
  }

  afterCommit(entries: ReadonlyArray<Entry>): void {
    // An invocation's caller waits for the handler, and on a slow disk would wait for one more commit.
    if (entries.length >= LARGE_COMMIT_EVENTS && entries.every(({ requestId }) => !requestId))
      this.pacer.waitForCommit()
    const reached = new Set<Subscription>()
    for (const entry of entries) {
      for (const subscription of this.router.receivers(entry)) {
        subscription.fetcher.offer(entry)
        reached.add(subscription)
      }
      if (this.#orphans.length > 0) for (const { cursor } of this.#orphanRouter.receivers(entry)) cursor.leave(entry)
    }
    for (const subscription of reached) {
      this.unsaved.add(subscription)
      subscription.wake()
    }
  }

  /** Takes over the stored work of partitions that were just claimed. `crashed`: those whose last owner died. */
  adopt(numbers: ReadonlyArray<number>, crashed: ReadonlyArray<number>): Effect.Effect<void, EvaError> {
    return Effect.gen({ self: this }, function* () {
      const { partitions } = this
      const sql = `SELECT subscription, number, seq FROM cursors WHERE number IN (${numbers.join()})`
      const rows = yield* retryStorage(this.#log.database.rows<[string, number, number]>(sql))
      const ahead = yield* retryStorage(storedTenantCursors(this.#log))
      // A subscription that a reload has just added reads all of its partitions from the store later.
      const present = [...this.subscriptions.values()].filter(({ isDetached }) => !isDetached)
      const recoveries = yield* Effect.forEach(present, (each) => each.recover(numbers))

      // Nothing below awaits, so no new event gets ahead of an older one of its key.
      const stored = Map.groupBy(rows, ([name]) => name)
      partitions.own(numbers)
      for (const recover of recoveries) recover()
      for (const { name, cursor } of this.all())
        if (!this.subscriptions.get(name)?.isDetached)
          cursor.adopt(stored.get(name)?.map(([, ...given]) => given) ?? [], ahead.get(name) ?? [])
      for (const { subscriber, suspects, wake } of this.subscriptions.values()) {
        if (!subscriber.remote) for (const number of crashed) suspects.add(number, this.#log.writer.head)
        wake()
      }
      this.#log.writer.record(writing(this.all().flatMap(({ cursor }) => cursor.checkpoint())))
    })
  }

  /** Forgets partitions in which nothing runs, and gives them up in one commit with all that their next owner needs. */
  release(numbers: ReadonlyArray<number>): Effect.Effect<void, EvaError> {
    return Effect.suspend(() => {
      const { partitions } = this
      for (const { mailboxes, subscriber } of this.atWork()) {
        mailboxes.forget(numbers)
        subscriber.whenReleased?.()
      }
      const writes = this.all().flatMap(({ cursor }) => [...cursor.release(numbers), ...cursor.checkpoint()])
      this.wakeAll()
      return partitions.release(numbers, writes)
    })
  }

  /** Every stored subscription, declared or orphaned. */
  all(): Array<Orphan> {
    return [...this.subscriptions.values(), ...this.#orphans]
  }
}
