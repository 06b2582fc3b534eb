import { conflict, type EvaError, unavailable } from "@evabus/core"
import type { Log } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Result from "effect/Result"
import { setTimeout as sleep } from "node:timers/promises"
import type { Partitions } from "./Partitions.ts"
import type { Rpc } from "./Rpc.ts"

/** Longer than it takes for a dead node's partitions to move. Real time, so it also passes under a test's clock. */
const TIMEOUT_MILLIS = 10_000
const ROUND_MILLIS = 20

/** Returns the name of a subscription that is still at work on the request, if there is one. */
type Task<Request> = (request: Request) => Effect.Effect<string | undefined, EvaError>

interface Answer {
  readonly partitions: ReadonlyArray<number>
  readonly busy: string | undefined
}

const moving = unavailable("Partitions are moving between nodes. Try again.")

const stillAtWork = (name: string): EvaError =>
  conflict(`${name} is still at work on an event. Try again once it is done.`)

/**
 * Returns a function that has every node read the whole log, run `task`, and store its progress. This repeats until one
 * round finds no node busy or silent and no partition without an owner, so `task` must be idempotent. Whoever owns a
 * partition afterwards has either run the task, or read that partition from the store since.
 */
export const barrier = <Request>(
  log: Log,
  rpc: Rpc["Service"],
  partitions: Partitions,
  name: string,
  task: Task<Request>,
): ((request: Request) => Effect.Effect<void, EvaError>) => {
  const answer = Effect.fnUntraced(function* (request: Request): Effect.fn.Return<Answer, EvaError> {
    if (log.writer.refusal) return yield* log.writer.refusal
    const owned = [...partitions.owned]
    yield* log.writer.level
    const busy = yield* task(request)
    // The fence in this commit also stops a node that has lost these partitions and does not know it yet.
    yield* log.flush
    return { partitions: owned, busy }
  })
  const call = rpc.offer(name, answer)

  /** Returns the reason to try another round, if there is one. */
  const round = Effect.fnUntraced(function* (request: Request): Effect.fn.Return<EvaError | undefined, EvaError> {
    const answers = [yield* answer(request)]
    for (const result of (yield* rpc.toOthers(call, request)).values()) {
      if (Result.isSuccess(result)) answers.push(result.success)
      else return result.failure.retryable ? result.failure : yield* result.failure
    }
    const busy = answers.find((each) => each.busy)?.busy
    if (busy) return stillAtWork(busy)
    return new Set(answers.flatMap((each) => each.partitions)).size < partitions.count ? moving : undefined
  })

  return Effect.fnUntraced(function* (request) {
    const began = performance.now()
    for (let obstacle = yield* round(request); obstacle; obstacle = yield* round(request)) {
      if (performance.now() - began >= TIMEOUT_MILLIS) yield* obstacle
      yield* Effect.promise(() => sleep(ROUND_MILLIS))
    }
  })
}
