import {
  attempt,
  badCursor,
  type EvaError,
  instanceKey,
  instanceRange,
  invalid,
  keyOfInstance,
  type Note,
  NoteId,
  type NoteQuery,
  notFound,
  optionalTenant,
  type Paged,
  parseFields,
  parseLimit,
  type Parsers,
  quote,
  tenantField,
  tenantOfInstance,
  toPage,
} from "@evabus/core"
import { EventLog, type Log, migrate, type Migrations, table, type Value, writing } from "@evabus/eventbus"
import { Executor } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { hash } from "node:crypto"
import { fullText } from "./FullText.ts"
import { dropStaleKeys } from "./PageKeys.ts"
import { termsOf } from "./Terms.ts"

/** The notes that one turn can see. `agent` is empty for a slot that agents share, and `owner` is an `instanceKey`. */
export type Namespace = readonly [agent: string, slot: string, owner: string]

type Result<A> = Effect.Effect<A, EvaError>
type Row = [id: string, agent: string, slot: string, owner: string, text: string, saved: number, expires: number | null]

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
const IN_NAMESPACE = `agent = ? AND slot = ? AND owner = ? AND ${LIVE}`

const toNote = ([id, agent, slot, owner, text, savedAt, expiresAt]: Row): Note => ({
  id: NoteId.make(id),
  ...(agent && { agent }),
  slot,
  owner: keyOfInstance(owner),
  ...tenantField(tenantOfInstance(owner)),
  text,
  savedAt,
  ...(expiresAt !== null && { expiresAt }),
})

const digest = (value: unknown): string => hash("sha256", JSON.stringify(value))

/** Each namespace has its own words in the index, so a search costs the same however many notes others have. */
const indexed = (namespace: Namespace, text: string): Array<string> => {
  const mark = Number.parseInt(digest(namespace).slice(0, 8), 16)
  return termsOf(text).map((term) => `${mark}${term}`)
}

const textFilter =
  (what: string) =>
  (value: string | undefined): string | undefined => {
    if (typeof (value ?? "") !== "string") throw invalid(`${what} must be text.`)
    return value
  }

const queryParsers = {
  agent: textFilter("agent"),
  slot: textFilter("slot"),
  owner: textFilter("owner"),
  tenant: optionalTenant,
  after(after) {
    if (!/^\d{1,15}$/u.test(textFilter("after")(after) ?? "0")) throw badCursor()
    return after === undefined ? undefined : Number(after)
  },
  limit: parseLimit,
} satisfies Parsers<NoteQuery>

/** The table of notes. It is made when the first agent with memory starts, or the operator first asks. */
export class Notes {
  static readonly open: Effect.Effect<Notes, EvaError, EventLog | Executor> = Effect.gen(function* () {
    const log = yield* EventLog
    const { database } = log
    yield* migrate(database, "memory", migrations)
    // Each kind of database records its index's migrations under its own name, so a store that has moved is indexed again.
    yield* migrate(database, `memory-${database.dialect}`, fullText[database.dialect].migrations)
    return new Notes(log, yield* Executor)
  })

  readonly #log: Log
  readonly #executor: Pick<Executor["Service"], "now" | "fork">

  private constructor(log: Log, executor: Executor["Service"]) {
    this.#log = log
    this.#executor = executor
  }

