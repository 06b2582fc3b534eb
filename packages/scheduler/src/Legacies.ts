import { type AgentId, decodeJson, type EvaError } from "@evabus/core"
import { type Entry, type Log, patiently } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { positionOf, type Progress } from "./Positions.ts"

/** How far an actor had come when it was renamed. Its heir may have been sent the same events. */
export interface Legacy extends Progress {
  /** The events that its cursor had passed, and that it had not finished. */
  readonly unfinished: ReadonlyArray<number>
}

/** What an actor did under an earlier name. */
export interface FormerName {
  readonly name: AgentId
  readonly unfinished: ReadonlySet<number>
  hasFinished(entry: Entry, key: string): boolean
}

const formerName = (legacy: Legacy): FormerName => {
  const { isMeant, isUnread } = positionOf(legacy)
  const [last, unfinished] = [Math.max(...legacy.given), new Set(legacy.unfinished)]
  return {
    name: legacy.name,
    unfinished,
    hasFinished: (entry, key) =>
      entry.seq <= last && isMeant(entry) && !isUnread(entry, key) && !unfinished.has(entry.seq),
  }
}

export const legaciesOf = ({ database }: Log, heir: AgentId): Effect.Effect<Array<FormerName>, EvaError> =>
  Effect.map(
    patiently(database.rows<[string]>("SELECT legacy FROM legacies WHERE subscription = ? ORDER BY id", [heir])),
    (rows) => rows.map(([text]) => formerName(decodeJson<Legacy>(text))),
  )
