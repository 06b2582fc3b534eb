import { type AgentId, covers, decodeJson, type ErrorJson, type EvaError, instanceKey } from "@evabus/core"
import { bulk, type Entry, type Log } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { formerNamesOf, storedPositions } from "../delivery/Registry.ts"
import { decodeRetryState, type RetryState } from "../delivery/Retry.ts"
import { reachOf, wasMeantFor } from "../delivery/Routing.ts"
import type { Subscriber } from "../Subscriber.ts"

/** What the store says about one subscription and one event. */
export interface StoredDelivery {
  readonly subscription: AgentId
  readonly entry: Entry
  key: string
  state: "unread" | "pending" | "suspended" | "dead" | "done" | "unsubscribed" | "unknown"
  /** The first event of its unfinished batch. */
  leader?: number
  retry?: RetryState | undefined
  letter?: { readonly error: ErrorJson; readonly failures: number }
}

/** Rows are found by key, which a deploy may have changed. This many of a subscription's rows are also searched by `seq`. */
const MAX_SEARCHED_ROWS = 16_384
/** Other work runs after each so many. */
const DELIVERIES_AT_ONCE = 1024

type Row = [
  subscription: string,
  seq: number,
  state: "pending" | "suspended" | "dead",
  text: string | null,
  attempts: number,
]

const from = (table: string, isKeyed: boolean): string =>
  `FROM wanted CROSS JOIN ${table} WHERE subscription = column1 AND seq = column3 ${isKeyed ? "AND key = column2" : ""}`

// One statement, since an event can pass from one of these tables to another. A held key has two rows, and the later counts.
const selectRows = bulk<Row>(
  3,
  (tuples) => `WITH wanted AS (SELECT * FROM (VALUES ${tuples}) AS given)
    SELECT subscription, seq, 'pending', retry, 0 ${from("redeliveries", false)}
    UNION ALL SELECT subscription, seq, 'pending', retry, 0 ${from("pending", true)}
    UNION ALL SELECT subscription, seq, 'suspended', retry, 0 ${from("suspended", true)}
    UNION ALL SELECT subscription, seq, 'dead', error, attempts ${from("dead_letters", false)}`,
)

const someRows = (table: string): string =>
  `SELECT seq, key FROM (SELECT seq, key FROM ${table} WHERE subscription = ? LIMIT ?) AS searched WHERE seq BETWEEN ? AND ?`
const BY_SEQ = `${someRows("pending")} UNION ALL ${someRows("suspended")}`
const BATCHES = "SELECT seq, key, leader FROM batches WHERE subscription = ? AND leader <= ? AND seq BETWEEN ? AND ?"

/** Fills in what the rows of unfinished work say. */
const readRows = Effect.fnUntraced(function* ({ database }: Log, deliveries: ReadonlyArray<StoredDelivery>) {
  const wanted = deliveries.flatMap(({ subscription, key, entry, leader }) => [subscription, key, leader ?? entry.seq])
  const rows = Map.groupBy(yield* selectRows(database, wanted), ([name, seq]) => `${name} ${seq}`)
  for (const delivery of deliveries) {
    const own = rows.get(`${delivery.subscription} ${delivery.leader ?? delivery.entry.seq}`) ?? []
    const [, , state, text = null, failures = 0] = own.find(([, , each]) => each === "dead") ?? own[0] ?? []
    if (state === "dead") delivery.letter = { error: decodeJson<ErrorJson>(text!), failures }
    else delivery.retry = decodeRetryState(text)
    delivery.state = state ?? delivery.state
  }
})

