import { EvaError, isEvaError, storedError } from "@evabus/core"
import { type Entry, type Outcome, retryStorage, type Unit, type Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { type Isolation, trialOf, type Turn } from "../flow/CrashIsolation.ts"
import type { Places } from "../flow/Limits.ts"
import { loopError, type LoopGuard } from "../flow/LoopGuard.ts"
import type { Instance } from "../flow/Waits.ts"
import type { Delivery, Subscriber } from "../Subscriber.ts"
import type { Host } from "../time/Executor.ts"
import { type Announcement, deadLetter } from "./DeadLetter.ts"
import type { Item, Mailbox } from "./Mailbox.ts"
import type { Mailboxes } from "./Mailboxes.ts"
import { afterFailure, type Blocker, isUntried, type RetryState, type Wake } from "./Retry.ts"

/** What the attempts of one subscription share. */
export interface Workplace {
  readonly host: Host
  readonly subscriber: Subscriber
  readonly mailboxes: Mailboxes
  readonly loops: LoopGuard
  readonly isolation: Isolation
  readonly places: Places
  /** Whether the runtime has begun to stop, or to hand over this key. */
  isDraining(key: string): boolean
  /** Looks for work that can start. */
  wake(): void
  onEnd(): void
}

/** One try at a mailbox's first event, from the guards before it to the commit that ends it. */
export class Attempt implements Delivery {
  readonly entry: Entry
  readonly key: string
  readonly attempt: number
  readonly revived: boolean
  readonly mayHaveRun: boolean
  ended = false

  readonly #work: Workplace
  readonly #mailbox: Mailbox
  readonly #item: Item
  readonly #began: number
  #place: "held" | "lent" | "none" = "none"
  #isActive = false
  /** How many invocations its handler awaits. */
  #awaiting = 0
  /** Its start is stored, and counts as a crash until that is taken back. */
  #isMarked = false
  #turn: Turn | undefined
  #error: EvaError | undefined

  /** `isInherited`: the event was stored before this process took on its partition. */
  constructor(work: Workplace, mailbox: Mailbox, isInherited: boolean) {
    this.#work = work
    this.#mailbox = mailbox
    mailbox.attempt = this
    this.#began = work.host.now()
    const { entry, key, retry } = (this.#item = mailbox.items[mailbox.next]!)
    this.entry = entry
    this.key = key
    this.attempt = (retry?.failures ?? 0) + 1
    this.revived = retry?.origin === "revived"
    this.mayHaveRun = isInherited || retry !== undefined
  }

  get draining(): boolean {
    return this.#work.isDraining(this.key)
  }

  get firstName(): string {
    return this.#work.mailboxes.pending.firstNameFor(this.entry)
  }

  get instance(): Instance {
    return [this.#work.subscriber.name, this.#mailbox.id]
  }

  /** `isSuspect`: it may have been running when the process last died. */
  start(isSuspect: boolean): void {
    const { subscriber, loops, places } = this.#work
    const { retry } = this.#item
    if (retry?.crashes) return this.#isolate(retry)
    places.take()
    this.#place = "held"
    const broken = isUntried(retry) && loops.check(this.entry)
    if (broken) return this.#stopLoop(broken)
    this.#setActive(true)
    if (isSuspect) this.#runMarked(undefined)
    else subscriber.run(this)
  }

  complete(outcome: Unit, done?: (outcome: Outcome) => void): void {
    if (this.ended) return
    this.#end()
    this.#work.mailboxes.finish(this.#mailbox)
    this.#work.host.log.writer.record(outcome, done)
    this.#report(this.#error)
  }

  fail(thrown: EvaError, writes: ReadonlyArray<Write> = []): void {
    if (this.ended) return
    const { host, subscriber } = this.#work
    const error = new EvaError(storedError(thrown, host.redact))
    const verdict = afterFailure(subscriber.retry, this.attempt, error, host.chance())
    if (verdict._tag === "GiveUp") return this.#deadLetter(error, this.attempt, writes)
    const blocker = { _tag: "Backoff", until: host.now() + verdict.delayMillis, millis: verdict.delayMillis } as const
    this.#block({ failures: this.attempt, origin: this.#item.retry?.origin, blocker }, { writes })
    this.#report(error)
  }

  suspend(wake: Wake, outcome: Unit = {}): void {
    if (this.ended) return
    const { failures, origin } = this.#item.retry ?? {}
    this.#block({ failures, origin, blocker: { _tag: "Suspended", ...wake } }, outcome)
  }

  release(): void {
    if (this.ended) return
    this.#unmark()
    // Tells the next attempt in this process that it is not the first.
    this.#item.retry ??= {}
    this.#end()
    this.#work.mailboxes.requeue(this.#mailbox)
  }

  waiting(): void {
    if (this.ended) return
    this.#unmark()
    this.#setActive(false)
    this.#leaveTurn()
  }

  lendPlace(): (resume: () => void) => void {
    const { places } = this.#work
    this.waiting()
    if (this.#awaiting++ === 0 && this.#place === "held") {
      this.#place = "lent"
      places.lend()
      this.#work.wake()
    }
    return (resume) => (--this.#awaiting > 0 || this.ended ? resume() : this.#reclaimPlace(resume))
  }

  #reclaimPlace(resume: () => void): void {
    const { places } = this.#work
    places.request(() => {
      if (this.#place === "lent" && this.#awaiting === 0) {
        this.#place = "held"
        places.reclaim()
        this.#setActive(true)
      }
      resume()
    })
    this.#work.wake()
  }

  /** Waits for its turn among the suspects, without a place, so that other keys go on meanwhile. */
  #isolate(retry: RetryState): void {
    const { host, subscriber, isolation, places, mailboxes } = this.#work
    const { crashes = 0 } = retry
    const trial = trialOf(retry, subscriber.retry.attempts - this.attempt + 1)
    if (trial._tag === "Guilty") {
      const message = `The process died ${crashes + 1} times while ${subscriber.name} was handling this event.`
      return this.#deadLetter(new EvaError({ kind: "internal", message }), this.attempt - 1 + crashes, [])
    }
    const turn: Turn = (this.#turn = {
      ...trial,
      isSlow: retry.isolation === "slow",
      releaseIfDraining: () => this.draining && this.release(),
      start: (isAlone) => {
        places.take()
        places.lend()
        this.#place = "lent"
        this.#reclaimPlace(() => this.#runMarked(isAlone && this.#turn ? "alone" : undefined))
      },
      expire: () => {
        this.#turn = undefined
        const row = mailboxes.pending.store(this.#item, { ...this.#item.retry, isolation: "slow" })
        host.log.writer.record({ writes: [row] }, () => isolation.leave(turn))
      },
    })
    isolation.enter(turn)
  }

  // Stored before the handler runs, so that a handler which kills the process is still found.
  #runMarked(isolation: RetryState["isolation"]): void {
    const { host, mailboxes, subscriber } = this.#work
    const { retry } = this.#item
    this.#isMarked = true
    const mark = mailboxes.pending.store(this.#item, { ...retry, isolation, crashes: (retry?.crashes ?? 0) + 1 })
    host.log.writer.record({ writes: [mark] }, (outcome) =>
      queueMicrotask(() => (isEvaError(outcome) || this.draining ? this.release() : subscriber.run(this))),
    )
  }

  #unmark(): void {
    if (!this.#isMarked) return
    this.#isMarked = false
    const { retry } = this.#item
    const row = this.#work.mailboxes.pending.store(this.#item, {
      ...retry,
      isolation: undefined,
      crashes: retry!.crashes! - 1,
    })
    this.#work.host.log.writer.record({ writes: [row] })
  }

  #stopLoop(limit: string): void {
    const { host, loops } = this.#work
    const announcement = loops.shouldAnnounce(this.entry) ? "afresh" : "quiet"
    const explain = retryStorage(loopError(host.log, this.entry, limit))
    host.fork(Effect.map(explain, (error) => this.#deadLetter(error, 0, [], announcement)))
  }

  #deadLetter(error: EvaError, attempts: number, writes: ReadonlyArray<Write>, announcement?: Announcement): void {
    const { host, subscriber } = this.#work
    const { entry, key } = this
    const held = subscriber.onDead === "hold"
    const letter = deadLetter(host, { subscription: subscriber.name, entry, key, error, attempts, held, announcement })
    const extra = subscriber.whenDead?.(entry, error)
    const unit = {
      events: [...(extra?.events ?? []), ...letter.events],
      writes: [...letter.writes, ...writes, ...(extra?.writes ?? [])],
    }
    this.#error = error
    if (!held) return this.complete(unit)
    this.#block({ blocker: { _tag: "Held" } }, unit)
    this.#report(error)
  }

  #block(retry: RetryState & { readonly blocker: Blocker }, { events, writes = [] }: Unit): void {
    const { host, mailboxes } = this.#work
    this.#end()
    host.log.writer.record({ events, writes: [mailboxes.pending.store(this.#item, retry), ...writes] })
    mailboxes.block(this.#mailbox, retry.blocker)
  }

  #report(error: EvaError | undefined): void {
    const { host, subscriber } = this.#work
    for (const observer of host.observers) observer(subscriber.name, this, this.#began, error)
  }

  #setActive(isActive: boolean): void {
    if (this.#isActive === isActive) return
    this.#isActive = isActive
    this.#work.isolation.countActive(isActive ? 1 : -1)
  }

  #leaveTurn(): void {
    if (this.#turn) this.#work.isolation.leave(this.#turn)
    this.#turn = undefined
  }

  #end(): void {
    this.ended = true
    // V8 keeps a Map's outgrown tables, and the mailboxes in them, until a full collection. This lets the event go sooner.
    this.#mailbox.attempt = undefined
    this.#setActive(false)
    this.#leaveTurn()
    if (this.#place !== "none") this.#work.places.free(this.#place === "lent")
    this.#place = "none"
    this.#work.onEnd()
  }
}
