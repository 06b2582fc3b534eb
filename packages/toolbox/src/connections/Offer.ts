import { type AnyTool, factsOf, type ToolRoom } from "@evabus/session"
import type { Catalog } from "./Catalog.ts"
import { MAX_HITS } from "./Search.ts"

type Named = readonly [name: string, tool: AnyTool]

const tokensOf = (tools: ReadonlyArray<Named>): number => tools.reduce((sum, [, tool]) => sum + factsOf(tool).tokens, 0)

export const toolsNamed = (catalogs: ReadonlyArray<Catalog>, names: ReadonlyArray<string>): Array<Named> =>
  names.flatMap((name) => catalogs.flatMap((catalog) => catalog.tool(name) ?? []).map((tool) => [name, tool] as const))

/**
 * The tools to offer within `room`: small connections whole while they fit, and then those that were `found` most recently.
 * An undefined catalog is one that has not been reached. Where any tool is not offered, the search must be.
 */
export const chooseOffer = (
  catalogs: ReadonlyArray<Catalog | undefined>,
  found: ReadonlyArray<string>,
  room: ToolRoom,
): { readonly tools: Array<Named>; readonly needsSearch: boolean } => {
  const known = catalogs.filter((catalog) => catalog !== undefined)
  const small = known.filter(({ isLarge }) => !isLarge).map((catalog) => toolsNamed([catalog], catalog.names()))
  const all = small.flat()
  if (small.length === catalogs.length && all.length <= Math.max(room.count, 0) && tokensOf(all) <= room.tokens)
    return { tools: all, needsSearch: false }

  // Room is kept for the search itself and for what one search can find.
  const whole: Array<Named> = []
  for (const tools of small) {
    const fits =
      whole.length + tools.length < room.count - MAX_HITS && tokensOf([...whole, ...tools]) <= room.tokens / 2
    if (fits) whole.push(...tools)
  }
  const offered = new Set(whole.map(([name]) => name))
  const recent: Array<Named> = []
  let tokens = tokensOf(whole)
  for (const each of toolsNamed(known, found.filter((name) => !offered.has(name)).toReversed())) {
    tokens += tokensOf([each])
    // The best hit of the last search is offered whatever its size, or the model would only search again.
    if (whole.length + recent.length + 1 >= room.count || (tokens > room.tokens && recent.length > 0)) break
    recent.push(each)
  }
  // In one order, however they were found, so that the provider's cache lasts.
  return { tools: [...whole, ...recent.toSorted(([a], [b]) => (a < b ? -1 : 1))], needsSearch: true }
}
