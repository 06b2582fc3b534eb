import { oneOf } from "@evabus/agent-runtime"
import {
  attempt,
  type EvaError,
  expectText,
  ifGiven,
  invalid,
  isList,
  parseFields,
  toUsd,
  type Usage,
  USAGE_FIELDS,
  type UsageField,
  type UsageQuery,
  type UsageReport,
} from "@evabus/core"
import { bulk, type Database, type Value } from "@evabus/eventbus"
import * as Effect from "effect/Effect"

// A call without a tenant adds to one row, of the grain `none`. A tenant's call adds to its `day`, to its `month`, and to
// the day of `all` tenants. So a report reads few rows, however many tenants and days it covers.

const DAY = 86_400_000
const DEFAULT_DAYS = 30
const MAX_ROWS = 100_000
const COLUMNS = ["calls", "input", "output", "cache_read", "cache_write", "reasoning", "nanos", "reserved", "unpriced"]

/** An amount to add to the totals. Without `usage`, it only changes what is reserved. */
export interface Addition {
  readonly time: number
  readonly tenant: string | undefined
  readonly agent: string
  readonly model: string
  readonly usage?: Usage | undefined
  /** Absent where the price is not known. */
  readonly nanos?: number | undefined
  readonly reserved: number
}

/** The first day of the month that is `later` months after that of `day`. Days count from 1970. */
const monthOf = (day: number, later = 0): number => {
  const date = new Date(day * DAY)
  return Date.UTC(date.getUTCFullYear(), date.getUTCMonth() + later) / DAY
}

const upsert = bulk(
  5 + COLUMNS.length,
  (tuples) => `INSERT INTO usage_totals VALUES ${tuples} ON CONFLICT (grain, day, tenant, agent, model)
    DO UPDATE SET ${COLUMNS.map((column) => `${column} = usage_totals.${column} + excluded.${column}`).join(", ")}`,
)

/** Runs inside a commit. */
export const addToTotals = (
  database: Database["Service"],
  additions: ReadonlyArray<Addition>,
): Effect.Effect<unknown, EvaError> => {
  const rows = new Map<string, { readonly key: Array<Value>; readonly sums: Array<number> }>()
  const add = (key: Array<Value>, amounts: Array<number>): void => {
    const id = key.join("\n")
    const row = rows.get(id)
    if (row) amounts.forEach((amount, index) => (row.sums[index]! += amount))
    else rows.set(id, { key, sums: [...amounts] })
  }
  for (const { time, tenant, agent, model, usage, nanos, reserved } of additions) {
    const { input = 0, output = 0, cacheRead = 0, cacheWrite = 0, reasoning = 0 } = usage ?? {}
    const [day, calls] = [Math.floor(time / DAY), usage ? 1 : 0]
    const amounts = [
      calls,
      input,
      output,
      cacheRead,
      cacheWrite,
      reasoning,
      nanos ?? 0,
      reserved,
      nanos === undefined ? calls : 0,
    ]
    add([tenant === undefined ? "none" : "all", day, "", agent, model], amounts)
    if (tenant === undefined) continue
    add(["day", day, tenant, agent, model], amounts)
    add(["month", monthOf(day), tenant, agent, model], amounts)
  }
  const values: Array<Value> = []
  for (const { key, sums } of rows.values()) values.push(...key, ...sums)
  return upsert(database, values)
}

const spellDay = (day: number): string => new Date(day * DAY).toISOString().slice(0, 10)

const parseDay = (name: string): ((text: string | undefined) => number | undefined) =>
  ifGiven((text: string) => {
    const day = Date.parse(text) / DAY
    if (Number.isInteger(day) && day >= 0 && spellDay(day) === text) return day
    throw invalid(`${name} must be a day, written as "2027-01-31".`)
  })

const parseName = (what: string): ((name: string | undefined) => string | undefined) =>
  ifGiven((name: string) => (expectText(what, name), name))

