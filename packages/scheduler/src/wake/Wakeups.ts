import { EventId, parsePattern, type WaitReason } from "@evabus/core"
import { type Entry, type Log, retryStorage } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { Blocker, ExpectedEvent, Wake } from "../delivery/Retry.ts"
import type { Executor } from "../time/Executor.ts"
import type { Watchers } from "./Watchers.ts"

/** Further back than this, it costs less to wake the run and let it look than to search the log for it. */
const MAX_SEARCHED_EVENTS = 1024

type AwaitedEvent = NonNullable<Wake["event"]>

/** Ends the waits of blocked mailboxes: when their time comes, or when the event that they wait for is stored. */
export interface Wakeups {
  /** Calls `wake` when `blocker` may be over, and never synchronously. Returns the function that cancels this. */
  watch(blocker: Blocker, wake: () => void): () => void
}

export const makeWakeups = (log: Log, { at, after, now, fork }: Executor["Service"], watchers: Watchers): Wakeups => {
  /** An event that has been erased since `after` may have been the awaited one, so a gap in the log counts too. */
  const mayHaveCome = Effect.fnUntraced(function* ({ topic, key, after: seq }: AwaitedEvent) {
    if (log.writer.head - seq > MAX_SEARCHED_EVENTS) return true
    let others = 0
    const where = (entry: Entry): boolean => {
      if (entry.topic !== topic || entry.key !== key) others++
      // Only the count is needed, so no payload is loaded.
      return false
    }
    const { through } = yield* log.reader.page(seq, { where }, MAX_SEARCHED_EVENTS)
    return others < through - seq
  }, retryStorage)

  const watchLog = (event: AwaitedEvent, wake: () => void): (() => void) => {
    let isOver = false
    fork(Effect.map(mayHaveCome(event), (has) => queueMicrotask(() => has && !isOver && wake())))
    const stop = watchers.watch({ pattern: parsePattern(event.topic), key: event.key }, wake)
    return () => ((isOver = true), stop())
  }

  const watchFor = ({ id, pattern, where }: ExpectedEvent, wake: () => void): (() => void) => {
    let isOver = false
    const find = retryStorage(log.reader.find(EventId.parse(id)))
    fork(Effect.map(find, (found) => queueMicrotask(() => found && !isOver && wake())))
    const stop = watchers.watch({ pattern: parsePattern(pattern), where }, (entry) => entry.id === id && wake())
    return () => ((isOver = true), stop())
  }

  /** A provider's pause or rate lasts for a duration. Other runs wait for a time of day. */
  const watchTime = (until: number, reason: WaitReason | undefined, wake: () => void): (() => void) =>
    reason === "provider" ? after(until - now(), wake) : at(until, wake)

  return {
    watch(blocker, wake) {
      if (blocker._tag === "Held") return () => {}
      const cancels =
        blocker._tag === "Backoff"
          ? [
              after(Math.min(blocker.until - now(), blocker.millis), wake),
              blocker.endedBy && watchFor(blocker.endedBy, wake),
            ]
          : [
              blocker.until === undefined ? undefined : watchTime(blocker.until, blocker.reason, wake),
              blocker.event && watchLog(blocker.event, wake),
            ]
      return () => cancels.forEach((cancel) => cancel?.())
    },
  }
}
