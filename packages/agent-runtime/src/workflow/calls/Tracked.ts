import { Race } from "./Race.ts"

/** For each callback that a combinator has given to promises: those promises, or "called" once one has called it. */
const subscribers = new WeakMap<object, Set<Tracked<unknown>> | "called">()

type Callback<In, Out> = ((value: In) => Out | PromiseLike<Out>) | null | undefined

type Outcome = "fulfilled" | "rejected"

/** One call of `then`. */
interface Branch {
  readonly callbacks: ReadonlyArray<object>
  readonly derived: Tracked<unknown>
  readonly race: Race | undefined
}

const isDecided = ({ callbacks }: Branch): boolean => callbacks.some((each) => subscribers.get(each) === "called")

const markCalled = (callback: object): void => {
  const members = subscribers.get(callback)
  subscribers.set(callback, "called")
  if (members !== "called") for (const member of members ?? []) member.onChange?.()
}

/**
 * A promise that knows whether any code still wants its value. A wait takes an event only while it is wanted, so one
 * that has lost a race takes nothing, and goes on if it is awaited again.
 *
 * It rests on two things that the language specifies. `await` and the combinators of `Promise` read a promise's
 * `constructor`, and only the combinators then call its `then`. And they give every member the same callback for
 * whatever decides the whole, so the first call of that callback makes the other members unwanted.
 *
 * It wraps no callback and adds no second consumer, since either would hide a chain of `then` from `readOrigin`.
 */
export class Tracked<A> extends Promise<A> {
  /** Called when `isWanted` may have changed. */
  onChange: (() => void) | undefined
  /** Called when code awaits it or calls its `then`. Set only on a wait for an event, which alone needs `confirm`. */
  onUse: (() => void) | undefined
  #awaits = 0
  #isUnused = true
  /** Set between a read of `constructor` and the `then` that may follow it. */
  #wasJustRead = false
  #branches: Array<Branch> = []
  /** The combinators' callbacks that it has been given, for each outcome. */
  readonly #shared = { fulfilled: new Array<object>(), rejected: new Array<object>() }
  #outcome: Outcome | undefined

  static {
    void Object.defineProperty(this.prototype, "constructor", {
      get(this: Tracked<unknown>) {
        if (#awaits in this) this.#use(1)
        // Anything else would make `await` and the combinators wrap the promise in a new one.
        return Promise
      },
    })
  }

  /** It settles as `source` does. */
  constructor(source: Promise<A>) {
    let settle: [resolve: (value: A) => void, reject: (reason: unknown) => void]
    super((...both) => (settle = both))
    const onRejected = (reason: unknown): never => {
      this.#settling("rejected")
      // User code may await it late or never.
      void super.then(undefined, () => {})
      throw reason
    }
    void source.then((value) => (this.#settling("fulfilled"), value), onRejected).then(...settle!)
  }

  get isWanted(): boolean {
    // It looks from the end, since a wait that is raced in a loop has a branch for each round.
    while (this.#branches.length > 0 && isDecided(this.#branches.at(-1)!)) this.#branches.pop()
    return this.#awaits > 0 || this.#branches.findLastIndex(Tracked.#wants) !== -1
  }

  /**
   * Like `isWanted`, but also finds the races that it has lost to other promises, such as those of async functions.
   * It wins the races that are still open, so after `true` it must be the next call to end.
   */
  confirm(): boolean {
    if (!this.isWanted) return false
    const branches = this.#branches.filter(Tracked.#wants)
    if (this.#awaits > 0 || !branches.every(({ race }) => race)) return true
    this.#branches = branches.filter(({ race }) => race!.win((resolve, reject) => void super.then(resolve, reject)))
    this.onChange?.()
    return this.#branches.length > 0
  }

  // oxlint-disable-next-line unicorn/no-thenable -- it is a promise
  override then<B = A, C = never>(onFulfilled?: Callback<A, B>, onRejected?: Callback<unknown, C>): Promise<B | C> {
    const awaits = this.#awaits - Number(this.#wasJustRead)
    const derived = new Tracked<B | C>(super.then(onFulfilled, onRejected))
    this.#watch(onFulfilled, "fulfilled")
    this.#watch(onRejected, "rejected")
    derived.onChange = () => this.onChange?.()
    const callbacks = [onFulfilled, onRejected].filter((each) => typeof each === "function")
    // oxlint-disable-next-line typescript/unbound-method -- it only marks a place in the stack
    const race = this.onUse && onFulfilled?.name === "" ? Race.calling(this.then, onFulfilled) : undefined
    this.#branches.push({ callbacks, derived, race })
    this.#use(awaits - this.#awaits)
    this.#wasJustRead = false
    return derived
  }

  static #wants(this: void, branch: Branch): boolean {
    return !isDecided(branch) && (branch.derived.#isUnused || branch.derived.isWanted)
  }

  #use(awaits: number): void {
    this.#awaits += awaits
    this.#isUnused = false
    this.#wasJustRead = true
    this.onUse?.()
    this.onChange?.()
  }

  /** The combinators' callbacks have no name. A function that user code gives to two promises is no race. */
  #watch(callback: Callback<never, unknown>, outcome: Outcome): void {
    if (typeof callback !== "function" || callback.name !== "") return
    if (this.#outcome === outcome) return markCalled(callback)
    const members = subscribers.get(callback) ?? new Set()
    if (members === "called" || this.#outcome) return
    subscribers.set(callback, members.add(this))
    this.#shared[outcome].push(callback)
  }

  #settling(outcome: Outcome): void {
    this.#outcome = outcome
    for (const callback of this.#shared[outcome]) markCalled(callback)
  }
}
