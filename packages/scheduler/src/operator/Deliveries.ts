import { type DeliveryStatus, type EvaError, keyOfInstance } from "@evabus/core"
import type { Entry, Log } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { Rpc } from "../cluster/Rpc.ts"
import { Attempt } from "../delivery/Attempt.ts"
import { deadLetterId } from "../delivery/DeadLetter.ts"
import type { Dispatcher } from "../delivery/Dispatcher.ts"
import type { Subscription } from "../delivery/Subscription.ts"
import { survey } from "./Status.ts"
import { firstRowOf, readDeliveries, type StoredDelivery } from "./StoredDeliveries.ts"

/** A subscription, and the key that it gives some events. */
type Place = readonly [subscription: string, key: string]

/** Where subscriptions are with single events. It follows from cursors, the rows of unfinished work and the nodes' memory. */
export interface Deliveries {
  /**
   * By `seq`, each subscription that gets the event or would get it now. `done` says only that nothing is left to do: the
   * scheduler keeps no record of a dead letter that was dropped.
   */
  of(this: void, entries: ReadonlyArray<Entry>): Effect.Effect<Map<number, Array<DeliveryStatus>>, EvaError>
  /** For each place, the `seq` of the unfinished event that is first in line there, if it has been read from the log. */
  firstAt(this: void, places: ReadonlyArray<Place>): Effect.Effect<Array<number | undefined>, EvaError>
}

/** What the node that owns a key has in memory about one of its events. */
interface Seen {
  /** The first event in memory of the mailbox that it is in or will join. */
  readonly first?: number | undefined
  /** How long the attempt at `first` has been under way. */
  readonly millis?: number | undefined
  readonly hasYielded?: boolean | undefined
  /** What holds up that mailbox, if no attempt does. */
  readonly reason: NonNullable<DeliveryStatus["reason"]>
}

type Question = readonly [subscription: string, key: string, seq: number, tenant: string]

/** Returns the function that looks at this subscription's mailboxes for `keys`. */
const watch = ({ mailboxes, policy, subscriber }: Subscription, keys: ReadonlySet<string>) => {
  const open = new Map(mailboxes.where((key) => keys.has(key)).map((mailbox) => [mailbox.id, mailbox]))
  return ([, key, seq, tenant]: Question): Seen => {
    const mailbox = open.get(seq) ?? open.get(key)
    const attempt = mailbox?.attempt instanceof Attempt ? mailbox.attempt : undefined
    const noPlace = subscriber.remote ? "worker" : mailbox || !policy.hasFreePlace ? "concurrency" : "backlog"
    const reason = mailbox?.reason ?? (policy.isThrottled(tenant) ? "rate" : noPlace)
    return {
      first: mailbox?.items[mailbox.next]?.entry.seq,
      millis: attempt && Math.max(0, Math.round(attempt.millis)),
      hasYielded: attempt?.hasYielded,
      reason: reason === "retry" ? "key" : reason,
    }
  }
}

