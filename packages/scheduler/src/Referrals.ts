import type { EvaError } from "@evabus/core"
import { patiently, type Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { Dispatcher } from "./Dispatcher.ts"
import { decodeRetryState } from "./RetryState.ts"
import type { Partitions } from "./Partitions.ts"
import { referrals } from "./Tables.ts"

export const MAX_REFERRALS_PER_COMMIT = 2048

/** An old event for a subscription. */
interface Referral {
  readonly seq: number
  readonly key: string
  readonly trouble: string | null
  /** Whether it goes before the newer events that its key has in hand. Only for a subscription that is paused. */
  readonly ahead: boolean
}

type Row = [seq: number, key: string, trouble: string | null, ahead: number, isPending: number]

/** The write that adds to a subscription's work. Any node may make it, while only a key's owner may touch its lane. */
export const refer = (partitions: Partitions, subscription: string, { seq, key, trouble, ahead }: Referral): Write =>
  referrals.put([subscription, seq], [partitions.of(key), key, trouble, Number(ahead)])

/** Moves what was referred to this node's partitions into their lanes. Hold `regrouping`, or some would move twice. */
export const takeReferrals = Effect.fnUntraced(function* ({
  subscriptions,
  commons,
}: Dispatcher): Effect.fn.Return<void, EvaError> {
  const { partitions, host } = commons
  const { database } = host.log
  const isMine = (number: number): boolean => partitions.owned.has(number) && !partitions.leaving.has(number)
  const mine = (): string => `referrals WHERE number IN (${[-1, ...partitions.owned.values().filter(isMine)].join()})`
  const page = (name: string): Effect.Effect<ReadonlyArray<Row>, EvaError> =>
    database.rows(
      `SELECT seq, key, trouble, ahead, EXISTS (SELECT 1 FROM pending WHERE pending.subscription = referrals.subscription
         AND pending.key = referrals.key AND pending.seq = referrals.seq)
       FROM ${mine()} AND subscription = ? ORDER BY seq LIMIT ${MAX_REFERRALS_PER_COMMIT}`,
      [name],
    )

  for (const [name] of yield* database.rows<[string]>(`SELECT DISTINCT subscription FROM ${mine()}`)) {
    for (;;) {
      const rows = yield* patiently(page(name))
      const lanes = subscriptions.get(name)?.lanes
      if (!lanes || rows.length === 0) break
      if (rows.some(([, , , ahead]) => ahead)) lanes.rewind()
      const taken = rows.filter(([, key]) => isMine(partitions.of(key)))
      for (const [seq, key, trouble, , isPending] of taken) {
        if (!isPending) lanes.enqueueStored(key, seq, decodeRetryState(trouble))
        host.log.writer.record({ writes: [referrals.remove([name, seq])] })
      }
      yield* host.log.commit({})
    }
  }
})
