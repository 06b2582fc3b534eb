import {
  attempt,
  EvaError,
  expectKeys,
  invalid,
  type Note,
  type NoteQuery,
  type Paged,
  parseWithin,
  quote,
} from "@evabus/core"
import { migrate, type Migrations, table, type Value, writing } from "@evabus/eventbus"
import type { Host } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { hash } from "node:crypto"
import { fullText } from "./FullText.ts"
import { dropStaleKeys } from "./PageKeys.ts"
import { termsOf } from "./Terms.ts"

/** The notes that one turn can see. `agent` is empty for a slot that agents share. */
export type Shelf = readonly [agent: string, slot: string, owner: string]

type Result<A> = Effect.Effect<A, EvaError>
type Row = [id: string, agent: string, slot: string, owner: string, text: string, saved: number, expires: number | null]

const DEFAULT_PAGE_NOTES = 100
const MAX_PAGE_NOTES = 1000
const MAX_QUERY_CHARACTERS = 4000
const MAX_QUERY_TERMS = 64
/** A word that more notes than this hold says little, and ranking by it would read them all. */
const COMMON_TERM_NOTES = 1000
const MAX_SWEPT_NOTES = 100

const migrations: Migrations = {
  1: [
    `CREATE TABLE notes (
       n INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, agent TEXT NOT NULL, slot TEXT NOT NULL, owner TEXT NOT NULL,
       text TEXT NOT NULL, saved INTEGER NOT NULL, expires INTEGER, terms TEXT NOT NULL)`,
    "CREATE INDEX notes_by_shelf ON notes (owner, agent, slot, saved)",
    "CREATE INDEX notes_by_owner ON notes (owner, n)",
    "CREATE INDEX notes_by_expiry ON notes (expires) WHERE expires IS NOT NULL",
  ],
}

const notes = table<[id: string], [string, string, string, string, number, number | null, string]>(
  "notes",
  ["id"],
  ["agent", "slot", "owner", "text", "saved", "expires", "terms"],
)

/** Deleting by this key spares a note that was renewed in the meantime. */
const byExpiry = table<[id: string, expires: number], []>("notes", ["id", "expires"], [])

const COLUMNS = "id, agent, slot, owner, text, saved, expires"
const LIVE = "(expires IS NULL OR expires > ?)"
const ON_SHELF = `agent = ? AND slot = ? AND owner = ? AND ${LIVE}`

const toNote = ([id, agent, slot, owner, text, savedAt, expiresAt]: Row): Note => ({
  id,
  ...(agent && { agent }),
  slot,
  owner,
  text,
  savedAt,
  ...(expiresAt !== null && { expiresAt }),
})

const digest = (value: unknown): string => hash("sha256", JSON.stringify(value))

/** Each shelf has its own words in the index, so a search costs the same however many notes others have. */
const indexed = (shelf: Shelf, text: string): Array<string> => {
  const mark = Number.parseInt(digest(shelf).slice(0, 8), 16)
  return termsOf(text).map((term) => `${mark}${term}`)
}

/** The table of notes. It is made when the first agent with memory starts, or the operator first asks. */
export class Notes {
  readonly #host: Host

  constructor(host: Host) {
    this.#host = host
  }

  static open(host: Host): Result<Notes> {
    const { database } = host.log
    // The index has an owner for each kind of database, so a store that has moved builds it again.
    const index = migrate(database, `memory-${database.dialect}`, fullText[database.dialect].migrations)
    return Effect.as(Effect.andThen(migrate(database, "memory", migrations), index), new Notes(host))
  }

  /** Gives the note's ID, which follows from its text, so saving it again only renews it. */
  save(shelf: Shelf, text: string, lifeMillis: number | undefined): Result<string> {
    return Effect.gen({ self: this }, function* () {
      const { log, now } = this.#host
      const id = `n_${digest([shelf, text]).slice(0, 20)}`
      const expires = lifeMillis === undefined ? null : now() + lifeMillis
      const writes = [notes.put([id], [...shelf, text, now(), expires, indexed(shelf, text).join(" ")])]
      yield* log.commit(writing(writes))
      return id
    })
  }

  /** Deletes some of the notes whose time is up, and says whether there may be more. */
  sweep(): Result<boolean> {
    return Effect.gen({ self: this }, function* () {
      const { log, now } = this.#host
      const expired = yield* log.database.rows<[string, number]>(
        "SELECT id, expires FROM notes WHERE expires <= ? LIMIT ?",
        [now(), MAX_SWEPT_NOTES],
      )
      const writes = expired.map((key) => byExpiry.remove(key))
      if (writes.length > 0) yield* log.commit(writing([...writes, ...log.scrubber.request]))
      if (expired.length === MAX_SWEPT_NOTES) return true
      // Also when none has expired, since a restart may have cut off the end of a deletion.
      return yield* Effect.as(dropStaleKeys(log), false)
    })
  }

