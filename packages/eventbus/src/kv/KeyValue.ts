import { decodeJson, type EvaError } from "@evabus/core"
import * as Effect from "effect/Effect"
import type { Database, Value } from "../store/Database.ts"
import { bulk } from "../store/Table.ts"

/** A change to one entry of a namespace. A `null` value removes it. */
export interface KeyValueWrite {
  readonly namespace: string
  readonly id: string
  readonly value: string | null
}

/** The statement that creates the table behind a namespace. */
export const createKeyValueTable = (name: string): string =>
  `CREATE TABLE ${name} (id TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID`

/** Bounds the replay at start-up, and with it the memory that unmerged entries take. */
const MAX_JOURNAL_CHARACTERS = 4_000_000

type Entries = Map<string, string | null>
type Changes = Array<[namespace: string, entries: Array<[id: string, value: string | null]>]>

/** One namespace's entries in memory, newest layer first. */
class Layers {
  /** Submitted, and not yet part of a commit. */
  staged: Entries = new Map()
  /** In the commit under way, or in one that failed and will be tried again. */
  sealed: Entries = new Map()
  /** Synced to the journal, and not yet merged into the table. */
  journaled: Entries = new Map()
  /** The last run that was merged, kept because its keys are likely to be wanted again. */
  cached: Entries = new Map()
  /** Whether anything in the journal has been looked up. If not, as with IDs that are used once, it is not cached. */
  wasWanted = false
  readonly select
  readonly upsert
  readonly remove

  constructor(name: string) {
    this.select = bulk<[string, string]>(
      1,
      (ids) => `SELECT id, value FROM (VALUES ${ids}) AS wanted CROSS JOIN ${name} WHERE id = wanted.column1`,
    )
    this.remove = bulk(1, (ids) => `DELETE FROM ${name} WHERE id IN (${ids})`)
    this.upsert = bulk(
      2,
      (rows) => `INSERT INTO ${name} (id, value) VALUES ${rows} ON CONFLICT (id) DO UPDATE SET value = excluded.value`,
    )
  }

  store(database: Database["Service"], entries: Changes[number][1]): Effect.Effect<unknown, EvaError> {
    const kept: Array<Value> = []
    const removed: Array<Value> = []
    for (const [id, value] of entries) {
      if (value === null) removed.push(id)
      else kept.push(id, value)
    }
    return Effect.andThen(this.remove(database, removed), this.upsert(database, kept))
  }

  synced(id: string): string | null | undefined {
    const value = this.journaled.get(id)
    if (value === undefined) return this.cached.get(id)
    this.wasWanted = true
    return value
  }

  latest(id: string): string | null | undefined {
    const staged = this.staged.get(id)
    if (staged !== undefined) return staged
    const sealed = this.sealed.get(id)
    return sealed === undefined ? this.synced(id) : sealed
  }
}

/**
 * Text-to-text tables for keys that are written often and in no order, such as state and senders' IDs. Writing those
 * straight to a B-tree dirties a page for each; here a commit appends one journal row instead, and a full journal is
 * merged into the tables in one sorted run. A store with other writers gets no journal, since they could not see into
 * this process's memory: there each commit writes through.
 */
export class KeyValueStore {
  readonly #database: Database["Service"]
  readonly #all = new Map<string, Layers>()
  #journalCharacters = 0
  #mustMerge = false

  /** `journal` is what `readJournal` gives. */
  constructor(database: Database["Service"], journal: ReadonlyArray<[changes: string]>) {
    this.#database = database
    for (const [text] of journal) this.#remember(decodeJson<Changes>(text), text.length)
  }

  /** The latest value, synced or not: null if there is none, and undefined if only `load` can tell. */
  peek(namespace: string, id: string): string | null | undefined {
    return this.#layers(namespace).latest(id)
  }

  /** The values of `ids`. `latest` sees writes that are not yet synced; `synced` is what may be shown to anyone. */
  read(
    namespace: string,
    ids: ReadonlyArray<string>,
    view: "latest" | "synced",
  ): Effect.Effect<Array<string | null>, EvaError> {
    return Effect.suspend(() => {
      const layers = this.#layers(namespace)
      const known = ids.map((id) => layers[view](id))
      const missing = ids.filter((_, index) => known[index] === undefined)
      return Effect.map(layers.select(this.#database, missing), (rows) => {
        const stored = new Map(rows)
        return ids.map((id, index) => (known[index] === undefined ? (stored.get(id) ?? null) : known[index]))
      })
    })
  }

  /** The IDs of synced entries that the table may not have yet. */
  unmerged(namespace: string): IteratorObject<string> {
    const { journaled } = this.#layers(namespace)
    return journaled.keys().filter((id) => journaled.get(id) !== null)
  }

