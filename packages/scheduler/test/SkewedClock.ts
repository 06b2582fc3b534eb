import type { EvaError } from "@evabus/core"
import type { Database } from "@evabus/eventbus"
import type { Subscriber } from "@evabus/scheduler"
import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { type Node, startNode } from "./Harness.ts"

export const HOUR = 3_600_000

/** A node whose wall clock is an hour ahead until `setBack` is called. */
export const startAhead = Effect.fnUntraced(function* (
  subscribers: ReadonlyArray<Subscriber>,
): Effect.fn.Return<{ node: Node; setBack: () => void }, EvaError, Scope.Scope | Database> {
  const clock = yield* Clock.Clock
  let skew = HOUR
  const skewed: Clock.Clock = Object.setPrototypeOf(
    { currentTimeMillisUnsafe: () => clock.currentTimeMillisUnsafe() + skew },
    clock,
  )
  const start = startNode(() => Effect.succeed(subscribers))
  return { node: yield* Effect.provideService(start, Clock.Clock, skewed), setBack: () => void (skew = 0) }
})
