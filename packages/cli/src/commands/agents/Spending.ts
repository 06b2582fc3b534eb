import type { BudgetBalance, BudgetSubject, RaiseRequest, UsageField, UsageQuery, UsageReport } from "@evabus/core"
import { withDaemon } from "../../Daemon.ts"
import { count, dollars, instant, table } from "../../Format.ts"
import type { Shared } from "../../Input.ts"
import { show } from "../../Output.ts"

const amounts = ({ calls, input, cacheRead, output, usd }: UsageReport["total"]): Array<string | number> => [
  calls,
  input,
  cacheRead,
  output,
  dollars(usd),
]

const describeUsage =
  (by: ReadonlyArray<UsageField>) =>
  ({ from, to, rows, total }: UsageReport): string | Array<string> =>
    rows.length === 0
      ? `No model calls from ${from} to ${to}.`
      : [
          ...table([
            [...by.map((field) => field.toUpperCase()), "CALLS", "INPUT", "CACHED", "OUTPUT", "COST"],
            ...rows.map((row) => [...by.map((field) => row[field] ?? "-"), ...amounts(row)]),
          ]),
          `${dollars(total.usd)} for ${count(total.calls, "call")} from ${from} to ${to}.`,
          ...(total.unpricedCalls > 0
            ? [`That leaves out ${count(total.unpricedCalls, "call")} of models with no known price.`]
            : []),
          ...(total.reservedUsd > 0
            ? [`Budgets count ${dollars(total.reservedUsd)} more, for calls that are under way or were cut off.`]
            : []),
        ]

export const usage = ({
  dir,
  json,
  by: given = "agent,model",
  from,
  to,
  tenant,
  agent,
  model,
}: Shared & Omit<UsageQuery, "by"> & { readonly by: string | undefined }): Promise<void> => {
  // The daemon checks each of the names.
  const by = given
    .split(",")
    .map((name) => name.trim())
    .filter(Boolean) as Array<UsageField>
  return withDaemon(dir, async (eva) =>
    show(json, await eva.usage({ by, from, to, tenant, agent, model }), describeUsage(by)),
  )
}

const describeBudgets = ({ items }: { items: ReadonlyArray<BudgetBalance> }): string | Array<string> =>
  items.length === 0
    ? "No budget is in use."
    : table([
        ["BY", "NAME", "PER", "SPENT", "LIMIT", "WAITING", "RESETS"],
        ...items.map(({ by = "project", name = "-", per = "ever", spentUsd, usd, waiting, resetsAt }) => [
          by,
          name,
          per,
          dollars(spentUsd),
          dollars(usd),
          waiting,
          resetsAt === undefined ? "-" : instant(resetsAt),
        ]),
      ])

export const list = ({ dir, json, tenant, agent, session }: Shared & BudgetSubject): Promise<void> =>
  withDaemon(dir, async (eva) =>
    show(json, { items: await eva.budgets.list({ tenant, agent, session }) }, describeBudgets),
  )

export const raise = ({ dir, json, usd, per, tenant, agent, session }: Shared & RaiseRequest): Promise<void> =>
  withDaemon(dir, async (eva) =>
    show(json, await eva.budgets.raise({ usd, per, tenant, agent, session }), (raised) => {
      const until = raised.resetsAt === undefined ? "" : ` until ${instant(raised.resetsAt)}`
      return `The budget is ${dollars(raised.usd)}${until}, and ${dollars(raised.spentUsd)} of it is spent.`
    }),
  )
