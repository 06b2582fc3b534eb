import {
  type AgentId,
  type DeadLetter,
  type DeadLetterPage,
  type DeadLetterQuery,
  decodeJson,
  type ErrorJson,
  EvaError,
  invalid,
  parseWithin,
  quote,
} from "@evabus/core"
import { type Log, toEvent, type Write, writing } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { Partitions } from "../cluster/Partitions.ts"
import type { Call } from "../cluster/Rpc.ts"
import { deadLetterId } from "../delivery/DeadLetter.ts"
import type { Dispatcher } from "../delivery/Dispatcher.ts"
import type { Subscription } from "../delivery/Subscription.ts"
import { deadLetters, pending } from "../Tables.ts"

const DEFAULT_PAGE_ITEMS = 100
const MAX_PAGE_ITEMS = 1000

const parseId = (id: string): [seq: number, subscription: string] | undefined => {
  const [, name, seq] = /^(.+):([1-9]\d{0,14})$/u.exec(id) ?? []
  return name === undefined ? undefined : [Number(seq), name]
}

/** The operator's side of dead letters: list, retry, drop. */
export class DeadLetters {
  readonly #log: Log
  readonly #subscriptions: ReadonlyMap<string, Subscription>
  readonly #partitions: Partitions
  readonly #resolveAt: Call<[id: string, decision: "retry" | "drop"], boolean>
  readonly #leftovers: (subscription: string, seq: number) => ReadonlyArray<Write>
  /** Those being retried or dropped right now, so that two callers cannot both succeed. */
  readonly #claimed = new Set<string>()

  constructor(
    { subscriptions, commons: { host, partitions } }: Dispatcher,
    leftovers: (subscription: string, seq: number) => ReadonlyArray<Write>,
  ) {
    this.#log = host.log
    this.#partitions = partitions
    this.#resolveAt = host.rpc.offer("dead-letter", ([id, decision]) => this.#resolveHere(id, decision))
    this.#subscriptions = subscriptions
    this.#leftovers = leftovers
  }

  list({ agent, after, limit = DEFAULT_PAGE_ITEMS }: DeadLetterQuery): Effect.Effect<DeadLetterPage, EvaError> {
    return Effect.gen({ self: this }, function* () {
      const start = after === undefined ? [0, ""] : parseId(after)
      if (!start) return yield* invalid(`after must be the "next" of an earlier page.`)
      yield* Effect.try({ try: () => parseWithin("limit", limit, 1, MAX_PAGE_ITEMS), catch: EvaError.from })
      const rows = yield* this.#log.database.rows<[number, AgentId, number, number, string]>(
        `SELECT seq, subscription, attempts, time, error FROM dead_letters
         WHERE (seq, subscription) > (?, ?) ${agent === undefined ? "" : "AND subscription = ?"}
         ORDER BY seq, subscription LIMIT ?`,
        [...start, ...(agent === undefined ? [] : [agent]), limit + 1],
      )
      const entries = yield* this.#log.reader.at([...new Set(rows.slice(0, limit).map(([seq]) => seq))])
      const bySeq = new Map(entries.map((entry) => [entry.seq, entry]))
      const items = rows.slice(0, limit).flatMap(([seq, name, attempts, time, error]): Array<DeadLetter> => {
        const entry = bySeq.get(seq)
        const id = deadLetterId(name, seq)
        return entry
          ? [{ id, agent: name, event: toEvent(entry), error: decodeJson<ErrorJson>(error), attempts, time }]
          : []
      })
      return items.length < rows.length ? { items, next: items.at(-1)!.id } : { items }
    })
  }

  /** Has the owner of its key retry or drop it. */
  resolve(id: string, decision: "retry" | "drop"): Effect.Effect<void, EvaError> {
    return Effect.gen({ self: this }, function* () {
      const { self, others } = this.#log.peers
      if (yield* this.#resolveAt(self, [id, decision])) return
      for (const node of yield* others) if (yield* this.#resolveAt(node, [id, decision])) return
      yield* new EvaError({
        kind: "unavailable",
        message: `The key of ${quote(id)} is moving between nodes. Try again.`,
      })
    })
  }

  /** False if its key is another node's. */
  #resolveHere(id: string, decision: "retry" | "drop"): Effect.Effect<boolean, EvaError> {
    const missing = new EvaError({ kind: "not_found", message: `There is no dead letter ${quote(id)}.` })
    const parsed = parseId(id)
    return Effect.suspend(() => {
      if (!parsed || this.#claimed.has(id)) return Effect.fail(missing)
      this.#claimed.add(id)
      return this.#resolve(parsed, decision, missing).pipe(
        Effect.ensuring(Effect.sync(() => this.#claimed.delete(id))),
        Effect.uninterruptible,
      )
    })
  }

  #resolve(
    [seq, name]: [number, string],
    decision: "retry" | "drop",
    missing: EvaError,
  ): Effect.Effect<boolean, EvaError> {
    return Effect.gen({ self: this }, function* () {
      const { database, reader, writer, synced, scrubber } = this.#log
      if (writer.storageError) return yield* writer.storageError
      const sql = "SELECT key, held FROM dead_letters WHERE seq = ? AND subscription = ?"
      const [row] = yield* database.rows<[string, number]>(sql, [seq, name])
      if (!row) return yield* missing
      const [key, held] = row
      const entry = (yield* reader.at([seq]))[0]!
      const subscription = this.#subscriptions.get(name)
      if (!subscription && decision === "retry") {
        return yield* new EvaError({
          kind: "conflict",
          message: `${name} is no longer in the project. Put it back first.`,
        })
      }

      // Its key is worked out again, since a fix to `key` may be the reason for the retry.
      const mailbox = held || !subscription ? key : subscription.subscriber.keyOf(entry)
      if (!this.#partitions.owned.has(this.#partitions.of(mailbox)) || this.#partitions.isLeaving(mailbox)) return false

      const extra =
        decision === "drop" ? this.#leftovers(name, seq) : (subscription?.subscriber.whenRevived?.(entry) ?? [])
      const writes = [deadLetters.remove([seq, name]), ...extra, ...(decision === "drop" ? scrubber.request : [])]
      if (held && subscription) yield* subscription.mailboxes.resolveHeld(key, seq, decision, writes)
      else {
        writer.record(writing([...writes, pending.remove([name, key, seq])]))
        if (decision === "retry") subscription?.mailboxes.enqueueStored(mailbox, seq, { origin: "revived" })
      }
      yield* synced
      if (decision === "drop") yield* scrubber.flush
      return true
    })
  }
}
