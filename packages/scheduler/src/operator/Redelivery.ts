import { type EvaError, invalid } from "@evabus/core"
import { type Entry, type Filter, retryStorage, type Write, writing } from "@evabus/eventbus"
import * as Arr from "effect/Array"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import type { Partitions } from "../cluster/Partitions.ts"
import type { Dispatcher } from "../delivery/Dispatcher.ts"
import { positions } from "../delivery/Registry.ts"
import { decodeRetryState, type RetryState } from "../delivery/Retry.ts"
import { reachOf, Router } from "../delivery/Routing.ts"
import type { Subscription } from "../delivery/Subscription.ts"
import { redeliveries } from "../Tables.ts"

export const MAX_REDELIVERIES_PER_COMMIT = 2048

/** An old event for a subscription. */
interface Redelivery {
  readonly seq: number
  readonly key: string
  readonly retry: string | null
  /** Whether it goes before the newer events that its key has in hand. Only for a subscription that is paused. */
  readonly ahead: boolean
}

type Row = [seq: number, key: string, retry: string | null, ahead: number, isPending: number]

/** The write that adds to a subscription's work. Any node may make it, while only a key's owner may touch its mailbox. */
export const redeliver = (
  partitions: Partitions,
  subscription: string,
  { seq, key, retry, ahead }: Redelivery,
): Write => redeliveries.put([subscription, seq], [partitions.of(key), key, retry, Number(ahead)])

/** Moves what was referred to this node's partitions into their mailboxes. Hold `regrouping`, or some would move twice. */
export const takeRedeliveries = Effect.fnUntraced(function* ({
  subscriptions,
  commons,
}: Dispatcher): Effect.fn.Return<void, EvaError> {
  const { partitions, host } = commons
  const { database } = host.log
  const isMine = (number: number): boolean => partitions.owned.has(number) && !partitions.leaving.has(number)
  const mine = (): string =>
    `redeliveries WHERE number IN (${[-1, ...partitions.owned.values().filter(isMine)].join()})`
  const page = (name: string): Effect.Effect<ReadonlyArray<Row>, EvaError> =>
    database.rows(
      `SELECT seq, key, retry, ahead, EXISTS (SELECT 1 FROM pending WHERE pending.subscription = redeliveries.subscription
         AND pending.key = redeliveries.key AND pending.seq = redeliveries.seq)
       FROM ${mine()} AND subscription = ? ORDER BY seq LIMIT ${MAX_REDELIVERIES_PER_COMMIT}`,
      [name],
    )

  for (const [name] of yield* database.rows<[string]>(`SELECT DISTINCT subscription FROM ${mine()}`)) {
    for (;;) {
      const rows = yield* retryStorage(page(name))
      const mailboxes = subscriptions.get(name)?.mailboxes
      if (!mailboxes || rows.length === 0) break
      if (rows.some(([, , , ahead]) => ahead)) mailboxes.rewind()
      const taken = rows.filter(([, key]) => isMine(partitions.of(key)))
      for (const [seq, key, retry, , isPending] of taken) {
        if (!isPending) mailboxes.enqueueStored(key, seq, decodeRetryState(retry))
        host.log.writer.record(writing(redeliveries.remove([name, seq])))
      }
      yield* host.log.flush
    }
  }
})

/** Each replayed event is a row, and may be a mailbox in memory. */
const MAX_REPLAYED_EVENTS = 100_000

const REPLAYED = JSON.stringify({ origin: "replayed" } satisfies RetryState)

// One statement, since an event can pass from each of these tables to the next.
const UNFINISHED = ["redeliveries", "pending", "dead_letters"]
  .map((table) => `SELECT seq FROM ${table} WHERE subscription = ?`)
  .join(" UNION ALL ")

/** Refers to a subscription the events that it hears and has no unfinished business with, and counts them. */
export const replay = Effect.fnUntraced(function* (
  { commons: { host, partitions } }: Dispatcher,
  subscription: Subscription,
  { after, through, filter }: { readonly after: number; readonly through: number; readonly filter: Filter },
): Effect.fn.Return<number, EvaError> {
  const { name, subscriber, interests } = subscription
  const { log } = host
  const { isUnread } = (yield* positions(log)).get(name)!
  const unfinished = new Set((yield* log.database.rows<[number]>(UNFINISHED, [name, name, name])).flat())
  const router = new Router([subscription])
  const where = (entry: Entry): boolean =>
    (filter.where?.(entry) ?? true) && router.receivers(entry).length > 0 && !unfinished.has(entry.seq)
  const found = yield* log.followers
    .range(after, through, { within: reachOf(name, [{ after, interests }]), ...filter, where })
    .pipe(
      Stream.map((entry) => ({ entry, key: subscriber.keyOf(entry) })),
      Stream.filter(({ entry, key }) => !isUnread(entry, key)),
      Stream.map(({ entry, key }) => ({ seq: entry.seq, key, retry: REPLAYED, ahead: false })),
      Stream.take(MAX_REPLAYED_EVENTS + 1),
      Stream.runCollect,
    )
  if (found.length > MAX_REPLAYED_EVENTS) {
    const last = found[MAX_REPLAYED_EVENTS - 1]!.seq
    return yield* invalid(`One replay takes at most ${MAX_REPLAYED_EVENTS} events. Go through seq ${last} first.`)
  }
  for (const some of Arr.chunksOf(found, MAX_REDELIVERIES_PER_COMMIT))
    yield* log.commit(writing(some.map((redelivery) => redeliver(partitions, name, redelivery))))
  return found.length
})
