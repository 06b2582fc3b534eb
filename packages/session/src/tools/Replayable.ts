import { afterMicrotasks } from "@evabus/agent-runtime"
import { AsyncLocalStorage, createHook } from "node:async_hooks"

const running = new AsyncLocalStorage<Replayable | undefined>()

/** The kinds of asynchronous resource that only put work off, and reach nothing outside the process. */
const INERT = new Set(["PROMISE", "Microtask", "TickObject", "effect/Fiber"])

/** It slows every promise, so it is enabled only from an entry into a tool's code until that code next waits. */
const hook = createHook({ init: (_id, type) => (INERT.has(type) ? undefined : running.getStore()?.refute()) })
let watching = 0

/** Runs the runtime's own code for a tool, so that its I/O is not taken for the tool's. */
export const unwatched = <A>(code: () => A): A => running.run(undefined, code)

/**
 * Whether a run of a tool has only computed and invoked, so that running it again repeats nothing. Using a service or the
 * sandbox refutes that, as does starting any I/O or timer, or awaiting anything but an invocation.
 */
export class Replayable {
  holds: boolean
  readonly #isInvoking: () => boolean
  readonly #onRefuted: () => void
  #entries = 0

  constructor(holds: boolean, isInvoking: () => boolean, onRefuted: () => void) {
    this.#onRefuted = onRefuted
    this.holds = holds
    this.#isInvoking = isInvoking
  }

  refute(): void {
    if (!this.holds) return
    this.holds = false
    this.#onRefuted()
  }

  /** Runs `code`, which starts the tool or gives it an answer, and watches until the tool waits again. */
  enter<A>(code: () => A): A {
    if (!this.holds) return code()
    this.#entries++
    if (watching++ === 0) hook.enable()
    void afterMicrotasks().then(() => {
      if (--watching === 0) hook.disable()
      if (--this.#entries === 0 && !this.#isInvoking()) this.refute()
    })
    return running.run(this, code)
  }

  /** Call it when the tool invokes. If its code was not entered by `enter`, something outside has woken it. */
  expectEntered(): void {
    if (this.#entries === 0) this.refute()
  }

  /** `services`, such that reading any of them counts as using it. */
  guard<Services extends object>(services: Services): Services {
    if (!this.holds) return services
    return new Proxy(services, {
      get: (target, name) => {
        this.refute()
        const member: unknown = Reflect.get(target, name)
        // A class's methods need the instance itself to reach its private fields.
        return typeof member === "function" && !Object.hasOwn(target, name) ? member.bind(target) : member
      },
    })
  }
}
