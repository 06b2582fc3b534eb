import { type Activity, byOwner, type Info, ownerOf, type Status, type SubscriptionStatus } from "@evabus/core"
import { createContext, use } from "react"
import { type Polled, usePoll } from "./Data.ts"
import { href } from "./Route.ts"

const BEAT_MILLIS = 1000
const SAMPLES = 60
export const MAX_COUNTED_REQUESTS = 99

/** What the frame and several views show, asked for once. */
export interface Pulse {
  readonly info: Info
  readonly status: Status
  /** The subscriptions that have dead letters. */
  readonly troubled: ReadonlyArray<string>
  /** Approvals and questions, counted up to one past `MAX_COUNTED_REQUESTS`. */
  readonly waiting: number
  /** Oldest first. */
  readonly samples: ReadonlyArray<Activity>
}

export const usePulsePoll = (): Polled<Pulse> =>
  usePoll<Pulse>(
    async (eva, previous) => {
      const [info, status, { items }, sample] = await Promise.all([
        eva.info(),
        eva.status(),
        eva.approvals.list({ limit: MAX_COUNTED_REQUESTS + 1 }),
        eva.inspect.activity(),
      ])
      const earlier = previous?.samples ?? []
      // A refresh after an action comes too soon to measure a rate by.
      const isDue = sample.time - (earlier.at(-1)?.time ?? 0) >= BEAT_MILLIS / 2
      const subscriptions = byOwner(status.subscriptions).toSorted((a, b) => a.name.localeCompare(b.name))
      return {
        info,
        status: { ...status, subscriptions },
        troubled: status.subscriptions.flatMap(({ name, deadLetters }) => (deadLetters > 0 ? [name] : [])),
        waiting: items.length,
        samples: isDue ? [...earlier.slice(-SAMPLES), sample] : earlier,
      }
    },
    [],
    BEAT_MILLIS,
  )

export const PulseContext = createContext<Pulse | undefined>(undefined)

export const usePulse = (): Pulse => use(PulseContext)!

/** A second's worth between each two samples: of all events, or of one subscription's attempts. */
export const rates = ({ samples }: Pulse, name?: string): Array<number> => {
  const count = ({ head, subscriptions }: Activity): number =>
    name === undefined
      ? head
      : subscriptions.reduce((sum, each) => sum + (ownerOf(each.name) === name ? each.attempts : 0), 0)
  return samples.slice(1).map((sample, index) => {
    const before = samples[index]!
    return Math.max(0, ((count(sample) - count(before)) * 1000) / (sample.time - before.time))
  })
}

export const total = ({ status }: Pulse, field: "backlog" | "deadLetters" | "running"): number =>
  status.subscriptions.reduce((sum, subscription) => sum + subscription[field], 0)

export const subscriptionOf = ({ status }: Pulse, name: string): SubscriptionStatus | undefined =>
  status.subscriptions.find((each) => each.name === name)

export const deadLettersOf = ({ troubled }: Pulse, name: string): string =>
  href("dead-letters", { agent: troubled.find((each) => ownerOf(each) === name) })

/** Each named subagent, and the agent that calls it. */
export const parents = ({ actors }: Info): Map<string, string> =>
  new Map(actors.flatMap(({ name, has }) => (has?.["subagents"] ?? []).map((child) => [`${name}.${child}`, name])))
