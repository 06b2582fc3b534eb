import type { EvaError } from "@evabus/core"
import type { Entry, Log } from "@evabus/eventbus"
import * as Effect from "effect/Effect"

/** The events at `seqs` that are not erased, by `seq` and in that order. Unlike `reader.at`, it reads past one page. */
export const entriesAt = Effect.fnUntraced(function* (
  { reader }: Log,
  seqs: Iterable<number>,
): Effect.fn.Return<Map<number, Entry>, EvaError> {
  const found = new Map<number, Entry>()
  for (let left = [...new Set(seqs)].sort((a, b) => a - b); left.length > 0;) {
    const entries = yield* reader.at(left)
    for (const entry of entries) found.set(entry.seq, entry)
    left = left.filter((seq) => seq > (entries.at(-1)?.seq ?? Infinity))
  }
  return found
})
