import { type AgentId, EvaError, type WaitingFor, type WaitReason } from "@evabus/core"
import type { Entry, Log, Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { isDeepStrictEqual } from "node:util"
import type { Partitions } from "../cluster/Partitions.ts"
import { Permits } from "../cluster/Permits.ts"
import { type Isolation, Suspects } from "../flow/CrashIsolation.ts"
import { UNRATED } from "../flow/FairQueue.ts"
import { KeyThrottles } from "../flow/KeyThrottles.ts"
import type { Pacer, Rate } from "../flow/Limits.ts"
import { LoopGuard } from "../flow/LoopGuard.ts"
import { Policy } from "../flow/Policy.ts"
import { bucketOf, Rates } from "../flow/Rates.ts"
import type { Wait, WaitGraph } from "../flow/Waits.ts"
import type { Interest, Observer, Subscriber } from "../Subscriber.ts"
import type { Executor } from "../time/Executor.ts"
import type { StoredWakes } from "../wake/StoredWakes.ts"
import type { Wakeups } from "../wake/Wakeups.ts"
import { Attempt, type AttemptOwner } from "./Attempt.ts"
import { Cursor } from "./Cursor.ts"
import { Fetcher } from "./Fetcher.ts"
import type { Item, Mailbox, Rank } from "./Mailbox.ts"
import { Mailboxes } from "./Mailboxes.ts"
import { Resumption } from "./Place.ts"
import type { Registration } from "./Registry.ts"
import type { RetryState } from "./Retry.ts"
import { SubscriberGeneration } from "./SubscriberGeneration.ts"

/** Priorities are whole numbers from minus this to this. */
const MAX_PRIORITY = 1000
/** Nodes that share a rate ask for it again at slightly different times, so that no node is always first. */
const SHARED_RATE_JITTER_MILLIS = 20
const PLAIN: Rank = { tenant: "", priority: 0 }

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

/** Starts the events in one subscriber's mailboxes as its limits allow. */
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
  readonly fetcher: Fetcher
  readonly mailboxes: Mailboxes
  readonly policy: Policy<Mailbox | Resumption>
  readonly rates: Rates
  /** Only in a cluster. */
  readonly permits: Permits | undefined
  isStarved = false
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
  readonly #keyThrottles: KeyThrottles
  /** Handlers that have their answer, and wait to get their place back. */
  #returning: Array<Resumption> = []
  #hasWarned = false
  /** The newest event that was stored before it last took on partitions. */
  #inheritedUpTo = 0
  #pumping = false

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
    this.policy = new Policy(
      subscriber.concurrency,
      (tenant) => this.subscriber.hasRoomFor?.(tenant || undefined) ?? true,
    )
    this.rates = new Rates(log, this.name, partitions)
    this.permits = log.peers.self ? new Permits(log, executor.now, partitions.epoch, this) : undefined
    this.#keyThrottles = new KeyThrottles(executor)
    this.mailboxes = new Mailboxes(this, partitions, waits, wakeups)
    this.fetcher = new Fetcher(this)
    this.cursor.onReposition = () => {
      this.#inheritedUpTo = log.writer.head
      this.mailboxes.pending.passAll()
      this.fetcher.reset()
    }
    waits.listeners.set(this.name, this.#onWait)
    for (const each of waits.on(this.name).values()) each.forEach(this.#onWait)
    this.loops = new LoopGuard(subscriber.loop)
    this.suspects = new Suspects(partitions)
    this.generation = new SubscriberGeneration(subscriber, this)
  }

  /** Gives new attempts to `subscriber`. Those under way keep their keys and their places. */
  replaceSubscriber(registration: Registration, subscriber: Subscriber): void {
    const { loop, rate } = this.subscriber
    if (!isDeepStrictEqual(loop, subscriber.loop)) this.loops = new LoopGuard(subscriber.loop)
    this.subscriber = subscriber
    this.#hasWarned = false
    this.policy.reconfigure(subscriber.concurrency)
    if (subscriber.batch || !isDeepStrictEqual(rate, subscriber.rate))
      for (const { reason, unblock } of this.mailboxes.all()) if (reason === "batch" || reason === "rate") unblock!()
    this.interests = subscriber.interests
    this.generation = new SubscriberGeneration(subscriber, this)
    this.cursor.redefine(registration)
    this.wake()
  }

  /** Reads the stored work of these partitions. Gives the function that takes it on. */
  recover(numbers: ReadonlyArray<number>): Effect.Effect<() => void, EvaError> {
    const { rate } = this.subscriber
    const starts = rate && !this.#isShared(rate) ? this.rates.recover(rate, this.executor.now()) : Effect.void
    return Effect.andThen(starts, this.mailboxes.recover(numbers))
  }

  isDraining(key: string): boolean {
    return this.#owner.phase !== "running" || this.#owner.partitions.isLeaving(key)
  }

  /** Whether events are on their way from disk, or about to be handed out. */
  get isLoading(): boolean {
    if (this.permits?.isAsking) return true
    return this.fetcher.isReading || this.mailboxes.loading || this.#owner.pacer.isWaiting(this.#pump)
  }

  onProgress(): void {
    this.#owner.unsaved.add(this)
  }

  onRoom(tenant: string): void {
    this.fetcher.reopen(tenant)
  }

  /** Looks, soon, for events that can start. */
  readonly wake = (): void => {
    if (!this.#pumping) this.#owner.pacer.request(this.#pump)
  }

  /** Takes an event whose run has been woken on disk. That is no new start, so it does not wait for `rate`. */
  enqueueWoken(key: string, seq: number, retry: RetryState): void {
    this.mailboxes.enqueueStored(key, seq, retry)
    if (this.subscriber.rate ?? this.subscriber.priority) this.mailboxes.markUnrated(key, seq)
  }

  rankOf(entry: Entry): Rank {
    const { subscriber } = this
    if (!subscriber.priority && entry.tenant === undefined) return PLAIN
    return {
      tenant: entry.tenant ?? "",
      priority: subscriber.priority ? this.#priorityOf(subscriber.priority, entry) : 0,
    }
  }

  /** A run that has begun goes on before any new one starts, where a rate or a priority could otherwise hold it up. */
  isUnrated({ entry, retry }: Item): boolean {
    const { subscriber } = this
    if (retry?.woken) return Boolean(subscriber.rate ?? subscriber.priority)
    return subscriber.rate !== undefined && subscriber.isRated?.(entry) === false
  }

  reclaimPlace(resumption: Resumption): void {
    this.#returning.push(resumption)
    this.wake()
  }

  requestPlace(resumption: Resumption): void {
    this.policy.ready.push(resumption, resumption.tenant, Infinity, UNRATED)
    this.wake()
  }

  throttle(tenant: string, millis: number): void {
    const { rate } = this.subscriber
    const scope = rate?.by === undefined ? undefined : tenant
    if (!rate || !this.policy.throttle(scope)) return
    const jitter = this.#isShared(rate) ? Math.floor(this.executor.chance() * SHARED_RATE_JITTER_MILLIS) : 0
    this.executor.after(millis + jitter, () => {
      this.policy.unthrottle(scope)
      this.wake()
    })
  }

  /** How many events wait for each reason, `unread` of them in the log. An event counts under what holds up its key. */
  waitingFor(unread: number): WaitingFor {
    const counts = new Map<WaitReason, number>()
    const add = (reason: WaitReason, count: number): unknown =>
      count > 0 && counts.set(reason, (counts.get(reason) ?? 0) + count)
    const isStopped = this.#owner.paused.has(this.name) || this.#owner.phase !== "running"
    for (const { attempt, reason, tenant, inMemory, onDisk } of this.mailboxes.all()) {
      if (attempt) add("key", inMemory + onDisk - 1)
      else if (reason) add(reason, inMemory + onDisk)
      else if (!isStopped) add(this.policy.isThrottled(tenant) ? "rate" : "concurrency", inMemory + onDisk)
    }
    // The keys of events that have no mailbox yet are not known. They wait behind the others.
    const [[commonest] = ["concurrency" as const]] = [...counts].sort(([, a], [, b]) => b - a)
    if (!isStopped) add(commonest, unread + this.mailboxes.overflow.length)
    return Object.fromEntries(counts)
  }

  countYielded(change: 1 | -1): void {
    this.yielded += change
    this.running -= change
  }

  onEnd(wasRefused: boolean): void {
    this.running--
    if (!wasRefused) this.attempts++
    this.wake()
  }

  checkpoint(): Array<Write> {
    const { writes, lagsAt } = this.mailboxes.pending.checkpoint()
    // While the stored cursor lags, any commit may hold an outcome that the cursor must pass.
    if (lagsAt === undefined) this.#owner.unsaved.delete(this)
    return writes.concat(this.cursor.checkpoint(lagsAt))
  }

  readonly #onWait = (wait: Wait): void => {
    const {
      on: [, mailbox],
      seq,
      holds,
    } = wait
    this.fetcher.onWait(seq, holds ? "byHandler" : "fromOutside")
    this.mailboxes.reprioritize(mailbox, this.#owner.waits.on(this.name).get(mailbox)?.has(wait) ? seq : undefined)
    this.wake()
  }

  readonly #pump = (): void => {
    const { mailboxes, subscriber, policy, cursor } = this
    const { pacer, isolation } = this.#owner
    if (this.#returning.length > 0) this.#giveBack()
    if (this.isDetached || this.#owner.phase !== "running" || this.#owner.paused.has(this.name)) return
    this.#pumping = true
    this.#countLongLenders()
    this.isStarved = false
    // A batch would be cut short while more of its events are still to be read from the log.
    const isCatchingUp = subscriber.batch !== undefined && cursor.isBefore(this.#inheritedUpTo)
    while (!isCatchingUp && !isolation.blocksStarts && (subscriber.hasRoom?.(this.permits?.asked ?? 0) ?? true)) {
      const chosen = policy.next()
      if (!chosen) {
        this.isStarved = policy.hasFreePlace
        const first = this.permits?.asked && !this.isStarved ? policy.first() : undefined
        if (first)
          this.permits!.makeWayFor(first instanceof Resumption ? first.tenant : first.items[first.next]!.tenant)
        break
      }
      if (!pacer.hasTime()) {
        pacer.request(this.#pump)
        break
      }
      if (chosen instanceof Resumption) {
        mailboxes.take(chosen, chosen.tenant)
        chosen.resume()
      } else this.#start(chosen)
    }
    this.#pumping = false
    mailboxes.load()
    this.fetcher.read()
  }

  #countLongLenders(): void {
    const { waits } = this.#owner
    const count = waits.countLong(this.name)
    const byTenant = count > 0 && this.subscriber.concurrency.perTenant !== undefined
    this.policy.lendToAll(count, byTenant ? waits.long(this.name).map((id) => this.mailboxes.tenantOf(id)) : undefined)
  }

  /** Returns places to the handlers that lent them, which come before any new work. */
  #giveBack(): void {
    const waiting = this.#returning
    this.#returning = []
    const left = waiting.filter((each) => !this.policy.mayReclaim(each.tenant) || (each.resume(), false))
    this.#returning = left.concat(this.#returning)
  }

  /** Starts a mailbox's first event, unless a rate is used up. The policy then chooses that mailbox no more. */
  #start(chosen: Mailbox): void {
    const { mailboxes } = this
    const { rate, batch } = this.subscriber
    const item = chosen.items[chosen.next]!
    const { entry, key, retry, tenant } = item
    const isLeaving = this.#owner.partitions.isLeaving(key)
    const wasFinished = !retry && !item.batch && mailboxes.pending.wasFinished(entry, key)
    const isRated = rate !== undefined && !isLeaving && !wasFinished && !this.isUnrated(item)
    if (isRated && !this.#takeStart(rate, chosen, tenant)) return
    mailboxes.take(chosen, tenant)
    if (isLeaving) return
    if (wasFinished) return this.#skip(chosen)

    const isNewBatch = batch !== undefined && !item.batch
    const mailbox = isNewBatch ? this.#formBatch(chosen) : chosen
    const attempt = new Attempt(this, mailbox, entry.seq <= this.#inheritedUpTo)
    this.running++
    attempt.start(this.suspects.includes(entry.seq, key), isNewBatch, isRated && this.#isShared(rate))
  }

  #skip(mailbox: Mailbox): void {
    this.log.writer.record((commit) => this.mailboxes.finish(commit, mailbox))
  }

  #formBatch(gathered: Mailbox): Mailbox {
    let mailbox = gathered
    this.log.writer.record((commit) => void (mailbox = this.mailboxes.batches.form(commit, gathered)))
    return mailbox
  }

  /** A rate that nodes share is counted later, with the attempt's permit. */
  #takeStart(rate: Rate, mailbox: Mailbox, tenant: string): boolean {
    if (!this.policy.isThrottled(tenant)) {
      const now = this.executor.now()
      const wait = this.#isShared(rate) ? 0 : this.rates.take(rate, bucketOf(rate, tenant, mailbox.key), now)
      if (wait === 0) return true
      if (rate.by === "key") {
        this.mailboxes.throttle(mailbox)
        this.#keyThrottles.add(mailbox.key, mailbox, rate, wait)
        return false
      }
      this.throttle(tenant, wait)
    }
    // It may have been queued as unrated, and have become rated since.
    this.mailboxes.reprioritize(mailbox.id)
    return false
  }

  /** A key is on one node, so only that node counts its starts. */
  #isShared({ by }: Rate): boolean {
    return this.permits !== undefined && by !== "key"
  }

  /** A fault in `priority` must not cost an event its delivery, so it only brings a warning. */
  #priorityOf(choose: (entry: Entry) => number, entry: Entry): number {
    let [priority, fault] = [0, ""]
    try {
      const given = choose(entry)
      if (Number.isInteger(given) && Math.abs(given) <= MAX_PRIORITY) return given + 0
      if (typeof given === "number") priority = Math.round(Math.max(-MAX_PRIORITY, Math.min(given, MAX_PRIORITY))) || 0
      fault = `It must return a whole number from -${MAX_PRIORITY} to ${MAX_PRIORITY}.`
    } catch (thrown) {
      fault = this.executor.redact(EvaError.from(thrown).message)
    }
    const message = `The priority function of ${this.name} failed on event ${entry.seq}, which gets ${priority}. ${fault}`
    if (!this.#hasWarned) this.executor.fork(Effect.logWarning(message))
    this.#hasWarned = true
    return priority
  }
}
