import * as Effect from "effect/Effect"
import * as Random from "effect/Random"

/** Each fault: where it strikes, and the name by which `faults` turns it on. */
const catalogue = {
  "crash before commit": { site: "commit", family: "crash" },
  "crash after commit": { site: "commit", family: "crash" },
  "crash after effect": { site: "effect", family: "crash" },
  "failed commit": { site: "commit", family: "commit" },
  "commit that lands but reports an error": { site: "commit", family: "commit" },
  "duplicate send": { site: "send", family: "duplicate" },
  "late start": { site: "start", family: "reorder" },
  "slow effect": { site: "effect", family: "reorder" },
  "broken model stream": { site: "model", family: "model" },
  "stalled model": { site: "model", family: "model" },
} as const

export type FaultKind = keyof typeof catalogue
export type FaultSite = (typeof catalogue)[FaultKind]["site"]
export type FaultFamily = (typeof catalogue)[FaultKind]["family"]

export const FAMILIES: ReadonlyArray<FaultFamily> = ["crash", "commit", "duplicate", "reorder", "model"]

// `Object.keys` widens the keys of a closed object to `string`.
const KINDS = Object.keys(catalogue) as Array<FaultKind>

/** A fault at the `index`th visit to its site, counted from 1. */
export interface Fault {
  readonly kind: FaultKind
  readonly index: number
}

export const siteOf = (kind: FaultKind): FaultSite => catalogue[kind].site

/** Decides what goes wrong at one visit to a site. */
export type Plan = (site: FaultSite, index: number) => FaultKind | undefined

export const seeded = (seed: string): Random.Random =>
  Effect.runSync(Random.withSeed(Effect.service(Random.Random), seed))

const MAX_FAULTS_PER_RUN = 8
const LOWEST_RATE = 0.01
const HIGHEST_RATE = 0.3
/** Commits are many and the other sites few, so those get better odds. */
const RARE_SITE_ODDS = 3

/** Each seed has its own rate and mix of faults: some bugs need many faults, and others a single late one. */
export const randomPlan = (seed: number, families: ReadonlyArray<FaultFamily>): Plan => {
  const random = seeded(`faults ${seed}`)
  const rate = LOWEST_RATE * (HIGHEST_RATE / LOWEST_RATE) ** random.nextDoubleUnsafe()
  const mix = KINDS.filter((kind) => families.includes(catalogue[kind].family) && random.nextDoubleUnsafe() < 0.75)
  let left = MAX_FAULTS_PER_RUN
  return (site) => {
    const kinds = mix.filter((kind) => siteOf(kind) === site)
    const odds = site === "commit" || site === "start" ? rate : rate * RARE_SITE_ODDS
    if (left === 0 || kinds.length === 0 || random.nextDoubleUnsafe() >= odds) return undefined
    left--
    return kinds[Math.floor(random.nextDoubleUnsafe() * kinds.length)]
  }
}

export const fixedPlan =
  (faults: ReadonlyArray<Fault>): Plan =>
  (site, index) =>
    faults.find((fault) => fault.index === index && siteOf(fault.kind) === site)?.kind

/** Counts the visits to each site, and keeps the faults that struck. */
export class Injector {
  /** Without a plan, no visit is counted and no fault strikes. */
  plan: Plan | undefined
  readonly struck: Array<Fault> = []
  readonly visits: Record<FaultSite, number> = { commit: 0, effect: 0, send: 0, start: 0, model: 0 }

  visit(site: FaultSite, applies = (_: FaultKind): boolean => true): FaultKind | undefined {
    const kind = this.plan?.(site, ++this.visits[site])
    if (!kind || !applies(kind)) return undefined
    this.struck.push({ kind, index: this.visits[site] })
    return kind
  }
}
