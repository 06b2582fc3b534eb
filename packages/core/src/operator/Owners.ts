import { type SubscriptionStatus, sumWaitingFor } from "./Reports.ts"

/** An agent has three subscriptions: its own, and two that the runtime names after it. This is whose one is. */
export const ownerOf = (subscription: string): string => subscription.replace(/^eva:(?:turns|control):/u, "")

/** The subscriptions as a person thinks of them, with an agent's three counted as one. */
export const byOwner = (
  all: ReadonlyArray<SubscriptionStatus>,
): Array<SubscriptionStatus & { readonly isAgent: boolean }> =>
  [...Map.groupBy(all, ({ name }) => ownerOf(name))].map(([owner, parts]) => {
    const sum = (field: "backlog" | "running" | "blockedKeys" | "deadLetters"): number =>
      parts.reduce((total, part) => total + part[field], 0)
    return {
      ...(parts.find(({ name }) => name === owner) ?? parts[0]!),
      isAgent: parts.some(({ name }) => name !== owner),
      state: parts.find(({ state }) => state !== "active")?.state ?? "active",
      backlog: sum("backlog"),
      running: sum("running"),
      ...sumWaitingFor(parts),
      blockedKeys: sum("blockedKeys"),
      ...(sum("blockedKeys") > 0 && { blocked: parts.flatMap(({ blocked = [] }) => blocked) }),
      deadLetters: sum("deadLetters"),
    }
  })
