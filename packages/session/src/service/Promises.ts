import { type EvaError, isAnonymous, type Principal, type SessionCalls, type SessionGrant } from "@evabus/core"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import { wholeFile } from "../Files.ts"
import { withAdmission } from "./Access.ts"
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
 * Sessions as `principal` has them, for those who write Promises. An anonymous caller owns the sessions that were made
 * through these same calls, and those whose token they give.
 */
export const callsAs = (sessions: Sessions["Service"], principal: Principal, run: Run): SessionCalls => {
  const owner = withAdmission(principal, { needsNoToken: true })
  const made = new Set<string>()
  const at = (id: string): Principal => (made.has(id) ? owner : principal)
  const remember = (grant: SessionGrant): SessionGrant => {
    if (isAnonymous(principal)) made.add(grant.sessionId)
    return grant
  }
  return {
    create: (request) => run(Effect.map(sessions.create(principal, request), remember)),
    send: (id, request) => run(sessions.send(at(id), id, request)),
    answer: (id, request) => run(sessions.answer(at(id), id, request)),
    compact: (id, request) => run(sessions.compact(at(id), id, request)),
    cancel: (id, request) => run(sessions.cancel(at(id), id, request)),
    end: (id, request) => run(sessions.end(at(id), id, request)),
    delete: (id, request) => run(sessions.delete(at(id), id, request)),
    fork: (id, request) => run(Effect.map(sessions.fork(at(id), id, request), remember)),
    get: (id, request) => run(sessions.get(at(id), id, request)),
    file: (id, fileId, request) => run(Effect.flatMap(sessions.file(at(id), id, fileId, request), wholeFile)),
    request: (id, query) => run(sessions.request(principal, id, query)),
    list: (query) => run(sessions.list(principal, query)),
    waiting: (query) => run(sessions.waiting(principal, query)),
    stream: (id, { signal, ...query }) =>
      iterate(
        Effect.map(sessions.stream(at(id), id, query), ({ stream }) => stream),
        signal,
      ),
  }
}
