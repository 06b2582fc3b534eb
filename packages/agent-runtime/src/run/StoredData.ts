import { type AgentId, decodeJson, type EvaError } from "@evabus/core"
import { type Commit, type Draft, type Entry, inCommit, type Log, mergeJournal, type Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { Program } from "../define/ActorDefinition.ts"
import type { KernelService } from "../Kernel.ts"
import { ARMED_TIMERS, STATES } from "../Tables.ts"

/** The IDs of an actor's states and named timers all start with its name and a space, and "!" sorts just after that. */
const OF_ACTOR = "id >= ? AND id < ?"

/** What an actor has stored, and the means to be rid of it. */
export interface Belongings {
  readonly states: number
  readonly timers: number
  /** The keys for which the heir has a state of its own. */
  readonly contested: ReadonlyArray<string>
  /** Deletes it all, and gives it to the heir. */
  settle(commit: Commit, prefer: "old" | "new" | undefined): void
}

/** Reads the states, timers and steps of an actor that does not run. Nor may `heir` run until they are settled. */
export const belongingsOf = Effect.fnUntraced(function* (
  { host: { log }, timers }: KernelService,
  actor: AgentId,
  heir?: AgentId,
): Effect.fn.Return<Belongings, EvaError> {
  yield* mergeJournal(log)
  const entriesOf = (table: string, name: string): Effect.Effect<Map<string, string>, EvaError> =>
    Effect.map(
      log.database.rows<[string, string]>(`SELECT id, value FROM ${table} WHERE ${OF_ACTOR}`, [`${name} `, `${name}!`]),
      (rows) => new Map(rows.map(([id, value]) => [id.slice(name.length + 1), value])),
    )
  const [states, armed] = [yield* entriesOf(STATES, actor), yield* entriesOf(ARMED_TIMERS, actor)]
  const [theirStates, theirArmed] = heir ? [yield* entriesOf(STATES, heir), yield* entriesOf(ARMED_TIMERS, heir)] : []
  const sql = `SELECT id, due, event FROM timers WHERE ${OF_ACTOR}`
  const waiting = yield* log.database.rows<[string, number, string]>(sql, [`${actor} `, `${actor}!`])

  const moveSteps = Effect.gen(function* () {
    const copy =
      "INSERT INTO journal_entries SELECT ?, seq, scope, name, entry, result FROM journal_entries WHERE actor = ? ON CONFLICT DO NOTHING"
    if (heir) yield* log.database.rows(copy, [heir, actor])
    yield* log.database.rows("DELETE FROM journal_entries WHERE actor = ?", [actor])
  })
  return {
    states: states.size,
    timers: waiting.length,
    contested: Array.from(states.keys()).filter((key) => theirStates?.has(key)),
    settle(commit, prefer) {
      commit.write(inCommit(moveSteps))
      const passes = (theirs: Map<string, string> | undefined, name: string): boolean =>
        theirs !== undefined && (prefer === "old" || !theirs.has(name))
      for (const [namespace, own, theirs] of [
        [STATES, states, theirStates],
        [ARMED_TIMERS, armed, theirArmed],
      ] as const) {
        for (const [name, value] of own) {
          commit.write({ namespace, id: `${actor} ${name}`, value: null })
          if (passes(theirs, name)) commit.write({ namespace, id: `${heir} ${name}`, value })
        }
      }
      for (const [id, due, event] of waiting) {
        const name = id.slice(actor.length + 1)
        timers.cancel(commit, id)
        if (heir && passes(theirArmed, name))
          timers.set(commit, `${heir} ${name}`, due, { ...decodeJson<Draft>(event), target: { agent: heir } })
      }
    },
  }
})

/** The writes that delete the states that `actors` have for `keys`. */
export const forgetStates = Effect.fnUntraced(function* (
  { host: { log } }: KernelService,
  actors: ReadonlyArray<string>,
  keys: ReadonlyArray<string>,
): Effect.fn.Return<Array<Write>, EvaError> {
  const ids = actors.flatMap((actor) => keys.map((key) => `${actor} ${key}`))
  const values = yield* log.keyValue.read(STATES, ids, "latest")
  return ids.filter((_, index) => values[index] !== null).map((id) => ({ namespace: STATES, id, value: null }))
})

/** The writes that delete every actor's steps for these events. */
export const forgetStepsOf = (
  { host: { log }, journals }: KernelService,
  entries: ReadonlyArray<Entry>,
): Effect.Effect<Array<Write>, EvaError> => {
  const seqs = new Set(entries.map(({ seq }) => seq))
  return Effect.map(log.database.rows<[string, number]>("SELECT DISTINCT actor, seq FROM journal_entries"), (rows) =>
    rows.filter(([, seq]) => seqs.has(seq)).map(([actor, seq]) => journals.forget(actor, seq)),
  )
}

/** The project's own actors that declare state. */
export const statefulActors = ({ actors }: Program): Set<string> =>
  new Set(actors.values().flatMap(({ name, stateful, internal }) => (stateful && !internal ? [name] : [])))

/** Whether one of the project's own actors has a stored state for any key. */
export const hasStoredState = ({ database, keyValue }: Log, name: string): Effect.Effect<boolean, EvaError> => {
  // Hooks and channels keep state under names of these forms, and nobody renames them to an actor.
  if (name.startsWith("channel:") || name.includes(":hook:")) return Effect.succeed(false)
  const prefix = `${name} `
  if (keyValue.unmerged(STATES).some((id) => id.startsWith(prefix))) return Effect.succeed(true)
  const rows = database.rows<[string]>(`SELECT id FROM ${STATES} WHERE id >= ? AND id < ? LIMIT 1`, [
    prefix,
    `${name}!`,
  ])
  // The table still has a state whose deletion is only in the journal.
  return Effect.map(rows, ([row]) => row !== undefined && keyValue.peek(STATES, row[0]) !== null)
}