  newest(shelf: Shelf, limit: number): Result<Array<Note>> {
    return this.#select(`notes WHERE ${ON_SHELF} ORDER BY saved DESC LIMIT ?`, ...shelf, this.#host.now(), limit)
  }

  /** Those of `ids` that are on the shelf. */
  get(shelf: Shelf, ids: ReadonlyArray<string>): Result<Array<Note>> {
    if (ids.length === 0) return Effect.succeed([])
    const found = this.#select(`notes WHERE id IN (?${",?".repeat(ids.length - 1)})`, ...ids)
    const [agent, slot, owner] = shelf
    return Effect.map(found, (all) =>
      all.filter((note) => (note.agent ?? "") === agent && note.slot === slot && note.owner === owner),
    )
  }

  /** The best matches first. `text` is only words: nothing in it is an operator. */
  search(shelf: Shelf, text: string, limit: number): Result<Array<Note>> {
    return Effect.gen({ self: this }, function* () {
      const terms = [...new Set(indexed(shelf, text.slice(0, MAX_QUERY_CHARACTERS)))].slice(0, MAX_QUERY_TERMS)
      const { countMatches, scoreMatches } = fullText[this.#host.log.database.dialect]
      const rare: Array<string> = []
      const common: Array<string> = []
      for (const term of terms) {
        const [sql, ...parameters] = countMatches(term, COMMON_TERM_NOTES)
        const [count] = (yield* this.#host.log.database.rows<[number]>(sql, parameters))[0]!
        if (count > 0) (count < COMMON_TERM_NOTES ? rare : common).push(term)
      }
      if (rare.length + common.length === 0) return []
      const [matches, ...parameters] =
        rare.length > 0 ? scoreMatches(rare, COMMON_TERM_NOTES * rare.length) : scoreMatches(common, COMMON_TERM_NOTES)
      return yield* this.#select(
        `(${matches}) AS found CROSS JOIN notes WHERE notes.n = found.n AND ${ON_SHELF}
         ORDER BY score, saved DESC LIMIT ?`,
        ...parameters,
        ...shelf,
        this.#host.now(),
        limit,
      )
    })
  }

  /** Across all shelves, for the operator. The last to be added comes first. */
  list(query: NoteQuery): Result<Paged<Note>> {
    return Effect.gen({ self: this }, function* () {
      const { agent, slot, owner, after, limit } = yield* attempt(() => parseQuery(query))
      const conditions = Object.entries({ "agent =": agent, "slot =": slot, "owner =": owner, "n <": after }).flatMap(
        ([test, value]) => (value === undefined ? [] : [{ sql: ` AND ${test} ?`, value }]),
      )
      const rows = yield* this.#host.log.database.rows<[number, ...Row]>(
        `SELECT n, ${COLUMNS} FROM notes WHERE ${LIVE}${conditions.map(({ sql }) => sql).join("")} ORDER BY n DESC LIMIT ?`,
        [this.#host.now(), ...conditions.map(({ value }) => value), limit + 1],
      )
      const items = rows.slice(0, limit).map(([, ...row]) => toNote(row))
      return rows.length > limit ? { items, next: String(rows[limit - 1]![0]) } : { items }
    })
  }

  /** With a `shelf`, only a note that is on it. That is a turn's deletion, which does not wait for the file to be scrubbed. */
  delete(id: string, shelf?: Shelf): Result<void> {
    return Effect.gen({ self: this }, function* () {
      if (typeof id !== "string") return yield* invalid("A note's ID must be text.")
      const found = yield* shelf ? this.get(shelf, [id]) : this.#select("notes WHERE id = ?", id)
      if (found.length === 0)
        return yield* new EvaError({ kind: "not_found", message: `There is no note ${quote(id)}.` })
      const { log } = this.#host
      yield* log.commit(writing([notes.remove([id]), ...log.scrubber.request]))
      if (shelf) return void this.#host.fork(dropStaleKeys(log))
      return yield* Effect.asVoid(Effect.andThen(dropStaleKeys(log), log.scrubber.flush))
    })
  }

  #select(from: string, ...parameters: Array<Value>): Result<Array<Note>> {
    return Effect.map(this.#host.log.database.rows<Row>(`SELECT ${COLUMNS} FROM ${from}`, parameters), (rows) =>
      rows.map(toNote),
    )
  }
}

const parseQuery = (query: NoteQuery): Omit<NoteQuery, "after"> & { after: number | undefined; limit: number } => {
  expectKeys("The query", query, ["agent", "slot", "owner", "after", "limit"])
  const { limit = DEFAULT_PAGE_NOTES, ...texts } = query
  parseWithin("limit", limit, 1, MAX_PAGE_NOTES)
  for (const [name, value] of Object.entries(texts))
    if (typeof (value ?? "") !== "string") throw invalid(`${name} must be text.`)
  if (!/^\d{1,15}$/u.test(query.after ?? "0")) throw invalid(`after must be the "next" of an earlier page.`)
  return { ...texts, limit, after: query.after === undefined ? undefined : Number(query.after) }
}
