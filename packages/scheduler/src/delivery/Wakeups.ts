import { type EvaError, SetMap } from "@evabus/core"
import { type Entry, type Log, type Participant, retryStorage } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { Wake } from "./Retry.ts"

/** Further back than this, it costs less to wake the run and let it look than to search the log for it. */
const MAX_SEARCHED_EVENTS = 1024

interface Sleeper {
  readonly topic: string
  wake(): void
}

/** Wakes suspended runs when the event that they wait for is stored. */
export class Wakeups implements Participant {
  readonly #byKey = new SetMap<string, Sleeper>()
  readonly #log: Log
  readonly #fork: (work: Effect.Effect<void, EvaError>) => unknown

  constructor(log: Log, fork: (work: Effect.Effect<void, EvaError>) => unknown) {
    this.#log = log
    this.#fork = fork
  }

  /** Rpc `wake` once such an event may be in the log, never inside this call. Gives the function that stops that. */
  watch({ topic, key, after }: NonNullable<Wake["event"]>, wake: () => void): () => void {
    const sleeper = { topic, wake }
    const { head } = this.#log.writer
    const where = (entry: Entry): boolean => entry.topic === topic && entry.key === key
    const mayHaveCome =
      head - after > MAX_SEARCHED_EVENTS
        ? Effect.succeed(true)
        : Effect.map(retryStorage(this.#log.reader.page(after, { where })), ({ entries }) => entries.length > 0)
    this.#fork(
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