  /** The IDs that the commit under way writes. */
  sealed(namespace: string): IteratorObject<string> {
    return this.#layers(namespace).sealed.keys()
  }

  /** Whether none of `ids` is in use, and the table has nothing from `first` to `last`, between which they lie. */
  isVacant(
    namespace: string,
    ids: ReadonlyArray<string>,
    first: string,
    last: string,
  ): Effect.Effect<boolean, EvaError> {
    const layers = this.#layers(namespace)
    const probe = this.#database.rows(`SELECT 1 FROM ${namespace} WHERE id BETWEEN ? AND ? LIMIT 1`, [first, last])
    return Effect.map(probe, (rows) => rows.length === 0 && ids.every((id) => layers.latest(id) === undefined))
  }

  /** Writes vacant entries straight to the table. They lie side by side there, so the journal would save nothing. */
  fill(namespace: string, entries: ReadonlyArray<[id: string, value: string]>): Effect.Effect<unknown, EvaError> {
    const values: Array<Value> = []
    for (const [id, value] of entries) values.push(id, value)
    return this.#layers(namespace).upsert(this.#database, values)
  }

  stage({ namespace, id, value }: KeyValueWrite): void {
    this.#layers(namespace).staged.set(id, value)
  }

  /** Has the next commit merge the journal, full or not. */
  mergeNext(): void {
    this.#mustMerge = this.#journalCharacters > 0
  }

  /** Moves what is staged into the next commit. */
  seal(): void {
    for (const layers of this.#all.values()) {
      if (layers.staged.size === 0) continue
      if (layers.sealed.size === 0) layers.sealed = layers.staged
      else for (const [id, value] of layers.staged) layers.sealed.set(id, value)
      layers.staged = new Map()
    }
  }

  /** What is sealed, and `extra`, as work for a transaction. Call `synced` once that has committed. */
  prepare(extra: Changes): { readonly write: Effect.Effect<unknown, EvaError>; readonly synced: () => void } {
    const sealed: Changes = [...this.#all].map(([name, layers]) => [name, [...layers.sealed]])
    const changes = [...sealed, ...extra].filter(([, entries]) => entries.length > 0)
    if (changes.length === 0 && !this.#mustMerge) return { write: Effect.void, synced: () => {} }

    if (this.#database.dialect === "postgres") {
      const write = Effect.forEach(changes, ([name, entries]) => this.#layers(name).store(this.#database, entries))
      return { write, synced: () => this.#unseal() }
    }

    const text = JSON.stringify(changes)
    const merging = this.#mustMerge || this.#journalCharacters + text.length > MAX_JOURNAL_CHARACTERS
    const append = this.#database.rows("INSERT INTO journal (changes) VALUES (?)", [text])
    return {
      write: merging ? Effect.andThen(this.merge(), append) : append,
      synced: () => {
        if (merging) this.#forgetMerged()
        this.#remember(changes, text.length)
        this.#unseal()
      },
    }
  }

  /** Empties the journal into the tables, as work for a transaction. */
  merge(): Effect.Effect<void, EvaError> {
    return Effect.gen({ self: this }, function* () {
      for (const layers of this.#all.values()) {
        const ids = [...layers.journaled.keys()].toSorted()
        yield* layers.store(
          this.#database,
          ids.map((id) => [id, layers.journaled.get(id) ?? null]),
        )
      }
      yield* this.#database.rows("DELETE FROM journal")
    })
  }

  #unseal(): void {
    for (const layers of this.#all.values()) if (layers.sealed.size > 0) layers.sealed = new Map()
  }

  #forgetMerged(): void {
    this.#mustMerge = false
    this.#journalCharacters = 0
    for (const layers of this.#all.values()) {
      layers.cached = layers.wasWanted ? layers.journaled : new Map()
      layers.wasWanted = false
      layers.journaled = new Map()
    }
  }

  #remember(changes: Changes, characters: number): void {
    this.#journalCharacters += characters
    for (const [name, entries] of changes) {
      const { journaled } = this.#layers(name)
      for (const [id, value] of entries) journaled.set(id, value)
    }
  }

  #layers(name: string): Layers {
    let layers = this.#all.get(name)
    if (!layers) this.#all.set(name, (layers = new Layers(name)))
    return layers
  }
}

export const readJournal = (database: Database["Service"]): Effect.Effect<ReadonlyArray<[string]>, EvaError> =>
  database.rows<[string]>("SELECT changes FROM journal ORDER BY position")

/** Moves all that is in the journal of a store that nobody is writing to into its tables. */
export const emptyJournal = (database: Database["Service"]): Effect.Effect<void, EvaError> =>
  Effect.flatMap(readJournal(database), (journal) => database.transaction(new KeyValueStore(database, journal).merge()))
