import { type AgentId, type EvaError, instanceRange, keyOfInstance } from "@evabus/core"
import {
  type Change,
  type Commit,
  type Entry,
  EventLog,
  inCommit,
  type Log,
  mergeJournal,
  seqInId,
  type Write,
  writing,
} from "@evabus/eventbus"
import { type Backlog, type Subscriptions, Timers } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import type { Program } from "../define/ActorDefinition.ts"
import { Journals } from "../journal/Journals.ts"
import { ARMED_TIMERS, STATES } from "../Tables.ts"

// What retention must keep for actors, and how to delete or move what they have stored. `admin` calls these, and knows
// none of the tables. A new kind of stored or unfinished work is added here.

/** What unfinished work needs of the log. Each package that stores such work adds to it. */
export interface Needs {
  /** The scheduler's unfinished work, without the work that the caller is deleting. */
  readonly backlog: Backlog
  /** Keys whose work the caller is deleting. That work needs nothing. */
  isDeleted(this: void, key: string): boolean
  /** The `seq`s of the events that are still to be handled. */
  readonly events: Set<number>
  /** The roots of the causal trees that have unfinished work. */
  readonly trees: Set<string>
}

/**
 * Adds a package's unfinished work to `needs`. Returns a test for finished events that such work may read again, which
 * is used only after every package has added its own.
 */
export type Retain = (needs: Needs) => Effect.Effect<(entry: Entry) => boolean, EvaError, EventLog | Subscriptions>

/** After a restart, a run looks up the requests and responses of its invocations instead of making them again. */
export const retainForActors: Retain = ({ events, trees }) =>
  Effect.succeed(
    ({ requestId, correlationId: root }) =>
      requestId !== undefined && root !== undefined && (trees.has(root) || events.has(seqInId(root) ?? 0)),
  )

/** What an actor has stored. */
export interface ActorData {
  readonly states: number
  readonly timers: number
  /** The keys for which the successor has a state of its own. */
  readonly conflicts: ReadonlyArray<string>
  /** Deletes it all, or moves it to the successor. `prefer` says whose state and timers to keep where both have some. */
  remove(this: void, commit: Commit, prefer: "old" | "new" | undefined): void
}

/** Reads an actor's states, timers and journals. Neither it nor `successor` may run until `remove` is committed. */
export const readActorData = Effect.fnUntraced(function* (
  actor: AgentId,
  successor?: AgentId,
): Effect.fn.Return<ActorData, EvaError, EventLog | Timers> {
  const [log, timers] = [yield* EventLog, yield* Timers]
  yield* mergeJournal(log)
  // The IDs of an actor's entries all start with its name and a space, and "!" sorts just after a space.
  const entriesOf = (table: string, name: string): Effect.Effect<Map<string, string>, EvaError> =>
    Effect.map(
      log.database.rows<[string, string]>(`SELECT id, value FROM ${table} WHERE id >= ? AND id < ?`, [
        `${name} `,
        `${name}!`,
      ]),
      (rows) => new Map(rows.map(([id, value]) => [id.slice(name.length + 1), value])),
    )
  const [states, armed] = [yield* entriesOf(STATES, actor), yield* entriesOf(ARMED_TIMERS, actor)]
  const [theirStates, theirArmed] = successor
    ? [yield* entriesOf(STATES, successor), yield* entriesOf(ARMED_TIMERS, successor)]
    : []
  const waiting = yield* timers.ownedBy(actor)

  const moveJournals = Effect.gen(function* () {
    const copy =
      "INSERT INTO journal_entries SELECT ?, seq, scope, name, entry, result FROM journal_entries WHERE actor = ? ON CONFLICT DO NOTHING"
    if (successor) yield* log.database.rows(copy, [successor, actor])
    yield* log.database.rows("DELETE FROM journal_entries WHERE actor = ?", [actor])
  })
  return {
    states: states.size,
    timers: waiting.length,
    conflicts: Array.from(states.keys())
      .filter((key) => theirStates?.has(key))
      .map(keyOfInstance),
    remove(commit, prefer) {
      commit.write(inCommit(moveJournals))
      const moves = (theirs: Map<string, string> | undefined, name: string): boolean =>
        theirs !== undefined && (prefer === "old" || !theirs.has(name))
      for (const [namespace, own, theirs] of [
        [STATES, states, theirStates],
        [ARMED_TIMERS, armed, theirArmed],
      ] as const) {
        for (const [name, value] of own) {
          commit.write({ namespace, id: `${actor} ${name}`, value: null })
          if (moves(theirs, name)) commit.write({ namespace, id: `${successor} ${name}`, value })
        }
      }
      for (const { id, due, event } of waiting) {
        const name = id.slice(actor.length + 1)
        timers.cancel(commit, id)
        // A timer without a target wakes a workflow's run, which sets it again under its new name.
        if (successor && event.target && moves(theirArmed, name))
          timers.set(
            commit,
            `${successor} ${name}`,
            due,
            { ...event, target: { agent: successor } },
            name.slice(name.indexOf(" ") + 1),
          )
      }
    },
  }
})

