import { ifGiven, invalid, parseFields, type Usage } from "@evabus/core"
import type { Model, Prices } from "../model/Model.ts"

/** The highest budget, price or cost of one call. It keeps sums among the integers that a number holds exactly. */
export const MAX_USD = 1_000_000

const price =
  (name: string) =>
  (value: number): number => {
    if (Number.isFinite(value) && value >= 0 && value <= MAX_USD) return value
    throw invalid(`prices.${name} must be a number of US dollars from 0 to ${MAX_USD}.`)
  }

export const parsePrices = (prices: Prices): Prices =>
  parseFields("prices", prices, {
    input: price("input"),
    output: price("output"),
    cacheRead: ifGiven(price("cacheRead")),
    cacheWrite: ifGiven(price("cacheWrite")),
    reasoning: ifGiven(price("reasoning")),
    search: ifGiven(price("search")),
    call: ifGiven(price("call")),
  })

/** The prices of a call that begins at `time` and has `input` tokens. Undefined where they are not known. */
export const pricesOf = ({ prices }: Model, input: number, time: number): Prices | undefined =>
  typeof prices === "function" ? ifGiven(parsePrices)(prices({ input, time })) : prices

// A price for a million tokens, times this, is in billionths of a dollar for one token. A fee is for a thousand.
const [PER_TOKEN, PER_FEE] = [1e3, 1e6]

const feesOf = ({ search = 0, call = 0 }: Prices, searches: number): number => (search * searches + call) * PER_FEE

/** What a call cost, in billionths of a dollar. Cached tokens are part of `input`, and reasoning is part of `output`. */
export const costOf = (prices: Prices, usage: Usage, searches: number): number => {
  const { input, output, cacheRead = input, cacheWrite = input, reasoning = output } = prices
  const read = Math.min(usage.cacheRead ?? 0, usage.input)
  const written = Math.min(usage.cacheWrite ?? 0, usage.input - read)
  const thought = Math.min(usage.reasoning ?? 0, usage.output)
  const asked = (usage.input - read - written) * input + read * cacheRead + written * cacheWrite
  const answered = (usage.output - thought) * output + thought * reasoning
  return Math.round((asked + answered) * PER_TOKEN + feesOf(prices, searches))
}

/** The most that a call can cost, in billionths of a dollar: `fixed`, and `perToken` for each token of its output limit. */
export interface Quote {
  readonly fixed: number
  readonly perToken: number
}

export const quoteOf = (prices: Prices, inputTokens: number, searches: number): Quote => {
  const { input, output, cacheRead = 0, cacheWrite = 0, reasoning = 0 } = prices
  return {
    fixed: Math.ceil(inputTokens * Math.max(input, cacheRead, cacheWrite) * PER_TOKEN + feesOf(prices, searches)),
    perToken: Math.ceil(Math.max(output, reasoning) * PER_TOKEN),
  }
}

export const priceAt = ({ fixed, perToken }: Quote, outputTokens: number): number => fixed + perToken * outputTokens

/** The highest output limit that `nanos` pays for. Below 0 if it does not pay for the input. */
export const tokensFor = ({ fixed, perToken }: Quote, nanos: number): number =>
  nanos < fixed ? -1 : perToken === 0 ? Infinity : Math.floor((nanos - fixed) / perToken)
