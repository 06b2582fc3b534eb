import { type EvaError, isOperator, type Principal, type SessionCalls } from "@evabus/core"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import { vouchFor } from "./Requests.ts"
import type { Sessions } from "./Sessions.ts"

/** Runs an Effect of the runtime as a Promise. */
export type Run = <A>(work: Effect.Effect<A, EvaError>) => Promise<A>

export const aborted = (signal: AbortSignal | undefined): Effect.Effect<void> =>
  signal
    ? Effect.callback((resume) => {
        const listener = (): void => resume(Effect.void)
        if (signal.aborted) listener()
        signal.addEventListener("abort", listener)
        return Effect.sync(() => signal.removeEventListener("abort", listener))
      })
    : Effect.never

/** A stream for `for await`, which ends when `signal` aborts. */
export const iterate = <A>(
  stream: Effect.Effect<Stream.Stream<A, EvaError>, EvaError>,
  signal?: AbortSignal,
): AsyncIterable<A> =>
  Stream.toAsyncIterable(signal ? Stream.interruptWhen(Stream.unwrap(stream), aborted(signal)) : Stream.unwrap(stream))

/**
 * Sessions as `principal` has them, for those who write Promises. An owner needs no continuation token here, as the
 * protocols that are served through it have no place for one.
 */
export const callsAs = (sessions: Sessions["Service"], principal: Principal, run: Run): SessionCalls => {
  const asOwner = <A>(id: string, work: (owner: Principal) => Effect.Effect<A, EvaError>): Promise<A> =>
    run(
      isOperator(principal)
        ? work(principal)
        : Effect.andThen(sessions.get(principal, id), () => work(vouchFor(principal))),
    )
  return {
    create: (request) => run(sessions.create(principal, request)),
    send: (id, request) => asOwner(id, (owner) => sessions.send(owner, id, request)),
    answer: (id, request) => asOwner(id, (owner) => sessions.answer(owner, id, request)),
    cancel: (id, request) => asOwner(id, (owner) => sessions.cancel(owner, id, request)),
    end: (id, request) => asOwner(id, (owner) => sessions.end(owner, id, request)),
    fork: (id, request) => asOwner(id, (owner) => sessions.fork(owner, id, request)),
    get: (id) => run(sessions.get(principal, id)),
    list: (query) => run(sessions.list(principal, query)),
    waiting: (query) => run(sessions.waiting(principal, query)),
    stream: (id, { signal, ...query }) =>
      iterate(
        Effect.map(sessions.stream(principal, id, query), ({ stream }) => stream),
        signal,
      ),
  }
}
