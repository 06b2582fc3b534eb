import { EvaError } from "@evabus/core"
import * as Effect from "effect/Effect"
import * as Result from "effect/Result"
import { setTimeout as sleep } from "node:timers/promises"
import type { Commons } from "../delivery/Subscription.ts"

/** Longer than it takes for a dead node's partitions to move. Real time, so it also passes under a test's clock. */
const PATIENCE_MILLIS = 10_000
const ROUND_MILLIS = 20

/** Gives the name of a subscription that is still at work on what was asked about, if one is. */
type Duty<Request> = (request: Request) => Effect.Effect<string | undefined, EvaError>

interface Answer {
  readonly partitions: ReadonlyArray<number>
  readonly busy: string | undefined
}

const moving = new EvaError({ kind: "unavailable", message: "Partitions are moving between nodes. Try again." })

const stillAtWork = (name: string): EvaError =>
  new EvaError({ kind: "conflict", message: `${name} is still at work on an event. Try again once it is done.` })

/**
 * Gives the way to have every node do a `duty`: once it has read the whole log, and before it stores all that it has.
 * That goes round until one round finds no node busy or silent, and no partition without an owner, so a duty must
 * bear repeating. Whoever owns a partition afterwards has either done it, or read that partition from the store since.
 */
export const barrier = <Request>(
  { host: { log, rpc }, partitions }: Commons,
  name: string,
  duty: Duty<Request>,
  isInForce?: () => boolean,
): ((request: Request) => Effect.Effect<void, EvaError>) => {
  const answer = Effect.fnUntraced(function* (request: Request): Effect.fn.Return<Answer, EvaError> {
    if (log.writer.refusal) return yield* log.writer.refusal
    const owned = [...partitions.owned]
    yield* log.writer.level
    const busy = yield* duty(request)
    // The fence in it also silences a node that only thinks that it owns them.
    yield* log.flush
    return { partitions: owned, busy }
  })
  const call = rpc.offer(name, answer, isInForce)

  /** What this round has found in the way, and may pass. */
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
      if (performance.now() - began >= PATIENCE_MILLIS) yield* obstacle
      yield* Effect.promise(() => sleep(ROUND_MILLIS))
    }
  })
}
