import type { Executor } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import type { Awaitable, Logger } from "../define/Actor.ts"
import { awaitUserCode } from "../journal/Origin.ts"

/** What user code answered, whether at once, with a Promise or with an Effect. */
export const settled = <A>(
  { run }: Pick<Executor["Service"], "run">,
  answer: Awaitable<A, unknown>,
  signal: () => AbortSignal,
): Promise<A> =>
  // The types of `layerBus` and `createRuntime` have checked that `run` has the services that the Effect needs.
  Effect.isEffect(answer) ? run(answer as Effect.Effect<A, unknown>, { signal: signal() }) : awaitUserCode(answer as A)

export const makeLogger = (
  { fork }: Pick<Executor["Service"], "fork">,
  annotations: Record<string, unknown>,
): Logger => {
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
