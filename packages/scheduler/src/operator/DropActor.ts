import { type AgentId, EvaError } from "@evabus/core"
import { type Entry, inCommit, type Log, type Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import type { Dispatcher } from "../delivery/Dispatcher.ts"
import type { FormerProgress } from "../delivery/FormerNames.ts"
import { positions } from "../delivery/Registry.ts"
import type { Subscription } from "../delivery/Subscription.ts"
import { deadLetters, pauses } from "../Tables.ts"
import { redeliver } from "./Redelivery.ts"

const STORED = `SELECT seq, key, retry, 0 FROM pending WHERE subscription = ?
  UNION ALL SELECT seq, key, retry, 0 FROM redeliveries WHERE subscription = ?
  UNION ALL SELECT seq, key, NULL, 1 FROM dead_letters WHERE subscription = ?`

/** An orphan's unfinished work, and the means to be rid of it. */
export interface Remains {
  readonly events: number
  readonly deadLetters: number
  /** Delete the orphan, and refer its events to the heir. */
  readonly writes: ReadonlyArray<Write>
}

/**
 * Reads what the orphan `name` has left. An `heir` gets all of it but the events that it was sent itself. Of those, one
 * that `succeeds` the orphan, and so goes on with its state, passes over the ones that the orphan has finished.
 */
export const remainsOf = Effect.fnUntraced(function* (
  { commons: { host, partitions } }: Dispatcher,
  name: AgentId,
  heir: Subscription | undefined,
  succeeds: boolean,
): Effect.fn.Return<Remains, EvaError> {
  const { log } = host
  const { database } = log
  const all = yield* positions(log)
  const position = all.get(name)
  if (!position) return yield* new EvaError({ kind: "not_found", message: `${name} was just dropped or renamed.` })
  const wasSent = (entry: Entry): boolean => (heir ? all.get(heir.name)!.isMeant(entry) : false)
  const owed = new Map<number, [key: string, retry: string | null]>()
  const letters: Array<number> = []

  type Row = [seq: number, key: string, retry: string | null, isDead: number]
  const stored = yield* database.rows<Row>(STORED, [name, name, name])
  const former: FormerProgress = { ...position.progress, unfinished: stored.map(([seq]) => seq) }
  for (const [seq, key, retry, isDead] of stored) {
    const [entry] = yield* log.reader.at([seq])
    if (!entry || wasSent(entry)) continue
    if (isDead) letters.push(seq)
    else owed.set(seq, [key, retry])
  }
  const where = (entry: Entry): boolean => position.isMeant(entry) && !wasSent(entry)
  yield* Stream.runForEach(log.followers.range(position.given, yield* log.writer.level, { where }), (entry) =>
    Effect.sync(() => {
      const key = heir?.subscriber.keyOf(entry) ?? entry.key ?? ""
      if (position.isUnread(entry, key)) owed.set(entry.seq, [key, null])
    }),
  )

  const rewrite = Effect.gen(function* () {
    const move = "UPDATE dead_letters SET subscription = ? WHERE seq = ? AND subscription = ?"
    if (heir) for (const seq of letters) yield* database.rows(move, [heir.name, seq, name])
    if (heir && succeeds) {
      yield* database.rows("UPDATE former_names SET subscription = ? WHERE subscription = ?", [heir.name, name])
      yield* database.rows("INSERT INTO former_names (subscription, progress) VALUES (?, ?)", [
        heir.name,
        JSON.stringify(former),
      ])
    }
    for (const table of ["cursors", "pending", "redeliveries", "dead_letters", "former_names"])
      yield* database.rows(`DELETE FROM ${table} WHERE subscription = ?`, [name])
    yield* database.rows("DELETE FROM subscriptions WHERE name = ?", [name])
  })
  const referred = heir
    ? Array.from(owed, ([seq, [key, retry]]) => redeliver(partitions, heir.name, { seq, key, retry, ahead: true }))
    : []
  return {
    events: owed.size,
    deadLetters: letters.length,
    writes: [inCommit(rewrite), pauses.remove([name]), ...referred],
  }
})

/** The writes that delete every dead letter of these events. */
export const forgetDeadLetters = (log: Log, seqs: ReadonlySet<number>): Effect.Effect<Array<Write>, EvaError> =>
  Effect.map(log.database.rows<[number, string]>("SELECT seq, subscription FROM dead_letters"), (rows) =>
    rows.filter(([seq]) => seqs.has(seq)).map((key) => deadLetters.remove(key)),
  )
