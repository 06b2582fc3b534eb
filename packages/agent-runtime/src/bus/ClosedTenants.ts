import { conflict, type EvaError, quote } from "@evabus/core"
import { EventLog, retryStorage, table, TICK, type Write, writing } from "@evabus/eventbus"
import { Executor, Rpc, type Subscriber } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import type * as Scope from "effect/Scope"

const closedTenants = table<[tenant: string], [since: number]>("closed_tenants", ["tenant"], ["since"])

/** The tenants that are being deleted. No sender reaches them and none of their events is handled, also after a restart. */
export interface ClosedTenants {
  /** Reads them from the store. */
  readonly all: Effect.Effect<ReadonlySet<string>, EvaError>
  /** Waits until there is one. */
  readonly untilAny: Effect.Effect<void>
  expectOpen(tenant: string | undefined): void
  /** Has every node stop the tenant's work. */
  close(tenant: string): Effect.Effect<void, EvaError>
  /** Takes the tenant's name out of the store, in one commit with `writes`. It may then be used afresh. */
  forget(tenant: string, writes: ReadonlyArray<Write>): Effect.Effect<void, EvaError>
  /** The same subscriber, except that it drops the events of closed tenants. */
  guard(this: void, subscriber: Subscriber): Effect.Effect<Subscriber, never, Scope.Scope>
}

export const makeClosedTenants: Effect.Effect<ClosedTenants, EvaError, EventLog | Executor | Rpc> = Effect.gen(
  function* () {
    const [log, { fork, now }, rpc] = yield* Effect.all([EventLog, Executor, Rpc])
    const guarded = new Set<Subscriber>()
    const hasAny = Latch.makeUnsafe()
    let closed = new Set<string>()

    const all = Effect.map(retryStorage(log.database.rows<[string]>("SELECT tenant FROM closed_tenants")), (rows) => {
      const before = closed
      closed = new Set(rows.flat())
      if (closed.size > 0) hasAny.openUnsafe()
      else hasAny.closeUnsafe()
      for (const tenant of closed.difference(before)) for (const each of guarded) each.whenDeleting?.(tenant)
      return closed
    })
    yield* all
    log.peers.hear(TICK, () => fork(all))
    const readAt = rpc.offer("closed-tenants", (_: null) => Effect.as(all, null))
    // A node that does not answer reads the change at its next tick.
    const store = (writes: ReadonlyArray<Write>): Effect.Effect<void, EvaError> =>
      log.commit(writing(writes)).pipe(Effect.andThen(all), Effect.andThen(Effect.ignore(rpc.toOthers(readAt, null))))

    return {
      all,
      untilAny: hasAny.await,
      expectOpen(tenant) {
        if (tenant !== undefined && closed.has(tenant)) throw conflict(`The tenant ${quote(tenant)} is being deleted.`)
      },
      close: (tenant) => store([closedTenants.put([tenant], [now()])]),
      forget: (tenant, writes) => store([...writes, closedTenants.remove([tenant])]),
      guard: Effect.fnUntraced(function* (subscriber) {
        guarded.add(subscriber)
        yield* Effect.addFinalizer(() => Effect.sync(() => guarded.delete(subscriber)))
        const run: Subscriber["run"] = (delivery) => {
          const { tenant } = delivery.entry
          if (tenant === undefined || !closed.has(tenant)) return subscriber.run(delivery)
          if (!log.peers.self) return delivery.end({ _tag: "Complete" })
          // The store decides, since another node may have finished the deletion, and the event may be a new customer's.
          const decide = (): void =>
            closed.has(tenant) ? delivery.end({ _tag: "Complete" }) : subscriber.run(delivery)
          fork(Effect.map(all, () => queueMicrotask(decide)))
        }
        return { ...subscriber, run }
      }),
    }
  },
)