export const makeDeliveries = (
  log: Log,
  rpc: Rpc["Service"],
  dispatcher: Dispatcher,
  now: () => number,
): Deliveries => {
  const { subscriptions, partitions } = dispatcher

  // An idle node would not store its progress by itself. While commits fail, what is on disk is shown.
  const checkpoint = survey(log, rpc, "deliveries-checkpoint", () =>
    Effect.flatMap(log.writer.level, () => (log.writer.record(), log.upToDate)),
  )(null)

  const askAll = survey(log, rpc, "deliveries", (questions: ReadonlyArray<Question>) =>
    Effect.sync(() => {
      const keys = new Set(questions.map(([, key]) => key))
      const names = new Set(questions.map(([name]) => name))
      const asked = subscriptions.values().filter(({ name }) => names.has(name))
      const watchers = new Map<string, ReturnType<typeof watch>>(asked.map((each) => [each.name, watch(each, keys)]))
      return questions.map(
        (question) => (partitions.owns(question[1]) && watchers.get(question[0])?.(question)) || null,
      )
    }),
  )

  /** Undefined where no node that answers owns the key. */
  const look = (questions: ReadonlyArray<Question>): Effect.Effect<Array<Seen | undefined>, EvaError> =>
    questions.length === 0
      ? Effect.succeed([])
      : Effect.map(askAll(questions), (answers) =>
          questions.map((_, index) => answers.find(([, each]) => each?.[index])?.[1]![index] ?? undefined),
        )

  const unfinished = Effect.fnUntraced(function* (
    { subscription: name, entry, key, leader = entry.seq, state, retry }: StoredDelivery,
    seen: Seen | undefined,
    firstRow: (place: Place) => Effect.Effect<number | undefined, EvaError>,
  ): Effect.fn.Return<Omit<DeliveryStatus, "subscriber">, EvaError> {
    const { failures, blocker } = retry ?? {}
    const backoff = blocker?._tag === "Backoff" ? blocker : undefined
    const past = { ...(failures && { failures }), ...(backoff?.error && { error: backoff.error }) }
    const waiting = (reason: Seen["reason"]) => ({ state: "waiting", reason, ...past }) as const
    const { subscriber } = subscriptions.get(name) ?? {}
    if (!subscriber) return waiting("removed")
    if (state === "suspended") return waiting("workflow")
    if (seen?.first === leader && seen.millis !== undefined)
      return seen.hasYielded ? waiting("workflow") : { state: "running", millis: seen.millis, ...past }
    if (!dispatcher.released.isOpen()) return waiting("held")
    if (dispatcher.paused.has(name)) return waiting("paused")
    if (backoff && backoff.until > now()) return { state: "retrying", until: Math.ceil(backoff.until), ...past }
    if (!seen) return waiting("node")

    const first = subscriber.ordered ? (seen.first ?? (yield* firstRow([name, key]))) : undefined
    if (first !== undefined && first !== leader && seen.reason !== "batch") return { ...waiting("key"), behind: first }
    const until = blocker?._tag === "Suspended" && seen.first === undefined ? blocker.until : undefined
    return { ...waiting(seen.reason), ...(until !== undefined && { until: Math.ceil(until) }) }
  })

  return {
    of: Effect.fnUntraced(function* (entries) {
      yield* checkpoint
      const stored = yield* readDeliveries(log, (name) => subscriptions.get(name)?.subscriber, entries)
      const open = stored.filter(({ state }) => state === "unread" || state === "pending" || state === "suspended")
      const answers = yield* look(
        open.map(({ subscription, key, entry, leader = entry.seq }) => [subscription, key, leader, entry.tenant ?? ""]),
      )
      const seen = new Map(open.map((delivery, index) => [delivery, answers[index]]))
      const firstRows = new Map<string, number | undefined>()
      const firstRow = Effect.fnUntraced(function* (place: Place) {
        const id = place.join(" ")
        if (!firstRows.has(id)) firstRows.set(id, yield* firstRowOf(log, ...place))
        return firstRows.get(id)
      })

      const found = new Map(entries.map(({ seq }): [number, Array<DeliveryStatus>] => [seq, []]))
      for (const delivery of stored) {
        const { subscription, entry, leader, state, letter } = delivery
        const key = keyOfInstance(delivery.key)
        found.get(entry.seq)!.push({
          subscriber: subscription,
          ...(letter
            ? { state: "dead", deadLetter: deadLetterId(subscription, leader ?? entry.seq), ...letter }
            : state === "done" || state === "unsubscribed" || state === "unknown"
              ? { state }
              : yield* unfinished(delivery, seen.get(delivery), firstRow)),
          ...(key !== (entry.key ?? "") && { key }),
          ...(leader !== undefined && { batch: leader }),
        })
      }
      return found
    }),

    firstAt: Effect.fnUntraced(function* (places) {
      const seen = yield* look(places.map(([name, key]) => [name, key, 0, ""]))
      return yield* Effect.forEach(places, (place, index) =>
        seen[index]?.first === undefined ? firstRowOf(log, ...place) : Effect.succeed(seen[index].first),
      )
    }),
  }
}
