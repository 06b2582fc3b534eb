import { decodeJson, type EvaError, type EventId, exceedsBytes, SetMap } from "@evabus/core"
import { EventLog, type Log, retryStorage, type RowWrite, table, type Table, type Write } from "@evabus/eventbus"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Schema from "effect/Schema"
import { derivedId, JournalEntry } from "./Entry.ts"
import type { Origin } from "./Origin.ts"

/** Names a journal: an actor's event, or with a `scope`, a part of its work: a tool call, or an item of a map. */
export interface RunId {
  readonly actor: string
  readonly seq: number
  readonly scope: string
}

/** An entry, with a step's result or error as JSON text. */
export interface Row {
  readonly entry: JournalEntry
  readonly result: string | null
}

type Key = [actor: string, seq: number, scope: string, name: string]

export const journalTable: Table<Key, [entry: string, result: string | null]> = table(
  "journal_entries",
  ["actor", "seq", "scope", "name"],
  ["entry", "result"],
)

/**
 * PostgreSQL rejects a key of more than 2,704 bytes, and nested steps and maps make names and scopes of any length. So
 * the key has the digest of a long one, and the column `entry` has both in full. Escapes may double a text's size.
 */
const MAX_KEY_PART_BYTES = 600

const keyPart = (text: string): string => (exceedsBytes(text, MAX_KEY_PART_BYTES) ? `\u0001${derivedId(text)}` : text)

const keyOf = ({ actor, seq, scope }: RunId, name: string): Key => [actor, seq, keyPart(scope), keyPart(name)]

export const putEntry = (run: RunId, name: string, entry: JournalEntry, result: string | null = null): RowWrite => {
  const key = keyOf(run, name)
  const stored = key[2] === run.scope && key[3] === name ? entry : { ...entry, inFull: [run.scope, name] }
  return journalTable.put(key, [JSON.stringify(stored), result])
}

type StoredRow = [scope: string, name: string, entry: string, result: string | null]

const decodeEntry = Schema.decodeUnknownSync(JournalEntry)

const decodeRow = ([scope, name, text, result]: StoredRow): readonly [scope: string, name: string, row: Row] => {
  const stored = decodeJson<{ readonly inFull?: [scope: string, name: string] }>(text)
  return [...(stored.inFull ?? [scope, name]), { entry: decodeEntry(stored), result }]
}

/** The rows of an actor's event, once all that was written is synced. */
const readRows = (
  log: Log,
  condition: string,
  parameters: [actor: string, seq: number, ...Array<string>],
): Effect.Effect<Array<ReturnType<typeof decodeRow>>, EvaError> => {
  const sql = `SELECT scope, name, entry, result FROM journal_entries WHERE actor = ? AND seq = ? ${condition}`
  const select = retryStorage(log.database.rows<StoredRow>(sql, parameters))
  return Effect.map(Effect.andThen(log.synced, select), (found) => found.map(decodeRow))
}

/** The scope of a dead letter's postmortem, which is deleted with its journal and is no part of it. */
export const POSTMORTEM_SCOPE = "\u0001postmortem"

const NONE: ReadonlyMap<string, JournalRows> = new Map()

const idOf = (actor: string, seq: number): string => `${actor} ${seq}`

/** How much some journals hold. */
export interface JournalSize {
  entries: number
  characters: number
}

/** A step whose code is running in this process. */
export interface RunningStep {
  readonly ended: Promise<unknown>
  readonly attempt: { readonly isAborted: boolean }
  readonly call: {
    /** Aborted when the Effect that asked for the step is interrupted. */
    readonly signal: AbortSignal | undefined
    /** Whether the failure of its workflow's run has aborted it. */
    readonly wasAborted: (() => boolean) | undefined
  }
}

/** A journal's rows in memory. Two attempts share them while a step that the earlier one began is still running. */
export class JournalRows {
  readonly run: RunId
  readonly byName = new Map<string, Row>()
  /** The steps whose code is running in this process, by name. */
  readonly running = new Map<string, RunningStep>()
  /** The steps that have returned a result which could not be stored. They stay on record as started. */
  refused: Set<string> | undefined
  /** By name, the origins that `put` stores with the entries, and that outlast `remove`. It exists once any entry has one. */
  origins: Map<string, Origin> | undefined
  /** The highest `order` of an entry that has ended. */
  lastOrder = 0
  /** Set once the run is over and its rows are deleted, so that a step which ends later leaves none behind. */
  isClosed = false
  /** Kept up to date with these rows, and shared by the scopes of a workflow's run. */
  size: JournalSize = { entries: 0, characters: 0 }

  constructor(run: RunId) {
    this.run = run
  }

  put(name: string, given: JournalEntry, result: string | null = null): Array<Write> {
    const origin = this.origins?.get(name)
    const entry = origin ? { ...given, origin } : given
    this.#count(this.byName.get(name), -1)
    this.keep(name, { entry, result })
    return this.isClosed ? [] : [putEntry(this.run, name, entry, result)]
  }

