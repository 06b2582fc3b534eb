import type { AgentId, EvaError } from "@evabus/core"
import type { Entry, Log, Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { isDeepStrictEqual } from "node:util"
import type { Partitions } from "../cluster/Partitions.ts"
import { type Isolation, Suspects } from "../flow/CrashIsolation.ts"
import { type Pacer, Places, RateLimit } from "../flow/Limits.ts"
import { LoopGuard } from "../flow/LoopGuard.ts"
import type { Wait, WaitGraph } from "../flow/Waits.ts"
import type { Interest, Observer, Subscriber } from "../Subscriber.ts"
import type { Executor } from "../time/Executor.ts"
import type { StoredWakes } from "../wake/StoredWakes.ts"
import type { Wakeups } from "../wake/Wakeups.ts"
import { Attempt, type AttemptOwner, SubscriberGeneration } from "./Attempt.ts"
import { Cursor } from "./Cursor.ts"
import { Mailboxes } from "./Mailboxes.ts"
import { REREAD_MILLIS } from "./PendingRows.ts"
import type { Registration } from "./Registry.ts"
import type { RetryState } from "./Retry.ts"

/** What a subscription needs of the dispatcher, which coordinates all subscriptions. */
export interface SubscriptionOwner {
  readonly partitions: Partitions
  readonly pacer: Pacer
  readonly isolation: Isolation
  readonly waits: WaitGraph
  readonly wakeups: Wakeups
  readonly storedWakes: StoredWakes
  readonly observers: ReadonlySet<Observer>
  /** The subscriptions with progress that the next commit must store. */
  readonly unsaved: Set<Subscription>
  /** Handlers start only while this is `running`. */
  readonly phase: "starting" | "running" | "closing"
  readonly paused: ReadonlySet<string>
}

/** Takes one subscriber's events from the log into its mailboxes, and starts them as its limits allow. */
export class Subscription implements AttemptOwner {
  readonly name: AgentId
  interests: ReadonlyArray<Interest>
  readonly log: Log
  readonly executor: Executor["Service"]
  readonly observers: ReadonlySet<Observer>
  subscriber: Subscriber
  readonly isolation: Isolation
  readonly storedWakes: StoredWakes
  readonly cursor: Cursor
  readonly mailboxes: Mailboxes
  readonly places = new Places()
  loops: LoopGuard
  readonly suspects: Suspects
  generation: SubscriberGeneration
  /** Set while a reload adds the subscription, and after a reload has removed it. It starts nothing meanwhile. */
  isDetached = false
  /** The attempts under way, except the `yielded` ones, which wait without a place. */
  running = 0
  yielded = 0
  /** How many attempts have ended in this process. */
  attempts = 0

  readonly #owner: SubscriptionOwner
  #rate: RateLimit | undefined
  /** The newest event that was stored before it last took on partitions. */
  #inheritedUpTo = 0
  /** The newest events that a handler, and that a caller outside, has waited for. */
  readonly #awaitedUpTo = { byHandler: 0, fromOutside: 0 }
  /** The newest event that need not wait for `rate`. */
  #unratedUpTo = 0
  #pumping = false
  #reading = false
  #throttled = false

  constructor(
    owner: SubscriptionOwner,
    log: Log,
    executor: Executor["Service"],
    registration: Registration,
    subscriber: Subscriber,
  ) {
    const { partitions, waits, wakeups } = (this.#owner = owner)
    this.name = subscriber.name
    this.interests = subscriber.interests
    this.log = log
    this.executor = executor
    this.isolation = owner.isolation
    this.storedWakes = owner.storedWakes
    this.observers = owner.observers
    this.subscriber = subscriber
    this.cursor = new Cursor(log, registration, partitions.count)
    this.mailboxes = new Mailboxes(subscriber, log, executor, waits, wakeups, this.wake)
    this.cursor.onReposition = () => {
      this.#inheritedUpTo = log.writer.head
      this.mailboxes.pending.passAll()
    }
    waits.listeners.set(this.name, this.#onWait)
    for (const each of waits.on(this.name).values()) each.forEach(this.#onWait)
    this.loops = new LoopGuard(subscriber.loop)
    this.#rate = subscriber.rate && new RateLimit(subscriber.rate)
    this.suspects = new Suspects(partitions)
    this.generation = new SubscriberGeneration(subscriber, this.mailboxes)
  }

  /** Gives new attempts to `subscriber`. Those under way keep their keys and their places. */
  replaceSubscriber(registration: Registration, subscriber: Subscriber): void {
    const { loop, rate } = this.subscriber
    if (!isDeepStrictEqual(loop, subscriber.loop)) this.loops = new LoopGuard(subscriber.loop)
    if (!isDeepStrictEqual(rate, subscriber.rate)) this.#rate = subscriber.rate && new RateLimit(subscriber.rate)
    this.subscriber = subscriber
    this.interests = subscriber.interests
    this.generation = new SubscriberGeneration(subscriber, this.mailboxes)
    this.cursor.redefine(registration)
    this.wake()
  }

  isDraining(key: string): boolean {
    return this.#owner.phase !== "running" || this.#owner.partitions.isLeaving(key)
  }

  /** Whether events are on their way from disk, or about to be handed out. */
  get isLoading(): boolean {
    return this.#reading || this.mailboxes.loading || this.#owner.pacer.isWaiting(this.#pump)
  }

  /** Takes an event straight from its commit, unless there is enough to do already. */
  offer(entry: Entry): void {
    if (this.#rate && this.subscriber.isRated?.(entry) === false) {
      this.#unratedUpTo = entry.seq
      this.mailboxes.markUnrated(this.subscriber.keyOf(entry), entry.seq)
    }
    if (this.cursor.isBehind || this.mailboxes.saturated) return this.cursor.leave(entry)
    const key = this.subscriber.keyOf(entry)
    if (!this.cursor.wasGiven(entry.seq, key)) this.mailboxes.admit(entry, key)
  }

  /** Looks, soon, for events that can start. */
  readonly wake = (): void => {
    if (!this.#pumping) this.#owner.pacer.request(this.#pump)
  }

  /** Takes an event whose run has been woken on disk. That is no new start, so it does not wait for `rate`. */
  enqueueWoken(key: string, seq: number, retry: RetryState): void {
    this.mailboxes.enqueueStored(key, seq, retry)
    if (this.#rate) this.mailboxes.markUnrated(key, seq)
  }

  countYielded(change: 1 | -1): void {
    this.yielded += change
    this.running -= change
  }

  onEnd(): void {
    this.running--
    this.attempts++
    this.wake()
  }

  checkpoint(): Array<Write> {
    const { writes, lagsAt } = this.mailboxes.pending.checkpoint()
    // While the stored cursor lags, any commit may hold an outcome that the cursor must pass.
    if (lagsAt === undefined) this.#owner.unsaved.delete(this)
    return writes.concat(this.cursor.checkpoint(lagsAt))
  }

  readonly #onWait = ({ on: [, mailbox], seq, holds }: Wait): void => {
    const caller = holds ? "byHandler" : "fromOutside"
    this.#awaitedUpTo[caller] = Math.max(this.#awaitedUpTo[caller], seq)
    this.mailboxes.reprioritize(mailbox)
    this.wake()
  }

  readonly #pump = (): void => {
    const { mailboxes, subscriber, places } = this
    const { pacer, partitions, isolation } = this.#owner
    places.giveBack(subscriber.concurrency)
    if (this.isDetached || this.#owner.phase !== "running" || this.#owner.paused.has(this.name)) return
    this.#pumping = true
    places.giveFree(subscriber.concurrency)
    while (!isolation.blocksStarts && (subscriber.hasRoom?.() ?? true)) {
      const mailbox = mailboxes.peek(places.openTo(subscriber.concurrency, this.#owner.waits.countLong(this.name)))
      if (!mailbox) break
      if (!pacer.hasTime()) {
        pacer.request(this.#pump)
        break
      }
      const { entry, retry } = mailbox.items[mailbox.next]!
      if (retry?.woken) mailboxes.unmarkUnrated(mailbox)
      else if (this.#rate && (subscriber.isRated?.(entry) ?? true)) {
        if (mailboxes.unmarkUnrated(mailbox)) continue
        if (this.#isThrottled(this.#rate)) break
      }
      mailboxes.take(mailbox)
      if (partitions.isLeaving(mailbox.key)) continue
      if (!retry && mailboxes.pending.wasFinished(entry, mailbox.key)) {
        this.log.writer.record((commit) => mailboxes.finish(commit, mailbox))
        continue
      }
      const attempt = new Attempt(this, mailbox, entry.seq <= this.#inheritedUpTo)
      this.running++
      attempt.start(this.suspects.includes(entry.seq, mailbox.key))
    }
    this.#pumping = false
    mailboxes.load()
    if (this.cursor.isBehind && !this.#reading && this.#shouldRead()) this.executor.fork(this.#readPage())
  }

  /**
   * A saturated subscription reads no further, unless awaited or unrated work lies ahead. Only a handler's wait, which
   * could otherwise deadlock, takes it past the limit on mailboxes.
   */
  #shouldRead(): boolean {
    const { byHandler, fromOutside } = this.#awaitedUpTo
    const { mailboxes, cursor } = this
    if (!mailboxes.saturated || cursor.isBefore(byHandler)) return true
    return cursor.isBefore(Math.max(fromOutside, this.#unratedUpTo)) && !mailboxes.isAtLimit
  }

  #isThrottled(rate: RateLimit): boolean {
    if (this.#throttled) return true
    const now = this.executor.now()
    const wait = rate.take(now, this.#owner.partitions.share)
    if (wait === 0) return false
    this.executor.at(now + wait, () => {
      this.#throttled = false
      this.wake()
    })
    return (this.#throttled = true)
  }

  readonly #readPage = Effect.fnUntraced({ self: this }, function* (): Effect.fn.Return<void, EvaError> {
    this.#reading = true
    const read = this.cursor.advance((entries) => {
      this.#owner.unsaved.add(this)
      const mustSpill = this.mailboxes.saturated
      for (const entry of entries) {
        const key = this.subscriber.keyOf(entry)
        if (this.mailboxes.pending.wasFinished(entry, key)) continue
        if (mustSpill) this.mailboxes.enqueueStored(key, entry.seq, undefined)
        else this.mailboxes.admit(entry, key)
      }
    })
    yield* Effect.catchDefect(read, (defect) => Effect.andThen(Effect.logError(defect), Effect.sleep(REREAD_MILLIS)))
    this.wake()
    // One page a commit: the reader never runs ahead of what is stored.
    yield* this.log.flush
    this.#reading = false
    this.wake()
  })
}
