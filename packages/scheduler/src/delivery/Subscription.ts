import type { AgentId, EvaError } from "@evabus/core"
import type { Entry, Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { isDeepStrictEqual } from "node:util"
import type { Partitions } from "../cluster/Partitions.ts"
import { type Isolation, Suspects } from "../flow/CrashIsolation.ts"
import { Places, RateLimit } from "../flow/Limits.ts"
import { LoopGuard } from "../flow/LoopGuard.ts"
import type { Pacer } from "../flow/Pacer.ts"
import type { Wait } from "../flow/Waits.ts"
import type { Host } from "../Host.ts"
import type { Interest, Subscriber } from "../Subscriber.ts"
import { Attempt, type AttemptOwner, SubscriberGeneration } from "./Attempt.ts"
import { Cursor } from "./Cursor.ts"
import { Mailboxes, REREAD_MILLIS } from "./Mailboxes.ts"
import type { Registration } from "./Registry.ts"

/** What all subscriptions share. */
export interface Commons {
  readonly host: Host
  readonly pacer: Pacer
  readonly isolation: Isolation
  /** Those with progress that the next commit must store. */
  readonly moved: Set<Subscription>
  readonly partitions: Partitions
  /** Nothing starts before this is false, or after it is true again. */
  paused: boolean
  /** The subscriptions that the operator has paused. */
  pausedNames: Set<string>
}

/** Takes one subscriber's events from the log into its mailboxes, and starts them as its limits allow. */
export class Subscription implements AttemptOwner {
  readonly name: AgentId
  interests: ReadonlyArray<Interest>
  readonly host: Host
  subscriber: Subscriber
  readonly isolation: Isolation
  readonly cursor: Cursor
  readonly mailboxes: Mailboxes
  readonly places = new Places()
  loops: LoopGuard
  readonly suspects: Suspects
  generation: SubscriberGeneration
  /** It starts nothing, because its work is not yet its own, or is no longer. */
  absent = false
  running = 0
  /** How many have ended since this start. */
  attempts = 0

  readonly #commons: Commons
  #rate: RateLimit | undefined
  /** The newest event that was stored before it last took on partitions. */
  #inheritedUpTo = 0
  /** The newest events that a handler, and that a caller outside, has waited for. */
  readonly #awaitedUpTo = { byHandler: 0, fromOutside: 0 }
  #pumping = false
  #reading = false
  #throttled = false

  constructor(commons: Commons, registration: Registration, subscriber: Subscriber) {
    this.#commons = commons
    this.name = subscriber.name
    this.interests = subscriber.interests
    this.host = commons.host
    this.isolation = commons.isolation
    this.subscriber = subscriber
    this.cursor = new Cursor(this.host.log, registration, commons.partitions.count)
    this.mailboxes = new Mailboxes(this.host, this.name, subscriber.ordered, this.wake)
    this.cursor.onRegroup = () => {
      this.#inheritedUpTo = this.host.log.writer.head
      this.mailboxes.pending.passAll()
    }
    const { waits } = this.host
    waits.listeners.set(this.name, this.#onWait)
    for (const each of waits.on(this.name).values()) each.forEach(this.#onWait)
    this.loops = new LoopGuard(subscriber.loop)
    this.#rate = subscriber.rate && new RateLimit(subscriber.rate)
    this.suspects = new Suspects(commons.partitions)
    this.generation = new SubscriberGeneration(subscriber, this.mailboxes)
  }

  /** Gives new attempts to `subscriber`. Those under way keep their keys and their places. */
  relieve(registration: Registration, subscriber: Subscriber): void {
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
    return this.#commons.paused || this.#commons.partitions.isLeaving(key)
  }

  /** Whether events are on their way from disk, or about to be handed out. */
  get isLoading(): boolean {
    return this.#reading || this.mailboxes.loading || this.#commons.pacer.isWaiting(this.#pump)
  }

  /** Takes an event straight from its commit, unless there is enough to do already. */
  offer(entry: Entry): void {
    if (this.cursor.isBehind || this.mailboxes.saturated) return this.cursor.leave(entry)
    const key = this.subscriber.keyOf(entry)
    if (!this.cursor.wasGiven(entry.seq, key)) this.mailboxes.admit(entry, key)
  }

  /** Looks, soon, for events that can start. */
  readonly wake = (): void => {
    if (!this.#pumping) this.#commons.pacer.request(this.#pump)
  }

  onEnd(): void {
    this.running--
    this.attempts++
    this.wake()
  }

  checkpoint(): Array<Write> {
    const { writes, lagsAt } = this.mailboxes.pending.checkpoint()
    // While it lags, any commit may hold an outcome that the stored cursor must pass.
    if (lagsAt === undefined) this.#commons.moved.delete(this)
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
    const { pacer, partitions, isolation } = this.#commons
    places.giveBack(subscriber.concurrency)
    if (this.absent || this.#commons.paused || this.#commons.pausedNames.has(this.name)) return
    this.#pumping = true
    while (!isolation.blocksStarts && (subscriber.hasRoom?.() ?? true)) {
      const mailbox = mailboxes.peek(places.openTo(subscriber.concurrency))
      if (!mailbox) break
      if (!pacer.hasTime()) {
        pacer.request(this.#pump)
        break
      }
      const { entry, retry } = mailbox.items[mailbox.next]!
      if (this.#rate && (subscriber.isRated?.(entry) ?? true) && this.#isThrottled(this.#rate)) break
      mailboxes.take(mailbox)
      if (partitions.isLeaving(mailbox.key)) continue
      if (!retry && mailboxes.pending.isSettled(entry, mailbox.key)) {
        this.host.log.writer.record((commit) => mailboxes.finish(commit, mailbox))
        continue
      }
      const attempt = new Attempt(this, mailbox, entry.seq <= this.#inheritedUpTo)
      this.running++
      attempt.start(this.suspects.includes(entry.seq, mailbox.key))
    }
    this.#pumping = false
    mailboxes.warm()
    if (this.cursor.isBehind && !this.#reading && this.#shouldRead()) this.host.fork(this.#readPage())
  }

  /**
   * With enough to do it reads no further, unless awaited work lies ahead. Only a handler's wait, which could otherwise
   * deadlock, takes it past the limit on mailboxes.
   */
  #shouldRead(): boolean {
    const { byHandler, fromOutside } = this.#awaitedUpTo
    const { mailboxes, cursor } = this
    return !mailboxes.saturated || cursor.isBefore(byHandler) || (cursor.isBefore(fromOutside) && !mailboxes.isAtLimit)
  }

  #isThrottled(rate: RateLimit): boolean {
    if (this.#throttled) return true
    const now = this.host.now()
    const wait = rate.take(now, this.#commons.partitions.share)
    if (wait === 0) return false
    this.host.at(now + wait, () => {
      this.#throttled = false
      this.wake()
    })
    return (this.#throttled = true)
  }

  readonly #readPage = Effect.fnUntraced({ self: this }, function* (): Effect.fn.Return<void, EvaError> {
    this.#reading = true
    const read = this.cursor.advance((entries) => {
      this.#commons.moved.add(this)
      const mustSpill = this.mailboxes.saturated
      for (const entry of entries) {
        const key = this.subscriber.keyOf(entry)
        if (this.mailboxes.pending.isSettled(entry, key)) continue
        if (mustSpill) this.mailboxes.enqueueStored(key, entry.seq, undefined)
        else this.mailboxes.admit(entry, key)
      }
    })
    yield* Effect.catchDefect(read, (defect) => Effect.andThen(Effect.logError(defect), Effect.sleep(REREAD_MILLIS)))
    this.wake()
    // One page a commit: the reader never runs ahead of what is stored.
    yield* this.host.log.flush
    this.#reading = false
    this.wake()
  })
}
