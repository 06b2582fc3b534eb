import { decodeJson, type EvaError, type EventId, type InvokeResponse, SetMap } from "@evabus/core"
import { type Entry, type Log, type Participant, retryStorage } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { RESPONSE } from "./Request.ts"

/** Gets a response while its commit is being announced, so it must not call user code. An error means that the log has stopped. */
export type Listener = (response: InvokeResponse | EvaError, entry?: Entry) => void

/** Finds responses in the log by their events' IDs, and tells listeners of new ones. */
export class Responses implements Participant {
  /** No request past this `seq` has a time-out, a cancellation or a failure as its response. */
  lastFailure: number
  readonly #log: Log
  readonly #listeners = new SetMap<EventId, Listener>()
  #stopReason: EvaError | undefined

  constructor(log: Log) {
    this.#log = log
    this.lastFailure = log.writer.head
  }

  afterCommit(entries: ReadonlyArray<Entry>): void {
    for (const entry of entries) {
      const { note, id, json, seq } = entry
      if (note !== RESPONSE) continue
      if (!json.startsWith('{"status":"completed"')) this.lastFailure = seq
      this.#listeners.get(id)?.forEach((listener) => listener(decodeJson<InvokeResponse>(json), entry))
    }
  }

  find(id: EventId): Effect.Effect<InvokeResponse | undefined, EvaError> {
    return Effect.map(
      retryStorage(this.#log.reader.find(id)),
      (entry) => entry && decodeJson<InvokeResponse>(entry.json),
    )
  }

  /** Gives the function that stops listening. */
  listen(id: EventId, listener: Listener): () => void {
    const reason = this.#stopReason
    if (reason) queueMicrotask(() => listener(reason))
    return this.#listeners.add(id, listener)
  }

  stop(reason: EvaError): void {
    this.#stopReason = reason
    for (const listeners of this.#listeners.values()) for (const listener of listeners) listener(reason)
  }
}
