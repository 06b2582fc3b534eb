import { readFrames } from "../../journal/Origin.ts"

/** A `Promise.race` or a `Promise.any`, as one of its members sees it. */
export class Race {
  readonly #resolve: (value: never) => unknown

  private constructor(resolve: (value: never) => unknown) {
    this.#resolve = resolve
  }

  /**
   * The race that is calling `then` with the callback `resolve`, if one is. Only the stack tells a race from
   * `Promise.all`, since both give their members callbacks that look alike.
   */
  static calling(then: (...args: Array<never>) => unknown, resolve: (value: never) => unknown): Race | undefined {
    const [caller] = readFrames(then, 1)
    const isBuiltIn = caller?.getLineNumber() === null
    return isBuiltIn && ["race", "any"].includes(caller.getFunctionName() ?? "") ? new Race(resolve) : undefined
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
