import { EvaError, unavailable } from "@evabus/core"
import type { Database, Log } from "@evabus/eventbus"
import type { Delivery } from "@evabus/scheduler"
import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import type { Evidence } from "./Evidence.ts"
import type { FaultKind, Injector, FaultSite } from "./Faults.ts"
import type { VirtualClock } from "./VirtualClock.ts"

export type Store = Database["Service"]

/** What outlives a crash. */
export interface Surroundings {
  readonly clock: VirtualClock
  readonly injector: Injector
  readonly evidence: Evidence
}

export const crashed = new EvaError({ kind: "unavailable", retryable: false, message: "The runtime has crashed." })
const diskError = unavailable("The store failed: a simulated fault.")

/** What the code of a dead process waits for. */
export const forever = (): Promise<never> => new Promise(() => {})

const MAX_DELAY_MILLIS = 20

/** One run of the process, from a start to a crash or a stop. Once it is dead, nothing that it does has any effect. */
export class SimulatedProcess {
  dead = false
  /** Set when the first actor opens. */
  log: Log | undefined
  started = false
  /** A counter that rises whenever the runtime does anything. */
  activity = 0
  /** Injected delays that are under way. */
  delays = 0
  readonly around: Surroundings
  readonly death = Promise.withResolvers<void>()
  /** Users' code that has begun and not ended. */
  readonly #working = new Set<{ readonly ended?: boolean }>()
  /** How much of that code is known to wait for virtual time or for an invoke, and so not for anything real. */
  #virtualWaits = 0
  #head: number

  constructor(around: Surroundings, head: number) {
    this.#head = head
    this.around = around
  }

  /** The `seq` of the newest synced event. */
  get head(): number {
    return Math.max(this.#head, this.log?.writer.head ?? 0)
  }

  /** Whether users' code waits for something real, such as a file or a timer of Node's. */
  get waitsOutside(): boolean {
    for (const work of this.#working) if (work.ended) this.#working.delete(work)
    return !this.dead && this.#working.size > this.#virtualWaits
  }

  /** Treats the code that is still waiting as hung, and stops waiting for it. */
  giveUpWaiting(): void {
    this.#working.clear()
  }

  die(): void {
    this.dead = true
    this.activity++
    this.death.resolve()
  }

  note(text: string): void {
    this.around.evidence.notes.push({ time: this.around.clock.now, head: this.head, text })
  }

  /** The fault that strikes at this visit to `site`, if any. While it starts, only a crash can. */
  fault(site: FaultSite): FaultKind | undefined {
    return this.around.injector.visit(site, (kind) => this.started || kind.startsWith("crash"))
  }

  strike(kind: FaultKind, detail = ""): void {
    this.note(`FAULT ${kind}${detail && ` (${detail})`}`)
    if (kind.startsWith("crash")) this.die()
  }

  /** Holds something back for a few virtual milliseconds, so that other keys get ahead of it. */
  async delay(): Promise<void> {
    const { clock, injector } = this.around
    const millis = 1 + ((injector.struck.at(-1)?.index ?? 0) % MAX_DELAY_MILLIS)
    this.delays++
    await this.waitVirtually(new Promise<void>((resolve) => clock.after(millis, resolve)))
    this.delays--
    if (this.dead) await forever()
  }

  waitVirtually<A>(wait: Promise<A>): Promise<A> {
    this.#virtualWaits++
    return wait.finally(() => this.#virtualWaits--)
  }

  /** Counts a delivery as running until it ends, except while it waits. For code that does not report its own waits. */
  follow(delivery: Delivery): void {
    const waiting = delivery.waiting.bind(delivery)
    this.#working.add(delivery)
    delivery.waiting = () => (this.#working.delete(delivery), waiting())
    const yieldPlace = delivery.yieldPlace.bind(delivery)
    delivery.yieldPlace = () => {
      const reclaim = yieldPlace()
      return (resume) => reclaim(() => (this.activity++, this.#working.add(delivery), resume()))
    }
  }

  /** Gives back what users' code answered, and counts that code as at work until it settles or `signal` aborts. */
  track<A>(answer: A, signal: AbortSignal): A {
    const token = {}
    const end = (): void => {
      this.activity++
      this.#working.delete(token)
      signal.removeEventListener("abort", end)
    }
    const begin = (): void => {
      this.#working.add(token)
      signal.addEventListener("abort", end)
    }
    if (Effect.isEffect(answer)) {
      // Still an Effect with the same result.
      return Effect.andThen(Effect.sync(begin), Effect.ensuring(this.onOwnClock(answer), Effect.sync(end))) as A
    }
    if (!Predicate.isPromiseLike(answer)) return answer
    begin()
    // Still a promise of the same result. A second consumer would hide the handler's branches from the journal.
    return Promise.resolve(answer).finally(end) as A
  }

  /** Tells the sleeps of users' Effects from the runtime's own. */
  onOwnClock<A, E, R>(work: Effect.Effect<A, E, R>): Effect.Effect<A, E, R> {
    const count = (change: number): Effect.Effect<void> => Effect.sync(() => void (this.#virtualWaits += change))
    const clock = this.around.clock.service((sleep) => Effect.andThen(count(1), Effect.ensuring(sleep, count(-1))))
    return Effect.provideService(work, Clock.Clock, clock)
  }

  /** The store as this process reaches it. */
  guard(store: Store): Store {
    const alive = Effect.suspend(() => (this.activity++, this.dead ? Effect.fail(crashed) : Effect.void))
    const fail = (kind: FaultKind): Effect.Effect<never, EvaError> =>
      Effect.suspend(() => (this.strike(kind), Effect.fail(this.dead ? crashed : diskError)))
    // The writer never learns that this commit landed, but the timeline must still show its events before the fault.
    const readHead = Effect.map(store.rows<[number]>("SELECT seq FROM log_head"), ([row]) => (this.#head = row![0]))

    return {
      ...store,
      rows: (sql, parameters) => Effect.andThen(alive, () => store.rows(sql, parameters)),
      transaction: (work) =>
        Effect.andThen(alive, () => {
          const kind = this.fault("commit")
          const isEarly = kind === "crash before commit" || kind === "failed commit"
          const committed = store.transaction(Effect.tap(work, isEarly ? fail(kind) : alive))
          return Effect.tap(committed, kind ? Effect.andThen(readHead, fail(kind)) : alive)
        }),
    }
  }
}
