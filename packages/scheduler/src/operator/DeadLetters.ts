import {
  type AgentId,
  attempt,
  badCursor,
  conflict,
  type DeadLetter,
  type DeadLetterPage,
  type DeadLetterQuery,
  decodeJson,
  type ErrorJson,
  EvaError,
  isWithin,
  optionalTenant,
  parseLimit,
  quote,
  toPage,
  unavailable,
} from "@evabus/core"
import { bulk, type Log, maybeOfTenant, toEvent, type Write, writing } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { Rpc } from "../cluster/Rpc.ts"
import { deadLetterId, parseDeadLetterId } from "../delivery/DeadLetter.ts"
import type { Dispatcher } from "../delivery/Dispatcher.ts"
import { batches, deadLetters, pending } from "../Tables.ts"

type Decision = "retry" | "drop"

/** What an operator can do with dead letters. */
export interface DeadLetters {
  /** One page, oldest event first. */
  list(this: void, query: DeadLetterQuery): Effect.Effect<DeadLetterPage, EvaError>
  has(this: void, id: string): Effect.Effect<boolean, EvaError>
  /** Has the node that owns the dead letter's key retry or drop it. */
  resolve(this: void, id: string, decision: Decision): Effect.Effect<void, EvaError>
  /** The writes that delete every dead letter of these events, for when the events are erased. */
  forget(this: void, seqs: ReadonlySet<number>): Effect.Effect<Array<Write>, EvaError>
  /** How many dead letters have no event in the log. Only damage can cause that. */
  readonly countLost: Effect.Effect<number, EvaError>
}

const COUNT_LOST =
  "SELECT count(*) FROM dead_letters WHERE NOT EXISTS (SELECT 1 FROM events WHERE events.seq = dead_letters.seq)"

const selectBatches = bulk<[subscription: string, leader: number, seq: number]>(
  1,
  (leaders) => `SELECT subscription, leader, seq FROM batches WHERE leader IN (${leaders}) ORDER BY seq`,
)

const missing = (id: string): EvaError =>
  new EvaError({ kind: "not_found", message: `There is no dead letter ${quote(id)}.` })

/** `leftovers` gives the writes that delete what other packages stored about a dead letter that is dropped. */
export const makeDeadLetters = (
  log: Log,
  rpc: Rpc["Service"],
  { subscriptions, partitions }: Dispatcher,
  leftovers: (subscription: string, seq: number) => ReadonlyArray<Write>,
): DeadLetters => {
  const { database, reader, writer, scrubber } = log

  /** Returns false if another node owns the key. */
  const resolveHere = Effect.fnUntraced(function* (id: string, decision: Decision) {
    const [seq, name] = parseDeadLetterId(id) ?? (yield* missing(id))
    if (writer.storageError) return yield* writer.storageError
    const sql = "SELECT key, held FROM dead_letters WHERE seq = ? AND subscription = ?"
    const [key, held] = (yield* database.rows<[string, number]>(sql, [seq, name]))[0] ?? (yield* missing(id))
    const entry = (yield* reader.at([seq]))[0]!
    const subscription = subscriptions.get(name)
    if (!subscription && decision === "retry")
      return yield* conflict(`${name} is no longer in the project. Put it back first.`)

    // The key is worked out again, since a fix to `key` may be the reason for the retry.
    const mailbox = held || !subscription ? key : subscription.subscriber.keyOf(entry)
    if (!partitions.owned.has(partitions.of(mailbox)) || partitions.isLeaving(mailbox)) return false

    const extra =
      decision === "drop"
        ? [...leftovers(name, seq), batches.removeAll([name, seq]), ...scrubber.request]
        : (subscription?.subscriber.whenRevived?.(entry) ?? [])
    const writes = [deadLetters.remove([seq, name]), ...extra]
    if (held && subscription) yield* subscription.mailboxes.resolveHeld(key, seq, decision, writes)
    else {
      writer.record(writing([...writes, pending.remove([name, key, seq])]))
      if (decision === "retry")
        subscription?.mailboxes.enqueueStored(mailbox, seq, { origin: "revived", revival: writer.head })
    }
    yield* log.synced
    if (decision === "drop") yield* scrubber.flush
    return true
  })

  // The dead letters that are being resolved right now, so that two callers cannot both succeed.
  const claimed = new Set<string>()
  const resolveAt = rpc.offer("dead-letter", ([id, decision]: [string, Decision]) =>
    Effect.suspend(() => {
      if (claimed.has(id)) return Effect.fail(missing(id))
      claimed.add(id)
      return Effect.ensuring(
        resolveHere(id, decision),
        Effect.sync(() => claimed.delete(id)),
      )
    }).pipe(Effect.uninterruptible),
  )

  return {
    list: Effect.fnUntraced(function* ({ agent, tenant, after, limit }) {
      const start = after === undefined ? [0, ""] : (parseDeadLetterId(after) ?? (yield* badCursor()))
      const most = yield* attempt(() => parseLimit(limit))
      const [ofTenant, ...like] = maybeOfTenant(yield* attempt(() => optionalTenant(tenant)))
      const rows = yield* database.rows<[number, AgentId, number, number, string]>(
        `SELECT seq, subscription, attempts, time, error FROM dead_letters
         WHERE (seq, subscription) > (?, ?) ${agent === undefined ? "" : "AND subscription = ?"}
         ${ofTenant && `AND EXISTS (SELECT 1 FROM events WHERE events.seq = dead_letters.seq ${ofTenant})`}
         ORDER BY seq, subscription LIMIT ?`,
        [...start, ...(agent === undefined ? [] : [agent]), ...like, most + 1],
      )
      const page = toPage(rows, most, ([seq, name]) => deadLetterId(name, seq))
      const entries = yield* reader.at([...new Set(page.items.map(([seq]) => seq))])
      const bySeq = new Map(entries.map((entry) => [entry.seq, entry]))
      const members = yield* selectBatches(database, [...bySeq.keys()])
      const byLetter = Map.groupBy(members, ([name, leader]) => deadLetterId(name, leader))
      const items = page.items.flatMap(([seq, name, attempts, time, error]): Array<DeadLetter> => {
        const [id, entry] = [deadLetterId(name, seq), bySeq.get(seq)]
        const batch = byLetter.get(id)?.map(([, , member]) => member)
        return entry && isWithin(tenant, entry.tenant)
          ? [
              {
                id,
                agent: name,
                event: toEvent(entry),
                ...(batch && { batch }),
                error: decodeJson<ErrorJson>(error),
                attempts,
                time,
              },
            ]
          : []
      })
      return { ...page, items }
    }),
    has: (id) =>
      Effect.map(
        database.rows(
          "SELECT 1 FROM dead_letters WHERE seq = ? AND subscription = ?",
          parseDeadLetterId(id) ?? [0, ""],
        ),
        (rows) => rows.length > 0,
      ),
    resolve: Effect.fnUntraced(function* (id, decision) {
      if (yield* resolveAt(log.peers.self, [id, decision])) return
      for (const node of yield* log.peers.others) if (yield* resolveAt(node, [id, decision])) return
      yield* unavailable(`The key of ${quote(id)} is moving between nodes. Try again.`)
    }),
    countLost: Effect.map(database.rows<[number]>(COUNT_LOST), ([row]) => row![0]),
    forget: (seqs) =>
      Effect.map(database.rows<[number, string]>("SELECT seq, subscription FROM dead_letters"), (rows) =>
        rows
          .filter(([seq]) => seqs.has(seq))
          .flatMap(([seq, name]) => [deadLetters.remove([seq, name]), batches.removeAll([name, seq])]),
      ),
  }
}
