import { decodeJson, type EvaError } from "@evabus/core"
import { inCommit, type Log, type Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"

/** What one start or reload brings. */
export interface Load {
  readonly names: ReadonlySet<string>
  /** The actors that declare state. */
  readonly stateful: ReadonlySet<string>
  /** Whether an actor has stored any state, or may be about to. */
  hasState(this: void, name: string): Effect.Effect<boolean, EvaError>
}

/** The actors that are paused because they may have been renamed, each with its possible old names that are still stored. */
export const possibleRenames = Effect.fnUntraced(function* ({
  database,
}: Log): Effect.fn.Return<Map<string, Array<string>>, EvaError> {
  const rows = yield* database.rows<[string, string]>(
    "SELECT name, renamed_from FROM pauses WHERE renamed_from IS NOT NULL",
  )
  if (rows.length === 0) return new Map()
  const stored = new Set((yield* database.rows<[string]>("SELECT name FROM subscriptions")).flat())
  return new Map(rows.map(([name, text]) => [name, decodeJson<Array<string>>(text).filter((old) => stored.has(old))]))
})

/** The write that resumes an actor, if it is paused only because it may have been renamed. */
export const resumeRenamed = ({ database }: Log, name: string): Write => inCommit(lift(database, name))

const lift = (database: Log["database"], name: string): Effect.Effect<void, EvaError> =>
  Effect.asVoid(database.rows("DELETE FROM pauses WHERE name = ? AND renamed_from IS NOT NULL", [name]))

// A pause that the operator made stays the operator's.
const PAUSE = `INSERT INTO pauses (name, since, renamed_from) VALUES (?, ?, ?)
  ON CONFLICT (name) DO UPDATE SET renamed_from = excluded.renamed_from WHERE pauses.renamed_from IS NOT NULL`

/**
 * Pauses each actor that a load gains and that would start on an empty state, if the same load loses an actor that has
 * state. Run it in the commit that registers the load, before the new subscriptions are stored.
 */
export const pauseIfRenamed = Effect.fnUntraced(function* (
  log: Log,
  { names, stateful, hasState }: Load,
  now: number,
): Effect.fn.Return<void, EvaError> {
  const { database } = log
  const declared = new Set((yield* database.rows<[string]>("SELECT name FROM subscriptions WHERE declared = 1")).flat())
  const [lost, waiting] = [declared.difference(names), yield* possibleRenames(log)]
  // With its old names back beside it, it is a new actor after all.
  for (const [name, olds] of waiting)
    if (names.has(name) && olds.length > 0 && olds.every((old) => names.has(old))) yield* lift(database, name)
  for (const name of lost) yield* database.rows("UPDATE subscriptions SET declared = 0 WHERE name = ?", [name])
  for (const name of names.difference(declared))
    yield* database.rows("UPDATE subscriptions SET declared = 1 WHERE name = ?", [name])

  const gained = stateful.difference(declared)
  if (gained.size === 0) return
  // One that is lost while it waits passes on its own old names.
  const candidates = new Set([...lost].flatMap((name) => [name, ...(waiting.get(name) ?? [])])).difference(names)
  const olds = yield* Effect.filter(candidates, hasState)
  if (olds.length === 0) return
  for (const name of gained)
    if (!(yield* hasState(name))) yield* database.rows(PAUSE, [name, now, JSON.stringify(olds.toSorted())])
})
