import { Generation } from "@evabus/agent-runtime"
import { type EvaError, isEvaError } from "@evabus/core"
import { type Change, type Database, EventLog, type Log, type Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { type Account, Balances } from "./Accounts.ts"
import { type Addition, addToTotals } from "./UsageTotals.ts"

/** A change to some accounts and to the usage totals. */
export interface Posting {
  readonly accounts: ReadonlyArray<Account>
  /** Runs inside the commit, and again if that is tried again. It gives what to add to the totals. */
  apply(balances: Balances): Addition | undefined
}

const NO_BALANCES = new Balances()

/**
 * Makes postings part of the log's commits, in order. A commit reads its accounts while it holds the head of the log, so
 * two nodes can never reserve the same money.
 */
export class Ledger {
  static readonly shared: Effect.Effect<Ledger, never, EventLog | Generation | Scope.Scope> = Effect.flatMap(
    Effect.all([EventLog, Generation]),
    ([log, { share }]) => share("ledger", () => new Ledger(log)),
  )

  readonly #log: Log
  #count = 0

  constructor(log: Log) {
    this.#log = log
  }

  /** Goes with the next commit. */
  post(posting: Posting): void {
    this.#log.writer.record((commit) => commit.write(this.#write(posting)))
  }

  /** Resolves once the posting is synced, together with `along`. */
  commit(posting: Posting, along?: Change): Promise<void> {
    return new Promise((resolve, reject) =>
      this.#log.writer.record(
        (commit) => (commit.write(this.#write(posting)), along?.(commit)),
        (outcome) => (isEvaError(outcome) ? reject(outcome) : resolve()),
      ),
    )
  }

  /** The ledger is the table of these writes, so a commit hands it all of them at once. */
  apply(database: Database["Service"], writes: Iterable<object>): Effect.Effect<void, EvaError> {
    // Only `#write` names this table.
    const postings = Array.from(writes, (write) => (write as { readonly posting: Posting }).posting)
    const wanted = postings.flatMap(({ accounts }) => accounts)
    const post = (balances: Balances): Effect.Effect<void, EvaError> =>
      Effect.asVoid(
        addToTotals(
          database,
          postings.flatMap((posting) => posting.apply(balances) ?? []),
        ),
      )
    if (wanted.length === 0) return post(NO_BALANCES)
    return Effect.flatMap(Balances.read(database, wanted), (balances) =>
      Effect.flatMap(post(balances), () => balances.save(database)),
    )
  }

  #write(posting: Posting): Write & { readonly posting: Posting } {
    return { table: this, id: String(this.#count++), key: [], values: undefined, posting }
  }
}
