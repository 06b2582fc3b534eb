import { EvaError, type EventId, isSessionTopic, type TopicPattern, treeKey } from "@evabus/core"
import * as Arr from "effect/Array"
import * as Effect from "effect/Effect"
import { type Entry, seqInId } from "../Entry.ts"
import type { KeyValueStore } from "../kv/KeyValue.ts"
import type { Database } from "../store/Database.ts"
import { CHOSEN_IDS, ENVELOPE_COLUMNS, type EventRow, fromRow, ofSession, selectEvents } from "../store/EventRows.ts"
import { bulk } from "../store/Table.ts"
import { RUNTIME, scopedId } from "../write/Batch.ts"

/** Which events a reader wants. */
export interface Filter {
  /** Judges an event by its envelope. A large payload is loaded only after this accepts it. */
  readonly where?: ((entry: Entry) => boolean) | undefined
  /** Only the events of this session, found by index. */
  readonly session?: string | undefined
  /** Only topics that start with this text, which is whole segments. It spares `where` the rows that cannot match. */
  readonly topicPrefix?: string | undefined
  /** Says that `where` accepts only events on these patterns or with this target, so that SQL can skip most others. */
  readonly within?: { readonly patterns: ReadonlyArray<TopicPattern>; readonly target?: string } | undefined
  /** The error for a follower at `after`, if events that it wants past there have been deleted. */
  readonly gap?: ((after: number) => EvaError | undefined) | undefined
}

/** What one bounded read found. The next read starts after `through`. */
export interface Page {
  readonly entries: ReadonlyArray<Entry>
  readonly through: number
}

const MAX_PAGE_EVENTS = 1024
const MAX_PAGE_BYTES = 4 * 1024 * 1024
const MAX_INLINE_PAYLOAD_BYTES = MAX_PAGE_BYTES / MAX_PAGE_EVENTS
/** How far one statement scans when SQL does the filtering: a few milliseconds' worth. */
const MAX_SCANNED_EVENTS = 16_384

const leftBehind = new EvaError({ kind: "conflict", message: "Events were deleted before this process had seen them." })

const justDeleted = new EvaError({ kind: "unavailable", message: "An event was deleted as it was read. Try again." })

export const accepts = ({ where, session, topicPrefix }: Filter, entry: Entry): boolean =>
  (session === undefined || (entry.key === session && isSessionTopic(entry.topic))) &&
  (topicPrefix === undefined || entry.topic.startsWith(topicPrefix)) &&
  (where?.(entry) ?? true)

/** Past this many, testing each row against them all saves nothing. */
const MAX_SQL_PATTERNS = 16

/** A condition that every event in `within` meets, and its parameters. Some others meet it too. */
const narrowing = (within: Filter["within"]): [sql: string, ...parameters: Array<string>] => {
  if (!within || within.patterns.length > MAX_SQL_PATTERNS) return [""]
  const likes = within.patterns.map((pattern) => pattern.replaceAll("\\", "_").replace(/\/\*\*$|\*/gu, "%"))
  const targeted = within.target === undefined ? [] : [`%"agent":"${within.target}"%`]
  const tests = ["1 = 0", ...likes.map(() => "topic LIKE ?"), ...targeted.map(() => "extra LIKE ?")]
  return [`AND (${tests.join(" OR ")})`, ...likes, ...targeted]
}

// No payload is empty text, so that stands for one that was left on disk.
const SELECT_SMALL = `SELECT ${ENVELOPE_COLUMNS},
  CASE WHEN octet_length(payload) <= ${MAX_INLINE_PAYLOAD_BYTES} THEN payload ELSE '' END FROM events`

const selectSmall = bulk<EventRow>(1, (seqs) => `${SELECT_SMALL} WHERE seq IN (${seqs}) ORDER BY seq`)

/** Reads synced events: the newest from memory, the rest from disk, always a bounded page at a time. */
export class Reader {
  readonly #database: Database["Service"]
  readonly #keyValue: KeyValueStore
  #head: number
  /** The newest events, with no gap, ending at the head. */
  #recent: Array<Entry> = []
  #recentCharacters = 0

  constructor(database: Database["Service"], keyValue: KeyValueStore, head: number) {
    this.#database = database
    this.#keyValue = keyValue
    this.#head = head
  }

