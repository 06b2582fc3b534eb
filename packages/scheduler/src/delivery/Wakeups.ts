import { SetMap } from "@evabus/core"
import { type Entry, type Log, type Participant, retryStorage } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { Executor } from "../time/Executor.ts"
import type { Blocker, Wake } from "./Retry.ts"

/** Further back than this, it costs less to wake the run and let it look than to search the log for it. */
const MAX_SEARCHED_EVENTS = 1024

/** Ends the waits of blocked mailboxes: when their time comes, or when the event that they wait for is stored. */
export interface Wakeups extends Participant {
  /** Calls `wake` when `blocker` may be over, and never synchronously. Returns the function that cancels this. */
  watch(blocker: Blocker, wake: () => void): () => void
}

export const makeWakeups = (log: Log, { at, now, fork }: Executor["Service"]): Wakeups => {
  const byKey = new SetMap<string, { readonly topic: string; wake(): void }>()

  const watchLog = ({ topic, key, after }: NonNullable<Wake["event"]>, wake: () => void): (() => void) => {
    const sleeper = { topic, wake }
    const where = (entry: Entry): boolean => entry.topic === topic && entry.key === key
    const mayHaveCome =
      log.writer.head - after > MAX_SEARCHED_EVENTS
        ? Effect.succeed(true)
        : Effect.map(retryStorage(log.reader.page(after, { where })), ({ entries }) => entries.length > 0)
    fork(Effect.map(mayHaveCome, (has) => queueMicrotask(() => has && byKey.get(key)?.has(sleeper) && wake())))
    return byKey.add(key, sleeper)
  }

  return {
    watch(blocker, wake) {
      if (blocker._tag === "Held") return () => {}
      if (blocker._tag === "Backoff") return at(Math.min(blocker.until, now() + blocker.millis), wake)
      const { until, event } = blocker
      const cancels = [until === undefined ? undefined : at(until, wake), event && watchLog(event, wake)]
      return () => cancels.forEach((cancel) => cancel?.())
    },
    afterCommit(entries) {
      if (byKey.size === 0) return
      for (const { key = "", topic } of entries) byKey.get(key)?.forEach((each) => each.topic === topic && each.wake())
    },
  }
}
