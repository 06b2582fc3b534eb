import { unavailable } from "@evabus/core"
import { AsyncLocalStorage } from "node:async_hooks"
import type { Guard } from "./Isolation.ts"

/** A step, a tool, or the code around them, while it runs. */
interface Part {
  readonly name: string
  /** What it threw when it was recorded, if that came from outside. */
  readonly failure: (() => unknown) | undefined
  /** Set once it has tried to reach outside. */
  reached?: string
}

/** Decides what code gets when it reaches outside: the recorded error, or the end of the recording. */
export class Boundary implements Guard {
  /** Where the code came to something of which nothing is on record. */
  stoppedAt: string | undefined
  /** The names of the parts that reached outside, with the likeliest cause of a failure first. */
  readonly suspects: Array<string> = []
  /** The code that is in no step or tool. */
  readonly handler: Part
  readonly #failsOutside: ReadonlySet<string>
  readonly #hang: () => Promise<never>
  readonly #current = new AsyncLocalStorage<Part>()
  readonly #running = new Set<Part>()
  readonly #writers: Array<string> = []

  /** `hang` gives the promise that a stopped part waits for. */
  constructor(actor: string, error: () => unknown, failsOutside: ReadonlyArray<string>, hang: () => Promise<never>) {
    this.#failsOutside = new Set(failsOutside)
    this.#hang = hang
    this.handler = this.#part(actor, error)
  }

  /** The parts whose recorded errors may have come from outside. */
  get candidates(): Array<string> {
    return [...this.suspects, ...this.#writers.toReversed()].filter((name) => !this.#failsOutside.has(name))
  }

  stop(where: string): Promise<never> {
    this.stoppedAt ??= where
    return this.#hang()
  }

  /** Runs the code of a step or a tool that has no result on record. `failure` gives what it threw, if it did. */
  async run<A>(what: string, name: string, failure: Part["failure"], code: () => A): Promise<Awaited<A>> {
    const part = this.#part(name, failure)
    const stop = (): Promise<never> => this.stop(`${what}, which needs ${part.reached}`)
    this.#running.add(part)
    try {
      const result = await this.#current.run(part, code)
      return part.reached && !part.failure ? stop() : result
    } catch (thrown) {
      if (!part.reached) throw thrown
      // A library wraps the error that it was given, and the record has the error as the code threw it.
      if (part.failure) throw part.failure()
      return stop()
    } finally {
      this.#running.delete(part)
    }
  }

  refuse(what: string): unknown {
    const part = this.#caller
    part.reached = what
    this.suspects.push(part.name)
    return part.failure?.() ?? unavailable(`A reproduction cannot reach ${what}.`)
  }

  discard(what: string): void {
    if (this.#caller.failure) throw this.refuse(what)
    this.#writers.push(this.#caller.name)
  }

  /** The fibers of an Effect do not always keep their async context. */
  get #caller(): Part {
    return this.#current.getStore() ?? [...this.#running].at(-1) ?? this.handler
  }

  #part(name: string, failure: Part["failure"]): Part {
    return { name, failure: this.#failsOutside.has(name) ? failure : undefined }
  }
}
