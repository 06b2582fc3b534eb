import type { EvaError, PublishInput, Receipt } from "@evabus/core"
import * as Effect from "effect/Effect"
import type { ScopedBus } from "../access/ScopedBus.ts"

type Outcome = ReadonlyArray<Receipt> | EvaError

/** Stores or refuses each list by itself. All are handed over in one tick, so they keep their order and share a commit. */
export const publishEach = (
  bus: ScopedBus,
  lists: ReadonlyArray<ReadonlyArray<PublishInput>>,
): Effect.Effect<Array<Outcome>> =>
  Effect.callback((resume) => {
    const outcomes: Array<Outcome> = []
    let waiting = lists.length
    if (waiting === 0) resume(Effect.succeed(outcomes))
    lists.forEach((events, index) => {
      bus.publishUnsafe(events, (outcome) => {
        outcomes[index] = outcome
        if (--waiting === 0) resume(Effect.succeed(outcomes))
      })
    })
  })
