import { loadDependency } from "@evabus/agent-runtime"
import type { Model, Prices } from "@evabus/session"
import type * as GenaiPrices from "@pydantic/genai-prices"

/** Where a model may be listed. */
export type Listing = { readonly name: string } & Pick<GenaiPrices.PriceOptions, "providerId" | "providerApiUrl">

/** Some prices change with the date or the time of day. */
const REFRESH_MILLIS = 60_000

const lookUp = (listings: ReadonlyArray<Listing>, time: number): GenaiPrices.ModelPrice | undefined => {
  // The package holds its data, and fetches nothing. It takes 25 ms to load, so that waits until a price is needed.
  const { calcPrice } = loadDependency<typeof GenaiPrices>("@pydantic/genai-prices")
  for (const { name, ...provider } of listings) {
    const found = calcPrice({}, name, { ...provider, timestamp: new Date(time) })
    if (found) return found.model_price
  }
  return undefined
}

/** The catalogue lists a free model with no prices at all. One that is priced by other units than tokens is unknown. */
const toPrices = (listed: GenaiPrices.ModelPrice, tokens: number): Prices | undefined => {
  // The size of the input chooses the tier, for all of a call's tokens.
  const read = (key: string): number | undefined => {
    const price = listed[key]
    return typeof price === "object"
      ? (price.tiers.findLast(({ start }) => tokens > start)?.price ?? price.base)
      : price
  }
  const [input, output] = [read("input_mtok"), read("output_mtok")]
  if (input === undefined && output === undefined && Object.keys(listed).length > 0) return undefined
  return {
    input: input ?? 0,
    output: output ?? 0,
    cacheRead: read("cache_read_mtok"),
    cacheWrite: read("cache_write_mtok"),
    reasoning: read("output_reasoning_mtok"),
    search: read("web_searches_kcount"),
    call: read("requests_kcount"),
  }
}

/** The prices of the first of `listings` that the catalogue has. */
export const cataloguePrices = (listings: ReadonlyArray<Listing>): NonNullable<Model["prices"]> => {
  let latest: { readonly minute: number; readonly listed: GenaiPrices.ModelPrice | undefined } | undefined
  return ({ input, time }) => {
    const minute = Math.floor(time / REFRESH_MILLIS)
    if (latest?.minute !== minute) latest = { minute, listed: lookUp(listings, time) }
    return latest.listed && toPrices(latest.listed, input)
  }
}
