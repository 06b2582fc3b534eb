import { type AgentId, decodeJson, type EvaError } from "@evabus/core"
import { type Entry, type Log, patiently } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { positionOf, type Progress } from "./Positions.ts"

/** How far an actor had come when it was renamed. Its heir may have been sent the same events. */
export interface Legacy extends Progress {
  /** The events that its cursor had passed, and that it had not finished. */
  readonly unfinished: ReadonlyArray<number>
}

/** Whether an event with this key was finished under an earlier name. */
export type IsSettled = (entry: Entry, key: string) => boolean

const settledBy = (legacy: Legacy): IsSettled => {
  const { isMeant, isUnread } = positionOf(legacy)
  const [last, unfinished] = [Math.max(...legacy.given), new Set(legacy.unfinished)]
  return (entry, key) => entry.seq <= last && isMeant(entry) && !isUnread(entry, key) && !unfinished.has(entry.seq)
}

export const legaciesOf = ({ database }: Log, heir: AgentId): Effect.Effect<Array<IsSettled>, EvaError> =>
  Effect.map(patiently(database.rows<[string]>("SELECT legacy FROM legacies WHERE subscription = ?", [heir])), (rows) =>
    rows.map(([text]) => settledBy(decodeJson<Legacy>(text))),
  )
