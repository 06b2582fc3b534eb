// To add an optional peer: list it in package.json, in packages.cjs and in packages.d.cts. Import only its types, and get its
// values from `loadPeer`. Any other import of it would fail a bundler's build wherever the peer is absent.
import { EvaError } from "@evabus/core"
import { dependencies, peers } from "./packages.cjs"

export type Peer = keyof typeof peers

// The caller names the type of the exports. A table of them here would make every user's compiler need every peer.

/** The exports of a dependency that is slow to load, and is needed in synchronous code. */
export const loadDependency = <Exports>(name: keyof typeof dependencies): Exports => dependencies[name]() as Exports

/** The exports of an optional peer. */
export const loadPeer = <Exports>(name: Peer): Exports => {
  const loaded = peers[name]()
  if (!(loaded instanceof Error)) return loaded as Exports
  throw new EvaError({ kind: "unsupported", message: `${name} did not load. Run: npm install ${name}`, cause: loaded })
}

const present = new Map<Peer, boolean>()

const isPresent = (name: Peer): boolean => {
  try {
    import.meta.resolve(name)
    return true
  } catch {
    // A peer inside a bundle has no file, so only loading it can tell.
    return present.get(name) ?? present.set(name, !(peers[name]() instanceof Error)).get(name)!
  }
}

/** What to tell a person whose `feature` needs an optional peer, if that peer is neither installed nor bundled. */
export const missingPeer = (name: Peer, feature: string): string | undefined =>
  isPresent(name) ? undefined : `${feature} needs the package ${name}. Run: npm install ${name}`
