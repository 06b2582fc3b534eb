import type { EvaError } from "@evabus/core"
import { type Log, retryStorage, type Write, writing } from "@evabus/eventbus"
import * as Arr from "effect/Array"
import * as Effect from "effect/Effect"
import type { Partitions } from "../cluster/Partitions.ts"
import type { Dispatcher } from "../delivery/Dispatcher.ts"
import { decodeRetryState, type RetryState } from "../delivery/Retry.ts"
import { redeliveries } from "../Tables.ts"
import { reloadWaiting } from "./MailboxEdits.ts"

const MAX_REDELIVERIES_PER_COMMIT = 2048

/** An old event for a subscription. */
interface Redelivery {
  readonly seq: number
  readonly key: string
  readonly retry: string | null
  /**
   * Whether the event goes before the newer ones in its key's mailbox. Allowed only while the subscription is paused.
   */
  readonly ahead: boolean
}

type Row = [seq: number, key: string, retry: string | null, ahead: number, isPending: number]

/** The write that adds to a subscription's work. Any node may make it, while only a key's owner may touch its mailbox. */
export const redeliver = (
  partitions: Partitions,
  subscription: string,
  { seq, key, retry, ahead }: Redelivery,
): Write => redeliveries.put([subscription, seq], [partitions.of(key), key, retry, Number(ahead)])

/** Moves the redeliveries of this node's partitions into their mailboxes. Hold `loadLock`, or some would move twice. */
export const takeRedeliveries = Effect.fnUntraced(function* (
  log: Log,
  { subscriptions, partitions }: Dispatcher,
): Effect.fn.Return<void, EvaError> {
  const { database } = log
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
      if (rows.some(([, , , ahead]) => ahead)) reloadWaiting(mailboxes)
      const taken = rows.filter(([, key]) => isMine(partitions.of(key)))
      for (const [seq, key, retry, , isPending] of taken) {
        if (!isPending) mailboxes.enqueueStored(key, seq, decodeRetryState(retry))
        log.writer.record(writing(redeliveries.remove([name, seq])))
      }
      yield* log.flush
    }
  }
})

const REPLAYED = JSON.stringify({ origin: "replayed" } satisfies RetryState)

/** Stores finished events as new work for the subscription `name`. */
export const storeReplay = Effect.fnUntraced(function* (
  log: Log,
  partitions: Partitions,
  name: string,
  events: ReadonlyArray<Pick<Redelivery, "seq" | "key">>,
): Effect.fn.Return<void, EvaError> {
  for (const some of Arr.chunksOf(events, MAX_REDELIVERIES_PER_COMMIT))
    yield* log.commit(
      writing(some.map((event) => redeliver(partitions, name, { ...event, retry: REPLAYED, ahead: false }))),
    )
})
