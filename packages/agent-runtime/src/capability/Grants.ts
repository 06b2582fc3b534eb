import { didYouMean, invalid, quote, SUBSCRIPTIONS } from "@evabus/core"
import type { Problem } from "../define/Checks.ts"

/** The definition that serves a capability is named with this prefix. */
export const CAPABILITY_PREFIX: string = SUBSCRIPTIONS.capability

type Actors = ReadonlyMap<
  string,
  { readonly name: string; readonly kind: string; readonly grants?: ReadonlyArray<string> | undefined }
>

const namesIn = (actors: Actors): Array<string> =>
  [...actors.keys()].flatMap((name) => (name.startsWith(CAPABILITY_PREFIX) ? name.slice(CAPABILITY_PREFIX.length) : []))

/** The `capabilities` option: names, or the start of a name and `*`. */
export const parseGrants = (grants: unknown = []): Array<string> =>
  [grants].flat().map((grant: unknown) => {
    if (typeof grant === "string" && /^(?:[\w-]+\.)*(?:[\w-]+|\*)$/u.test(grant)) return grant
    throw invalid(`capabilities must list names such as "repo.summary" or "repo.*".`)
  })

export const isGranted = (grants: ReadonlyArray<string> | undefined, capability: string): boolean =>
  grants?.some((grant) => (grant.endsWith("*") ? capability.startsWith(grant.slice(0, -1)) : grant === capability)) ??
  false

export const noSuchCapability = (name: string, actors: Actors): string =>
  `There is no capability ${quote(name)}.${didYouMean(name, namesIn(actors))}`

/** Finds grants that match no capability, and actors named like a capability, which a token's scope would confuse. */
export const checkGrants = (actors: Actors): Array<Problem> => {
  const names = namesIn(actors)
  return [...actors.values()].flatMap(({ name, kind, grants = [] }) => {
    const path = [`${kind}s`, name]
    const clash = { path, message: `The name ${quote(name)} is taken by a capability. Rename one of them.` }
    const empty = grants.filter((grant) => !names.some((each) => isGranted([grant], each)))
    return [
      ...(names.includes(name) ? [clash] : []),
      ...empty.map((grant) => ({ path: [...path, "capabilities"], message: noSuchCapability(grant, actors) })),
    ]
  })
}
