import { type Findings, oneOf } from "@evabus/agent-runtime"
import { type Budget, ifGiven, invalid, parseFields, parseMillis, toNanos } from "@evabus/core"
import type { Model, ModelSettings } from "../model/Model.ts"
import { MAX_USD, pricesOf } from "./Prices.ts"

/** A budget that has been checked. */
export interface BudgetRule {
  readonly nanos: number
  readonly by: Budget["by"]
  /** One spelling for each length, or `EVER`. With `by` it names the stored accounts, so a new `usd` keeps what was spent. */
  readonly per: string
  /** The period that holds `time`. `end` is absent if it is the only one. */
  periodAt(this: void, time: number): { readonly start: number; readonly end?: number }
}

export const EVER = "ever"
const DAY = 86_400_000
const UNITS = { week: 7 * DAY, day: DAY, hour: 3_600_000, minute: 60_000, second: 1000, millisecond: 1 }
/** 1970 began on a Thursday. */
const FIRST_MONDAY = 4 * DAY
const MAX_MONTHS = 1200

const spell = (count: number, unit: string): string => `${count} ${unit}${count === 1 ? "" : "s"}`

export const parsePeriod = (per: unknown): Pick<BudgetRule, "per" | "periodAt"> => {
  if (per === undefined) return { per: EVER, periodAt: () => ({ start: 0 }) }
  const months = Number(typeof per === "string" && /^(\d+) months?$/u.exec(per)?.[1])
  if (months > 0 && months <= MAX_MONTHS) {
    const periodAt = (time: number): { start: number; end: number } => {
      const date = new Date(time)
      const first = Math.floor(((date.getUTCFullYear() - 1970) * 12 + date.getUTCMonth()) / months) * months
      return { start: Date.UTC(1970, first), end: Date.UTC(1970, first + months) }
    }
    return { per: spell(months, "month"), periodAt }
  }
  const millis = parseMillis("per", per)
  if (millis < UNITS.second) throw invalid(`per must be at least 1 second, such as "1 day" or "1 month".`)
  const [unit, length] = Object.entries(UNITS).find(([, each]) => millis % each === 0)!
  const origin = unit === "week" ? FIRST_MONDAY : 0
  return {
    per: spell(millis / length, unit),
    periodAt(time) {
      const start = Math.floor((time - origin) / millis) * millis + origin
      return { start, end: start + millis }
    },
  }
}

export const parseUsd = (usd: number): number => {
  if (typeof usd === "number" && usd >= 0 && usd <= MAX_USD) return toNanos(usd)
  throw invalid(`usd must be a number of US dollars, from 0 to ${MAX_USD}.`)
}

export const compileBudgets = (budgets: ReadonlyArray<Budget> | undefined, findings: Findings): Array<BudgetRule> => {
  const rules: Array<BudgetRule> = []
  findings.at()("budgets", () => {
    if (!Array.isArray(budgets ?? [])) throw invalid(`budgets must be a list, such as [{ usd: 20, per: "1 day" }].`)
    budgets?.forEach((budget, index) =>
      findings.at("budgets", index)(undefined, () => {
        const { usd, per, by } = parseFields("A budget", budget, {
          usd: parseUsd,
          per: parsePeriod,
          by: ifGiven((given: NonNullable<Budget["by"]>) => oneOf("by", given, ["tenant", "agent", "session"])),
        })
        if (rules.some((other) => other.by === by && other.per === per.per))
          throw invalid("An earlier budget has the same by and per. Keep one of them.")
        rules.push({ nanos: usd, by, ...per })
      }),
    )
  })
  return rules
}

/** Fields of a vendor's request that would let a reply be longer than what was reserved for it. */
const LENGTH_OPTIONS = /"(max_?(?:completion_?|output_?)?tokens|n|candidateCount|budgetTokens)":/iu

/** Throws unless a budget can tell the most that each call of `model` costs. */
export const expectBounded = (model: Model, { providerOptions }: ModelSettings): void => {
  const [provider, ...name] = model.id.split("/")
  if (!pricesOf(model, 0, Date.now()))
    throw invalid(
      `A budget covers ${model.id}, whose price is not known. Set providers.${provider}.prices to ` +
        `{ ${name.join("/")}: { input, output } } in US dollars for a million tokens, or give a model in code its prices.`,
    )
  const [, field] = LENGTH_OPTIONS.exec(JSON.stringify(providerOptions ?? {})) ?? []
  if (field) throw invalid(`Under a budget, providerOptions cannot set ${field}. Limit replies with maxOutputTokens.`)
}
