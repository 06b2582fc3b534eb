import type { EvaError } from "@evabus/core"
import { retryStorage, writing } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import { storedPauses } from "../operator/Steering.ts"
import type { Dispatcher, Orphan } from "./Dispatcher.ts"
import type { Mailbox } from "./Mailbox.ts"
import type { Registration } from "./Registry.ts"
import { Subscription } from "./Subscription.ts"

/** What a change of subscribers leaves to wait for. */
export interface Change {
  /** Until the subscriptions that it added are at work, but for any that waits for its predecessor's attempts. */
  readonly settled: Effect.Effect<unknown>
  /** Until the last attempt of the subscribers that it replaced has ended. */
  readonly relieved: Effect.Effect<unknown>
}

const mailboxesOf = ({ mailboxes }: Subscription): Array<Mailbox> => mailboxes.where(() => true)
const forgetMailboxes = (from: Subscription): void =>
  mailboxesOf(from).forEach((mailbox) => from.mailboxes.forget(mailbox))

/** Changes the subscribers of a dispatcher that is running. */
export class Reconfiguration {
  readonly #dispatcher: Dispatcher

  constructor(dispatcher: Dispatcher) {
    this.#dispatcher = dispatcher
  }

  /** Takes effect in this instant: the next event is routed, and the next attempt is run, by `registrations`. */
  change(registrations: ReadonlyArray<Registration>): Change {
    const dispatcher = this.#dispatcher
    const { subscriptions, outgoing, commons } = dispatcher
    const known = new Map(dispatcher.all().map((each) => [each.name, each]))
    const relieved = [...subscriptions.values()].map(({ generation }) => {
      if (generation.running > 0) outgoing.add(generation)
      return generation.end().then(() => outgoing.delete(generation))
    })

    const orphans: Array<Orphan> = []
    const arrivals: Array<Fiber.Fiber<void>> = []
    for (const registration of registrations) {
      const { name, subscriber } = registration
      const present = subscriptions.get(name)
      // Order decides what a mailbox is, so a change to it takes a new subscription.
      if (present && subscriber?.ordered === present.subscriber.ordered) {
        present.relieve(registration, subscriber)
        continue
      }
      if (present) this.#dismiss(present, registration)
      const before = known.get(name)
      if (subscriber) {
        const arrival = new Subscription(commons, registration, subscriber)
        arrival.absent = true
        subscriptions.set(name, arrival)
        const predecessors = this.#attemptsOf(name)
        const settleIn = dispatcher.regrouping.withPermit(this.#settleIn(arrival))
        const fiber = commons.host.fork(
          Effect.andThen(
            Effect.promise(() => Promise.all(predecessors)),
            settleIn,
          ),
        )
        if (predecessors.length === 0) arrivals.push(fiber)
      } else if (before) orphans.push({ name, interests: before.interests, cursor: before.cursor })
    }
    dispatcher.reroute(orphans)
    return { settled: Fiber.awaitAll(arrivals), relieved: Effect.promise(() => Promise.all(relieved)) }
  }

  /** The ends of the earlier generations under `name` that are still at work. */
  #attemptsOf(name: string): Array<Promise<void>> {
    return [...this.#dispatcher.outgoing].flatMap((generation) =>
      generation.subscriber.name === name ? [generation.end()] : [],
    )
  }

  /** Leaves all of its work to the store, as a stop would, once its running attempts have ended. */
  #dismiss(subscription: Subscription, registration: Registration): void {
    const { subscriptions, commons } = this.#dispatcher
    subscriptions.delete(subscription.name)
    subscription.absent = true
    subscription.cursor.redefine({ ...registration, subscriber: undefined })
    commons.host.log.writer.record(writing(subscription.checkpoint()))
    void Promise.all(this.#attemptsOf(subscription.name)).then(() => forgetMailboxes(subscription))
  }

  /** Takes its work from the store, as a start would. Until then its events wait in the log, behind its stored cursor. */
  #settleIn(subscription: Subscription): Effect.Effect<void, EvaError> {
    return Effect.gen({ self: this }, function* () {
      const dispatcher = this.#dispatcher
      const { name, cursor, mailboxes, host } = subscription
      const { partitions } = dispatcher.commons
      for (;;) {
        forgetMailboxes(subscription)
        yield* host.log.flush
        const sql = "SELECT number, seq FROM cursors WHERE subscription = ?"
        const given = yield* retryStorage(host.log.database.rows<[number, number]>(sql, [name]))
        // The commit that registered it may also have paused it.
        if ((yield* retryStorage(storedPauses(host.log))).has(name)) dispatcher.commons.pausedNames.add(name)
        const recover = yield* mailboxes.recover()
        // A dead letter was retried meanwhile, and its row may have been missed.
        if (mailboxesOf(subscription).length > 0) continue
        // A later change may have removed it, or replaced it.
        if (!dispatcher.all().some((each) => each.cursor === cursor)) return
        cursor.adopt(given.filter(([number]) => partitions.owned.has(number)))
        host.log.writer.record(writing(cursor.checkpoint()))
        if (dispatcher.subscriptions.get(name) !== subscription) return
        recover((key) => partitions.owned.has(partitions.of(key)))
        subscription.absent = false
        return subscription.wake()
      }
    })
  }
}
