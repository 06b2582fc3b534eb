import { type EvaError, invalid } from "@evabus/core"
import type { Entry, Filter } from "@evabus/eventbus"
import * as Arr from "effect/Array"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import type { Dispatcher } from "./Dispatcher.ts"
import type { RetryState } from "./RetryState.ts"
import { positions } from "./Positions.ts"
import { MAX_REFERRALS_PER_COMMIT, refer } from "./Referrals.ts"
import { reachOf, Router } from "./Routing.ts"
import type { Subscription } from "./Subscription.ts"

/** Each replayed event is a row, and may be a lane in memory. */
const MAX_REPLAYED_EVENTS = 100_000

const REPLAYED = JSON.stringify({ origin: "replayed" } satisfies RetryState)

// One statement, since an event can pass from each of these tables to the next.
const UNFINISHED = ["referrals", "pending", "dead_letters"]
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
      Stream.map(({ entry, key }) => ({ seq: entry.seq, key, trouble: REPLAYED, ahead: false })),
      Stream.take(MAX_REPLAYED_EVENTS + 1),
      Stream.runCollect,
    )
  if (found.length > MAX_REPLAYED_EVENTS) {
    const last = found[MAX_REPLAYED_EVENTS - 1]!.seq
    return yield* invalid(`One replay takes at most ${MAX_REPLAYED_EVENTS} events. Go through seq ${last} first.`)
  }
  for (const some of Arr.chunksOf(found, MAX_REFERRALS_PER_COMMIT))
    yield* log.commit({ writes: some.map((referral) => refer(partitions, name, referral)) })
  return found.length
})
