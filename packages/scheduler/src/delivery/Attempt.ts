import { EvaError, isEvaError, storedError } from "@evabus/core"
import { type Change, type Entry, type Log, retryStorage, writing } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { planAfterCrash, type Turn } from "../flow/CrashIsolation.ts"
import { loopError, type LoopGuard } from "../flow/LoopGuard.ts"
import type { Instance } from "../flow/Waits.ts"
import type { Delivery, Observer, RunResult, Subscriber } from "../Subscriber.ts"
import type { Executor } from "../time/Executor.ts"
import type { StoredWakes } from "../wake/StoredWakes.ts"
import { type Announcement, deadLetter } from "./DeadLetter.ts"
import type { Item, Mailbox } from "./Mailbox.ts"
import type { Mailboxes } from "./Mailboxes.ts"
import { Place, type PlaceOwner } from "./Place.ts"
import { afterFailure, type Blocker, isUntried, type RetryState } from "./Retry.ts"
import type { SubscriberGeneration } from "./SubscriberGeneration.ts"

/** How many characters of its latest error a retry keeps for traces. An outage may leave a row for each of many keys. */
const MAX_KEPT_MESSAGE = 300

/** What an attempt needs of its subscription. */
export interface AttemptOwner extends PlaceOwner {
  readonly log: Log
  readonly executor: Executor["Service"]
  readonly generation: SubscriberGeneration
  readonly mailboxes: Mailboxes
  readonly loops: LoopGuard
  readonly storedWakes: StoredWakes
  /** Whether the runtime has begun to stop, or to hand over this key. */
  isDraining(key: string): boolean
  /** `wasRefused`: it got no permit, and so never began. */
  onEnd(wasRefused: boolean): void
  readonly observers: ReadonlySet<Observer>
}

/** One try at a mailbox's first event, from the guards before it to the commit that ends it. */
export class Attempt implements Delivery {
  readonly entry: Entry
  readonly batch: ReadonlyArray<Entry> | undefined
  readonly key: string
  readonly priority: number
  attempt: number
  readonly revived: boolean
  readonly revival: number | undefined
  readonly mayHaveRun: boolean
  readonly woken: RetryState["woken"]
  ended = false

  readonly #owner: AttemptOwner
  readonly #generation: SubscriberGeneration
  readonly #subscriber: Subscriber
  readonly #mailbox: Mailbox
  readonly #item: Item
  readonly #began: number
  readonly #place: Place
  #wasRefused = false
  /** Set while the event's row counts this attempt as a crash. A handler that ends or waits takes that count back. */
  #isMarked = false
  #turn: Turn | undefined
  #error: EvaError | undefined

