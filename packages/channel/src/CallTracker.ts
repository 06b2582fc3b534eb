import type { Logger } from "@evabus/agent-runtime"
import { EvaError } from "@evabus/core"

/** Follows the calls that a route or a `receive` starts, so that it does not end before they are stored. */
export interface CallTracker {
  /** Gives a promise of the same result, which notes whether anyone awaits it. */
  readonly track: <A>(work: Promise<A>) => Promise<A>
  /** Runs the user's code, then waits for every tracked call. It rejects if a call failed that nobody awaited. */
  readonly commit: <A>(code: () => A | Promise<A>) => Promise<A>
  /** Whether any call was tracked. */
  readonly wasUsed: () => boolean
}

export const trackCalls = (log: Logger): CallTracker => {
  const unsettled = new Set<Promise<unknown>>()
  const failures: Array<{ readonly error: unknown; readonly wasAwaited: () => boolean }> = []
  let [wasUsed, isOver] = [false, false]

  const noteFailure = (error: unknown, wasAwaited: () => boolean): void => {
    if (!isOver) return void failures.push({ error, wasAwaited })
    if (wasAwaited()) return
    const { message } = EvaError.from(error)
    log.error(`A call failed after the code that made it had returned: ${message}`)
  }

  // A failure that the route never looked at must still fail the request, or the caller would take it as stored.
  const track = <A>(work: Promise<A>): Promise<A> => {
    wasUsed = true
    let wasAwaited = false
    const watched = work
      .catch((error: unknown) => noteFailure(error, () => wasAwaited))
      .finally(() => unsettled.delete(watched))
    unsettled.add(watched)
    const awaited = (): Promise<A> => ((wasAwaited = true), work)
    return {
      // oxlint-disable-next-line unicorn/no-thenable -- it notes whether anyone awaits it
      then: (...handlers) => awaited().then(...handlers),
      catch: (handler) => awaited().catch(handler),
      finally: (handler) => awaited().finally(handler),
      [Symbol.toStringTag]: "Promise",
    }
  }

  const commit: CallTracker["commit"] = async (code) => {
    let result: Awaited<ReturnType<typeof code>>
    try {
      result = await code()
    } finally {
      while (unsettled.size > 0) await Promise.all(unsettled)
      isOver = true
    }
    const ignored = failures.find(({ wasAwaited }) => !wasAwaited())
    if (ignored) throw ignored.error
    return result
  }
  return { track, commit, wasUsed: () => wasUsed }
}
