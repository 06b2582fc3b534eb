import type { UsageReport } from "@evabus/core"
import { ChartColumn } from "lucide-react"
import type { ReactNode } from "react"
import { namesOf, usePulse } from "../data/Pulse.ts"
import { useRead } from "../data/Read.ts"
import { count, number, short, usd } from "../Format.ts"
import { type Bar, BarChart, Meter, SERIES } from "../parts/Charts.tsx"
import { Choice, Filters, TENANT } from "../parts/Filters.tsx"
import { Empty, Header, Loaded, Section, Stat, Table } from "../parts/Parts.tsx"
import { go, href, useRoute } from "../Route.ts"
import { Budgets } from "./Budgets.tsx"

const COST_MILLIS = 5000
const DAY_MILLIS = 86_400_000
/** A longer range gets a bar for each month that has calls. */
const MAX_DAYS = 92
const GROUPINGS = ["agent", "model", "tenant"] as const

type Grouping = (typeof GROUPINGS)[number]
type Row = UsageReport["rows"][number]

const sum = (rows: ReadonlyArray<Row>, amount: (row: Row) => number): number =>
  rows.reduce((total, row) => total + amount(row), 0)

const tokensOf = ({ input, output }: UsageReport["total"]): number => input + output

const periodsOf = ({ from, to, rows }: UsageReport): Array<string> => {
  const days = (Date.parse(to) - Date.parse(from)) / DAY_MILLIS + 1
  if (days > MAX_DAYS) return [...new Set(rows.map(({ day = "" }) => day.slice(0, 7)))].toSorted()
  return Array.from({ length: days }, (_, day) =>
    new Date(Date.parse(from) + day * DAY_MILLIS).toISOString().slice(0, 10),
  )
}

const dayName = new Intl.DateTimeFormat("en-GB", { day: "numeric", month: "short", timeZone: "UTC" })

const Report = ({ report, by }: { report: UsageReport; by: Grouping }): ReactNode => {
  const { query } = useRoute()
  const { rows, total, from, to } = report
  // Where no model has a price, there are still tokens to draw.
  const [amount, format] = total.usd > 0 ? [(row: Row) => row.usd, usd] : [tokensOf, short]
  const groups = [...Map.groupBy(rows, (row) => row[by])]
    .map(([name, own]) => ({ name, label: name ?? `No ${by}`, rows: own, amount: sum(own, amount) }))
    .toSorted((a, b) => b.amount - a.amount)
  const others = { label: "Others", rows: groups.slice(SERIES - 1).flatMap((group) => group.rows) }
  const series = groups.length > SERIES ? [...groups.slice(0, SERIES - 1), others] : groups
  const bars = periodsOf(report).map((period): Bar => ({
    label: period.length > 7 ? dayName.format(Date.parse(period)) : period,
    values: series.map((each) => sum(each.rows, (row) => (row.day?.startsWith(period) ? amount(row) : 0))),
  }))
  const whole = sum(rows, amount)
  const title = `${total.usd > 0 ? "Cost" : "Tokens"} over time`
  return (
    <>
      <section className="stats">
        <Stat
          name="Cost"
          value={usd(total.usd)}
          note={`${dayName.formatRange(Date.parse(from), Date.parse(to))}, UTC`}
        />
        <Stat name="Model calls" value={number(total.calls)} note={`${usd(total.reservedUsd)} reserved`} />
        <Stat name="Tokens in" value={short(total.input)} note={`${short(total.cacheRead)} from the cache`} />
        <Stat name="Tokens out" value={short(total.output)} note={`${short(total.reasoning)} for reasoning`} />
      </section>
      {total.unpricedCalls > 0 && (
        <p className="notice warn">
          The cost leaves out {count(total.unpricedCalls, "call")} to models with no known price.
        </p>
      )}
      <Section
        title={title}
        aside={
          <span className="row faint">
            By{" "}
            <Choice
              label="Group by"
              options={GROUPINGS}
              value={by}
              onChange={(each) => go("cost", { ...query, by: each })}
            />
          </span>
        }
      >
        {rows.length === 0 ? (
          <Empty icon={ChartColumn} title="No model calls">
            None was made on these days.
          </Empty>
        ) : (
          <>
            <BarChart label={title} series={series.map(({ label }) => label)} bars={bars} format={format} />
            <Table
              items={groups}
              idOf={({ name }) => name ?? ""}
              columns={[
                {
                  name: by,
                  cell: ({ name, label }) =>
                    name ? <a href={href("cost", { ...query, [by]: name })}>{name}</a> : label,
                },
                {
                  name: "Share",
                  kind: "wide",
                  cell: (group) => <Meter label={group.label} value={group.amount} total={whole} />,
                },
                { name: "Calls", kind: "number", cell: (group) => number(sum(group.rows, ({ calls }) => calls)) },
                { name: "Tokens", kind: "number", cell: (group) => short(sum(group.rows, tokensOf)) },
                { name: "Cost", kind: "number", cell: (group) => usd(sum(group.rows, (row) => row.usd)) },
              ]}
            />
          </>
        )}
      </Section>
    </>
  )
}

export const Cost = (): ReactNode => {
  const { query } = useRoute()
  const { from, to, tenant, agent, model } = query
  const by = GROUPINGS.find((each) => each === query["by"]) ?? "agent"
  const request = { from, to, tenant, agent, model, by: ["day", by] } as const
  const read = useRead(["usage", request], (eva) => eva.usage(request), COST_MILLIS)
  return (
    <>
      <Header title="Cost" about="What model calls have cost, and what is left of each budget." />
      <Filters
        fields={[
          { name: "agent", label: "Agent", options: namesOf(usePulse(), "agent") },
          TENANT,
          { name: "model", label: "Model" },
          { name: "from", label: "From (UTC)", kind: "date" },
          { name: "to", label: "To (UTC)", kind: "date" },
        ]}
      />
      <Loaded read={read}>{(report) => <Report report={report} by={by} />}</Loaded>
      <Budgets tenant={tenant} agent={agent} />
    </>
  )
}