  /** Gives the note's ID, which follows from its text, so saving it again only renews it. */
  save(namespace: Namespace, text: string, lifeMillis: number | undefined): Result<string> {
    return Effect.gen({ self: this }, function* () {
      const [log, { now }] = [this.#log, this.#executor]
      const id = `n_${digest([namespace, text]).slice(0, 20)}`
      const expires = lifeMillis === undefined ? null : now() + lifeMillis
      const writes = [notes.put([id], [...namespace, text, now(), expires, indexed(namespace, text).join(" ")])]
      yield* log.commit(writing(writes))
      return id
    })
  }

  /** Deletes some of the notes whose time is up, and says whether there may be more. */
  sweep(): Result<boolean> {
    return Effect.gen({ self: this }, function* () {
      const [log, { now }] = [this.#log, this.#executor]
      const expired = yield* log.database.rows<[string, number]>(
        "SELECT id, expires FROM notes WHERE expires <= ? LIMIT ?",
        [now(), MAX_SWEPT_NOTES],
      )
      const writes = expired.map((key) => byExpiry.remove(key))
      if (writes.length > 0) yield* log.commit(writing([...writes, ...log.scrubber.request]))
      if (expired.length === MAX_SWEPT_NOTES) return true
      // This runs even if no note has expired, because a restart may have interrupted an earlier deletion.
      return yield* Effect.as(dropStaleKeys(log), false)
    })
  }

  newest(namespace: Namespace, limit: number): Result<Array<Note>> {
    return this.#select(
      `notes WHERE ${IN_NAMESPACE} ORDER BY saved DESC LIMIT ?`,
      ...namespace,
      this.#executor.now(),
      limit,
    )
  }

  /** The notes with these `ids` that are in the namespace. */
  get(namespace: Namespace, ids: ReadonlyArray<string>): Result<Array<Note>> {
    if (ids.length === 0) return Effect.succeed([])
    const found = this.#select(`notes WHERE id IN (?${",?".repeat(ids.length - 1)})`, ...ids)
    const [agent, slot, owner] = namespace
    return Effect.map(found, (all) =>
      all.filter(
        (note) => (note.agent ?? "") === agent && note.slot === slot && instanceKey(note.tenant, note.owner) === owner,
      ),
    )
  }

  /** The best matches first. `text` is only words: nothing in it is an operator. */
  search(namespace: Namespace, text: string, limit: number): Result<Array<Note>> {
    return Effect.gen({ self: this }, function* () {
      const terms = [...new Set(indexed(namespace, text.slice(0, MAX_QUERY_CHARACTERS)))].slice(0, MAX_QUERY_TERMS)
      const { countMatches, scoreMatches } = fullText[this.#log.database.dialect]
      const rare: Array<string> = []
      const common: Array<string> = []
      for (const term of terms) {
        const [sql, ...parameters] = countMatches(term, COMMON_TERM_NOTES)
        const [count] = (yield* this.#log.database.rows<[number]>(sql, parameters))[0]!
        if (count > 0) (count < COMMON_TERM_NOTES ? rare : common).push(term)
      }
      if (rare.length + common.length === 0) return []
      const [matches, ...parameters] =
        rare.length > 0 ? scoreMatches(rare, COMMON_TERM_NOTES * rare.length) : scoreMatches(common, COMMON_TERM_NOTES)
      return yield* this.#select(
        `(${matches}) AS found CROSS JOIN notes WHERE notes.n = found.n AND ${IN_NAMESPACE}
         ORDER BY score, saved DESC LIMIT ?`,
        ...parameters,
        ...namespace,
        this.#executor.now(),
        limit,
      )
    })
  }

  /** Across all namespaces, for the operator. The last to be added comes first. */
  list(query: NoteQuery): Result<Paged<Note>> {
    return Effect.gen({ self: this }, function* () {
      const { agent, slot, owner, tenant, after, limit } = yield* attempt(() =>
        parseFields("The query", query, queryParsers),
      )
      const [from, to] = tenant === undefined ? [] : instanceRange(tenant)
      const owners =
        owner === undefined ? { "owner >=": from, "owner <": to } : { "owner =": instanceKey(tenant, owner) }
      const conditions = Object.entries({ "agent =": agent, "slot =": slot, ...owners, "n <": after }).flatMap(
        ([test, value]) => (value === undefined ? [] : [{ sql: ` AND ${test} ?`, value }]),
      )
      const rows = yield* this.#log.database.rows<[number, ...Row]>(
        `SELECT n, ${COLUMNS} FROM notes WHERE ${LIVE}${conditions.map(({ sql }) => sql).join("")} ORDER BY n DESC LIMIT ?`,
        [this.#executor.now(), ...conditions.map(({ value }) => value), limit + 1],
      )
      const page = toPage(rows, limit, ([n]) => String(n))
      return { ...page, items: page.items.map(([, ...row]) => toNote(row)) }
    })
  }

  /** A turn gives its `namespace`: it deletes only a note of its own, and does not wait for the file to be scrubbed. */
  delete(id: string, namespace?: Namespace): Result<void> {
    return Effect.gen({ self: this }, function* () {
      if (typeof id !== "string") return yield* invalid("A note's ID must be text.")
      const found = yield* namespace ? this.get(namespace, [id]) : this.#select("notes WHERE id = ?", id)
      if (found.length === 0) return yield* notFound(`There is no note ${quote(id)}.`)
      const log = this.#log
      yield* log.commit(writing([notes.remove([id]), ...log.scrubber.request]))
      if (namespace) return void this.#executor.fork(dropStaleKeys(log))
      return yield* Effect.asVoid(Effect.andThen(dropStaleKeys(log), log.scrubber.flush))
    })
  }

  /** Deletes all of a tenant's notes, and gives their count. The caller requests the scrub. */
  deleteTenant(tenant: string): Result<number> {
    return Effect.gen({ self: this }, function* () {
      const log = this.#log
      const sql = `SELECT id FROM notes WHERE owner >= ? AND owner < ? LIMIT ${MAX_SWEPT_NOTES}`
      for (let count = 0; ;) {
        const ids = yield* log.database.rows<[string]>(sql, instanceRange(tenant))
        if (ids.length === 0) return yield* Effect.as(dropStaleKeys(log), count)
        yield* log.commit(writing(ids.map((id) => notes.remove(id))))
        count += ids.length
      }
    })
  }

  #select(from: string, ...parameters: Array<Value>): Result<Array<Note>> {
    return Effect.map(this.#log.database.rows<Row>(`SELECT ${COLUMNS} FROM ${from}`, parameters), (rows) =>
      rows.map(toNote),
    )
  }
}