type Range = readonly [grain: string, first: number, last: number]

/** The rows of tenants that cover some days: whole months, and the days before and after them. */
const tenantRanges = (from: number, to: number): Array<Range> => {
  const [first, end] = [monthOf(from - 1, 1), monthOf(to + 1)]
  if (first >= end) return [["day", from, to]]
  return [
    ["day", from, first - 1],
    ["month", first, end - 1],
    ["day", end, to],
  ]
}

const amountsOf = (sums: ReadonlyArray<Value>): UsageReport["total"] => {
  const [
    calls = 0,
    input = 0,
    output = 0,
    cacheRead = 0,
    cacheWrite = 0,
    reasoning = 0,
    nanos = 0,
    reserved = 0,
    unpricedCalls = 0,
  ] = sums.map(Number)
  return {
    calls,
    input,
    output,
    cacheRead,
    cacheWrite,
    reasoning,
    usd: toUsd(nanos),
    reservedUsd: toUsd(reserved),
    unpricedCalls,
  }
}

export const reportUsage = Effect.fnUntraced(function* (
  database: Database["Service"],
  now: number,
  query: UsageQuery,
): Effect.fn.Return<UsageReport, EvaError> {
  const parsed = yield* attempt(() =>
    parseFields("A query of usage", query, {
      by(given: ReadonlyArray<UsageField> = ["agent", "model"]) {
        if (!isList(given)) throw invalid(`by must be a list, such as ["agent", "day"].`)
        return [...new Set(given.map((field) => oneOf("by", field, USAGE_FIELDS)))]
      },
      from: parseDay("from"),
      to: parseDay("to"),
      tenant: parseName("tenant"),
      agent: parseName("agent"),
      model: parseName("model"),
    }),
  )
  const { by, to = Math.floor(now / DAY), from = Math.max(0, to - DEFAULT_DAYS + 1) } = parsed
  if (from > to) return yield* invalid("from must not be after to.")

  const ranges: Array<Range> = [["none", from, to]]
  if (parsed.tenant === undefined && !by.includes("tenant")) ranges.push(["all", from, to])
  else ranges.push(...(by.includes("day") ? [["day", from, to] as const] : tenantRanges(from, to)))
  const filters = (["tenant", "agent", "model"] as const).filter((field) => parsed[field] !== undefined)
  const where = ["grain = ? AND day BETWEEN ? AND ?", ...filters.map((field) => `${field} = ?`)].join(" AND ")
  const selects = ranges.map(() => `SELECT * FROM usage_totals WHERE ${where}`).join(" UNION ALL ")
  // The sum of many dollars' billionths may be past the integers that the driver reads.
  const sums = COLUMNS.map((column) => `coalesce(sum(${column} * 1.0), 0)`)
  const grouping = by.length > 0 ? `GROUP BY ${by.join()} ORDER BY ${by.join()}` : ""
  const found = yield* database.rows<Array<Value>>(
    `SELECT ${[...by, ...sums].join()} FROM (${selects}) AS found ${grouping} LIMIT ${MAX_ROWS + 1}`,
    ranges.flatMap((range) => [...range, ...filters.map((field) => parsed[field]!)]),
  )
  if (found.length > MAX_ROWS)
    return yield* invalid(`The report has more than ${MAX_ROWS} rows. Ask for fewer days, or group by less.`)

  const used = found.filter((row) => row.slice(by.length).some((sum) => sum !== 0))
  const rows = used.map((row) => {
    const names = by.map(
      (field, index) => [field, field === "day" ? spellDay(Number(row[index])) : String(row[index])] as const,
    )
    return { ...Object.fromEntries(names.filter(([, name]) => name !== "")), ...amountsOf(row.slice(by.length)) }
  })
  const total = COLUMNS.map((_, index) => used.reduce((sum, row) => sum + Number(row[by.length + index]), 0))
  return { from: spellDay(from), to: spellDay(to), rows, total: amountsOf(total) }
})
