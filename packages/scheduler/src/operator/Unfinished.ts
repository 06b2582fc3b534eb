import { decodeJson, type ErrorJson, type EvaError } from "@evabus/core"
import { type Entry, type Log, retryStorage } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import type { Rpc } from "../cluster/Rpc.ts"
import type { Dispatcher } from "../delivery/Dispatcher.ts"
import { positions, waitingOnDisk } from "../delivery/Registry.ts"
import { decodeRetryState } from "../delivery/Retry.ts"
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

export interface Neighbours {
  readonly before: number | undefined
  readonly after: number | undefined
  /** The `revival` of the one after, if a person has retried it. */
  readonly revival: number | undefined
}

/** Looks at single unfinished events of subscriptions whose order is off. */
export interface Unfinished {
  /** The subscriptions whose runs wait on disk, orphans included. */
  readonly owners: Effect.Effect<ReadonlySet<string>, EvaError>
  /** Those that a subscription has taken from the log, newest first, on the nodes that answer. */
  list(this: void, query: UnfinishedQuery): Effect.Effect<Array<UnfinishedRun>, EvaError>
  /** All of a subscription's up to the `seq` `through`, with those that still wait in the log and without dead letters. */
  all(this: void, subscription: string, through: number): Effect.Effect<Array<{ seq: number; key: string }>, EvaError>
  /** Whether an event has a row, as one that was retried does until it ends. The subscription may be ordered. */
  has(this: void, subscription: string, entry: Entry): Effect.Effect<boolean, EvaError>
  /** Whether an event still waits in the log for a subscription to take it. */
  isUnread(this: void, subscription: string, entry: Entry): Effect.Effect<boolean, EvaError>
  /** The nearest unfinished events of the same key, not counting dead letters. Call it on the key's own node. */
  neighbours(this: void, run: Pick<UnfinishedRun, "subscription" | "key" | "seq">): Effect.Effect<Neighbours, EvaError>
}

type Row = [state: UnfinishedRun["state"], seq: number, key: string, text: string | null, time: number]

/** The rows of each table that have a state. Whether a run is in memory, and running or waiting there, they cannot tell. */
const SOURCES: ReadonlyArray<readonly [state: UnfinishedRun["state"], sql: string]> = [
  ["queued", `CAST(NULL AS TEXT) AS text, 0 AS time FROM pending WHERE coalesce(retry, '') NOT LIKE '%"Backoff"%'`],
  ["waiting", `retry AS text, 0 AS time FROM pending WHERE retry LIKE '%"Backoff"%'`],
  ["waiting", "CAST(NULL AS TEXT) AS text, 0 AS time FROM suspended WHERE 1 = 1"],
  ["dead", "error AS text, time FROM dead_letters WHERE 1 = 1"],
]

const nearest = (table: string): string =>
  `SELECT max(seq) AS earlier, CAST(NULL AS INTEGER) AS later FROM ${table} WHERE subscription = ? AND key = ? AND seq < ?
   UNION ALL SELECT NULL, min(seq) FROM ${table} WHERE subscription = ? AND key = ? AND seq > ?`
const NEIGHBOURS = `SELECT max(earlier), min(later) FROM (${nearest("pending")} UNION ALL ${nearest("suspended")}) AS found`
const ROWS = ["pending", "suspended", "redeliveries"]
const RETRY = ["pending", "suspended"]
  .map((table) => `SELECT retry FROM ${table} WHERE subscription = ? AND key = ? AND seq = ?`)
  .join(" UNION ALL ")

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
      (subscriptions.get(subscription)?.mailboxes.all() ?? []).flatMap(({ attempt, id, key }): Array<UnfinishedRun> =>
        attempt ? [{ subscription, seq: Number(id), key, state: attempt.hasYielded ? "waiting" : "running" }] : [],
      ),
    ),
  )

  return {
    owners: Effect.suspend(() => waitingOnDisk(log.database)),

    list: Effect.fnUntraced(function* ({ subscription, key, state, from, to, limit }) {
      const inMemory = (yield* attempts(subscription)).flatMap(([, each]) => each ?? [])
      const where = `AND subscription = ? AND seq BETWEEN ? AND ? ${key === undefined ? "" : "AND key = ?"}`
      const sources = SOURCES.filter(([each]) => (state ?? each) === each)
      const selects = sources.map(([each, sql]) => `SELECT '${each}' AS state, seq, key, ${sql} ${where}`)
      const values = sources.flatMap(() => [subscription, from, to, ...(key === undefined ? [] : [key])])
      // One statement, since an event can pass from one table to another.
      const sql = `${selects.join(" UNION ALL ")} ORDER BY seq DESC LIMIT ? + 0`
      const rows = sources.length === 0 ? [] : yield* log.database.rows<Row>(sql, [...values, limit + inMemory.length])
      const stored = rows.map(([state, seq, key, text, time]): UnfinishedRun => {
        if (state === "dead") return { subscription, seq, key, state, letter: { error: decodeJson(text!), time } }
        const { blocker } = decodeRetryState(text) ?? {}
        return { subscription, seq, key, state, retryAt: blocker?._tag === "Backoff" ? blocker.until : undefined }
      })
      return [...new Map([...stored, ...inMemory].map((run) => [run.seq, run])).values()]
        .filter(
          (run) =>
            run.seq >= from && run.seq <= to && (key ?? run.key) === run.key && (state ?? run.state) === run.state,
        )
        .sort((a, b) => b.seq - a.seq)
        .slice(0, limit)
    }),

    // An event passes from the log to a row, so they are read in that order.
    all: Effect.fnUntraced(function* (name, through) {
      yield* attempts(name)
      const position = (yield* positions(log)).get(name)
      const sql = ROWS.map((table) => `SELECT seq, key FROM ${table} WHERE subscription = ? AND seq <= ?`).join(
        " UNION ALL ",
      )
      const found = new Map(
        yield* log.database.rows<[number, string]>(
          sql,
          ROWS.flatMap(() => [name, through]),
        ),
      )
      const unread = position && log.followers.range(position.given, through, { where: position.isMeant })
      yield* Stream.runForEach(unread ?? Stream.empty, (entry) =>
        Effect.sync(() => {
          const key = subscriptions.get(name)?.subscriber.keyOf(entry) ?? entry.key ?? ""
          if (position!.isUnread(entry, key)) found.set(entry.seq, key)
        }),
      )
      return Array.from(found, ([seq, key]) => ({ seq, key }))
    }),

    has(name, entry) {
      const at = [name, subscriptions.get(name)?.subscriber.keyOf(entry) ?? "", entry.seq]
      return Effect.map(log.database.rows(RETRY, [...at, ...at]), (rows) => rows.length > 0)
    },

    isUnread: (name, entry) =>
      Effect.map(positions(log), (all) => {
        const key = subscriptions.get(name)?.subscriber.keyOf(entry) ?? entry.key ?? ""
        return all.get(name)?.isUnread(entry, key) ?? false
      }),

    neighbours: Effect.fnUntraced(function* ({ subscription, key, seq }) {
      yield* persist(subscription)
      const values = Array.from({ length: 4 }, () => [subscription, key, seq]).flat()
      const [row] = yield* retryStorage(log.database.rows<[number | null, number | null]>(NEIGHBOURS, values))
      const [before, after] = [row![0] ?? undefined, row![1] ?? undefined]
      const at = after === undefined ? undefined : [subscription, key, after]
      const [retry] = at ? yield* retryStorage(log.database.rows<[string | null]>(RETRY, [...at, ...at])) : []
      return { before, after, revival: decodeRetryState(retry?.[0] ?? null)?.revival }
    }),
  }
}
