import { EvaError, quote } from "@evabus/core"
import type { Commit, Entry } from "@evabus/eventbus"
import type { Condition } from "@evabus/scheduler"
import type { EntryOfKind } from "../../journal/Entry.ts"
import type { ActorEvents } from "../../run/ActorEvents.ts"
import type { OpenWait } from "./Arbiter.ts"
import type { Feed, Taker } from "./Feed.ts"
import type { Tracked } from "./Tracked.ts"
import type { Call, ScopeView } from "../Views.ts"

/** A sleep that has not ended. It is also the time-out of a wait for an event. */
export class OpenSleep<
  Stored extends EntryOfKind<"Sleep" | "Wait"> = EntryOfKind<"Sleep" | "Wait">,
> implements OpenWait {
  readonly promise: Tracked<unknown>
  readonly until: number | undefined
  protected readonly scope: ScopeView
  protected readonly name: string
  protected entry: Stored
  readonly #signal: AbortSignal | undefined
  readonly #ended = Promise.withResolvers<void>()

  constructor(scope: ScopeView, { promise }: Call, name: string, entry: Stored, signal: AbortSignal | undefined) {
    this.promise = promise
    this.until = entry.until
    this.scope = scope
    this.name = name
    this.entry = entry
    this.#signal = signal
  }

  /** Resolves once the entry's end is in the journal. */
  begin(): Promise<void> {
    const { journal, arbiter } = this.scope
    if (journal.rows.byName.get(this.name)?.entry !== this.entry) this.#store({})
    arbiter.add(this)
    if (this.#signal?.aborted) this.#abort()
    else this.#signal?.addEventListener("abort", this.#abort)
    return this.#ended.promise
  }

  watch(): () => void {
    const {
      arbiter,
      journal: { executor },
    } = this.scope
    const { until } = this
    if (this.entry.isIdle) this.#store({ isIdle: false })
    if (until === undefined) return () => {}
    const take = (): boolean => arbiter.wanted.has(this) && (this.onTime(), true)
    const ring = (): void => arbiter.offer({ time: until, seq: 0, take })
    if (until > executor.now()) return executor.at(until, ring)
    ring()
    return () => {}
  }

  onIdle(): void {
    if (!this.entry.isIdle && this.scope.isOpen) this.#store({ isIdle: true })
  }

  readonly cancel = (): void => this.#giveUp(this.scope.run.cancellation!)

  protected onTime(): void {
    this.end({})
  }

  protected end(fields: Partial<Stored>, result?: string): void {
    this.#store({ ...fields, ended: this.scope.journal.nextEnding() }, result)
    this.#leave()
    this.scope.run.delivery.forgetFailures()
    this.#ended.resolve()
  }

  readonly #abort = (): void =>
    this.#giveUp(new EvaError({ kind: "cancelled", message: `The wait ${quote(this.name)} was aborted.` }))

  #giveUp(error: EvaError): void {
    this.#leave()
    this.onIdle()
    this.#ended.reject(error)
  }

  #leave(): void {
    this.#signal?.removeEventListener("abort", this.#abort)
    this.scope.arbiter.remove(this)
  }

  #store(fields: Partial<Pick<Stored, "isIdle" | "ended">>, result?: string): void {
    const { journal } = this.scope
    journal.write(journal.rows.put(this.name, (this.entry = { ...this.entry, ...fields }), result))
  }
}

interface Wanted {
  readonly label: string
  readonly events: ActorEvents
  readonly feed: Feed
}

/** A wait for an event that has not ended. */
export class OpenEventWait extends OpenSleep<EntryOfKind<"Wait">> implements Taker {
  readonly condition: Condition
  readonly label: string
  readonly began: number
  readonly #wanted: Wanted

  constructor(
    scope: ScopeView,
    call: Call,
    name: string,
    entry: EntryOfKind<"Wait">,
    signal: AbortSignal | undefined,
    wanted: Wanted,
  ) {
    super(scope, call, name, entry, signal)
    this.condition = entry.condition
    this.label = wanted.label
    this.began = call.began
    this.#wanted = wanted
  }

  override watch(): () => void {
    const stops = [this.#wanted.feed.add(this), super.watch()]
    return () => stops.forEach((stop) => stop())
  }

  present(event: Entry): unknown {
    return this.#wanted.events.present(event)
  }

  take(event: Entry): void {
    // An event that was stored while the clock was ahead is not late until the deadline has really come.
    const time = Math.min(event.time, this.scope.journal.executor.now())
    this.#endWith(time >= (this.until ?? Infinity) && event.seq > this.entry.head ? undefined : event)
  }

  onSuspend(commit: Commit): void {
    commit.write(this.scope.journal.rows.put(this.name, { ...this.entry, searched: this.#wanted.feed.searched }))
  }

  /** An event that was there when the wait began is in time, however short its time-out. */
  protected override onTime(): void {
    this.#endWith(this.#wanted.feed.nextUpTo(this.entry.head))
  }

  #endWith(event: Entry | undefined): void {
    if (event) this.scope.run.taken.add(event)
    this.end({ searched: event?.seq ?? this.#wanted.feed.searched, taken: event?.seq }, event && JSON.stringify(event))
  }
}
