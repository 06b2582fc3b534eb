import { type AgentId, decodeJson, type EvaError } from "@evabus/core"
import type { Entry, Log } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { hashKey } from "./Partitions.ts"
import { type InterestHistory, wasMeantFor } from "./Routing.ts"

const POSITIONS = `SELECT name, interests, coalesce(seq, routed) FROM subscriptions CROSS JOIN partitions
  LEFT JOIN cursors ON cursors.number = partitions.number AND subscription = name ORDER BY partitions.number`

/** What is stored about a subscription: its interests, and by partition, the `seq` up to which it was given its events. */
export interface Progress {
  readonly name: AgentId
  readonly history: InterestHistory
  readonly given: ReadonlyArray<number>
}

/** How far a stored subscription has read, and what it was meant to get. */
export interface Position {
  readonly progress: Progress
  /** Every partition was given its events up to this `seq`. */
  readonly given: number
  isMeant(this: void, entry: Entry): boolean
  /** Whether an event with this key still waits for it in the log. */
  isUnread(this: void, entry: Entry, key: string): boolean
}

export const positionOf = (progress: Progress): Position => {
  const { name, history, given } = progress
  const isMeant = wasMeantFor(name, history)
  return {
    progress,
    given: Math.min(...given),
    isMeant,
    isUnread: (entry, key) => entry.seq > given[hashKey(key) % given.length]! && isMeant(entry),
  }
}

export const positions = Effect.fnUntraced(function* (log: Log): Effect.fn.Return<Map<string, Position>, EvaError> {
  yield* log.commit({})
  const found = new Map<string, Position>()
  for (const [name, rows] of Map.groupBy(yield* log.database.rows<[AgentId, string, number]>(POSITIONS), ([n]) => n))
    found.set(name, positionOf({ name, history: decodeJson(rows[0]![1]), given: rows.map(([, , seq]) => seq) }))
  return found
})
