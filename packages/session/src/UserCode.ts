import { makeLogger } from "@evabus/agent-runtime"
import { invalid, storedError } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import type { Live } from "./Live.ts"

// What a session does about the ways in which a user's function can go wrong.

/** The same promise, which may now be left unawaited without its rejection stopping the process. */
export const handled = <A>(promise: Promise<A>): Promise<A> => {
  promise.catch(() => {})
  return promise
}

/** What a function that must be synchronous has returned. `what` names the function. */
export const expectSync = <A>(what: string, returned: A): A => {
  if (!Predicate.isPromiseLike(returned)) return returned
  void handled(Promise.resolve(returned))
  throw invalid(`${what} returned a promise, but must not be async.`)
}

/** Logs an error with its stack for the operator, and gives its redacted message, which anyone may be shown. */
export const logFailure = ({ kernel, agent, id }: Live, what: string, thrown: unknown): string => {
  const { message, cause } = storedError(thrown, kernel.host.redact)
  makeLogger(kernel.host, { agent, session: id }).warn(`${what}: ${message}`, cause === undefined ? {} : { stack: cause })
  return message
}
