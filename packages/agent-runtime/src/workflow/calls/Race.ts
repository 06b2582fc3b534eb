const CALLED_BY_RACE = /^.*\n\s*at (?:Promise\.|Function\.)?(?:race|any) \(<anonymous>\)/u

/** What may be a `Promise.race` or a `Promise.any`, as one of its members sees it. */
export class Race {
  readonly #resolve: (value: never) => unknown
  /** It is formatted only when read, which is the costly part. */
  readonly #trace: { stack?: string } = {}

  /** Call it from within `then`, with the callback for a value. */
  constructor(resolve: (value: never) => unknown, then: (...args: Array<never>) => unknown) {
    this.#resolve = resolve
    Error.captureStackTrace(this.#trace, then)
  }

  /** Only the stack tells a race from `Promise.all`, since both give their members callbacks that look alike. */
  get isRace(): boolean {
    return CALLED_BY_RACE.test(String(this.#trace.stack))
  }

  /**
   * Has the race end as `then` says, and gives false if it was decided already. The language specifies that a promise's
   * resolve function reads its argument's `then` at once, and only if no earlier call has decided that promise.
   */
  win(then: (resolve: (value: unknown) => void, reject: (reason: unknown) => void) => void): boolean {
    let wasOpen = false
    const thenable = {
      // oxlint-disable-next-line unicorn/no-thenable -- reading it is the answer
      get then() {
        wasOpen = true
        return then
      },
    }
    // A resolve function takes a thenable in place of any value.
    this.#resolve(thenable as never)
    return wasOpen
  }
}