  afterCommit(entries: ReadonlyArray<Entry>): void {
    for (const entry of entries) {
      this.#recent.push(entry)
      this.#recentCharacters += entry.json.length
    }
    this.#head += entries.length
    while (this.#recent.length > 4 * MAX_PAGE_EVENTS || this.#recentCharacters > 2 * MAX_PAGE_BYTES) {
      const dropped = this.#recent.splice(0, Math.ceil(this.#recent.length / 2))
      for (const { json } of dropped) this.#recentCharacters -= json.length
    }
  }

  afterErase(entries: ReadonlyArray<Entry>): void {
    if (entries.every(({ seq }) => seq <= this.#head - this.#recent.length)) return
    this.forgetRecent()
  }

  forgetRecent(): void {
    this.#recent = []
    this.#recentCharacters = 0
  }

  /** The next events past `after` that `filter` accepts. A page may be empty and still not reach the head. */
  page(after: number, filter: Filter): Effect.Effect<Page, EvaError> {
    return Effect.suspend(() => {
      const head = this.#head
      if (after >= head) return Effect.succeed({ entries: [], through: after })
      const start = this.#recent.length - (head - after)
      if (start >= 0) {
        const seen = this.#recent.slice(start, start + MAX_PAGE_EVENTS)
        return Effect.succeed({ entries: seen.filter((entry) => accepts(filter, entry)), through: after + seen.length })
      }

      const { session, topicPrefix } = filter
      const upTo = session === undefined ? Math.min(head, after + MAX_SCANNED_EVENTS) : head
      const [condition, ...parameters] =
        session !== undefined
          ? ofSession(session)
          : topicPrefix !== undefined
            ? ["AND topic BETWEEN ? AND ?", topicPrefix, `${topicPrefix}\u{10FFFF}\u{10FFFF}`]
            : [""]
      const [narrower, ...more] = narrowing(filter.within)
      const sql = `${SELECT_SMALL} WHERE seq > ? AND seq <= ? ${condition} ${narrower} ORDER BY seq LIMIT ${MAX_PAGE_EVENTS}`
      return Effect.flatMap(this.#database.rows<EventRow>(sql, [after, upTo, ...parameters, ...more]), (rows) => {
        const wanted = rows.map(fromRow).filter((entry) => accepts(filter, entry))
        const scanned = rows.length === MAX_PAGE_EVENTS ? rows.at(-1)![0] : upTo
        return Effect.map(this.#withPayloads(wanted), (entries) => ({
          entries,
          through: entries.length < wanted.length ? entries.at(-1)!.seq : scanned,
        }))
      })
    })
  }

  /** The events at `seqs`, which ascend: as many from the front as fit in a page, and at least one. */
  at(seqs: ReadonlyArray<number>): Effect.Effect<ReadonlyArray<Entry>, EvaError> {
    return Effect.flatMap(selectSmall(this.#database, seqs), (rows) => this.#withPayloads(rows.map(fromRow)))
  }

  /** The first of the events from just past `after` to `last`, which another process has stored. */
  foreign(after: number, last: number): Effect.Effect<ReadonlyArray<Entry>, EvaError> {
    const upTo = Math.min(last, after + MAX_PAGE_EVENTS)
    const sql = `${SELECT_SMALL} WHERE seq > ? AND seq <= ? ORDER BY seq`
    return Effect.flatMap(this.#database.rows<EventRow>(sql, [after, upTo]), (rows) =>
      rows.length === upTo - after ? this.#withPayloads(rows.map(fromRow)) : Effect.fail(leftBehind),
    )
  }

  /** The event with this ID: one that the log made, or one that `scope` chose. */
  readonly find: (id: EventId, scope?: string) => Effect.Effect<Entry | undefined, EvaError> = Effect.fnUntraced(
    { self: this },
    function* (id, scope = RUNTIME) {
      const [chosen] = yield* this.#keyValue.read(CHOSEN_IDS, [scopedId(scope, id)], "latest")
      const seq = chosen ? Number(chosen) : seqInId(id)
      if (seq === undefined) return undefined
      const entry = this.#recent[this.#recent.length - 1 - (this.#head - seq)] ?? (yield* this.at([seq]))[0]
      return entry?.id === id ? entry : undefined
    },
  )

  /** The oldest event with this ID, whoever chose it. There is no index for this: it scans the log. */
  findAnyones(id: EventId): Effect.Effect<Entry | undefined, EvaError> {
    return Effect.map(this.#scan("id", id, 0, 1), ([entry]) => entry)
  }

  /** The events of `member`'s causal tree that are past `after`, without the root. It scans the log from there on. */
  descendants(member: Entry, after: number): Effect.Effect<Array<Entry>, EvaError> {
    const tree = treeKey(member)
    return Effect.map(this.#scan("correlation", member.correlationId ?? member.id, after), (found) =>
      found.filter((entry) => treeKey(entry) === tree),
    )
  }

  /** The events past `after` whose key or correlation is one of `names`, in order. It scans, as `descendants` does. */
  related(after: number, names: ReadonlyArray<string>): Effect.Effect<Array<Entry>, EvaError> {
    return Effect.gen({ self: this }, function* () {
      const found = new Map<number, Entry>()
      for (const some of Arr.chunksOf(names, MAX_PAGE_EVENTS)) {
        const among = `IN (${some.map(() => "?").join()})`
        const sql = `SELECT ${ENVELOPE_COLUMNS}, payload FROM events
          WHERE seq > ? AND seq <= ? AND (key ${among} OR correlation ${among})`
        for (let from = after, head = this.#head; from < head; from += MAX_SCANNED_EVENTS) {
          const rows = yield* this.#database.rows<EventRow>(sql, [from, from + MAX_SCANNED_EVENTS, ...some, ...some])
          for (const row of rows) found.set(row[0], fromRow(row))
          yield* Effect.yieldNow
        }
      }
      return [...found.values()].toSorted((a, b) => a.seq - b.seq)
    })
  }

  /** A page of the events below `before`, newest first, with their sizes and without their payloads. */
  envelopesBefore(
    before: number,
    {
      topicPrefix,
      until = Number.MAX_SAFE_INTEGER,
    }: { readonly topicPrefix: string; readonly until?: number | undefined },
  ): Effect.Effect<{ found: Array<{ entry: Entry; size: number }>; next: number }, EvaError> {
    const from = Math.max(1, before - MAX_SCANNED_EVENTS)
    const sql = `SELECT ${ENVELOPE_COLUMNS}, CAST(octet_length(payload) AS TEXT) FROM events
      WHERE seq < ? AND seq >= ? AND topic BETWEEN ? AND ? AND time <= ? ORDER BY seq DESC LIMIT ${MAX_PAGE_EVENTS}`
    const parameters = [before, from, topicPrefix, `${topicPrefix}\u{10FFFF}\u{10FFFF}`, until]
    return Effect.map(this.#database.rows<EventRow>(sql, parameters), (rows) => ({
      found: rows.map((row) => ({
        entry: { ...fromRow(row), json: "" },
        size: row.slice(0, -1).reduce<number>((sum, cell) => sum + String(cell ?? "").length, Number(row[8])),
      })),
      next: rows.length === MAX_PAGE_EVENTS ? rows.at(-1)![0] : from,
    }))
  }

  /** The events past `from` that have `id` in `column`. It may stop once it has `enough`. */
  #scan(
    column: "id" | "correlation",
    id: EventId,
    from: number,
    enough = Infinity,
  ): Effect.Effect<Array<Entry>, EvaError> {
    return Effect.gen({ self: this }, function* () {
      const sql = `SELECT ${ENVELOPE_COLUMNS}, payload FROM events WHERE seq > ? AND seq <= ? AND ${column} = ? ORDER BY seq`
      const found: Array<Entry> = []
      for (let after = from, head = this.#head; after < head && found.length < enough; after += MAX_SCANNED_EVENTS) {
        const rows = yield* this.#database.rows<EventRow>(sql, [after, after + MAX_SCANNED_EVENTS, id])
        for (const row of rows) found.push(fromRow(row))
        yield* Effect.yieldNow
      }
      return found
    })
  }

  #withPayloads(entries: ReadonlyArray<Entry>): Effect.Effect<ReadonlyArray<Entry>, EvaError> {
    if (entries.every((entry) => entry.json !== "")) return Effect.succeed(entries)
    return Effect.gen({ self: this }, function* () {
      const whole: Array<Entry> = []
      let characters = 0
      for (const entry of entries) {
        if (characters >= MAX_PAGE_BYTES) break
        const loaded = entry.json === "" ? (yield* selectEvents(this.#database, [entry.seq])).map(fromRow)[0] : entry
        if (!loaded) return yield* justDeleted
        whole.push(loaded)
        characters += loaded.json.length
      }
      return whole
    })
  }
}
