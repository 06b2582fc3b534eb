import { type AgentId, decodeJson, type EvaError } from "@evabus/core"
import { type Entry, type Log, retryStorage } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { positionOf, type Progress } from "./Registry.ts"

/** How far an actor had come when it was renamed. Its heir may have been sent the same events. */
export interface FormerProgress extends Progress {
  /** The events that its cursor had passed, and that it had not finished. */
  readonly unfinished: ReadonlyArray<number>
}

/** What an actor did under an earlier name. */
export interface FormerName {
  readonly name: AgentId
  readonly unfinished: ReadonlySet<number>
  hasFinished(entry: Entry, key: string): boolean
}

const formerName = (former: FormerProgress): FormerName => {
  const { isMeant, isUnread } = positionOf(former)
  const [last, unfinished] = [Math.max(...former.given), new Set(former.unfinished)]
  return {
    name: former.name,
    unfinished,
    hasFinished: (entry, key) =>
      entry.seq <= last && isMeant(entry) && !isUnread(entry, key) && !unfinished.has(entry.seq),
  }
}

export const formerNamesOf = ({ database }: Log, heir: AgentId): Effect.Effect<Array<FormerName>, EvaError> =>
  Effect.map(
    retryStorage(
      database.rows<[string]>("SELECT progress FROM former_names WHERE subscription = ? ORDER BY id", [heir]),
    ),
    (rows) => rows.map(([text]) => formerName(decodeJson<FormerProgress>(text))),
  )
