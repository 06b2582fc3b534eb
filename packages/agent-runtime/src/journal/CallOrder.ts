import { AsyncLocalStorage } from "node:async_hooks"
import { isWithin, type Origin, readOrigin } from "./Origin.ts"

/** Resolves once no microtask is left, and so once each caller that was resumed has got as far as it can. */
export const afterMicrotasks = (): Promise<void> =>
  new Promise((resolve) => queueMicrotask(() => process.nextTick(resolve)))

let tick: symbol | undefined

/** A symbol that stays the same until no microtask is left. */
const presentTick = (): symbol => {
  if (!tick) void afterMicrotasks().then(() => (tick = undefined))
  return (tick ??= Symbol())
}

/** One call on `ctx`. A timer keeps its async context alive, so a call has only the ID of its journal. */
export interface TracedCall {
  readonly journal: symbol
  /** Its place among the calls of this attempt. */
  readonly number: number
  /** The calls of one strand come in the same order on every replay. */
  readonly strand: number
  readonly origin: Origin
  /** The latest call in its async context. */
  readonly parent: TracedCall | undefined
}

/** What decides whether a call may have the next entry with its label. */
export interface Caller {
  readonly origin: Origin
  /** Whether it follows an await that the journal knows nothing of. Only then is its origin stored. */
  readonly isTimed: boolean
  /** Whether it could have come before the previous call with its label, had the timing been different. */
  readonly hasRaced: boolean
}

const latestCall = new AsyncLocalStorage<TracedCall | undefined>()

/** The latest call on `ctx` in the present async context. */
export const presentCall = (): TracedCall | undefined => latestCall.getStore()

/** Runs code that has another journal, and leaves the caller's async context as it was. */
export const withOwnCalls = <A>(code: () => A): A => latestCall.run(undefined, code)

type Source = Pick<TracedCall, "strand" | "origin">

/** The strand that begins with the handler. */
const START: Source = { strand: 0, origin: { branch: "" } }

const descendsFrom = (call: TracedCall | undefined, ancestor: TracedCall): boolean => {
  while (call && call.number > ancestor.number) call = call.parent
  return call === ancestor
}

/**
 * Finds out which calls of an attempt race for a label. A call is in order only if something proves that it must follow
 * the previous call with its label:
 *
 * - Both calls are of one strand. A strand begins at the handler's start, or after an await of anything but a call on
 *   `ctx`. It includes the code that awaits its calls, since a replay ends those calls in their recorded order.
 * - The previous call is in its async context, as in a loop.
 * - The previous call has ended, and was within the present branch, as when a loop calls an async function.
 */
export class CallOrder {
  /** The call whose end the handler is being told of. */
  resumed: TracedCall | undefined
  readonly #journal: symbol
  readonly #latest = new Map<string, TracedCall>()
  #count = 0
  /** The strand that began last, and the run of microtasks in which it did. */
  #begun = START.strand
  #begunIn: symbol | undefined

  constructor(journal: symbol) {
    this.#journal = journal
  }

  /** Call it before the first await of a call. `overlaps`: another call with this label is under way. */
  trace(label: string, isStarting: boolean, overlaps: boolean): Caller {
    const number = ++this.#count
    const previous = this.#latest.get(label)
    const latest = latestCall.getStore()
    const parent = latest?.journal === this.#journal ? latest : undefined
    const { strand, origin: known } = this.resumed ?? this.#enter(isStarting, parent)
    const follows = !previous || previous.strand === strand || descendsFrom(parent, previous)
    // A stack trace is costly, so a resumed call reads one only within a branch, or to show that it is in order.
    const origin = this.resumed && (known.branch || !follows) ? readOrigin() : known
    const isFirst = strand === START.strand
    const call = { journal: this.#journal, number, strand, origin: isFirst ? START.origin : origin, parent }
    this.#latest.set(label, call)
    latestCall.enterWith(call)
    const hasRaced = !follows && (overlaps || !isWithin(previous.origin, origin))
    return { origin, isTimed: !isFirst || known !== START.origin, hasRaced }
  }

  /** The strand and origin of a call that does not directly follow the end of another call. */
  #enter(isStarting: boolean, parent: TracedCall | undefined): Source {
    const isSameTick = this.#begunIn === presentTick()
    this.#begunIn = presentTick()
    if (isStarting) return START
    const origin = readOrigin()
    // One batch of I/O can wake several awaits, in any order. Their calls share a strand only if one follows from the
    // other, or if their branches are known, so that a replay would notice another order.
    const joins = isSameTick && (this.#begun === START.strand || this.#begun === parent?.strand || origin.branch)
    if (!joins) this.#begun = this.#count
    return { strand: this.#begun, origin }
  }
}
