import type { AgentId, EvaError } from "@evabus/core"
import type { Entry, Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { isDeepStrictEqual } from "node:util"
import { Attempt, type Workplace } from "./Attempt.ts"
import { Cursor } from "./Cursor.ts"
import type { Host } from "./Host.ts"
import { Lanes } from "./Lanes.ts"
import { LoopGuard } from "./LoopGuard.ts"
import type { Pacer } from "./Pacer.ts"
import type { Partitions } from "./Partitions.ts"
import { RateLimit } from "./RateLimit.ts"
import type { Registration } from "./Registry.ts"
import { Shift } from "./Shift.ts"
import type { Interest, Subscriber } from "./Subscriber.ts"
import { type Isolation, Suspects } from "./Suspects.ts"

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
  onHold: Set<string>
}

/** Takes one subscriber's events from the log into its lanes, and starts them as its limits allow. */
export class Subscription implements Workplace {
  readonly name: AgentId
  interests: ReadonlyArray<Interest>
  readonly host: Host
  subscriber: Subscriber
  readonly isolation: Isolation
  readonly cursor: Cursor
  readonly lanes: Lanes
  loops: LoopGuard
  readonly suspects: Suspects
  shift: Shift
  /** It starts nothing, because its work is not yet its own, or is no longer. */
  absent = false
  running = 0
  /** How many have ended since this start. */
  attempts = 0

  readonly #commons: Commons
  #rate: RateLimit | undefined
  #placesTaken = 0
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
    this.lanes = new Lanes(this.host, this.name, subscriber.ordered, this.wake)
    this.cursor.onRegroup = () => this.lanes.ledger.passAll()
    this.loops = new LoopGuard(subscriber.loop)
    this.#rate = subscriber.rate && new RateLimit(subscriber.rate)
    this.suspects = new Suspects(commons.partitions)
    this.shift = new Shift(this)
  }

  /** Gives new attempts to `subscriber`. Those under way keep their keys and their places. */
  relieve(registration: Registration, subscriber: Subscriber): void {
    const { loop, rate } = this.subscriber
    if (!isDeepStrictEqual(loop, subscriber.loop)) this.loops = new LoopGuard(subscriber.loop)
    if (!isDeepStrictEqual(rate, subscriber.rate)) this.#rate = subscriber.rate && new RateLimit(subscriber.rate)
    this.subscriber = subscriber
    this.interests = subscriber.interests
    this.shift = new Shift(this)
    this.cursor.redefine(registration)
    this.wake()
  }

  isDraining(key: string): boolean {
    return this.#commons.paused || this.#commons.partitions.isLeaving(key)
  }

  /** Whether events are on their way from disk, or about to be handed out. */
  get stirring(): boolean {
    return this.#reading || this.lanes.loading || this.#commons.pacer.isWaiting(this.#pump)
  }

  /** Takes an event straight from its commit, unless there is enough to do already. */
  offer(entry: Entry): void {
    if (this.cursor.isBehind || this.lanes.saturated) return this.cursor.leave(entry)
    const key = this.subscriber.keyOf(entry)
    if (!this.cursor.wasGiven(entry.seq, key)) this.lanes.admit(entry, key)
  }

  /** Looks, soon, for events that can start. */
  readonly wake = (): void => {
    if (!this.#pumping) this.#commons.pacer.request(this.#pump)
  }

  onLeave(place: boolean, ended: boolean): void {
    if (place) this.#placesTaken--
    if (ended) this.running--
    if (ended) this.attempts++
    this.wake()
  }

  checkpoint(): Array<Write> {
    const { writes, lagsAt } = this.lanes.ledger.checkpoint()
    // While it lags, any commit may hold an outcome that the stored cursor must pass.
    if (lagsAt === undefined) this.#commons.moved.delete(this)
    return writes.concat(this.cursor.checkpoint(lagsAt))
  }

  readonly #pump = (): void => {
    const { lanes, subscriber } = this
    const { pacer, partitions, paused } = this.#commons
    if (this.absent || paused || this.#commons.onHold.has(this.name)) return
    this.#pumping = true
    while (lanes.hasReady && this.#placesTaken < subscriber.concurrency && (subscriber.hasRoom?.() ?? true)) {
      if (!pacer.hasTime()) {
        pacer.request(this.#pump)
        break
      }
      if (this.#rate && this.#isThrottled(this.#rate)) break
      const lane = lanes.take()!
      if (lane.gone || partitions.isLeaving(lane.key)) continue
      const { entry, trouble } = lane.items[lane.next]!
      if (!trouble && lanes.ledger.isSettled(entry, lane.key)) {
        lanes.finish(lane)
        continue
      }
      const attempt = new Attempt(this.shift, lane)
      this.shift.running++
      this.#placesTaken++
      this.running++
      attempt.start(this.suspects.includes(entry.seq, lane.key))
    }
    this.#pumping = false
    lanes.warm()
    if (this.cursor.isBehind && !this.#reading && !lanes.saturated) this.host.fork(this.#readPage())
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
    yield* this.cursor.advance((entries) => {
      this.#commons.moved.add(this)
      for (const entry of entries) {
        const key = this.subscriber.keyOf(entry)
        if (!this.lanes.ledger.isSettled(entry, key)) this.lanes.admit(entry, key)
      }
    })
    this.wake()
    // One page a commit: the reader never runs ahead of what is stored.
    yield* this.host.log.commit({})
    this.#reading = false
    this.wake()
  })
}