  /** `isInherited`: the event was stored before this process took on its partition. */
  constructor(owner: AttemptOwner, mailbox: Mailbox, isInherited: boolean) {
    this.#owner = owner
    this.#generation = owner.generation
    this.#subscriber = owner.generation.subscriber
    this.#generation.running++
    this.#mailbox = mailbox
    mailbox.attempt = this
    this.#began = owner.executor.now()
    const { entry, key, retry } = (this.#item = mailbox.items[mailbox.next]!)
    this.#place = new Place(owner, this.#subscriber.concurrency, this.#item.tenant)
    this.entry = entry
    this.batch = this.#item.batch
    this.key = key
    this.priority = mailbox.priority
    this.attempt = (retry?.failures ?? 0) + 1
    this.revived = retry?.origin === "revived"
    this.revival = retry?.revival
    this.mayHaveRun = isInherited || retry !== undefined
    this.woken = retry?.woken
  }

  /** How long ago it began. */
  get millis(): number {
    return this.#owner.executor.now() - this.#began
  }

  get hasYielded(): boolean {
    return this.#place.state === "yielded"
  }

  get draining(): boolean {
    return this.#owner.isDraining(this.key)
  }

  get firstName(): string {
    return this.#owner.mailboxes.pending.firstNameFor(this.entry)
  }

  get instance(): Instance {
    return [this.#subscriber.name, this.#mailbox.id]
  }

  /**
   * `isSuspect`: it may have been running when the process last died. `isNewBatch`: its batch is not synced yet.
   * `sharesRate`: it counts against a rate that the nodes of a cluster share.
   */
  start(isSuspect: boolean, isNewBatch: boolean, sharesRate: boolean): void {
    const { retry } = this.#item
    if (retry?.crashes) return this.#isolate(retry)
    this.#place.take()
    const broken = isUntried(retry) && this.#owner.loops.check(this.entry)
    if (broken) return this.#stopLoop(broken)
    if (sharesRate || this.#place.isShared) this.#beginWithPermit(isSuspect, sharesRate)
    else this.#begin(isSuspect, isNewBatch)
  }

  #beginWithPermit(isSuspect: boolean, sharesRate: boolean): void {
    this.#place.askToStart({
      isRated: sharesRate,
      // A permit that the subscriber has no room for any more would use up a start of the rate.
      isWanted: (ahead) =>
        !this.draining &&
        (this.#subscriber.hasRoom?.(ahead) ?? true) &&
        (this.#subscriber.hasRoomFor?.(this.entry.tenant) ?? true),
      answer: (isGranted) => {
        this.#wasRefused = !isGranted
        if (isGranted && !this.draining) this.#begin(isSuspect, false)
        else this.end({ _tag: "Release" })
      },
    })
  }

  end(result: RunResult): void {
    if (this.ended) return
    const { log, executor, mailboxes } = this.#owner
    switch (result._tag) {
      case "Complete": {
        const change: Change = (commit) => {
          result.change?.(commit)
          // A dead letter keeps its batch for the retry.
          if (this.batch && !this.#error) commit.write(mailboxes.pending.removeBatch(this.entry.seq))
          this.#close()
          mailboxes.finish(commit, this.#mailbox)
        }
        log.writer.record(change, result.done)
        return this.#report(this.#error)
      }
      case "Suspend": {
        const { failures, origin, revival } = this.#item.retry ?? {}
        const { wake, change } = result
        if (!("length" in wake))
          return this.#block({ failures, origin, revival, blocker: { _tag: "Suspended", ...wake } }, change)
        return log.writer.record((commit) => {
          change?.(commit)
          this.#close()
          mailboxes.finish(commit, this.#mailbox)
          const run = [this.#subscriber.name, this.key, this.entry.seq] as const
          this.#owner.storedWakes.add(commit, run, { failures, origin, revival }, wake)
        })
      }
      case "Fail":
        return this.#fail(new EvaError(storedError(result.error, executor.redact)), result)
      case "Release":
        this.#unmark()
        // Tells the next attempt in this process that it is not the first.
        this.#item.retry ??= {}
        this.#close()
        return mailboxes.requeue(this.#mailbox)
    }
  }

  waiting(): void {
    if (this.ended) return
    this.#unmark()
    this.#noteBegun()
    this.#place.setActive(false)
    this.#leaveTurn()
  }

  lendPlace(): (resume: () => void) => void {
    this.waiting()
    return this.#place.lend()
  }

  yieldPlace(): (resume: () => void) => void {
    this.waiting()
    return this.#place.yield()
  }

  isFinal(error: EvaError): boolean {
    return afterFailure(this.#subscriber.retry, this.attempt, error, 0)._tag === "GiveUp"
  }

  forgetFailures(): void {
    if (this.attempt === 1) return
    this.attempt = 1
    const row = this.#owner.mailboxes.pending.store(this.#item, {
      ...this.#item.retry,
      failures: undefined,
      blocker: undefined,
    })
    this.#owner.log.writer.record(writing(row))
  }

  #begin(isSuspect: boolean, isNewBatch: boolean): void {
    this.#place.setActive(true)
    if (isSuspect) this.#runMarked(undefined)
    // Whatever the handler does, a crash must find the same batch.
    else if (isNewBatch) this.#runAfter(undefined)
    else this.#subscriber.run(this)
  }

  /** Queues the event for a turn in isolation. It takes no place meanwhile, so other keys go on. */
  #isolate(retry: RetryState): void {
    const { log, executor, isolation, mailboxes } = this.#owner
    const { crashes = 0 } = retry
    const plan = planAfterCrash(retry, this.#subscriber.retry.attempts - this.attempt + 1)
    if (plan._tag === "Poison") {
      const message = `The process died ${crashes + 1} times while ${this.#subscriber.name} was handling this event.`
      const [error, attempts] = [new EvaError({ kind: "internal", message }), this.attempt - 1 + crashes]
      const explain = this.#subscriber.explainCrashes?.(this.entry, error)
      if (!explain) return this.#deadLetter(error, attempts)
      return void executor.fork(Effect.map(explain, ([named, along]) => this.#deadLetter(named, attempts, along)))
    }
    const turn: Turn = (this.#turn = {
      ...plan,
      isSlow: retry.isolation === "slow",
      releaseIfDraining: () => this.draining && this.end({ _tag: "Release" }),
      start: (isAlone) =>
        this.#place.takeNext(() => this.ended || this.#runMarked(isAlone && this.#turn ? "alone" : undefined)),
      expire: () => {
        this.#turn = undefined
        const row = mailboxes.pending.store(this.#item, { ...this.#item.retry, isolation: "slow" })
        log.writer.record(writing(row), () => isolation.leave(turn))
      },
    })
    isolation.enter(turn)
  }

  // Stored before the handler runs, so that a handler which kills the process is still found.
  #runMarked(isolation: RetryState["isolation"]): void {
    const { mailboxes } = this.#owner
    const { retry } = this.#item
    this.#isMarked = true
    const mark = mailboxes.pending.store(this.#item, { ...retry, isolation, crashes: (retry?.crashes ?? 0) + 1 })
    this.#runAfter(writing(mark))
  }

  #runAfter(change: Change | undefined): void {
    this.#owner.log.writer.record(change, (outcome) =>
      queueMicrotask(() =>
        isEvaError(outcome) || this.draining ? this.end({ _tag: "Release" }) : this.#subscriber.run(this),
      ),
    )
  }

  /** Retention lists only some of the rows that have no retry state, and must know of a handler that waits. */
  #noteBegun(): void {
    const item = this.#item
    if (item.retry || (item.tenant === "" && item.place !== "overflow")) return
    if (item.place === "fresh") item.retry = {}
    else this.#owner.log.writer.record(writing(this.#owner.mailboxes.pending.store(item, {})))
  }

  #unmark(): void {
    if (!this.#isMarked) return
    this.#isMarked = false
    const { retry } = this.#item
    const row = this.#owner.mailboxes.pending.store(this.#item, {
      ...retry,
      isolation: undefined,
      crashes: retry!.crashes! - 1,
    })
    this.#owner.log.writer.record(writing(row))
  }

  #stopLoop(limit: string): void {
    const { log, executor, loops } = this.#owner
    const announcement = loops.shouldAnnounce(this.entry) ? "afresh" : "quiet"
    const explain = retryStorage(loopError(log, this.entry, limit))
    executor.fork(Effect.map(explain, (error) => this.#deadLetter(error, 0, undefined, announcement)))
  }

  #fail(error: EvaError, { change, endedBy }: Extract<RunResult, { _tag: "Fail" }>): void {
    const { executor } = this.#owner
    const verdict = afterFailure(this.#subscriber.retry, this.attempt, error, executor.chance())
    if (verdict._tag === "GiveUp") return this.#deadLetter(error, this.attempt, change)
    const blocker = {
      _tag: "Backoff",
      until: executor.now() + verdict.delayMillis,
      millis: verdict.delayMillis,
      endedBy,
      error: { kind: error.kind, retryable: true, message: error.message.slice(0, MAX_KEPT_MESSAGE).toWellFormed() },
    } as const
    this.#block({ failures: this.attempt, origin: this.#item.retry?.origin, revival: this.revival, blocker }, change)
    this.#report(error)
  }

  #deadLetter(error: EvaError, attempts: number, along?: Change, announcement?: Announcement): void {
    const [{ entry, key }, subscriber] = [this, this.#subscriber]
    const held = subscriber.onDead === "hold"
    const change: Change = (commit) => {
      along?.(commit)
      subscriber.whenDead?.(commit, entry, error)
      const facts = {
        subscription: subscriber.name,
        entry,
        key,
        error,
        attempts,
        held,
        announcement,
        batch: this.batch,
      }
      deadLetter(commit, this.#owner.executor, facts)
    }
    this.#error = error
    if (!held) return this.end({ _tag: "Complete", change })
    this.#block({ blocker: { _tag: "Held" } }, change)
    this.#report(error)
  }

  #block(retry: RetryState & { readonly blocker: Blocker }, change: Change | undefined): void {
    const { log, mailboxes } = this.#owner
    log.writer.record((commit) => {
      change?.(commit)
      this.#close()
      commit.write(mailboxes.pending.store(this.#item, retry))
    })
    mailboxes.block(this.#mailbox, retry.blocker)
  }

  #report(error: EvaError | undefined): void {
    for (const observer of this.#owner.observers) observer(this.#subscriber.name, this, this.#began, error)
  }

  #leaveTurn(): void {
    if (this.#turn) this.#owner.isolation.leave(this.#turn)
    this.#turn = undefined
  }

  #close(): void {
    this.ended = true
    // V8 keeps a Map's outgrown tables, and the mailboxes in them, until a full collection. This lets the event go sooner.
    this.#mailbox.attempt = undefined
    this.#place.setActive(false)
    this.#leaveTurn()
    this.#place.free()
    this.#owner.onEnd(this.#wasRefused)
    this.#generation.onEnd()
  }
}
