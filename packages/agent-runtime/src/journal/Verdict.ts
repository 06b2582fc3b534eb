import type { Caller } from "./CallOrder.ts"
import { areApart, type Origin } from "./Origin.ts"

/** What is known of a call whose label an earlier attempt has used, and of the entry that is next in order. */
export interface Evidence {
  readonly caller: Caller
  /** False if the entry is a new one. */
  readonly isOnRecord: boolean
  /** Undefined if the turn of the entry's call did not depend on timing. */
  readonly recorded: Origin | undefined
  /** Whether calls with the label raced on an earlier attempt. */
  readonly race: Origin["race"]
  /** Whether the label has entries of several branches. */
  readonly isShared: boolean
  /** Whether the code that made the entry gave each branch a label of its own. */
  readonly isNamedForItem: boolean
  /** Whether an earlier call of this attempt has an entry with the label only by presumption. */
  readonly hasRival: boolean
}

/**
 * An entry from another branch may still be the call's own: an item moves between the workers of a pool, and a lookup
 * may no longer await. If the entry is another call's, that call is yet to come.
 *
 * - `take`: the entry is the call's own.
 * - `presume`: the call gets the entry, and another call with the label is refused.
 * - `hold`: as `presume`, but the call first waits a while, so that the refusal comes before a wrong result.
 * - `refuse`: nothing tells which entry is whose.
 */
export type Verdict = "take" | "presume" | "hold" | "refuse"

export const judge = (evidence: Evidence): Verdict => {
  const { caller, isOnRecord, recorded, race, isShared, isNamedForItem, hasRival } = evidence
  if (race === "accepted") return "take"
  if (race === "seen" || caller.hasRaced || hasRival) return "refuse"
  if (!recorded) return isOnRecord && caller.origin.branch ? "presume" : "take"
  if (recorded.isUntraced || recorded.branch === caller.origin.branch || isNamedForItem) return "take"
  if (isShared && areApart(recorded, caller.origin)) return "refuse"
  return recorded.branch || caller.isTimed ? "hold" : "presume"
}

export const withoutNumber = (name: string): string => name.replace(/#\d+$/u, "")

/** How a journal's branches have used labels. */
export interface Naming {
  /** The labels that have entries of several branches. */
  readonly shared: ReadonlySet<string>
  /** The sites that have entries of several branches, and no shared label. */
  readonly itemSites: ReadonlySet<string | undefined>
}

export const namingOf = (origins: ReadonlyMap<string, Origin>): Naming => {
  const entries = Array.from(origins, ([name, origin]) => {
    const label = withoutNumber(name)
    return { ...origin, label: origins.has(label) ? label : name }
  })
  const ofSeveralBranches = <Key>(groups: Map<Key, typeof entries>): Set<Key> =>
    new Set(groups.keys().filter((key) => new Set(groups.get(key)!.map(({ branch }) => branch)).size > 1))
  const shared = ofSeveralBranches(Map.groupBy(entries, ({ label }) => label))
  const itemSites = ofSeveralBranches(Map.groupBy(entries, ({ site }) => site))
  itemSites.delete(undefined)
  for (const { label, site } of entries) if (shared.has(label)) itemSites.delete(site)
  return { shared, itemSites }
}
