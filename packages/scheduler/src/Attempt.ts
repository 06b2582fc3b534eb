import { EvaError, isEvaError } from "@evabus/core"
import { type Entry, type Outcome, patiently, type Unit, type Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { type Announcement, deadLetter } from "./DeadLetter.ts"
import type { Host } from "./Host.ts"
import type { Item, Lane } from "./Lane.ts"
import type { Lanes } from "./Lanes.ts"
import { loopError, type LoopGuard } from "./LoopGuard.ts"
import { afterFailure } from "./Retry.ts"
import type { Delivery, Subscriber } from "./Subscriber.ts"
import { type Isolation, isCulprit } from "./Suspects.ts"

/** What the attempts of one subscription share. */
export interface Workplace {
  readonly host: Host
  readonly subscriber: Subscriber
  readonly lanes: Lanes
  readonly loops: LoopGuard
  readonly isolation: Isolation
  /** Whether the runtime has begun to stop, or to hand over this key. */
  isDraining(key: string): boolean
  /** An attempt gave up its place among the `concurrency`, and perhaps ended too. */
  onLeave(place: boolean, ended: boolean): void
}

/** One try at a lane's first event, from the guards before it to the commit that ends it. */
export class Attempt implements Delivery {
  readonly entry: Entry
  readonly key: string
  readonly attempt: number
  readonly revived: boolean
  ended = false

  readonly #work: Workplace
  readonly #lane: Lane
  readonly #item: Item
  readonly #began: number
  #error: EvaError | undefined
  #hasPlace = true
  #isolated = false
  #marked = false

  constructor(work: Workplace, lane: Lane) {
    this.#work = work
    this.#lane = lane
    lane.attempt = this
    this.#began = work.host.now()
    this.#item = lane.items[lane.next]!
    this.entry = this.#item.entry
    this.key = this.#item.key
    this.attempt = (this.#item.trouble?.failures ?? 0) + 1
    this.revived = this.#item.trouble?.revived ?? false
  }

  get draining(): boolean {
    return this.#work.isDraining(this.key)
  }

  /** `suspect`: it may have been running when the process last died. */
  start(suspect: boolean): void {
    const { subscriber, loops, isolation } = this.#work
    const { trouble } = this.#item
    const broken = trouble && !trouble.replayed ? undefined : loops.check(this.entry)
    if (broken) return this.#stopLoop(broken)

    const crashes = trouble?.crashes ?? 0
    if (crashes === 0) return suspect ? this.#runMarked() : subscriber.run(this)
    if (isCulprit(crashes, subscriber.retry.attempts - this.attempt + 1)) {
      const message = `The process died ${crashes + 1} times while ${subscriber.name} was handling this event.`
      return this.#bury(new EvaError({ kind: "internal", message }), this.attempt - 1 + crashes, [])
    }
    isolation.enter(() => {
      this.#isolated = true
      this.#runMarked()
    })
  }

  complete(outcome: Unit, done?: (outcome: Outcome) => void): void {
    if (!this.#end()) return
    this.#work.lanes.finish(this.#lane)
    this.#work.host.log.writer.record(outcome, done)
    this.#report()
  }

  fail(error: EvaError, writes: ReadonlyArray<Write> = []): void {
    const { host, subscriber, lanes } = this.#work
    const verdict = afterFailure(subscriber.retry, this.attempt, error, host.chance())
    if (verdict._tag === "GiveUp") return this.#bury(error, this.attempt, writes)
    if (!this.#end()) return
    const retryAt = host.now() + verdict.delayMillis
    const trouble = { failures: this.attempt, retryAt, revived: this.#item.trouble?.revived }
    host.log.writer.record({ writes: [lanes.ledger.store(this.#item, trouble), ...writes] })
    lanes.block(this.#lane, retryAt)
    this.#error = error
    this.#report()
  }

  release(): void {
    if (this.ended) return
    this.#unmark()
    this.#end()
    this.#work.lanes.requeue(this.#lane)
  }

  waiting(): void {
    if (this.ended) return
    this.#unmark()
    this.#leaveIsolation()
  }

  vacate(): void {
    if (!this.#hasPlace) return
    this.#hasPlace = false
    this.#work.onLeave(true, false)
  }

  // Stored before the handler runs, so a handler that kills the process is still found out.
  #runMarked(): void {
    const { host, lanes, subscriber } = this.#work
    const { trouble } = this.#item
    this.#marked = true
    const mark = lanes.ledger.store(this.#item, { ...trouble, crashes: (trouble?.crashes ?? 0) + 1 })
    host.log.writer.record({ writes: [mark] }, (outcome) =>
      queueMicrotask(() => (isEvaError(outcome) || this.draining ? this.release() : subscriber.run(this))),
    )
  }

  #unmark(): void {
    if (!this.#marked) return
    this.#marked = false
    const { trouble } = this.#item
    const row = this.#work.lanes.ledger.store(this.#item, { ...trouble, crashes: trouble!.crashes! - 1 })
    this.#work.host.log.writer.record({ writes: [row] })
  }

  #stopLoop(limit: string): void {
    const { host, loops } = this.#work
    const announcement = loops.shouldAnnounce(this.entry) ? "afresh" : "quiet"
    const explain = patiently(loopError(host.log, this.entry, limit))
    host.fork(Effect.map(explain, (error) => this.#bury(error, 0, [], announcement)))
  }

  #bury(error: EvaError, attempts: number, writes: ReadonlyArray<Write>, announcement?: Announcement): void {
    if (this.ended) return
    const { host, subscriber, lanes } = this.#work
    const { entry, key } = this
    const held = subscriber.onDead === "hold"
    const letter = deadLetter(host, { subscription: subscriber.name, entry, key, error, attempts, held, announcement })
    const extra = subscriber.whenDead?.(entry, error)
    const events = [...(extra?.events ?? []), ...letter.events]
    const all = [...letter.writes, ...writes, ...(extra?.writes ?? [])]
    this.#error = error
    if (!held) return this.complete({ events, writes: all })
    this.#end()
    host.log.writer.record({ events, writes: [...all, lanes.ledger.store(this.#item, { held })] })
    lanes.block(this.#lane, undefined)
    this.#report()
  }

  #report(): void {
    const { host, subscriber } = this.#work
    for (const observer of host.observers) observer(subscriber.name, this, this.#began, this.#error)
  }

  #leaveIsolation(): void {
    if (!this.#isolated) return
    this.#isolated = false
    this.#work.isolation.leave()
  }

  /** True the first time. */
  #end(): boolean {
    if (this.ended) return false
    this.ended = true
    // V8 keeps a Map's outgrown tables, and the lanes in them, until a full collection. This lets the event go sooner.
    this.#lane.attempt = undefined
    this.#leaveIsolation()
    this.#work.onLeave(this.#hasPlace, true)
    this.#hasPlace = false
    return true
  }
}
