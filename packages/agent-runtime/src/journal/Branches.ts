import { EvaError, quote, SetMap } from "@evabus/core"
import type { Write } from "@evabus/eventbus"
import type { Executor } from "@evabus/scheduler"
import type { JournalEntry } from "./Entry.ts"
import type { JournalRows } from "./Journals.ts"
import { areApart, type Origin } from "./Origin.ts"

/** How long a call that matches nothing on record waits for the recorded calls like it to be claimed. */
export const CLAIM_MILLIS = 2000

type Kind = JournalEntry["_tag"]

/** The part of a `Journal` that naming needs. */
interface JournalView {
  readonly rows: JournalRows
  readonly executor: Executor["Service"]
  nextName(label: string, kind: Kind, skipsRecorded?: boolean): string
  claimName(name: string, kind: Kind): string
  expectLive(): void
  refuse(error: EvaError, writes: ReadonlyArray<Write>): never
}

/** The recorded entries that have one label, of which some have an origin. */
interface Series {
  readonly label: string
  readonly names: ReadonlyArray<string>
  readonly branchCount: number
  /** By branch, the entries that no call has claimed. Empty unless each entry has a branch to itself. */
  readonly unclaimed: Map<string, { readonly name: string; readonly origin: Origin }>
  /** Its names in the order of their calls, last first, for as long as this attempt's calls keep to that order. */
  readonly expected: Array<string>
  /** How many of its numbers have no entry. Each was that of a call without an origin, which was struck out. */
  gaps: number
  /** Whether a branch has come back for its entry, which shows that the branches have kept their indexes. */
  isConfirmed: boolean
  /** The branch whose entry went to a call that was not known to be of that branch. */
  lent: string | undefined
  readonly waiters: Set<() => void>
}

/** The first `count` names with this label. A call that was new on a replay goes where it came then. */
const inCallOrder = (label: string, count: number, origins: JournalRows["origins"]): Array<string> => {
  const names: Array<string> = []
  for (let number = 1; number <= count; number++) {
    const name = number === 1 ? label : `${label}#${number}`
    names.splice(origins?.get(name)?.position ?? number, 0, name)
  }
  return names
}

/**
 * Names the calls of a replay whose journal has origins. The order of calls that share a label may then differ from the
 * recorded one, so each goes to the entry of its own branch. Where that is in doubt, the attempt ends as a dead letter.
 */
export class Branches {
  readonly #journal: JournalView
  readonly #series = new Map<string, Series>()
  readonly #sitesThatNameItems = new Set<string>()
  readonly #seriesOfBranch = new SetMap<string, Series>()
  /** The branches that have made a call which is not on their record, as a worker does that takes another item. */
  readonly #strayed = new Set<string>()
  /** Set once a wait has shown that this attempt's calls hide or change their branches, so that no other waits for nothing. */
  #hasWaitedInVain = false

