import { conflict, type EvaError, quote } from "@evabus/core"
import type { Write } from "@evabus/eventbus"
import type { Executor } from "@evabus/scheduler"
import type { Caller } from "./CallOrder.ts"
import type { JournalRows } from "./Journals.ts"
import { areApart, type Origin } from "./Origin.ts"
import { type Evidence, judge, type Naming, namingOf, withoutNumber } from "./Verdict.ts"

/** How long a call that may not be the recorded one waits for that one to come. */
export const CLAIM_MILLIS = 2000

/** The part of a `Journal` that this needs. */
interface JournalView {
  readonly rows: JournalRows
  readonly executor: Executor["Service"]
  expectLive(): void
  write(writes: ReadonlyArray<Write>): void
  refuse(error: EvaError, writes: ReadonlyArray<Write>): never
}

/**
 * Keeps parallel branches from getting each other's entries. Calls that share a label are matched by their order, so a
 * replay ends as a dead letter if they race, or have raced.
 */
export class Branches {
  readonly #journal: JournalView
  /** The labels that earlier attempts have used. A race for a new label cannot give this attempt a wrong result. */
  readonly #used: ReadonlySet<string> | undefined
  /** The labels that have a call whose entry is presumed to be its own. */
  #presumed: Set<string> | undefined
  /** All holds end together, so that a replay is delayed only once. */
  #hold: Promise<void> | undefined
  #naming: Naming | undefined

  constructor(journal: JournalView) {
    const { byName, origins } = journal.rows
    this.#journal = journal
    if (byName.size === 0 && !origins) return
    const names = [...byName.keys(), ...(origins?.keys() ?? [])]
    this.#used = new Set([...names, ...names.map(withoutNumber)])
  }

  /** Gives `name` once the call may have that entry, or ends the attempt. */
  admit(label: string, name: string, caller: Caller): string | Promise<string> {
    const verdict = this.#used?.has(label) ? judge(this.#evidence(label, name, caller)) : "take"
    if (verdict === "refuse") return this.#refuse(label)
    this.record(label, name, caller)
    if (verdict === "take") return name
    this.#presumed ??= new Set()
    this.#presumed.add(label)
    return verdict === "hold" ? this.#held().then(() => this.#presume(label, name)) : this.#presume(label, name)
  }

  /** Has a new entry stored with its origin, and puts a race on record. */
  record(label: string, name: string, { origin, isTimed, hasRaced }: Caller): void {
    const { rows } = this.#journal
    if (isTimed && !rows.byName.has(name) && !rows.origins?.has(name)) (rows.origins ??= new Map()).set(name, origin)
    if (hasRaced && !rows.origins?.get(label)?.race) this.#journal.write(this.#setRace(label, "seen"))
  }

  /** Whether the entry `name` may be that of another branch with the same label. */
  mayBeAnothers(label: string, name: string, caller: Caller): boolean {
    const { race, recorded, isNamedForItem } = this.#evidence(label, name, caller)
    return race === "seen" || caller.hasRaced || (!!recorded && areApart(recorded, caller.origin) && !isNamedForItem)
  }

  #evidence(label: string, name: string, caller: Caller): Evidence {
    const { origins, byName } = this.#journal.rows
    const naming = origins && (this.#naming ??= namingOf(origins))
    return {
      caller,
      isOnRecord: byName.has(name),
      recorded: origins?.get(name),
      race: origins?.get(label)?.race,
      isShared: naming?.shared.has(label) === true,
      isNamedForItem: naming?.itemSites.has(origins?.get(name)?.site) === true,
      hasRival: this.#presumed?.has(label) === true,
    }
  }

  #presume(label: string, name: string): string {
    this.#journal.expectLive()
    // Calls that were in order on an earlier attempt, and now come one after the other, are those of a loop.
    if (this.#journal.rows.origins?.has(`${label}#2`)) this.#presumed!.delete(label)
    return name
  }

  #held(): Promise<void> {
    const { executor } = this.#journal
    return (this.#hold ??= new Promise((resolve) => void executor.after(CLAIM_MILLIS, resolve)))
  }

  #setRace(label: string, race: Origin["race"]): Array<Write> {
    const { rows } = this.#journal
    const [origins, row] = [(rows.origins ??= new Map()), rows.byName.get(label)]
    origins.set(label, { ...origins.get(label), race })
    return row ? rows.put(label, row.entry, row.result) : [rows.remove(label)]
  }

  /** Ends the attempt. Retrying the dead letter accepts every race on record, so that one retry is enough. */
  #refuse(label: string): never {
    const seen = Array.from(this.#journal.rows.origins ?? []).filter(([, { race }]) => race === "seen")
    const labels = [...new Set([label, ...seen.map(([name]) => name)])]
    const message =
      `Calls named ${labels.slice(0, 3).map(quote).join(" or ")} came in an order that may depend on timing, so one could get the result of another. ` +
      "Name each for its item. Retrying this dead letter matches them by the order of the calls."
    const writes = labels.flatMap((each) => this.#setRace(each, "accepted"))
    return this.#journal.refuse(conflict(message), writes)
  }
}
