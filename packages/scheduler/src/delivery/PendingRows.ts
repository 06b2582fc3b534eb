import type { AgentId, EvaError } from "@evabus/core"
import { type Entry, type Log, retryStorage, type Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { pending } from "../Tables.ts"
import type { Item, Mailbox } from "./Mailbox.ts"
import { type FormerName, formerNamesOf } from "./Registry.ts"
import { type Blocker, decodeRetryState, isUntried, type RetryState } from "./Retry.ts"

/** Holding the stored cursor back costs a row for each partition, so fewer events than this get rows of their own. */
const MIN_EVENTS_BEHIND_CURSOR = 32

/** What a mailbox's first rows say. */
export type FirstRows =
  | { readonly _tag: "Deleted"; readonly seqs: ReadonlyArray<number> }
  | { readonly _tag: "Blocked"; readonly blocker: Blocker }
  | { readonly _tag: "Ready"; readonly items: ReadonlyArray<Item> }

/** The pause before reading again what could not be decoded. */
export const REREAD_MILLIS = 1000
const UNREADABLE: FirstRows = { _tag: "Blocked", blocker: { _tag: "Backoff", until: Infinity, millis: REREAD_MILLIS } }

/**
 * Keeps a subscription's unfinished events safe on disk: each lies past the stored cursor or has a row in `pending`,
 * and never both. Most finish before either is needed.
 */
export class PendingRows {
  readonly #log: Log
  readonly #now: () => number
  readonly #name: AgentId
  /** The events taken from the log since the stored cursor, in its order. */
  #fresh: Array<Item> = []
  /** The last event that is finished or has a row. The stored cursor must pass it. */
  #passed = 0
  #formerNames: ReadonlyArray<FormerName> = []

  constructor(log: Log, now: () => number, name: AgentId) {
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
    this.#fresh.push(item)
  }

  put(key: string, seq: number, retry: RetryState | undefined): Write {
    this.#passed = Math.max(this.#passed, seq)
    return pending.put([this.#name, key, seq], [retry ? JSON.stringify(retry) : null])
  }

  remove(key: string, seq: number): Write {
    return pending.remove([this.#name, key, seq])
  }

  /** The write that stores an item's retry state. */
  store(item: Item, retry: RetryState | undefined): Write {
    item.retry = retry
    item.place = "stored"
    return this.put(item.key, item.entry.seq, retry)
  }

  /** The write that deletes a finished item's row, if it has one. */
  finish(item: Item): Write | undefined {
    const hadRow = item.place === "stored"
    item.place = "finished"
    this.#passed = Math.max(this.#passed, item.entry.seq)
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
    const run = this.#fresh.findIndex(({ entry }) => entry.seq > this.#passed)
    const lags = run !== -1 && this.#fresh.length - run >= MIN_EVENTS_BEHIND_CURSOR
    const writes = this.persist(this.#fresh.splice(0, lags ? run : Infinity))
    return { writes, lagsAt: lags ? this.#fresh[0]!.entry.seq - 1 : undefined }
  }

  /** The mailboxes that have rows, oldest first. Where order is off, each row is a mailbox. */
  mailboxes(ordered: boolean): Effect.Effect<ReadonlyArray<[key: string, seq: number, count: number]>, EvaError> {
    const sql = ordered
      ? "SELECT key, 0, count(*) FROM pending WHERE subscription = ? GROUP BY key ORDER BY min(seq)"
      : "SELECT key, seq, 1 FROM pending WHERE subscription = ? ORDER BY seq"
    const rows = this.#log.database.rows<[string, number, number]>(sql, [this.#name])
    return Effect.andThen(this.loadFormerNames(), retryStorage(rows))
  }

  /** Reads up to `limit` of a mailbox's rows, and the events of those that may run. */
  readonly readFirst: (mailbox: Mailbox, limit: number) => Effect.Effect<FirstRows, EvaError> = Effect.fnUntraced(
    { self: this },
    function* ({ id, key, isDue }, limit): Effect.fn.Return<FirstRows, EvaError> {
      const { database, reader } = this.#log
      const rows = yield* database.rows<[seq: number, retry: string | null, isKept: number]>(
        `SELECT seq, retry, EXISTS (SELECT 1 FROM events WHERE events.seq = pending.seq) FROM pending
         WHERE subscription = ? AND key = ? AND seq >= ? ORDER BY seq LIMIT ?`,
        [this.#name, key, typeof id === "number" ? id : 0, limit],
      )
      const deleted = rows.filter(([, , isKept]) => !isKept).map(([seq]) => seq)
      if (deleted.length > 0) return { _tag: "Deleted", seqs: deleted }
      const states = rows.map(([, text]) => decodeRetryState(text))
      const { blocker, failures } = states[0] ?? {}
      const isOver = blocker?._tag === "Backoff" && blocker.until <= this.#now()
      if (blocker && !isOver && (blocker._tag === "Held" || !isDue)) return { _tag: "Blocked", blocker }

      // An event that failed or was suspended may well do so again, so the events behind it stay on disk for now.
      const tried = states.findIndex((retry, index) => index > 0 && !isUntried(retry))
      const count = failures || blocker ? 1 : tried === -1 ? rows.length : tried
      const entries = yield* reader.at(rows.slice(0, count).map(([seq]) => seq))
      const items = entries.map((entry, index): Item => ({ entry, key, retry: states[index], place: "stored" }))
      return { _tag: "Ready", items }
    },
    retryStorage,
    // A row that cannot be decoded delays its own key, and no other.
    Effect.catchDefect((defect) => Effect.as(Effect.logError(defect), UNREADABLE)),
  )
}