/** Looks for one subscription's events in batches, and under other keys than they have now. */
const readIndirect = Effect.fnUntraced(function* (log: Log, deliveries: ReadonlyArray<StoredDelivery>, most: number) {
  const name = deliveries[0]!.subscription
  const bySeq = new Map(deliveries.map((delivery) => [delivery.entry.seq, delivery]))
  const [first, last] = [Math.min(...bySeq.keys()), Math.max(...bySeq.keys())]
  const range = [name, most, first, last]
  const keyed = yield* log.database.rows<[number, string]>(BY_SEQ, [...range, ...range])
  const batched = yield* log.database.rows<[number, string, number]>(BATCHES, [name, last, first, last])
  const changed = new Set<StoredDelivery>()
  for (const [seq, key, leader] of [...keyed, ...batched]) {
    const delivery = bySeq.get(seq)
    if (delivery && (leader ?? key !== delivery.key)) changed.add(Object.assign(delivery, { key, leader }))
  }
  yield* readRows(log, [...changed])
})

/** Each subscription that gets one of `entries`, or would get it now. Have every node store its progress first. */
export const readDeliveries = Effect.fnUntraced(function* (
  log: Log,
  subscriberOf: (name: string) => Subscriber | undefined,
  entries: ReadonlyArray<Entry>,
): Effect.fn.Return<Array<StoredDelivery>, EvaError> {
  const renamed = new Set((yield* log.database.rows<[string]>("SELECT DISTINCT subscription FROM former_names")).flat())
  const deliveries: Array<StoredDelivery> = []
  const byTopic = Map.groupBy(entries, ({ topic, target }) => (target ? undefined : topic))
  // Work passes from a cursor to a row, and from there to a batch. They are read in that order, so none is missed on its way.
  for (const { progress, isMeant, isUnread } of (yield* storedPositions(log)).values()) {
    const { name: subscription, history } = progress
    const subscriber = subscriberOf(subscription)
    const formers = renamed.has(subscription) ? yield* formerNamesOf(log, subscription) : []
    const hearsNow = wasMeantFor(subscription, [{ after: 0, interests: history.at(-1)?.interests ?? [] }])
    const { after: knownFrom = 0, isFirst = false } = history[0] ?? {}
    const { patterns } = reachOf(subscription, history)!
    const candidates = [...byTopic].flatMap(([topic, some]) =>
      topic === undefined || formers.length > 0 || patterns.some((pattern) => covers(pattern, topic)) ? some : [],
    )
    if (candidates.length > DELIVERIES_AT_ONCE) yield* Effect.yieldNow
    for (const entry of candidates) {
      const isOwn = isMeant(entry)
      if (!isOwn && !hearsNow(entry) && !formers.some((former) => former.unfinished.has(entry.seq))) continue
      const key = subscriber?.keyOf(entry) ?? instanceKey(entry.tenant, entry.key ?? "")
      const wasGiven = isOwn || formers.some((former) => former.isMeant(entry))
      const isLeft = isUnread(entry, key) && !formers.some((former) => former.hasFinished(entry, key))
      const missed = isFirst || entry.seq > knownFrom ? "unsubscribed" : "unknown"
      deliveries.push({ subscription, entry, key, state: isLeft ? "unread" : wasGiven ? "done" : missed })
    }
  }
  for (let from = 0; from < deliveries.length; from += DELIVERIES_AT_ONCE, yield* Effect.yieldNow)
    yield* readRows(log, deliveries.slice(from, from + DELIVERIES_AT_ONCE))
  for (const [name, own] of Map.groupBy(deliveries, ({ subscription }) => subscription)) {
    yield* readIndirect(log, own, subscriberOf(name) ? MAX_SEARCHED_ROWS : Number.MAX_SAFE_INTEGER)
    yield* Effect.yieldNow
  }
  return deliveries.sort((a, b) => (a.subscription < b.subscription ? -1 : 1))
})

/** The `seq` of a key's oldest row. */
export const firstRowOf = ({ database }: Log, name: string, key: string): Effect.Effect<number | undefined, EvaError> =>
  Effect.map(
    database.rows<[number | null]>("SELECT min(seq) FROM pending WHERE subscription = ? AND key = ?", [name, key]),
    ([row]) => row![0] ?? undefined,
  )
