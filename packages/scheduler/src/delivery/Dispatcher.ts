import type { AgentId, EvaError } from "@evabus/core"
import { type Commit, type Entry, type Participant, retryStorage, writing } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import * as Semaphore from "effect/Semaphore"
import type { Partitions } from "../cluster/Partitions.ts"
import { Isolation } from "../flow/CrashIsolation.ts"
import { Pacer } from "../flow/Pacer.ts"
import type { Host } from "../Host.ts"
import type { Interest } from "../Subscriber.ts"
import type { SubscriberGeneration } from "./Attempt.ts"
import { Cursor } from "./Cursor.ts"
import type { Registration } from "./Registry.ts"
import { Router } from "./Routing.ts"
import { type Commons, Subscription } from "./Subscription.ts"

/** A subscription whose actor is gone. Its events stay in the log, behind its cursor. */
export interface Orphan {
  readonly name: AgentId
  readonly interests: ReadonlyArray<Interest>
  readonly cursor: Cursor
}

/** Hands each committed event to its subscriptions, and their progress to each commit. */
export class Dispatcher implements Participant {
  readonly subscriptions = new Map<string, Subscription>()
  /** Knows only those that are declared. */
  router = new Router<Subscription>([])
  readonly commons: Commons
  /** Subscribers that were replaced or removed, and still have attempts under way. */
  readonly outgoing = new Set<SubscriberGeneration>()
  /** Held by whatever reads work from the store and then adds it to mailboxes. */
  readonly regrouping = Semaphore.makeUnsafe(1)
  /** Closed while the store is held. It never closes after the start. */
  readonly released = Latch.makeUnsafe(true)
  closing = false
  #orphans: Array<Orphan> = []
  #orphanRouter = new Router<Orphan>([])

  constructor(host: Host, partitions: Partitions) {
    this.commons = {
      host,
      pacer: new Pacer(host.now),
      isolation: new Isolation(host, () => this.subscriptions.forEach(({ wake }) => wake())),
      moved: new Set(),
      partitions,
      paused: true,
      pausedNames: new Set(),
    }
  }

  /** Takes on the subscriptions that a start finds. */
  load(registrations: ReadonlyArray<Registration>): void {
    const { host, partitions } = this.commons
    const orphans: Array<Orphan> = []
    for (const registration of registrations) {
      const { name, subscriber, history } = registration
      if (subscriber) this.subscriptions.set(name, new Subscription(this.commons, registration, subscriber))
      else {
        const cursor = new Cursor(host.log, registration, partitions.count)
        orphans.push({ name, interests: history.at(-1)?.interests ?? [], cursor })
      }
    }
    this.reroute(orphans)
  }

  /** Routes by its subscriptions as they now are. */
  reroute(orphans: Array<Orphan>): void {
    this.#orphans = orphans
    this.router = new Router([...this.subscriptions.values()])
    this.#orphanRouter = new Router(orphans)
  }

  forgetOrphan(name: string): void {
    this.reroute(this.#orphans.filter((orphan) => orphan.name !== name))
  }

  /** Whether nothing is running or on its way to. What waits for the clock or for a worker does not count. */
  get quiet(): boolean {
    const busy = ({ running, isLoading, subscriber }: Subscription): boolean =>
      isLoading || (running > 0 && !subscriber.remote) || (subscriber.isBusy?.() ?? false)
    return !this.subscriptions.values().some(busy)
  }

  beforeCommit(commit: Pick<Commit, "write">): void {
    for (const subscription of this.commons.moved) commit.write(subscription.checkpoint())
  }

  afterCommit(entries: ReadonlyArray<Entry>): void {
    const reached = new Set<Subscription>()
    for (const entry of entries) {
      for (const subscription of this.router.receivers(entry)) {
        subscription.offer(entry)
        reached.add(subscription)
      }
      if (this.#orphans.length > 0) for (const { cursor } of this.#orphanRouter.receivers(entry)) cursor.leave(entry)
    }
    for (const subscription of reached) {
      this.commons.moved.add(subscription)
      subscription.wake()
    }
  }

  /** Goes on where the last owner of partitions that were just claimed left off. `crashed`: those that it died in. */
  adopt(numbers: ReadonlyArray<number>, crashed: ReadonlyArray<number>): Effect.Effect<void, EvaError> {
    return Effect.gen({ self: this }, function* () {
      const { host, partitions } = this.commons
      const sql = `SELECT subscription, number, seq FROM cursors WHERE number IN (${numbers.join()})`
      const rows = yield* retryStorage(host.log.database.rows<[string, number, number]>(sql))
      // One that a reload has just added takes all of its partitions from the store, later.
      const present = [...this.subscriptions.values()].filter(({ absent }) => !absent)
      const recoveries = yield* Effect.forEach(present, ({ mailboxes }) => mailboxes.recover())

      // The rest takes one instant, so that no new event gets ahead of an old one of its key.
      const stored = Map.groupBy(rows, ([name]) => name)
      partitions.own(numbers)
      for (const recover of recoveries) recover((key) => numbers.includes(partitions.of(key)))
      for (const { name, cursor } of this.all())
        if (!this.subscriptions.get(name)?.absent) cursor.adopt(stored.get(name)?.map(([, ...given]) => given) ?? [])
      for (const { subscriber, suspects, wake } of this.subscriptions.values()) {
        if (!subscriber.remote) for (const number of crashed) suspects.add(number, host.log.writer.head)
        wake()
      }
      host.log.writer.record(writing(this.all().flatMap(({ cursor }) => cursor.checkpoint())))
    })
  }

  /** Forgets partitions in which nothing runs, and gives them up in one commit with all that their next owner needs. */
  release(numbers: ReadonlyArray<number>): Effect.Effect<void, EvaError> {
    return Effect.suspend(() => {
      const { partitions } = this.commons
      for (const { mailboxes, subscriber } of [...this.subscriptions.values(), ...this.outgoing]) {
        for (const mailbox of mailboxes.where((key) => numbers.includes(partitions.of(key)))) mailboxes.forget(mailbox)
        subscriber.whenReleased?.()
      }
      const writes = this.all().flatMap(({ cursor }) => [...cursor.release(numbers), ...cursor.checkpoint()])
      for (const { wake } of this.subscriptions.values()) wake()
      return partitions.release(numbers, writes)
    })
  }

  all(): Array<Orphan> {
    return [...this.subscriptions.values(), ...this.#orphans]
  }
}
