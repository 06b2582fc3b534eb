import { covers, type EvaError, isReserved, keyOfInstance } from "@evabus/core"
import type { Entry } from "@evabus/eventbus"
import { Subscriptions } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import type { Needs, Retain } from "../run/StoredData.ts"

const lower = (all: Map<string, number>, name: string, seq: number): void =>
  void all.set(name, Math.min(seq, all.get(name) ?? seq))

/**
 * A live run may yet wait for any event that came after its own, so all of those are kept, or with `waitsFor`, those on
 * its topics. Of the runtime's own events, it needs only those with its key, which wake it.
 */
export const retainForWorkflows: Retain = Effect.fnUntraced(function* ({
  backlog: { events, waitingOnDisk, positions, head },
}: Needs): Effect.fn.Return<(entry: Entry) => boolean, EvaError, Subscriptions> {
  const { subscriber } = yield* Subscriptions
  // Each with the `seq` past which its events are kept.
  const [byKey, byWorkflow] = [new Map<string, number>(), new Map<string, number>()]
  for (const { subscription, seq, mailbox } of events) {
    if (!waitingOnDisk.has(subscription)) continue
    lower(byKey, keyOfInstance(mailbox), seq)
    lower(byWorkflow, subscription, seq)
  }
  // The keys of the runs that are still in the log are not known.
  const unread = Math.min(head, ...Array.from(waitingOnDisk, (name) => positions.get(name)?.given ?? head))
  const workflows = Array.from(byWorkflow, ([name, oldest]) => ({ oldest, waitsFor: subscriber(name)?.waitsFor }))
  return ({ seq, key = "", topic }) =>
    seq > unread ||
    (isReserved(topic) && seq > (byKey.get(key) ?? Infinity)) ||
    workflows.some(
      ({ oldest, waitsFor }) =>
        seq > oldest && (waitsFor?.some((pattern) => covers(pattern, topic)) ?? !isReserved(topic)),
    )
})
