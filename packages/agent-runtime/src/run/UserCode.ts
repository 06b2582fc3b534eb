import { invalid } from "@evabus/core"
import type { Host } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import type { Awaitable, Logger } from "../Actor.ts"

/** What user code answered, whether at once, with a Promise or with an Effect. */
export const settled = <A>({ run }: Pick<Host, "run">, answer: Awaitable<A>, signal: () => AbortSignal): Promise<A> =>
  // `isEffect` does not narrow a type parameter where it answers no.
  Effect.isEffect(answer) ? run(answer, { signal: signal() }) : Promise.resolve(answer as A)

const ignore = (): void => {}

/** A promise for user code, which may await it late or never. Its rejection alone does not stop the process. */
export const handOut = <A>(promise: Promise<A>): Promise<A> => {
  promise.catch(ignore)
  return promise
}

/** The answer of a user's function that must answer at once. `what` names the function. */
export const immediate = <A>(what: string, answer: A): A => {
  if (!Predicate.isPromiseLike(answer) && !Effect.isEffect(answer)) return answer
  if (Predicate.isPromiseLike(answer)) answer.then(ignore, ignore)
  throw invalid(`${what} must give its answer at once, and gave a Promise or an Effect. Remove async from it.`)
}

export const makeLogger = ({ fork }: Pick<Host, "fork">, annotations: Record<string, unknown>): Logger => {
  const at =
    (write: (message: string) => Effect.Effect<void>) =>
    (message: string, fields?: Record<string, unknown>): void =>
      void fork(Effect.annotateLogs(write(message), { ...annotations, ...fields }))
  return {
    debug: at(Effect.logDebug),
    info: at(Effect.logInfo),
    warn: at(Effect.logWarning),
    error: at(Effect.logError),
  }
}
