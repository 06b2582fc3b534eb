/** For each callback that a combinator has given to promises: those promises, or "called" once one has called it. */
const subscribers = new WeakMap<object, Set<Tracked<unknown>> | "called">()

type Callback<In, Out> = ((value: In) => Out | PromiseLike<Out>) | null | undefined

/**
 * A promise that knows whether any code still wants its value. A wait takes an event only while it is wanted, so one
 * that has lost a race takes nothing, and goes on if it is awaited again.
 *
 * It rests on two things that the language specifies. `await` and the combinators of `Promise` read a promise's
 * `constructor`, and only the combinators then call its `then`. And they give every member the same callback for
 * whatever decides the whole, so the first call of that callback makes the other members unwanted.
 */
export class Tracked<A> extends Promise<A> {
  /** Called when `isWanted` may have changed. */
  onChange: (() => void) | undefined
  #awaits = 0
  #isUnused = true
  /** Set between a read of `constructor` and the `then` that may follow it. */
  #wasJustRead = false
  #branches: Array<{ readonly callbacks: ReadonlyArray<object>; readonly derived: Tracked<unknown> }> = []

  static {
    void Object.defineProperty(this.prototype, "constructor", {
      get(this: Tracked<unknown>) {
        if (#awaits in this) this.#use(1)
        // Anything else would make `await` and the combinators wrap the promise in a new one.
        return Promise
      },
    })
  }

  constructor(start: (resolve: (value: A) => void, reject: (reason: unknown) => void) => void) {
    super(start)
    // User code may await it late or never.
    void super.then(undefined, () => {})
    this.#awaits = 0
    this.#isUnused = true
    this.#wasJustRead = false
  }

  get isWanted(): boolean {
    this.#branches = this.#branches.filter(({ callbacks }) =>
      callbacks.every((each) => subscribers.get(each) !== "called"),
    )
    return this.#awaits > 0 || this.#branches.some(({ derived }) => derived.#isUnused || derived.isWanted)
  }

  // oxlint-disable-next-line unicorn/no-thenable -- it is a promise
  override then<B = A, C = never>(onFulfilled?: Callback<A, B>, onRejected?: Callback<unknown, C>): Promise<B | C> {
    const awaits = this.#awaits - Number(this.#wasJustRead)
    const result = super.then(this.#watch(onFulfilled), this.#watch(onRejected))
    const derived = new Tracked<B | C>((resolve, reject) => void result.then(resolve, reject))
    derived.onChange = () => this.onChange?.()
    this.#branches.push({ callbacks: [onFulfilled, onRejected].filter((each) => typeof each === "function"), derived })
    this.#use(awaits - this.#awaits)
    this.#wasJustRead = false
    return derived
  }

  #use(awaits: number): void {
    this.#awaits += awaits
    this.#isUnused = false
    this.#wasJustRead = true
    this.onChange?.()
  }

  /** The combinators' callbacks have no name. A function that user code gives to two promises is no race. */
  #watch<In, Out>(callback: Callback<In, Out>): Callback<In, Out> {
    if (typeof callback !== "function" || callback.name !== "") return callback
    const members = subscribers.get(callback) ?? new Set()
    if (members === "called") return callback
    subscribers.set(callback, members.add(this))
    return (value) => {
      subscribers.set(callback, "called")
      for (const member of members) member.onChange?.()
      members.clear()
      return callback(value)
    }
  }
}
