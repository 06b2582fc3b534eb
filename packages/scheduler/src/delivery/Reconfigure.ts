import type { EvaError } from "@evabus/core"
import { type Log, retryStorage, writing } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import { storedPauses } from "../operator/Pauses.ts"
import type { Executor } from "../time/Executor.ts"
import type { Dispatcher, Orphan } from "./Dispatcher.ts"
import { type Registration, storedTenantCursors } from "./Registry.ts"
import type { Subscription } from "./Subscription.ts"

/** What a change of subscribers leaves to wait for. */
export interface Reconfigured {
  /** Waits until the new subscriptions are at work, except any that must first wait for older attempts under its name. */
  readonly attached: Effect.Effect<unknown>
  /** Waits until the last attempt of the replaced subscribers has ended. */
  readonly drained: Effect.Effect<unknown>
}

/** Loads a new subscription's work from the store, as a start would. Until then its events wait in the log. */
const attach = Effect.fnUntraced(function* (
  log: Log,
  dispatcher: Dispatcher,
  subscription: Subscription,
): Effect.fn.Return<void, EvaError> {
  const { name, cursor, mailboxes } = subscription
  const { partitions } = dispatcher
  for (;;) {
    mailboxes.forget()
    yield* log.flush
    const sql = "SELECT number, seq FROM cursors WHERE subscription = ?"
    const given = yield* retryStorage(log.database.rows<[number, number]>(sql, [name]))
    const ahead = (yield* retryStorage(storedTenantCursors(log))).get(name) ?? []
    // The commit that registered the subscription may also have paused it.
    if ((yield* retryStorage(storedPauses(log))).has(name)) dispatcher.paused.add(name)
    const recover = yield* subscription.recover([...partitions.owned])
    // A dead letter was retried meanwhile, and its row may have been missed.
    if (mailboxes.all().length > 0) continue
    // A later reload may have removed or replaced the subscription.
    if (!dispatcher.all().some((each) => each.cursor === cursor)) return
    cursor.adopt(
      given.filter(([number]) => partitions.owned.has(number)),
      ahead,
    )
    log.writer.record(writing(cursor.checkpoint()))
    if (dispatcher.subscriptions.get(name) !== subscription) return
    recover()
    subscription.isDetached = false
    return subscription.wake()
  }
})

/** Changes the subscribers of a running dispatcher. The very next event and the very next attempt use `registrations`. */
export const reconfigure = (
  log: Log,
  { fork }: Executor["Service"],
  dispatcher: Dispatcher,
  registrations: ReadonlyArray<Registration>,
): Reconfigured => {
  const { subscriptions, outgoing } = dispatcher
  const known = new Map(dispatcher.all().map((each) => [each.name, each]))
  const drained = [...subscriptions.values()].map(({ generation }) => {
    if (generation.running > 0) outgoing.add(generation)
    return generation.end().then(() => outgoing.delete(generation))
  })

  const orphans: Array<Orphan> = []
  const attaching: Array<Fiber.Fiber<void>> = []
  for (const registration of registrations) {
    const { name, subscriber } = registration
    const present = subscriptions.get(name)
    // `ordered` and `batch` decide what a mailbox is, so a change to either takes a new subscription.
    if (
      present &&
      subscriber?.ordered === present.subscriber.ordered &&
      !subscriber.batch === !present.subscriber.batch
    ) {
      present.replaceSubscriber(registration, subscriber)
      continue
    }
    const older = [...outgoing].filter((each) => each.subscriber.name === name).map((each) => each.end())
    const olderEnded = Promise.all(older)
    if (present) {
      // Its work is left to the store, as at a stop, once its running attempts have ended.
      subscriptions.delete(name)
      present.isDetached = true
      present.cursor.redefine({ ...registration, subscriber: undefined })
      log.writer.record(writing(present.checkpoint()))
      void olderEnded.then(() => present.mailboxes.forget())
    }
    const before = known.get(name)
    if (subscriber) {
      const added = dispatcher.open(registration, subscriber)
      added.isDetached = true
      const load = dispatcher.loadLock.withPermit(attach(log, dispatcher, added))
      const fiber = fork(Effect.promise(() => olderEnded).pipe(Effect.andThen(load)))
      if (older.length === 0) attaching.push(fiber)
    } else if (before) orphans.push({ name, interests: before.interests, cursor: before.cursor })
  }
  dispatcher.reroute(orphans)
  return { attached: Fiber.awaitAll(attaching), drained: Effect.promise(() => Promise.all(drained)) }
}