/** The writes that delete the states that `actors` have for `keys`. */
export const forgetStates = Effect.fnUntraced(function* (
  actors: ReadonlyArray<string>,
  keys: ReadonlyArray<string>,
): Effect.fn.Return<Array<Write>, EvaError, EventLog> {
  const ids = actors.flatMap((actor) => keys.map((key) => `${actor} ${key}`))
  const values = yield* (yield* EventLog).keyValue.read(STATES, ids, "latest")
  return ids.filter((_, index) => values[index] !== null).map((id) => ({ namespace: STATES, id, value: null }))
})

/** The change that deletes the journals and deadlines of events that are being erased, and the named timers of `keys`. */
export const forgetRuns = Effect.fnUntraced(function* (
  entries: ReadonlyArray<Entry>,
  keys: ReadonlyArray<string>,
): Effect.fn.Return<Change, EvaError, EventLog | Timers | Journals> {
  const [{ database }, timers, journals] = [yield* EventLog, yield* Timers, yield* Journals]
  const seqs = new Set(entries.map(({ seq }) => seq))
  const runs = yield* database.rows<[string, number]>("SELECT DISTINCT actor, seq FROM journal_entries")
  const deadlines = entries.filter(({ requestId }) => requestId !== undefined).map(({ id }) => id)
  const named = (yield* Effect.forEach(keys, (key) => timers.namedAfter(key))).flat().map(({ id }) => id)
  return (commit) => {
    for (const [actor, seq] of runs) if (seqs.has(seq)) commit.write(journals.forget(actor, seq))
    for (const id of [...deadlines, ...named]) timers.cancel(commit, id)
    commit.write(named.map((id) => ({ namespace: ARMED_TIMERS, id, value: null })))
  }
})

/** The writes that delete the journals whose events have been erased. */
export const forgetErasedRuns: Effect.Effect<Array<Write>, EvaError, EventLog | Journals> = Effect.gen(function* () {
  const [{ database }, journals] = [yield* EventLog, yield* Journals]
  const runs = yield* database.rows<[string, number]>(
    "SELECT DISTINCT actor, seq FROM journal_entries WHERE NOT EXISTS (SELECT 1 FROM events WHERE events.seq = journal_entries.seq)",
  )
  return runs.map(([actor, seq]) => journals.forget(actor, seq))
})

const MAX_FORGOTTEN_PER_COMMIT = 1024

/** Deletes the states that `actors` have in a tenant, and the settings of their named timers. Gives the count of states. */
export const forgetTenantStates = Effect.fnUntraced(function* (
  actors: ReadonlyArray<string>,
  tenant: string,
): Effect.fn.Return<number, EvaError, EventLog> {
  const log = yield* EventLog
  const [from, to] = instanceRange(tenant)
  /** Deletes the entries between two IDs that `isOwn` accepts. */
  const forget = Effect.fnUntraced(function* (
    namespace: string,
    [first, end]: [string, string],
    isOwn = (_: string): boolean => true,
  ) {
    let count = 0
    for (let [after, isFirst] = [first, true]; ; isFirst = false) {
      const sql = `SELECT id FROM ${namespace} WHERE id ${isFirst ? ">=" : ">"} ? AND id < ? ORDER BY id LIMIT ${MAX_FORGOTTEN_PER_COMMIT}`
      const ids = (yield* log.database.rows<[string]>(sql, [after, end])).flat()
      if (ids.length === 0) return count
      const writes = ids.filter(isOwn).map((id) => ({ namespace, id, value: null }))
      yield* writes.length > 0 ? log.commit(writing(writes)) : Effect.yieldNow
      count += writes.length
      after = ids.at(-1)!
    }
  })
  yield* mergeJournal(log)
  let states = 0
  for (const actor of actors) {
    states += yield* forget(STATES, [`${actor} ${from}`, `${actor} ${to}`])
    // A timer's ID is its actor, its name and its instance, with spaces between.
    yield* forget(ARMED_TIMERS, [`${actor} `, `${actor}!`], (id: string) =>
      id.startsWith(from, id.indexOf(" ", actor.length + 1) + 1),
    )
  }
  return states
})

/** The project's own actors and hooks that declare state. */
export const statefulActors = ({ actors }: Program): Set<string> =>
  new Set(actors.values().flatMap(({ name, stateful }) => (stateful ? [name] : [])))

/** Whether one of the project's own actors or hooks has a stored state for any key. */
export const hasStoredState = ({ database, keyValue }: Log, name: string): Effect.Effect<boolean, EvaError> => {
  // A channel's state is about sessions at its own addresses, which another name cannot take over.
  if (name.startsWith("channel:")) return Effect.succeed(false)
  const prefix = `${name} `
  if (keyValue.unmerged(STATES).some((id) => id.startsWith(prefix))) return Effect.succeed(true)
  const rows = database.rows<[string]>(`SELECT id FROM ${STATES} WHERE id >= ? AND id < ? LIMIT 1`, [
    prefix,
    `${name}!`,
  ])
  // The table still has a state whose deletion is only in the journal.
  return Effect.map(rows, ([row]) => row !== undefined && keyValue.peek(STATES, row[0]) !== null)
}
