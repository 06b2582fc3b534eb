import { SetMap } from "@evabus/core"
import { type Entry, type Log, type Participant, retryStorage } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { Executor } from "../time/Executor.ts"
import type { Blocker, Wake } from "./Retry.ts"

/** Further back than this, it costs less to wake the run and let it look than to search the log for it. */
const MAX_SEARCHED_EVENTS = 1024

interface Sleeper {
  readonly topic: string
  wake(): void
}

/** Ends the waits of blocked mailboxes: when their time comes, or when the event that they wait for is stored. */
export class Wakeups implements Participant {
  readonly #byKey = new SetMap<string, Sleeper>()
  readonly #log: Log
  readonly #executor: Executor["Service"]

  constructor(log: Log, executor: Executor["Service"]) {
    this.#log = log
    this.#executor = executor
  }

  /** Calls `wake` when `blocker` may be over, and never synchronously. Returns the function that cancels this. */
  watch(blocker: Blocker, wake: () => void): () => void {
    const { at, now } = this.#executor
    if (blocker._tag === "Held") return () => {}
    if (blocker._tag === "Backoff") return at(Math.min(blocker.until, now() + blocker.millis), wake)
    const cancelAlarm = blocker.until === undefined ? undefined : at(blocker.until, wake)
    const cancelWatch = blocker.event && this.#watchLog(blocker.event, wake)
    return () => {
      cancelAlarm?.()
      cancelWatch?.()
    }
  }

  #watchLog({ topic, key, after }: NonNullable<Wake["event"]>, wake: () => void): () => void {
    const sleeper = { topic, wake }
    const { head } = this.#log.writer
    const where = (entry: Entry): boolean => entry.topic === topic && entry.key === key
    const mayHaveCome =
      head - after > MAX_SEARCHED_EVENTS
        ? Effect.succeed(true)
        : Effect.map(retryStorage(this.#log.reader.page(after, { where })), ({ entries }) => entries.length > 0)
    this.#executor.fork(
      Effect.map(mayHaveCome, (has) => queueMicrotask(() => has && this.#byKey.get(key)?.has(sleeper) && wake())),
    )
    return this.#byKey.add(key, sleeper)
  }

  afterCommit(entries: ReadonlyArray<Entry>): void {
    if (this.#byKey.size === 0) return
    for (const { key = "", topic } of entries)
      this.#byKey.get(key)?.forEach((sleeper) => sleeper.topic === topic && sleeper.wake())
  }
}