  remove(name: string): Write {
    this.#count(this.byName.get(name), -1)
    this.byName.delete(name)
    const origin = this.origins?.get(name)
    if (!origin || this.isClosed) return journalTable.remove(keyOf(this.run, name))
    return putEntry(this.run, name, { _tag: "Removed", origin })
  }

  /** Adds a row that is stored already. */
  keep(name: string, row: Row): void {
    const { entry } = row
    const ended = entry.ended ?? ("place" in entry ? entry.place : undefined)
    if (entry.origin) (this.origins ??= new Map()).set(name, entry.origin)
    if (entry._tag === "Removed") return
    this.byName.set(name, row)
    this.lastOrder = Math.max(this.lastOrder, entry._tag === "Emit" ? entry.after : (ended?.order ?? 0))
    this.#count(row, 1)
  }

  /** Counts these rows in `size` from now on. */
  countIn(size: JournalSize): this {
    this.size = size
    for (const row of this.byName.values()) this.#count(row, 1)
    return this
  }

  #count(row: Row | undefined, sign: 1 | -1): void {
    if (!row) return
    this.size.entries += sign
    this.size.characters += sign * (row.result?.length ?? 0)
  }
}

/** The requests of the invocations that a run has made and not seen end, in `scopes` or else in all. Any node may ask. */
export const openRequests = (
  log: Log,
  actor: string,
  seq: number,
  scopes: ReadonlyArray<string> | undefined,
): Effect.Effect<Array<EventId>, EvaError> =>
  Effect.map(readRows(log, "", [actor, seq]), (found) =>
    found.flatMap(([scope, , { entry }]) =>
      entry._tag === "Invocation" && !entry.ended && (scopes?.includes(scope) ?? true) ? entry.request : [],
    ),
  )

/** Owns the table `journal_entries`. */
export class Journals extends Context.Service<Journals, { [Member in keyof JournalStore]: JournalStore[Member] }>()(
  "evabus/Journals",
) {
  static readonly layer: Layer.Layer<Journals, never, EventLog> = Layer.effect(
    Journals,
    EventLog.useSync((log) => new JournalStore(log)),
  )
}

class JournalStore {
  readonly log: Log
  /** The journals that have a step running, by actor and event. */
  readonly #busy = new SetMap<string, JournalRows>()

  constructor(log: Log) {
    this.log = log
  }

  /** By scope, the rows of an earlier attempt in this process that have a step still running. */
  inMemory({ actor, seq }: Omit<RunId, "scope">): ReadonlyMap<string, JournalRows> {
    const busy = this.#busy.size > 0 ? this.#busy.get(idOf(actor, seq)) : undefined
    return busy ? new Map(Array.from(busy, (rows) => [rows.run.scope, rows])) : NONE
  }

  /** Reads a journal into `rows`, once all that earlier attempts wrote is synced. */
  read(rows: JournalRows): Effect.Effect<void, EvaError> {
    const { actor, seq, scope } = rows.run
    return Effect.map(readRows(this.log, "AND scope = ?", [actor, seq, keyPart(scope)]), (found) => {
      for (const [, name, row] of found) rows.keep(name, row)
    })
  }

  /** Reads the journals of an actor's event in every scope, once all that was written to them is synced. */
  readAll(actor: string, seq: number): Effect.Effect<Map<string, JournalRows>, EvaError> {
    return Effect.map(readRows(this.log, "AND scope <> ?", [actor, seq, POSTMORTEM_SCOPE]), (found) => {
      const all = new Map<string, JournalRows>()
      for (const [scope, name, row] of found) {
        if (!all.has(scope)) all.set(scope, new JournalRows({ actor, seq, scope }))
        all.get(scope)!.keep(name, row)
      }
      return all
    })
  }

  /** Whether earlier attempts at an actor's event have put anything on record. */
  has(actor: string, seq: number): Effect.Effect<boolean, EvaError> {
    const rows = new JournalRows({ actor, seq, scope: "" })
    return Effect.map(this.read(rows), () => rows.byName.size > 0 || rows.origins !== undefined)
  }

  /** Call it after a step has been added to `rows.running` or removed from there. */
  track(rows: JournalRows): void {
    const id = idOf(rows.run.actor, rows.run.seq)
    if (rows.running.size > 0 && !rows.isClosed) this.#busy.add(id, rows)
    else this.#busy.remove(id, rows)
  }

  /** Whether a step of this actor is running and has not been told to stop. Its result is worth waiting for. */
  isBusy(actor: string): boolean {
    return this.#busy
      .values()
      .flatMap((all) => all)
      .some(({ run, running }) => run.actor === actor && running.values().some(({ attempt }) => !attempt.isAborted))
  }

  /** The write that deletes the journals of an actor's event, in every scope. */
  forget(actor: string, seq: number): Write {
    for (const rows of this.inMemory({ actor, seq }).values()) {
      rows.isClosed = true
      this.track(rows)
    }
    return journalTable.removeAll([actor, seq])
  }
}
