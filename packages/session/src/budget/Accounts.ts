import type { EvaError } from "@evabus/core"
import { bulk, type Database } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { BudgetRule } from "./Rules.ts"
import { accounts } from "./Tables.ts"

/** One budget for one subject. */
export interface Account {
  readonly rule: BudgetRule
  readonly subject: string
}

/** In billionths of a dollar. `period` is the time at which the period began. */
export interface Balance {
  period: number
  spent: number
  raised: number
}

export const ACCOUNT_LINES = "budget\n"

/** Names an account, and the line of turns that wait for it. */
export const lineOf = ({ rule, subject }: Account): string => `${ACCOUNT_LINES}${rule.per}\n${subject}`

/** The account that a stored row or a line names, if there still is such a budget. */
export const findAccount = (rules: ReadonlyArray<BudgetRule>, per: string, subject: string): Account | undefined => {
  const rule = rules.find((each) => each.per === per && subject.startsWith(`${each.by ?? "project"} `))
  return rule && { rule, subject }
}

export const accountOfLine = (rules: ReadonlyArray<BudgetRule>, line: string): Account | undefined => {
  const [, per = "", ...subject] = line.split("\n")
  return findAccount(rules, per, subject.join("\n"))
}

export const leftOf = ({ rule }: Account, { spent, raised }: Balance): number => rule.nanos + raised - spent

const select = bulk<[subject: string, per: string, period: number, spent: number, raised: number]>(
  2,
  (tuples) => `SELECT subject, per, period, spent, raised FROM budget_accounts
    WHERE (subject, per) IN (SELECT * FROM (VALUES ${tuples}) AS wanted)`,
)

/** Some accounts as they are stored. Inside a commit no other writer is at work, so they can be changed and saved. */
export class Balances {
  readonly #rows = new Map<string, { readonly key: [string, string]; readonly balance: Balance; isChanged: boolean }>()

  static read(database: Database["Service"], wanted: ReadonlyArray<Account>): Effect.Effect<Balances, EvaError> {
    const balances = new Balances()
    const rows = balances.#rows
    for (const { subject, rule } of wanted) {
      const balance = { period: -Infinity, spent: 0, raised: 0 }
      rows.set(`${rule.per}\n${subject}`, { key: [subject, rule.per], balance, isChanged: false })
    }
    return Effect.map(
      select(
        database,
        [...rows.values()].flatMap(({ key }) => key),
      ),
      (stored) => {
        for (const [subject, per, period, spent, raised] of stored)
          Object.assign(rows.get(`${per}\n${subject}`)!.balance, { period, spent, raised })
        return balances
      },
    )
  }

  /** An account at `time`. A period never goes back, so a clock that is behind cannot spend one twice. */
  at({ rule, subject }: Account, time: number): Readonly<Balance> {
    const { balance } = this.#rows.get(`${rule.per}\n${subject}`)!
    const { start } = rule.periodAt(time)
    return start > balance.period ? { period: start, spent: 0, raised: 0 } : { ...balance }
  }

  set({ rule, subject }: Account, balance: Balance): void {
    const row = this.#rows.get(`${rule.per}\n${subject}`)!
    Object.assign(row.balance, balance)
    row.isChanged = true
  }

  /** Adds to what was spent in `period`, unless that is over or the account has been deleted. */
  adjust(account: Account, period: number, nanos: number): void {
    const { balance } = this.#rows.get(`${account.rule.per}\n${account.subject}`)!
    if (balance.period === period) this.set(account, { ...balance, spent: balance.spent + nanos })
  }

  save(database: Database["Service"]): Effect.Effect<void, EvaError> {
    const changed = this.#rows.values().filter(({ isChanged }) => isChanged)
    return accounts.apply(
      database,
      changed.map(({ key, balance }) => accounts.put(key, [balance.period, balance.spent, balance.raised])),
    )
  }
}
