import { decodeJson, EvaError, quote, type Receipt } from "@evabus/core"
import * as Effect from "effect/Effect"
import { isDeepStrictEqual } from "node:util"
import { causedBy, type Draft, type Entry, idPrefix, toEntry } from "../Entry.ts"
import type { KeyValueStore, KeyValueWrite } from "../kv/KeyValue.ts"
import type { Database, Value } from "../store/Database.ts"
import { CHOSEN_IDS, fromRow, pushRow, selectEvents } from "../store/EventRows.ts"

export type Outcome = ReadonlyArray<Receipt> | EvaError

/** Events that are stored together or not at all. */
export interface Submission {
  readonly events: ReadonlyArray<Draft>
  /** A sender's events may be refused. The runtime's own are kept until they are stored. */
  readonly fromSender: boolean
  readonly done: ((outcome: Outcome) => void) | undefined
}

/** The scope of the IDs that the runtime chooses. A sender's scope is its source. */
export const RUNTIME = "eva"

export const scopedId = (scope: string, id: string): string => `${id} ${scope}`

/** What one commit adds to the log, and what each submission is told once it has. */
export interface Batch {
  readonly entries: Array<Entry>
  readonly rows: Array<Value>
  readonly chosenIds: Array<[id: string, seq: string]>
  /** Whether those are all new and sort side by side, as IDs do that begin with the time. */
  readonly idsAreVacant: boolean
  readonly outcomes: Array<Outcome>
}

const sameContent = (a: Draft, b: Draft): boolean =>
  a.topic === b.topic &&
  a.key === b.key &&
  a.causationId === b.causationId &&
  isDeepStrictEqual(a.target, b.target) &&
  (a.json === b.json || isDeepStrictEqual(decodeJson(a.json), decodeJson(b.json)))

const reused = (id: string): EvaError =>
  new EvaError({ kind: "conflict", message: `The ID ${quote(id)} was already used for an event with other content.` })

/** Gives each new event its place after `head`, and answers each repeated ID with the event that has it. */
export const planBatch = Effect.fnUntraced(function* (
  store: { readonly database: Database["Service"]; readonly keyValue: KeyValueStore },
  submissions: ReadonlyArray<Submission>,
  head: number,
  time: number,
): Effect.fn.Return<Batch, EvaError> {
  const ids: Array<string> = []
  let [lowest, highest] = ["~", ""]
  for (const { events, fromSender } of submissions) {
    for (const { id, source } of events) {
      if (!id) continue
      ids.push(scopedId(fromSender ? source : RUNTIME, id))
      if (id < lowest) lowest = id
      if (id > highest) highest = id
    }
  }

  // "!" sorts just after the space that comes before a scope.
  const idsAreVacant = ids.length === 0 || (yield* store.keyValue.isVacant(CHOSEN_IDS, ids, lowest, `${highest}!`))
  const holders = new Map<string, Entry>()
  if (!idsAreVacant) {
    const seqs = yield* store.keyValue.read(CHOSEN_IDS, ids, "latest")
    const rows = yield* selectEvents(store.database, seqs.filter((seq) => seq !== null).map(Number))
    const stored = new Map(rows.map((row) => [String(row[0]), fromRow(row)]))
    seqs.forEach((seq, index) => seq !== null && holders.set(ids[index]!, stored.get(seq)!))
  }

  const batch: Batch = { entries: [], rows: [], chosenIds: [], idsAreVacant, outcomes: [] }
  const prefix = idPrefix(time)
  let nextId = 0
  for (const { events, fromSender } of submissions) {
    const before = { entries: batch.entries.length, rows: batch.rows.length, ids: batch.chosenIds.length }
    let conflict: EvaError | undefined
    const placed: Array<Entry> = []
    const receipts = events.map((given): Receipt => {
      const draft = given.causeIndex === undefined ? given : causedBy(given, placed[given.causeIndex]!)
      const id = draft.id && ids[nextId++]!
      const holder = id && holders.get(id)
      if (holder) {
        if (fromSender && !sameContent(holder, draft)) conflict ??= reused(holder.id)
        placed.push(holder)
        return { id: holder.id, seq: holder.seq, duplicate: true }
      }
      const entry = toEntry(draft, head + batch.entries.length + 1, time, prefix)
      batch.entries.push(entry)
      placed.push(entry)
      pushRow(batch.rows, draft, entry.seq, time)
      if (id) {
        holders.set(id, entry)
        batch.chosenIds.push([id, String(entry.seq)])
      }
      return { id: entry.id, seq: entry.seq, duplicate: false }
    })
    if (conflict) {
      batch.entries.length = before.entries
      batch.rows.length = before.rows
      for (const [id] of batch.chosenIds.splice(before.ids)) holders.delete(id)
    }
    batch.outcomes.push(conflict ?? receipts)
  }
  return batch
})

/** The write that frees an ID that the runtime chose, so that another event can have it. */
export const releaseId = (id: string): KeyValueWrite => ({
  namespace: CHOSEN_IDS,
  id: scopedId(RUNTIME, id),
  value: null,
})