  constructor(journal: JournalView) {
    this.#journal = journal
    const { byName, origins } = journal.rows
    const all = Array.from(origins ?? [], ([name, origin]) => ({ name, origin }))
    for (const [site, here] of Map.groupBy(origins?.values() ?? [], (origin) => origin.site)) {
      const branchOf = new Map(here.map(({ label, branch }) => [label, branch]))
      if (new Set(branchOf.values()).size > 1 && here.every(({ label, branch }) => branchOf.get(label) === branch))
        this.#sitesThatNameItems.add(site)
    }
    const others = byName.keys().filter((name) => !origins?.has(name))
    const numbered = Map.groupBy(others, (name) => /^(.*)#\d+$/su.exec(name)?.[1])
    for (const [label, known] of Map.groupBy(all, ({ origin }) => origin.label)) {
      const unclaimed = new Map(known.map((each) => [each.origin.branch, each]))
      const names = [...known.map(({ name }) => name), ...(numbered.get(label) ?? [])]
      if (byName.has(label) && !origins?.has(label)) names.push(label)
      const branchCount = unclaimed.size
      if (branchCount < names.length) unclaimed.clear()
      const count = known.reduce((most, { name }) => Math.max(most, Number(name.slice(label.length + 1))), names.length)
      const [gaps, expected] = [count - names.length, inCallOrder(label, count, origins).reverse()]
      const waiters = new Set<() => void>()
      const series = {
        label,
        names,
        branchCount,
        unclaimed,
        expected,
        gaps,
        isConfirmed: false,
        lent: undefined,
        waiters,
      }
      this.#series.set(label, series)
      for (const { origin } of known) this.#seriesOfBranch.add(origin.branch, series)
    }
  }

  /**
   * Whether the code at that place gave each branch names of its own. The name then tells the item, and the branch may
   * not: in a pool of workers, any branch takes any item. But the names may have differed by chance.
   */
  namesItems({ site }: Origin): boolean {
    return this.#sitesThatNameItems.has(site)
  }

  name(label: string, kind: Kind, origin: Origin | undefined): string | Promise<string> {
    const series = this.#series.get(label)
    if (origin && (series || !this.#journal.rows.byName.has(label))) this.#noteIfStrayed(origin.branch, series)
    if (!series) return this.#journal.nextName(label, kind)
    if (series.branchCount < series.names.length) return this.#byOrder(series, kind, origin)
    if (!origin && series.gaps-- > 0) return this.#journal.nextName(label, kind, true)
    return this.#byBranch(series, kind, origin) ?? this.#afterClaims(series, kind, origin)
  }

  #noteIfStrayed(branch: string, series: Series | undefined): void {
    const own = this.#seriesOfBranch.get(branch)
    if (!own || (series && own.has(series)) || this.#strayed.has(branch)) return
    this.#strayed.add(branch)
    for (const { waiters } of own) for (const waiter of waiters) queueMicrotask(waiter)
  }

  /** A branch that has several entries may be a worker of a pool, so order and branch must agree. */
  #byOrder(series: Series, kind: Kind, origin: Origin | undefined): string {
    if (origin && origin.branch === series.lent) return this.#refuse(series)
    const expected = series.expected.pop()
    const branch = expected && this.#journal.rows.origins?.get(expected)?.branch
    if (branch && branch === origin?.branch) return this.#journal.claimName(expected, kind)
    const name = this.#journal.nextName(series.label, kind)
    if (name !== expected) series.expected.length = 0
    const recorded = this.#journal.rows.origins?.get(name)
    if (!recorded || recorded.branch === origin?.branch) return name
    const isApart = areApart(recorded, origin)
    if (series.branchCount > 1 || (isApart && !this.namesItems(recorded))) return this.#refuse(series)
    if (isApart) series.lent = recorded.branch
    return name
  }

  /** Gives nothing while the call could be either a new one or a recorded one whose branch has changed. */
  #byBranch(series: Series, kind: Kind, origin: Origin | undefined): string | undefined {
    if (origin && origin.branch === series.lent) return this.#refuse(series)
    const own = origin && series.unclaimed.get(origin.branch)
    if (own) {
      const isNews = !series.isConfirmed || series.unclaimed.size === 1
      series.isConfirmed = true
      series.unclaimed.delete(own.origin.branch)
      if (isNews) for (const waiter of series.waiters) queueMicrotask(waiter)
      return this.#journal.claimName(own.name, kind)
    }
    const others = series.unclaimed.values()
    if (series.unclaimed.size === 0 || (series.isConfirmed && others.every((each) => areApart(each.origin, origin))))
      return this.#journal.nextName(series.label, kind, true)
    if (series.names.length > 1) return undefined
    const only = series.unclaimed.values().next().value!.origin
    const isSame = areApart(only, origin)
      ? this.namesItems(only) && (this.#strayed.has(only.branch) || this.#hasWaitedInVain)
      : this.namesItems(only) || this.#hasWaitedInVain
    return isSame ? this.#lend(series, kind) : undefined
  }

  #afterClaims(series: Series, kind: Kind, origin: Origin | undefined): Promise<string> {
    const { executor } = this.#journal
    return new Promise((resolve, reject) => {
      const decide = (find: () => string | undefined): void => {
        if (!series.waiters.has(waiter)) return
        try {
          this.#journal.expectLive()
          const name = find()
          if (name === undefined) return
          resolve(name)
        } catch (error) {
          reject(EvaError.from(error))
        }
        series.waiters.delete(waiter)
        cancel()
      }
      const waiter = (): void => decide(() => this.#byBranch(series, kind, origin))
      const cancel = executor.at(executor.now() + CLAIM_MILLIS, () =>
        decide(() => this.#lastLeft(series, kind, origin)),
      )
      series.waiters.add(waiter)
    })
  }

  /** One call is left for one entry, and nothing speaks against the match, as when a lookup no longer awaits. */
  #lastLeft(series: Series, kind: Kind, origin: Origin | undefined): string {
    const name = this.#byBranch(series, kind, origin)
    if (name !== undefined) return name
    const [first, second] = series.unclaimed.values()
    const mayHaveMoved = series.names.length === 1 && this.namesItems(first!.origin)
    if (second || series.waiters.size > 1 || (areApart(first!.origin, origin) && !mayHaveMoved))
      return this.#refuse(series)
    this.#hasWaitedInVain = true
    return this.#lend(series, kind)
  }

  #lend(series: Series, kind: Kind): string {
    const { name, origin } = series.unclaimed.values().next().value!
    series.unclaimed.clear()
    series.lent = origin.branch
    return this.#journal.claimName(name, kind)
  }

  /** The origins are struck out, so that a person's retry matches by order. */
  #refuse({ label, names }: Series): never {
    const { rows } = this.#journal
    const writes = names.flatMap((name) => {
      const row = rows.byName.get(name)
      rows.origins?.delete(name)
      return row ? rows.put(name, { ...row.entry, origin: undefined }, row.result) : rows.remove(name)
    })
    const message =
      `Calls named ${quote(label)} came from other parallel branches than on an earlier attempt, so one could get the result of another. ` +
      "Name each for its item. Retrying this dead letter matches them by the order of the calls."
    return this.#journal.refuse(new EvaError({ kind: "conflict", message }), writes)
  }
}
