import { decodeJson, EvaError, instanceKey, quote, type Receipt } from "@evabus/core"
import * as Effect from "effect/Effect"
import { isDeepStrictEqual } from "node:util"
import { causedBy, type Draft, type Entry, idPrefix, toEntry } from "../Entry.ts"
import type { KeyValueStore, KeyValueWrite } from "../kv/KeyValue.ts"
import type { Database, Value } from "../store/Database.ts"
import { CHOSEN_IDS, fromRow, pushRow, selectEvents } from "../store/EventRows.ts"

export type Outcome = ReadonlyArray<Receipt> | EvaError

/** Rows that are stored with a sender's events. They are not stored if the events are refused, or all are repeats. */
export interface Attachment {
  /** The memory that it holds while it waits for a commit. */
  readonly bytes: number
  /** Runs inside the commit. */
  readonly write: Effect.Effect<void, EvaError>
}

/** Events that are stored together or not at all. */
export interface Submission {
  readonly events: ReadonlyArray<Draft>
  /** A sender's events may be refused. The runtime's own are kept until they are stored. */
  readonly fromSender: boolean
  readonly done: ((outcome: Outcome) => void) | undefined
  readonly attachment?: Attachment | undefined
}

/** The scope of the IDs that the runtime chooses. They are unique across tenants. */
export const RUNTIME = "eva"

/** The scope of the IDs that a sender chooses: its source, within the tenant. */
export const senderScope = ({ source, tenant }: Pick<Draft, "source" | "tenant">): string => instanceKey(tenant, source)

export const scopedId = (scope: string, id: string): string => `${id} ${scope}`

type ChosenId = [id: string, seq: string]

/** What one commit adds to the log, and what each submission is told once it has. */
export interface Batch {
  readonly entries: Array<Entry>
  readonly rows: Array<Value>
  /** New IDs that sort side by side, as those do that begin with the time. */
  readonly adjacentIds: Array<ChosenId>
  readonly scatteredIds: Array<ChosenId>
  readonly outcomes: Array<Outcome>
  readonly attachments: Array<Attachment>
}

const sameContent = (a: Draft, b: Draft): boolean =>
  a.topic === b.topic &&
  a.key === b.key &&
  a.causationId === b.causationId &&
  isDeepStrictEqual(a.target, b.target) &&
  (a.json === b.json || isDeepStrictEqual(decodeJson(a.json), decodeJson(b.json)))

const reused = ({ id, seq }: Entry): EvaError =>
  new EvaError({
    kind: "conflict",
    message: `The ID ${quote(id)} was already used for an event with other content.`,
    context: { seq },
  })

/** The IDs of one kind in a commit, and the range that they span. */
interface IdRange {
  readonly ids: Array<string>
  lowest: string
  highest: string
  isVacant: boolean
}

/** Requests, responses and senders' IDs each sort in their own part of the index. A kind is a prefix such as "rq_". */
const kindOf = (id: string, fromSender: boolean): string => (!fromSender && id[2] === "_" ? id.slice(0, 3) : "")

/** Gives each new event its place after `head`, and answers each repeated ID with the event that has it. */
export const planBatch = Effect.fnUntraced(function* (
  store: { readonly database: Database["Service"]; readonly keyValue: KeyValueStore },
  submissions: ReadonlyArray<Submission>,
  head: number,
  time: number,
): Effect.fn.Return<Batch, EvaError> {
  const ids: Array<string> = []
  const ranges = new Map<string, IdRange>()
  for (const { events, fromSender } of submissions) {
    for (const event of events) {
      const { id } = event
      if (!id) continue
      const [scoped, kind] = [scopedId(fromSender ? senderScope(event) : RUNTIME, id), kindOf(id, fromSender)]
      let range = ranges.get(kind)
      if (!range) ranges.set(kind, (range = { ids: [], lowest: id, highest: id, isVacant: false }))
      ids.push(scoped)
      range.ids.push(scoped)
      if (id < range.lowest) range.lowest = id
      if (id > range.highest) range.highest = id
    }
  }

  const holders = new Map<string, Entry>()
  for (const range of ranges.values()) {
    // "!" sorts just after the space that comes before a scope.
    range.isVacant = yield* store.keyValue.isVacant(CHOSEN_IDS, range.ids, range.lowest, `${range.highest}!`)
    if (range.isVacant) continue
    const seqs = yield* store.keyValue.read(CHOSEN_IDS, range.ids, "latest")
    const rows = yield* selectEvents(store.database, seqs.filter((seq) => seq !== null).map(Number))
    const stored = new Map(rows.map((row) => [String(row[0]), fromRow(row)]))
    seqs.forEach((seq, index) => seq !== null && holders.set(range.ids[index]!, stored.get(seq)!))
  }

  const batch: Batch = { entries: [], rows: [], adjacentIds: [], scatteredIds: [], outcomes: [], attachments: [] }
  const prefix = idPrefix(time)
  let nextId = 0
  for (const { events, fromSender, attachment } of submissions) {
    const before = {
      entries: batch.entries.length,
      rows: batch.rows.length,
      adjacent: batch.adjacentIds.length,
      scattered: batch.scatteredIds.length,
    }
    let conflict: EvaError | undefined
    const placed: Array<Entry> = []
    const receipts = events.map((given): Receipt => {
      const draft = given.causeIndex === undefined ? given : causedBy(given, placed[given.causeIndex]!)
      const id = draft.id && ids[nextId++]!
      const holder = id && holders.get(id)
      if (holder) {
        if (fromSender && !sameContent(holder, draft)) conflict ??= reused(holder)
        placed.push(holder)
        return { id: holder.id, seq: holder.seq, duplicate: true }
      }
      const entry = toEntry(draft, head + batch.entries.length + 1, time, prefix)
      batch.entries.push(entry)
      placed.push(entry)
      pushRow(batch.rows, draft, entry.seq, time)
      if (id) {
        holders.set(id, entry)
        const { isVacant } = ranges.get(kindOf(entry.id, fromSender))!
        const chosen = isVacant ? batch.adjacentIds : batch.scatteredIds
        chosen.push([id, String(entry.seq)])
      }
      return { id: entry.id, seq: entry.seq, duplicate: false }
    })
    if (conflict) {
      batch.entries.length = before.entries
      batch.rows.length = before.rows
      const taken = [...batch.adjacentIds.splice(before.adjacent), ...batch.scatteredIds.splice(before.scattered)]
      for (const [id] of taken) holders.delete(id)
    }
    if (attachment && batch.entries.length > before.entries) batch.attachments.push(attachment)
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

/** The write that keeps an event findable by an ID that is released, by giving that ID to the event's sender. */
export const holdIdForSender = (
  event: Pick<Entry, "seq" | "source" | "tenant"> & { readonly id: string },
): KeyValueWrite => ({
  namespace: CHOSEN_IDS,
  id: scopedId(senderScope(event), event.id),
  value: String(event.seq),
})
