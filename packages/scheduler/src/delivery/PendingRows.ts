import type { AgentId, EvaError } from "@evabus/core"
import { bulk, type Entry, type Log, retryStorage, type Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { batches, pending } from "../Tables.ts"
import type { Cursor } from "./Cursor.ts"
import { entriesAt } from "./Entries.ts"
import type { Item, Mailbox, MailboxId, Rank } from "./Mailbox.ts"
import { type FormerName, formerNamesOf } from "./Registry.ts"
import { type Blocker, decodeRetryState, isUntried, type RetryState } from "./Retry.ts"

/** Holding the stored cursor back costs a row for each partition, so fewer events than this get rows of their own. */
const MIN_EVENTS_BEHIND_CURSOR = 32

/** What a mailbox's first rows say. */
export type FirstRows =
  | { readonly _tag: "Deleted"; readonly seqs: ReadonlyArray<number>; readonly inOverflow: number }
  /** A batch whose first event is deleted, or whose subscriber takes no batches any more. */
  | { readonly _tag: "Broken"; readonly leader: number; readonly others: ReadonlyArray<number> }
  | { readonly _tag: "Blocked"; readonly blocker: Blocker }
  | { readonly _tag: "Ready"; readonly items: ReadonlyArray<Item>; readonly isAll: boolean }

/** A mailbox's rows of one priority. `seq` is the last, and `isKeyed` is 0 where the row is a mailbox by itself. */
type Group = [key: string, isKeyed: number, seq: number, count: number, tenant: string, priority: number]

/** Which rows are in their key's mailbox: all, none, or where order is off and there are batches, those not in one yet. */
export type Keyed = "all" | "none" | "unbatched"

/** The pause before reading again what could not be decoded. */
export const REREAD_MILLIS = 1000
const UNREADABLE: FirstRows = { _tag: "Blocked", blocker: { _tag: "Backoff", until: Infinity, millis: REREAD_MILLIS } }

const selectUnbatched = bulk<[seq: number, retry: string | null, priority: number, overflow: number | null]>(
  3,
  (tuples) => `SELECT seq, retry, priority, overflow FROM (VALUES ${tuples}) AS wanted CROSS JOIN pending
    WHERE subscription = column1 AND key = column2 AND seq = column3
      AND NOT EXISTS (SELECT 1 FROM batches WHERE batches.subscription = pending.subscription AND leader = pending.seq)`,
)

const itemOf = (entry: Entry, key: string, retry: Item["retry"], priority: number, overflow: number | null): Item => ({
  entry,
  key,
  tenant: entry.tenant ?? "",
  priority,
  retry,
  place: overflow === null ? "stored" : "overflow",
  batch: undefined,
})

/**
 * Keeps a subscription's unfinished events safe on disk: each lies past the stored cursor and its tenant's, or has a row in
 * `pending`, and never both. Most finish before either is needed.
 */
export class PendingRows {
  readonly #log: Log
  readonly #now: () => number
  readonly #name: AgentId
  readonly #cursor: Pick<Cursor, "isBefore">
  /** The events taken ahead of the cursor since the last commit. */
  #ahead: Array<Item> = []
  /** The tenants whose cursors have moved since then, and so have passed their events in `fresh`. */
  readonly #moved = new Set<string>()
  /** The events taken from the log since the stored cursor, in its order. */
  #fresh: Array<Item> = []
  /** The last event that is finished or has a row. The stored cursor must pass it. */
  #passed = 0
  #formerNames: ReadonlyArray<FormerName> = []

  constructor(log: Log, now: () => number, name: AgentId, cursor: Pick<Cursor, "isBefore">) {
    this.#cursor = cursor
    this.#log = log
    this.#now = now
    this.#name = name
  }

  /** Reads the subscription's former names. They change only while it is paused. */
  loadFormerNames(): Effect.Effect<void, EvaError> {
    return Effect.map(formerNamesOf(this.#log, this.#name), (all) => void (this.#formerNames = all))
  }

  /** Whether the actor finished this event under a former name. */
  wasFinished(entry: Entry, key: string): boolean {
    return this.#formerNames.length > 0 && this.#formerNames.some((former) => former.hasFinished(entry, key))
  }

  /** The name that the subscription had when it was first given this event. */
  firstNameFor({ seq }: Entry): AgentId {
    return this.#formerNames.find(({ unfinished }) => unfinished.has(seq))?.name ?? this.#name
  }

  admit(item: Item): void {
    if (this.#cursor.isBefore(item.entry.seq)) this.#ahead.push(item)
    else this.#fresh.push(item)
  }

  /** Says that the next commit stores a cursor for this tenant. */
  passTenant(tenant: string): void {
    this.#moved.add(tenant)
  }

  /** `overflow` is the key's partition, for a row that waits without a mailbox. */
  put(key: string, seq: number, retry: RetryState | undefined, rank: Rank, overflow: number | null = null): Write {
    this.#pass(seq)
    return pending.put(
      [this.#name, key, seq],
      [retry ? JSON.stringify(retry) : null, rank.tenant, rank.priority, overflow],
    )
  }

  remove(key: string, seq: number): Write {
    return pending.remove([this.#name, key, seq])
  }

  /** The write that stores an item's retry state. */
  store(item: Item, retry: RetryState | undefined): Write {
    item.retry = retry
    item.place = "stored"
    return this.put(item.key, item.entry.seq, retry, item)
  }

  /** The writes that make `item` the leader of a batch. Its row has a retry state, which tells it from rows in no batch. */
  storeBatch(item: Item, batch: ReadonlyArray<Entry>): Array<Write> {
    const { key, entry, retry } = item
    item.batch = batch
    item.place = "stored"
    const members = batch.map(({ seq }) => batches.put([this.#name, entry.seq, seq], [key]))
    return [this.put(key, entry.seq, retry ?? {}, item), ...members]
  }

  removeBatch(leader: number): Write {
    return batches.removeAll([this.#name, leader])
  }

  /** The write that deletes a finished item's row, if it has one. */
  finish(item: Item): Write | undefined {
    const hadRow = item.place !== "fresh"
    item.place = "finished"
    this.#pass(item.entry.seq)
    return hadRow ? this.remove(item.key, item.entry.seq) : undefined
  }

  /** The writes that give a row to each of `items` that is unfinished and has none. */
  persist(items: ReadonlyArray<Item>): Array<Write> {
    return items.filter(({ place }) => place === "fresh").map((item) => this.store(item, item.retry))
  }

  /** Has the next commit give a row to each event that is unfinished now. */
  passAll(): void {
    for (const { entry } of this.#fresh) this.#passed = Math.max(this.#passed, entry.seq)
  }

  /**
   * What the next commit must store. A long run of events that nothing has overtaken needs no rows: the cursor is
   * stored as `lagsAt` instead, just before them.
   */
  checkpoint(): { readonly writes: Array<Write>; readonly lagsAt: number | undefined } {
    if (this.#moved.size > 0) {
      this.#pass(this.#fresh.findLast(({ tenant }) => this.#moved.has(tenant))?.entry.seq ?? 0)
      this.#moved.clear()
    }
    const run = this.#fresh.findIndex(({ entry }) => entry.seq > this.#passed)
    const lags = run !== -1 && this.#fresh.length - run >= MIN_EVENTS_BEHIND_CURSOR
    const writes = this.persist(this.#fresh.splice(0, lags ? run : Infinity))
    if (this.#ahead.length > 0) for (const write of this.persist(this.#ahead.splice(0))) writes.push(write)
    return { writes, lagsAt: lags ? this.#fresh[0]!.entry.seq - 1 : undefined }
  }

  /** The rows outside the overflow, by mailbox and priority, oldest first. */
  mailboxes(keyed: Keyed): Effect.Effect<ReadonlyArray<Group>, EvaError> {
    const rows = "FROM pending WHERE subscription = ? AND overflow IS NULL"
    const select = (sql: string): Effect.Effect<ReadonlyArray<Group>, EvaError> =>
      retryStorage(this.#log.database.rows<Group>(sql, [this.#name]))
    const byKey = (test: string): ReturnType<typeof select> =>
      select(
        `SELECT key, 1, max(seq), count(*), min(tenant), priority ${rows} ${test} GROUP BY key, priority ORDER BY min(seq)`,
      )
    const single = (test: string): ReturnType<typeof select> =>
      select(`SELECT key, 0, seq, 1, tenant, priority ${rows} ${test} ORDER BY seq`)
    const groups =
      keyed === "unbatched"
        ? Effect.zipWith(single("AND retry IS NOT NULL"), byKey("AND retry IS NULL"), (a, b) => a.concat(b))
        : (keyed === "all" ? byKey : single)("")
    return Effect.andThen(this.loadFormerNames(), groups)
  }

  /** Reads up to `limit` of a mailbox's rows, and the events of those that may run. */
  readonly readFirst: (
    mailbox: Mailbox,
    limit: number,
    keyed: Keyed,
    takesBatches: boolean,
  ) => Effect.Effect<FirstRows, EvaError> = Effect.fnUntraced(
    { self: this },
    function* ({ id, key, isDue }, limit, keyed, takesBatches): Effect.fn.Return<FirstRows, EvaError> {
      const { database, reader } = this.#log
      type Row = [seq: number, retry: string | null, isKept: number, priority: number, overflow: number | null]
      const which = typeof id === "number" ? "AND seq = ?" : keyed === "unbatched" ? "AND retry IS NULL" : ""
      const rows = yield* database.rows<Row>(
        `SELECT seq, retry, EXISTS (SELECT 1 FROM events WHERE events.seq = pending.seq), priority, overflow FROM pending
         WHERE subscription = ? AND key = ? ${which} ORDER BY seq LIMIT ? + 0`,
        [this.#name, key, ...(typeof id === "number" ? [id] : []), limit],
      )
      const [first] = rows
      if (!first) return { _tag: "Ready", items: [], isAll: true }
      // Only a row with a retry state can lead a batch, and such a row is loaded only as its mailbox's first.
      const members = first[1] === null ? [] : yield* this.#members(first[0])
      if (members.length > 0 && !(takesBatches && first[2]))
        return { _tag: "Broken", leader: first[0], others: members.filter((seq) => seq !== first[0]) }
      const deleted = rows.filter(([, retry, isKept], index) => !isKept && (index === 0 || retry === null))
      if (deleted.length > 0) {
        const inOverflow = deleted.filter(([, , , , overflow]) => overflow !== null).length
        return { _tag: "Deleted", seqs: deleted.map(([seq]) => seq), inOverflow }
      }
      const states = rows.map(([, text]) => decodeRetryState(text))
      const { blocker, failures } = states[0] ?? {}
      const isOver = blocker?._tag === "Backoff" && blocker.until <= this.#now()
      if (blocker && !isOver && (blocker._tag === "Held" || !isDue)) return { _tag: "Blocked", blocker }

      // An event that failed or was suspended may well do so again, so the events behind it stay on disk for now.
      const tried = states.findIndex((retry, index) => index > 0 && !(isUntried(retry) && rows[index]![2]))
      const count = failures || blocker || members.length > 0 ? 1 : tried === -1 ? rows.length : tried
      const entries = yield* reader.at(rows.slice(0, count).map(([seq]) => seq))
      const batch = members.length > 0 ? [...(yield* entriesAt(this.#log, members)).values()] : undefined
      const bySeq = new Map(rows.map((row, index) => [row[0], index]))
      const items = entries.map((entry): Item => {
        const index = bySeq.get(entry.seq)!
        const [, , , priority, overflow] = rows[index]!
        return { ...itemOf(entry, key, states[index], priority, overflow), batch }
      })
      return { _tag: "Ready", items, isAll: rows.length < limit && items.length === rows.length }
    },
    retryStorage,
    // A row that cannot be decoded delays its own key, and no other.
    Effect.catchDefect((defect) => Effect.as(Effect.logError(defect), UNREADABLE)),
  )

  /**
   * Reads many mailboxes that are one event each, with two statements for all. Gives those that are ready to run, by `seq`.
   * What the others' rows say is left to `readFirst`.
   */
  readonly readSingles: (mailboxes: ReadonlyArray<Mailbox>) => Effect.Effect<Map<MailboxId, Item>, EvaError> =
    Effect.fnUntraced(
      { self: this },
      function* (mailboxes) {
        const { database, reader } = this.#log
        const keys = new Map(mailboxes.map(({ id, key }) => [id, key]))
        const rows = yield* selectUnbatched(
          database,
          mailboxes.flatMap(({ id, key }) => [this.#name, key, id]),
        )
        const ready = new Map(
          rows.flatMap(([seq, text, ...rest]) => {
            const retry = decodeRetryState(text)
            return retry?.blocker ? [] : [[seq, [retry, ...rest]] as const]
          }),
        )
        const entries = yield* reader.at([...ready.keys()].sort((a, b) => a - b))
        return new Map<MailboxId, Item>(
          entries.map((entry) => [entry.seq, itemOf(entry, keys.get(entry.seq)!, ...ready.get(entry.seq)!)]),
        )
      },
      retryStorage,
      // `readFirst` finds the row that cannot be decoded, and reports it.
      Effect.catchDefect(() => Effect.succeed(new Map<MailboxId, Item>())),
    )

  /** An event ahead of the cursor is passed by its tenant's cursor instead. */
  #pass(seq: number): void {
    if (seq > this.#passed && !this.#cursor.isBefore(seq)) this.#passed = seq
  }

  #members(leader: number): Effect.Effect<Array<number>, EvaError> {
    const sql = "SELECT seq FROM batches WHERE subscription = ? AND leader = ? ORDER BY seq"
    return Effect.map(this.#log.database.rows<[number]>(sql, [this.#name, leader]), (rows) => rows.flat())
  }
}
