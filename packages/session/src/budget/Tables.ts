import { type Database, inCommit, type Table, table, type Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { BudgetRule } from "./Rules.ts"

// These tables hold sums, and nothing in them points into the log, so retention leaves them as they are.
export const spendingTables: ReadonlyArray<string> = [
  `CREATE TABLE budget_accounts (
     subject TEXT, per TEXT, period INTEGER NOT NULL, spent INTEGER NOT NULL, raised INTEGER NOT NULL,
     PRIMARY KEY (subject, per)) WITHOUT ROWID`,
  `CREATE TABLE usage_totals (
     grain TEXT, day INTEGER, tenant TEXT, agent TEXT, model TEXT, calls INTEGER, input INTEGER, output INTEGER,
     cache_read INTEGER, cache_write INTEGER, reasoning INTEGER, nanos INTEGER, reserved INTEGER, unpriced INTEGER,
     PRIMARY KEY (grain, day, tenant, agent, model)) WITHOUT ROWID`,
  "CREATE INDEX usage_totals_by_tenant ON usage_totals (tenant, grain, day)",
]

/** What has been spent of one budget by one subject, in the latest period in which it was used. */
export const accounts: Table<[subject: string, per: string], [period: number, spent: number, raised: number]> = table(
  "budget_accounts",
  ["subject", "per"],
  ["period", "spent", "raised"],
)

export const subjectOf = (by: BudgetRule["by"], name = ""): string => `${by ?? "project"} ${name}`

export const forgetAccounts = (by: BudgetRule["by"], name: string): Write => accounts.removeAll([subjectOf(by, name)])

/** Deletes a tenant's usage and what it has spent of its budgets. The project's totals keep the money, without the name. */
export const forgetTenantSpending = (database: Database["Service"], tenant: string): Write =>
  inCommit(
    Effect.asVoid(
      Effect.all([
        database.rows("DELETE FROM usage_totals WHERE tenant = ? AND grain IN ('day', 'month')", [tenant]),
        database.rows("DELETE FROM budget_accounts WHERE subject = ?", [subjectOf("tenant", tenant)]),
      ]),
    ),
  )
