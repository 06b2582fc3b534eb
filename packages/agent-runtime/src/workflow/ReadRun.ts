import type { EvaError } from "@evabus/core"
import { type Entry, releaseId, retryStorage, writing } from "@evabus/eventbus"
import type { Delivery } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { findOrDrop } from "../invoke/Answering.ts"
import { isDropped, type StoredRequest } from "../invoke/Request.ts"
import { endId } from "./RunEvents.ts"
import { RunJournal } from "./RunJournal.ts"
import type { RunningWorkflow } from "./Views.ts"

interface Stored {
  readonly journal: RunJournal
  /** The event that cancelled the run, or what stands for it. */
  readonly cancel: Pick<Entry, "json" | "time"> | undefined
}

/** Reads what an attempt must know before the run's code is called. `cancelIds` are the IDs that its cancellation may have. */
export const readRun = Effect.fnUntraced(function* (
  { definition: { name }, log, journals, invocations }: RunningWorkflow,
  delivery: Delivery,
  cancelIds: ReadonlyArray<Entry["id"]>,
  request: StoredRequest | undefined,
): Effect.fn.Return<Stored, EvaError> {
  const { seq } = delivery.entry
  const find = (id: Entry["id"]): Effect.Effect<Entry | undefined, EvaError> => retryStorage(log.reader.find(id))
  const inMemory = journals.inMemory({ actor: name, seq })
  const stored = delivery.mayHaveRun ? yield* journals.readAll(name, seq) : []
  const journal = new RunJournal(name, seq, new Map([...stored, ...inMemory]))

  // Only `eva replay` delivers an event whose run has ended. It begins a new run under the same ID.
  if (delivery.mayHaveRun && !journal.hasBegun && (yield* find(endId(name, seq)))) {
    yield* log.commit(writing([endId(name, seq), ...cancelIds].map(releaseId)))
    return { journal, cancel: undefined }
  }
  const cancel = (yield* Effect.forEach(cancelIds, find)).find((each) => each !== undefined)
  if (cancel || !request || seq > invocations.responses.lastFailure || journal.hasBegun) return { journal, cancel }
  const response = yield* findOrDrop(invocations, request, delivery, undefined)
  const isGivenUp = response && "error" in response && isDropped(response)
  return { journal, cancel: isGivenUp ? { json: JSON.stringify(response.error), time: 0 } : undefined }
})
