import * as Schema from "effect/Schema"
import type { Named } from "../Named.ts"
import type { DurationInput, Idempotent } from "../parse/Options.ts"
import type { Usage } from "./Content.ts"

const { optionalKey, Natural, Finite } = Schema

/** Money is counted in whole billionths of a US dollar, so that sums are exact. */
export const toNanos = (usd: number): number => Math.round(usd * 1e9)
export const toUsd = (nanos: number): number => nanos / 1e9

/** The most that model calls may cost. */
export interface Budget {
  /** In US dollars. */
  readonly usd: number
  /** A duration, or calendar months such as "1 month". Periods follow UTC. Without it, the budget never begins anew. */
  readonly per?: DurationInput | `${number} ${"month" | "months"}` | undefined
  /** Gives each of them this much. Without it, the budget is for the whole project. */
  readonly by?: "tenant" | "agent" | "session" | undefined
}

/** One budget, as it stands for one tenant, agent or session in the present period. With none of them, it is the project's. */
export const BudgetBalance = Schema.Struct({
  by: optionalKey(Schema.Literals(["tenant", "agent", "session"])),
  /** The tenant, the agent or the session. Absent also for the work that has no tenant. */
  name: optionalKey(Schema.String),
  per: optionalKey(Schema.String),
  /** With what it was raised by. */
  usd: Finite,
  raisedUsd: Finite,
  /** With the reservations of calls that have no result. */
  spentUsd: Finite,
  /** When the next period begins, in milliseconds since 1970. */
  resetsAt: optionalKey(Natural),
  /** How many turns wait for it. */
  waiting: Natural,
}).annotate({ identifier: "BudgetBalance" })
export type BudgetBalance = Named<typeof BudgetBalance.Type>

/** Names whose budgets are meant. At most one may be given. */
export interface BudgetSubject {
  /** Empty for the work that has no tenant. */
  readonly tenant?: string | undefined
  readonly agent?: string | undefined
  readonly session?: string | undefined
}

export interface RaiseRequest extends BudgetSubject, Idempotent {
  /** How much to add, for the present period. */
  readonly usd: number
  /** Says which budget, where several have the same `by`. `"ever"` names the one without `per`. */
  readonly per?: string | number | undefined
}

export interface BudgetCalls {
  /** The budgets of one tenant, agent or session. With none named, up to 1,000 that are in use: those that turns wait for come first. */
  list(subject?: BudgetSubject): Promise<ReadonlyArray<BudgetBalance>>
  /** Adds to a budget, or to the project's if nobody is named. The turns that it can then pay for go on. */
  raise(request: RaiseRequest): Promise<BudgetBalance>
}

export const USAGE_FIELDS = ["day", "tenant", "agent", "model"] as const
export type UsageField = (typeof USAGE_FIELDS)[number]

export interface UsageQuery {
  /** There is a row for each combination of these. Defaults to agent and model. */
  readonly by?: ReadonlyArray<UsageField> | undefined
  /** The first and the last day, such as "2027-01-31", in UTC. They default to the 30 days that end today. */
  readonly from?: string | undefined
  readonly to?: string | undefined
  readonly tenant?: string | undefined
  readonly agent?: string | undefined
  readonly model?: string | undefined
}

const amounts = {
  calls: Natural,
  input: Natural,
  output: Natural,
  cacheRead: Natural,
  cacheWrite: Natural,
  reasoning: Natural,
  usd: Finite,
  /** What budgets count for calls that have no result: those under way, and those that were cut off. */
  reservedUsd: Finite,
  /** Calls of models with no known price, which `usd` leaves out. */
  unpricedCalls: Natural,
}
const text = optionalKey(Schema.String)

export const UsageReport = Schema.Struct({
  from: Schema.String,
  to: Schema.String,
  rows: Schema.Array(Schema.Struct({ day: text, tenant: text, agent: text, model: text, ...amounts })),
  total: Schema.Struct(amounts),
}).annotate({ identifier: "UsageReport" })
export type UsageReport = Named<typeof UsageReport.Type>

export const addUsage = (total: Usage, more: Usage): Usage => {
  const sum = { ...total, input: total.input + more.input, output: total.output + more.output }
  for (const part of ["cacheRead", "cacheWrite", "reasoning"] as const) {
    if (more[part]) sum[part] = (total[part] ?? 0) + more[part]
  }
  if (more.usd) sum.usd = toUsd(toNanos(total.usd ?? 0) + toNanos(more.usd))
  return sum
}
