import { type AgentId, conflict, type EvaError, notFound } from "@evabus/core"
import { type Entry, inCommit, type Log, type Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import type { Dispatcher } from "../delivery/Dispatcher.ts"
import { positions } from "../delivery/Registry.ts"
import { pauses } from "../Tables.ts"
import { redeliver } from "./Redelivery.ts"

const TABLES = [
  "cursors",
  "tenant_cursors",
  "pending",
  "suspended",
  "wakes",
  "redeliveries",
  "dead_letters",
  "former_names",
  "batches",
  "rate_starts",
  "permits",
]

// A suspended run is woken, and stores its conditions again under the new name.
const STORED = `SELECT seq, key, retry, 0 FROM pending WHERE subscription = ?
  UNION ALL SELECT seq, key, retry, 0 FROM suspended WHERE subscription = ?
  UNION ALL SELECT seq, key, retry, 0 FROM redeliveries WHERE subscription = ?
  UNION ALL SELECT seq, key, NULL, 1 FROM dead_letters WHERE subscription = ?`

/** The declared subscription that takes over an orphan's work. */
export interface Successor {
  readonly name: AgentId
  /** Whether it goes on with the orphan's state, and so skips the events that the orphan has finished. */
  readonly takesState: boolean
}

/** How much unfinished work an orphan had. */
export interface OrphanWork {
  readonly events: number
  readonly deadLetters: number
}

/**
 * Reads the unfinished work of the orphan `name`, and returns the writes that delete the orphan. A `successor` gets
 * that work, except the events that it was sent itself.
 */
export const planRemoval = Effect.fnUntraced(function* (
  log: Log,
  { partitions, subscriptions }: Dispatcher,
  name: AgentId,
  successor: Successor | undefined,
): Effect.fn.Return<OrphanWork & { readonly writes: ReadonlyArray<Write> }, EvaError> {
  const subscriber = successor && subscriptions.get(successor.name)?.subscriber
  if (successor && !subscriber)
    return yield* conflict(`${successor.name} is no longer in the project. Put it back first.`)
  const { database } = log
  const all = yield* positions(log)
  const position = all.get(name)
  if (!position) return yield* notFound(`${name} was just dropped or renamed.`)
  const wasSent = (entry: Entry): boolean => (successor ? all.get(successor.name)!.isMeant(entry) : false)
  const owed = new Map<number, [key: string, retry: string | null]>()
  const letters: Array<number> = []

  type Row = [seq: number, key: string, retry: string | null, isDead: number]
  const rowsOf = (owner: string) => database.rows<Row>(STORED, [owner, owner, owner, owner])
  const stored = yield* rowsOf(name)
  const batched = yield* database.rows<[number]>("SELECT seq FROM batches WHERE subscription = ?", [name])
  // A replay can give the successor events from before it was subscribed.
  const successorHas = new Set((successor ? yield* rowsOf(successor.name) : []).map(([seq]) => seq))
  const leaders = (yield* database.rows<[number]>("SELECT DISTINCT leader FROM batches WHERE subscription = ?", [
    name,
  ])).flat()
  const former = { ...position.progress, unfinished: [...stored, ...batched].map(([seq]) => seq) }
  for (const [seq, key, retry, isDead] of stored) {
    const [entry] = yield* log.reader.at([seq])
    if (!entry || wasSent(entry)) continue
    if (successorHas.has(seq)) {
      if (!leaders.includes(seq)) continue
      return yield* conflict(
        `A batch of ${name} begins with event #${seq}, which was replayed to ${successor?.name}. Let that finish, or drop its dead letter, and try again.`,
      )
    }
    if (isDead) letters.push(seq)
    else owed.set(seq, [key, retry])
  }
  const where = (entry: Entry): boolean => position.isMeant(entry) && !wasSent(entry)
  yield* Stream.runForEach(log.followers.range(position.given, yield* log.writer.level, { where }), (entry) =>
    Effect.sync(() => {
      const key = subscriber?.keyOf(entry) ?? entry.key ?? ""
      if (position.isUnread(entry, key)) owed.set(entry.seq, [key, null])
    }),
  )

  const rewrite = Effect.gen(function* () {
    const move = "UPDATE dead_letters SET subscription = ? WHERE seq = ? AND subscription = ?"
    if (successor) for (const seq of letters) yield* database.rows(move, [successor.name, seq, name])
    const moveBatch = "UPDATE batches SET subscription = ? WHERE leader = ? AND subscription = ?"
    const moved = leaders.filter((seq) => owed.has(seq) || letters.includes(seq))
    if (successor) for (const seq of moved) yield* database.rows(moveBatch, [successor.name, seq, name])
    if (successor?.takesState) {
      yield* database.rows("UPDATE former_names SET subscription = ? WHERE subscription = ?", [successor.name, name])
      yield* database.rows("INSERT INTO former_names (subscription, progress) VALUES (?, ?)", [
        successor.name,
        JSON.stringify(former),
      ])
    }
    for (const table of TABLES) yield* database.rows(`DELETE FROM ${table} WHERE subscription = ?`, [name])
    yield* database.rows("DELETE FROM subscriptions WHERE name = ?", [name])
  })
  const redelivered = successor
    ? Array.from(owed, ([seq, [key, retry]]) => redeliver(partitions, successor.name, { seq, key, retry, ahead: true }))
    : []
  return {
    events: owed.size,
    deadLetters: letters.length,
    writes: [inCommit(rewrite), pauses.remove([name]), ...redelivered],
  }
})
