import type { EvaError } from "@evabus/core"
import type { Log } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { Program } from "./Program.ts"
import { STATES } from "./Tables.ts"

/** The project's own actors that declare state. */
export const statefulActors = ({ residents }: Program): Set<string> =>
  new Set(residents.values().flatMap(({ name, stateful, internal }) => (stateful && !internal ? [name] : [])))

/** Whether one of the project's own actors has a stored state for any key. */
export const hasStoredState = ({ database, dictionaries }: Log, name: string): Effect.Effect<boolean, EvaError> => {
  // Hooks and channels keep state under names of these forms, and nobody renames them to an actor.
  if (name.startsWith("channel:") || name.includes(":hook:")) return Effect.succeed(false)
  const prefix = `${name} `
  if (dictionaries.unmerged(STATES).some((id) => id.startsWith(prefix))) return Effect.succeed(true)
  const rows = database.rows<[string]>(`SELECT id FROM ${STATES} WHERE id >= ? AND id < ? LIMIT 1`, [
    prefix,
    `${name}!`,
  ])
  // The table still has a state whose deletion is only in the journal.
  return Effect.map(rows, ([row]) => row !== undefined && dictionaries.peek(STATES, row[0]) !== null)
}
