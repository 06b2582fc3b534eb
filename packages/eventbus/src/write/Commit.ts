import { isList } from "@evabus/core"
import type { Draft } from "../Entry.ts"
import type { KeyValueWrite } from "../kv/KeyValue.ts"
import type { RowWrite } from "../store/Table.ts"

export type Write = RowWrite | KeyValueWrite

/**
 * Collects events and writes that are stored together or not at all. A commit exists only inside a {@link Change}. So a
 * function that changes both memory and the store takes one, and nothing can come between its two halves.
 */
export interface Commit {
  publish(events: Draft | ReadonlyArray<Draft>): void
  write(writes: Write | ReadonlyArray<Write>): void
}

/** Fills in a commit, without awaiting. If it throws, nothing of that commit is stored. */
export type Change = (commit: Commit) => void

/** The change that only makes these writes. */
export const writing =
  (writes: Write | ReadonlyArray<Write>): Change =>
  (commit) =>
    commit.write(writes)

export class CommitBuilder implements Commit {
  readonly events: Array<Draft> = []
  readonly writes: Array<Write> = []
  #isOpen = true

  constructor(change: Change | undefined) {
    change?.(this)
    this.#isOpen = false
  }

  publish(events: Draft | ReadonlyArray<Draft>): void {
    this.#add(this.events, events)
  }

  write(writes: Write | ReadonlyArray<Write>): void {
    this.#add(this.writes, writes)
  }

  #add<A>(list: Array<A>, more: A | ReadonlyArray<A>): void {
    if (!this.#isOpen) throw new TypeError("This commit has been submitted. A change must not await.")
    if (!isList(more)) return void list.push(more)
    for (const each of more) list.push(each)
  }
}
