import type { EvaError } from "@evabus/core"
import { EventLog, type Log, retryStorage, table, type Table, type Write } from "@evabus/eventbus"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Schema from "effect/Schema"
import { JournalEntry } from "./Entry.ts"

/** Names a journal: an actor's event, or with a `scope`, one tool call of the turn that an event began. */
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

const entries: Table<Key, [entry: string, result: string | null]> = table(
  "journal_entries",
  ["actor", "seq", "scope", "name"],
  ["entry", "result"],
)
const decodeEntry = Schema.decodeUnknownSync(Schema.fromJsonString(JournalEntry))

const idOf = (actor: string, seq: number): string => `${actor} ${seq}`

/** A journal's rows in memory. Two attempts share them while a step that the earlier one began is still running. */
export class JournalRows {
  readonly run: RunId
  readonly byName = new Map<string, Row>()
  /** The steps whose code is running in this process, by name. */
  readonly running = new Map<
    string,
    { readonly ended: Promise<unknown>; readonly attempt: { readonly isAborted: boolean } }
  >()
  /** The highest `order` of an entry that has ended. */
  lastOrder = 0
  /** Set once the run is over and its rows are deleted, so that a step which ends later leaves none behind. */
  isClosed = false

  constructor(run: RunId) {
    this.run = run
  }

  put(name: string, entry: JournalEntry, result: string | null = null): Array<Write> {
    const { actor, seq, scope } = this.run
    this.byName.set(name, { entry, result })
    return this.isClosed ? [] : [entries.put([actor, seq, scope, name], [JSON.stringify(entry), result])]
  }

  remove(name: string): Write {
    const { actor, seq, scope } = this.run
    this.byName.delete(name)
    return entries.remove([actor, seq, scope, name])
  }
}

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
  readonly #busy = new Map<string, JournalRows>()

  constructor(log: Log) {
    this.log = log
  }

  /** The rows of an earlier attempt in this process, if one of its steps is still running. */
  inMemory({ actor, seq }: RunId): JournalRows | undefined {
    return this.#busy.size > 0 ? this.#busy.get(idOf(actor, seq)) : undefined
  }

  /** Reads a journal into `rows`, once all that earlier attempts wrote is synced. */
  read(rows: JournalRows): Effect.Effect<void, EvaError> {
    const { actor, seq, scope } = rows.run
    const sql = "SELECT name, entry, result FROM journal_entries WHERE actor = ? AND seq = ? AND scope = ?"
    const select = retryStorage(this.log.database.rows<[string, string, string | null]>(sql, [actor, seq, scope]))
    return Effect.map(Effect.andThen(this.log.synced, select), (found) => {
      for (const [name, text, result] of found) {
        const entry = decodeEntry(text)
        rows.byName.set(name, { entry, result })
        rows.lastOrder = Math.max(rows.lastOrder, entry.ended?.order ?? 0)
      }
    })
  }

  /** Whether earlier attempts at an actor's event have put anything on record. */
  has(actor: string, seq: number): Effect.Effect<boolean, EvaError> {
    const rows = new JournalRows({ actor, seq, scope: "" })
    return Effect.map(this.read(rows), () => rows.byName.size > 0)
  }

  /** Call it after a step has been added to `rows.running` or removed from there. */
  track(rows: JournalRows): void {
    const id = idOf(rows.run.actor, rows.run.seq)
    if (rows.running.size > 0 && !rows.isClosed) this.#busy.set(id, rows)
    else if (this.#busy.get(id) === rows) this.#busy.delete(id)
  }

  /** Whether a step of this actor is running and has not been told to stop. Its result is worth waiting for. */
  isBusy(actor: string): boolean {
    return this.#busy
      .values()
      .some(({ run, running }) => run.actor === actor && running.values().some(({ attempt }) => !attempt.isAborted))
  }

  /** The write that deletes the journals of an actor's event, in every scope. */
  forget(actor: string, seq: number): Write {
    const rows = this.inMemory({ actor, seq, scope: "" })
    if (rows) {
      rows.isClosed = true
      this.track(rows)
    }
    return entries.removeAll([actor, seq])
  }
}
