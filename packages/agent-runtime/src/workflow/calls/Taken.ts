import type { Entry } from "@evabus/eventbus"
import { canonicalJson, type Condition, type Delivery, meets } from "@evabus/scheduler"
import type { EntryOfKind } from "../../journal/Entry.ts"
import type { RunJournal } from "../RunJournal.ts"

/** How many conditions and single events a restart remembers. It keeps the latest. */
const MAX_CARRIED = 1000

type Restart = NonNullable<EntryOfKind<"Run">["restart"]>

/** What a wait looks for. */
export interface Search {
  readonly condition: Condition
  readonly isTyped: boolean
}

export const searchId = ({ condition: { pattern, key, where = {} }, isTyped }: Search): string =>
  JSON.stringify([pattern, key, isTyped]) + canonicalJson(where)

/** The events that a run has taken, in all of its scopes, and how far it has searched the log for more. */
export class Taken {
  readonly #start: number
  readonly #seqs: Set<number>
  readonly #beforeRestart: Restart["searched"]
  readonly #searched = new Map<string, Search & { readonly seq: number }>()

  constructor(journal: RunJournal, { entry: { seq }, batch = [], woken }: Delivery) {
    const { restart } = journal.run
    this.#start = seq
    this.#seqs = new Set(restart?.taken)
    // A run has taken the events of its own batch.
    for (const entry of batch) this.add(entry)
    this.#beforeRestart = restart?.searched ?? []
    for (const each of this.#beforeRestart) this.advance(each, each.seq)
    for (const rows of journal.scopes.values()) {
      for (const { entry } of rows.byName.values()) {
        if ("taken" in entry) for (const each of [entry.taken ?? []].flat()) this.#seqs.add(each)
        if (entry._tag !== "Wait" || entry.searched === undefined) continue
        // While the run was asleep, the scheduler searched for it.
        const wasAwaited = woken?.after === entry.searched && !entry.ended && !entry.isIdle
        this.advance(entry, wasAwaited ? woken.by - 1 : entry.searched)
      }
    }
  }

  has(entry: Entry): boolean {
    return (
      this.#seqs.has(entry.seq) ||
      this.#beforeRestart.some(({ condition, seq }) => entry.seq <= seq && meets(entry, condition))
    )
  }

  add({ seq }: Entry): void {
    this.#seqs.add(seq)
  }

  /** The `seq` up to which nothing is left for a search to find. */
  searched(id: string): number {
    return this.#searched.get(id)?.seq ?? this.#start
  }

  advance({ condition, isTyped }: Search, seq: number, id = searchId({ condition, isTyped })): void {
    if (seq > this.searched(id)) this.#searched.set(id, { condition, isTyped, seq })
  }

  /** What a restart must remember, so that the run takes no event twice. */
  get carried(): Pick<Restart, "taken" | "searched"> {
    return {
      taken: [...this.#seqs].sort((a, b) => a - b).slice(-MAX_CARRIED),
      searched: [...this.#searched.values()].sort((a, b) => a.seq - b.seq).slice(-MAX_CARRIED),
    }
  }
}
