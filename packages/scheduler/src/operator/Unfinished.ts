import { decodeJson, type ErrorJson, type EvaError } from "@evabus/core"
import { type Entry, type Log, retryStorage } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { Rpc } from "../cluster/Rpc.ts"
import type { Dispatcher } from "../delivery/Dispatcher.ts"
import { positions } from "../delivery/Registry.ts"
import { decodeRetryState, IS_ASLEEP } from "../delivery/Retry.ts"
import { survey } from "./Status.ts"

/** Where one subscription is with one event that it has not finished. */
export interface UnfinishedRun {
  readonly subscription: string
  readonly seq: number
  readonly key: string
  readonly state: "queued" | "running" | "waiting" | "dead"
  /** Set while it waits for its next attempt. */
  readonly retryAt?: number | undefined
  readonly letter?: { readonly error: ErrorJson; readonly time: number }
}

export interface UnfinishedQuery {
  readonly subscription: string
  readonly key?: string | undefined
  readonly state?: UnfinishedRun["state"] | undefined
  /** The lowest and the highest `seq`. */
  readonly from: number
  readonly to: number
  readonly limit: number
}

/** Looks at single unfinished events of subscriptions whose order is off. */
export interface Unfinished {
  /** Those that a subscription has taken from the log, newest first, on the nodes that answer. */
  list(this: void, query: UnfinishedQuery): Effect.Effect<Array<UnfinishedRun>, EvaError>
  /** Whether an event still waits in the log for a subscription to take it. */
  isUnread(this: void, subscription: string, entry: Entry): Effect.Effect<boolean, EvaError>
  /** The nearest unfinished events of the same key, not counting dead letters. Call it on the key's own node. */
  neighbours(
    this: void,
    run: Pick<UnfinishedRun, "subscription" | "key" | "seq">,
  ): Effect.Effect<{ readonly before: number | undefined; readonly after: number | undefined }, EvaError>
}

const IS_WAITING = `(${IS_ASLEEP} OR coalesce(retry, '') LIKE '%"Backoff"%')`

const NEIGHBOURS = `SELECT (SELECT max(seq) FROM pending WHERE subscription = ? AND key = ? AND seq < ?),
  (SELECT min(seq) FROM pending WHERE subscription = ? AND key = ? AND seq > ?)`

export const makeUnfinished = (log: Log, rpc: Rpc["Service"], { subscriptions, unsaved }: Dispatcher): Unfinished => {
  /** Gives a row to each of a subscription's unfinished events that has none. */
  const persist = (name: string): Effect.Effect<unknown, EvaError> =>
    Effect.suspend(() => {
      const subscription = subscriptions.get(name)
      subscription?.mailboxes.pending.passAll()
      if (subscription) unsaved.add(subscription)
      return log.flush
    })

  const attempts = survey(log, rpc, "attempts", (subscription: string) =>
    Effect.map(Effect.andThen(log.writer.level, persist(subscription)), () =>
      (subscriptions.get(subscription)?.mailboxes.where(() => true) ?? []).flatMap(
        ({ attempt, id, key }): Array<UnfinishedRun> =>
          attempt ? [{ subscription, seq: Number(id), key, state: attempt.hasYielded ? "waiting" : "running" }] : [],
      ),
    ),
  )

  return {
    list: Effect.fnUntraced(function* ({ subscription, key, state, from, to, limit }) {
      const inMemory = (yield* attempts(subscription)).flatMap(([, each]) => each ?? [])
      const where = `WHERE subscription = ? AND seq BETWEEN ? AND ? ${key === undefined ? "" : "AND key = ?"}`
      const values = [subscription, from, to, ...(key === undefined ? [] : [key]), limit + inMemory.length]
      const narrower = {
        queued: `AND NOT ${IS_WAITING}`,
        waiting: `AND ${IS_WAITING}`,
        running: "AND 1 = 0",
        dead: "AND 1 = 0",
      }
      // One statement, since an event can pass from one table to the other.
      const rows = yield* log.database.rows<[seq: number, key: string, text: string | null, deadAt: number | null]>(
        `SELECT seq, key, text, time FROM (
           SELECT subscription, seq, key, retry AS text, CAST(NULL AS INTEGER) AS time FROM pending WHERE 1 = 1 ${state ? narrower[state] : ""}
           UNION ALL SELECT subscription, seq, key, error, time FROM dead_letters WHERE 1 = ${Number((state ?? "dead") === "dead")}
         ) AS unfinished ${where} ORDER BY seq DESC LIMIT ? + 0`,
        values,
      )
      const stored = rows.map(([seq, key, text, time]): UnfinishedRun => {
        if (time !== null) return { subscription, seq, key, state: "dead", letter: { error: decodeJson(text!), time } }
        const { asleep, blocker } = decodeRetryState(text) ?? {}
        const retryAt = blocker?._tag === "Backoff" ? blocker.until : undefined
        return { subscription, seq, key, state: asleep || retryAt !== undefined ? "waiting" : "queued", retryAt }
      })
      return [...new Map([...stored, ...inMemory].map((run) => [run.seq, run])).values()]
        .filter(
          (run) =>
            run.seq >= from && run.seq <= to && (key ?? run.key) === run.key && (state ?? run.state) === run.state,
        )
        .sort((a, b) => b.seq - a.seq)
        .slice(0, limit)
    }),

    isUnread: (name, entry) =>
      Effect.map(positions(log), (all) => {
        const key = subscriptions.get(name)?.subscriber.keyOf(entry) ?? entry.key ?? ""
        return all.get(name)?.isUnread(entry, key) ?? false
      }),

    neighbours: Effect.fnUntraced(function* ({ subscription, key, seq }) {
      yield* persist(subscription)
      const values = [subscription, key, seq, subscription, key, seq]
      const [row] = yield* retryStorage(log.database.rows<[number | null, number | null]>(NEIGHBOURS, values))
      return { before: row![0] ?? undefined, after: row![1] ?? undefined }
    }),
  }
}
