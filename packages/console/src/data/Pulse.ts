import {
  type Activity,
  byOwner,
  type EvaError,
  type Info,
  ownerOf,
  type Status,
  type SubscriptionStatus,
} from "@evabus/core"
import { createContext, use, useEffect, useState } from "react"
import { href } from "../Route.ts"
import { useRead } from "./Read.ts"

const REFRESH_MILLIS = 1000
/** A daemon that leaves a request unanswered for this long is not answering. */
const SILENCE_MILLIS = 4000
/** Two samples that are further apart give an average over a gap, and no rate. */
const MAX_GAP_MILLIS = 10_000
const SAMPLES = 60
export const MAX_COUNTED_REQUESTS = 99

/** What the frame and several views show, asked for once. */
export interface Pulse {
  readonly info: Info
  readonly status: Status
  /** The subscriptions that have dead letters. */
  readonly withDeadLetters: ReadonlyArray<string>
  /** Approvals and questions, counted up to one past `MAX_COUNTED_REQUESTS`. */
  readonly waiting: number
  /** Oldest first. There are none while the daemon does not answer. */
  readonly samples: ReadonlyArray<Activity>
  /** False while all of this is out of date. */
  readonly isLive: boolean
}

/** Whether the daemon answers. Every sign of that in the console comes from here. */
export type Connection =
  | { readonly state: "connecting" | "connected" }
  | { readonly state: "lost"; readonly answeredAt: number | undefined; readonly error: EvaError | undefined }

export const usePulseAndConnection = (): [Pulse | undefined, Connection] => {
  const { data, error, answeredAt, askedAt } = useRead<Pulse>(
    ["pulse"],
    async (eva, previous) => {
      const [info, status, { items }, sample] = await Promise.all([
        eva.info(),
        eva.status(),
        eva.approvals.list({ limit: MAX_COUNTED_REQUESTS + 1 }),
        eva.inspect.activity(),
      ])
      const earlier = previous?.samples ?? []
      const gap = sample.time - (earlier.at(-1)?.time ?? 0)
      const kept = gap < 0 || gap > MAX_GAP_MILLIS ? [] : earlier.slice(-SAMPLES)
      const subscriptions = byOwner(status.subscriptions).toSorted((a, b) => a.name.localeCompare(b.name))
      return {
        info,
        status: { ...status, subscriptions },
        withDeadLetters: status.subscriptions.flatMap(({ name, deadLetters }) => (deadLetters > 0 ? [name] : [])),
        waiting: items.length,
        // A refresh after an action comes too soon to measure a rate by.
        samples: kept.length > 0 && gap < REFRESH_MILLIS / 2 ? earlier : [...kept, sample],
        isLive: true,
      }
    },
    REFRESH_MILLIS,
  )
  const [silentAfter, setSilentAfter] = useState<number>()
  useEffect(() => {
    if (askedAt === undefined) return undefined
    const timer = setTimeout(() => setSilentAfter(answeredAt), SILENCE_MILLIS)
    return () => clearTimeout(timer)
  }, [askedAt, answeredAt])

  if (!error && silentAfter !== answeredAt) return [data, { state: data ? "connected" : "connecting" }]
  return [data && { ...data, samples: [], isLive: false }, { state: "lost", answeredAt: data && answeredAt, error }]
}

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

export const deadLettersOf = ({ withDeadLetters }: Pulse, name: string): string =>
  href("dead-letters", { agent: withDeadLetters.find((each) => ownerOf(each) === name) })

export const namesOf = ({ info }: Pulse, kind: Info["actors"][number]["kind"]): Array<string> =>
  info.actors.flatMap((actor) => (actor.kind === kind ? [actor.name] : []))

/** Each named subagent, and the agent that calls it. */
export const parents = ({ actors }: Info): Map<string, string> =>
  new Map(actors.flatMap(({ name, has }) => (has?.["subagents"] ?? []).map((child) => [`${name}.${child}`, name])))
