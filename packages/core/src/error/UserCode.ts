import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import { invalid } from "./EvaError.ts"

/** For a promise that user code is handed, and may await late or never. Its rejection alone does not stop the process. */
export const handled = <A>(promise: Promise<A>): Promise<A> => {
  promise.catch(() => {})
  return promise
}

/** What a user's function that must be synchronous has returned. `what` names the function. */
export const expectSync = <A>(what: string, returned: A): A => {
  if (!Predicate.isPromiseLike(returned) && !Effect.isEffect(returned)) return returned
  void handled(Promise.resolve(returned))
  throw invalid(`${what} must not be async, and returned a Promise or an Effect.`)
}
