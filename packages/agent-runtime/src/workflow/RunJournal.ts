import type { Write } from "@evabus/eventbus"
import type { EntryOfKind } from "../journal/Entry.ts"
import { JournalRows, type JournalSize } from "../journal/Journals.ts"

// A run's journal has a scope for its own code, named "", and one for each item of a map that is under way, such as
// "labels/3". The outcomes of that map's items are the entries of the scope "labels".

export const UNDO_SCOPE = "\u0001undo"
const RUN = "\u0001run"
export const UNDONE = "\u0001undone "

export const mapScope = (scope: string, name: string): string =>
  (scope && `${scope}/`) + name.replaceAll("%", "%25").replaceAll("/", "%2F")

type RunEntry = EntryOfKind<"Run">

/** All the scopes of one run's journal, and the changes that span them. */
export class RunJournal {
  readonly size: JournalSize = { entries: 0, characters: 0 }
  readonly scopes: Map<string, JournalRows>
  readonly #actor: string
  readonly #seq: number

  constructor(actor: string, seq: number, scopes = new Map<string, JournalRows>()) {
    this.#actor = actor
    this.#seq = seq
    this.scopes = scopes
    for (const rows of scopes.values()) rows.countIn(this.size)
  }

  /** What is known of the run as a whole. */
  get run(): RunEntry {
    const entry = this.scopes.get("")?.byName.get(RUN)?.entry
    return entry?._tag === "Run" ? entry : { _tag: "Run" }
  }

  /** The payload of the latest restart. */
  get payload(): string | null {
    return this.scopes.get("")?.byName.get(RUN)?.result ?? null
  }

  /** Whether the run's code has put anything on record. */
  get hasBegun(): boolean {
    return this.size.entries > Number(this.scopes.get("")?.byName.has(RUN) ?? 0) || this.run.restart !== undefined
  }

  rowsOf(scope: string): JournalRows {
    let rows = this.scopes.get(scope)
    if (!rows)
      this.scopes.set(scope, (rows = new JournalRows({ actor: this.#actor, seq: this.#seq, scope }).countIn(this.size)))
    return rows
  }

  update(fields: Omit<RunEntry, "_tag">, payload = this.payload): Array<Write> {
    return this.rowsOf("").put(RUN, { ...this.run, ...fields }, payload)
  }

  /** Keeps steps that are still running from leaving rows behind. */
  close(): void {
    for (const rows of this.scopes.values()) rows.isClosed = true
  }

  /** Deletes one scope. */
  clear(scope: string): Array<Write> {
    const rows = this.scopes.get(scope)
    if (!rows) return []
    rows.isClosed = true
    this.scopes.delete(scope)
    return Array.from(new Set([...rows.byName.keys(), ...(rows.origins?.keys() ?? [])]), (name) => rows.remove(name))
  }

  /** Deletes a finished item's scope, with the outcomes of its own maps. */
  clearItem(scope: string): Array<Write> {
    return [...this.#mapsIn(scope).flatMap((each) => this.clear(each)), ...this.clear(scope)]
  }

  /** The events that were taken in a scope and by the finished items of its maps. */
  takenIn(scope: string): Array<number> {
    return [scope, ...this.#mapsIn(scope)].flatMap((each) =>
      [...(this.scopes.get(each)?.byName.values() ?? [])].flatMap(
        ({ entry }) => ("taken" in entry && entry.taken) || [],
      ),
    )
  }

  /** Takes the failures with these names off the record, so that the next attempt tries them again. */
  reopen(scope: string, names: ReadonlyArray<string> = []): Array<Write> {
    const rows = this.rowsOf(scope)
    return names.flatMap((name) => {
      const entry = rows.byName.get(name)?.entry
      if (entry?._tag === "Invocation")
        return rows.put(name, { ...entry, ended: undefined, isInterrupted: !entry.ended })
      if (entry?._tag !== "Map") return rows.remove(name)
      return this.#reopenItems(rows, name, entry, ({ state }) => state === "failed")
    })
  }

  /** Takes undone steps off the record, with the outcomes of the items that they were in. */
  reopenUndone(isUndone: (number: number) => boolean): Array<Write> {
    const writes = [...this.scopes.values()].flatMap((rows) => {
      const reopened = [...rows.byName].flatMap(([name, { entry }]) => {
        const place = entry.ended ?? ("place" in entry ? entry.place : undefined)
        let own: Array<Write> = []
        if (entry._tag === "Map")
          own = this.#reopenItems(rows, name, { ...entry, place }, ({ hasUndo }) => hasUndo === true)
        else if (entry._tag === "Step" && entry.undo !== undefined && isUndone(entry.undo)) {
          const count = this.timesUndone(rows, name) + 1
          own = [rows.remove(name), ...rows.put(UNDONE + name, { _tag: "Undone", count, place })]
        }
        return own.length > 0 ? [{ name, order: place?.order ?? Infinity, own }] : []
      })
      const names = new Set<unknown>(reopened.map(({ name }) => name))
      const first = reopened.reduce((least, { order }) => Math.min(least, order), Infinity)
      const stale = [...rows.byName].flatMap(([name, { entry }]) =>
        entry._tag === "Emit" && (entry.after >= first || names.has(entry.within))
          ? rows.put(name, { ...entry, isStale: true })
          : [],
      )
      return [...reopened.flatMap(({ own }) => own), ...stale]
    })
    return [...writes, ...this.clear(UNDO_SCOPE)]
  }

  timesUndone(rows: JournalRows, step: string): number {
    return this.undone(rows, step)?.count ?? 0
  }

  undone(rows: JournalRows, step: string): EntryOfKind<"Undone"> | undefined {
    const entry = rows.byName.get(UNDONE + step)?.entry
    return entry?._tag === "Undone" ? entry : undefined
  }

  #mapsIn(scope: string): Array<string> {
    const all = [...(this.scopes.get(scope)?.byName ?? [])]
    return all.flatMap(([name, { entry }]) => (entry._tag === "Map" ? mapScope(scope, name) : []))
  }

  #reopenItems(
    rows: JournalRows,
    name: string,
    map: EntryOfKind<"Map">,
    isReopened: (item: EntryOfKind<"Item">) => boolean,
  ): Array<Write> {
    const scope = mapScope(rows.run.scope, name)
    const items = this.rowsOf(scope)
    const failed = [...items.byName.values()].filter(({ entry }) => entry._tag === "Item" && entry.state === "failed")
    const writes = [...items.byName].flatMap(([index, { entry }]) =>
      entry._tag === "Item" && isReopened(entry)
        ? [items.remove(index), ...this.reopen(`${scope}/${index}`, entry.reopen)]
        : [],
    )
    return writes.length === 0
      ? []
      : [...writes, ...rows.put(name, { ...map, ended: undefined, failed: failed.length || map.failed })]
  }
}
