import { type EvaError, instanceRange } from "@evabus/core"
import { inCommit, type Log, writing } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { barrier } from "../cluster/Barrier.ts"
import type { Rpc } from "../cluster/Rpc.ts"
import type { Dispatcher } from "../delivery/Dispatcher.ts"

/** The tables whose rows no mailbox counts. */
const UNCOUNTED = ["suspended", "wakes", "redeliveries", "dead_letters", "batches"]

/** Returns the function that deletes the scheduler's rows about a tenant whose events have all been erased. */
export const makeForgetTenant = (
  log: Log,
  rpc: Rpc["Service"],
  dispatcher: Dispatcher,
): ((tenant: string) => Effect.Effect<void, EvaError>) => {
  const { database } = log

  // A mailbox counts its rows of `pending`, so its own loader must be the one to drop them.
  const drain = barrier(
    log,
    rpc,
    dispatcher.partitions,
    "forget-tenant",
    Effect.fnUntraced(function* (tenant: string) {
      const sql = "SELECT 1 FROM pending WHERE subscription = ? AND key >= ? AND key < ? LIMIT 1"
      for (const { cursor } of dispatcher.all()) cursor.recount()
      for (const { mailboxes, subscriber } of dispatcher.atWork()) {
        const rows = yield* database.rows(sql, [subscriber.name, ...instanceRange(tenant)])
        // The overflow finds rows by their tenant, so it must have come to them all before they lose that name.
        if (rows.length === 0 && !mailboxes.overflow.has(tenant)) continue
        mailboxes.load()
        return subscriber.name
      }
      return undefined
    }),
  )

  return Effect.fnUntraced(function* (tenant) {
    const count = Effect.map(
      database.rows<[number]>("SELECT count(*) FROM pending WHERE tenant = ?", [tenant]),
      ([row]) => row![0],
    )
    // A large backlog takes longer than one barrier may.
    for (let left = yield* count; ;) {
      const drained = yield* Effect.result(drain(tenant))
      if (drained._tag === "Success") break
      const before = left
      if ((left = yield* count) >= before) yield* drained.failure
    }
    const forget = Effect.gen(function* () {
      for (const table of UNCOUNTED)
        yield* database.rows(
          `DELETE FROM ${table} WHERE NOT EXISTS (SELECT 1 FROM events WHERE events.seq = ${table}.seq)`,
        )
      yield* database.rows("DELETE FROM bulk_actions WHERE tenant = ?", [tenant])
      yield* database.rows("DELETE FROM tenant_cursors WHERE tenant = ?", [tenant])
      // A renamed actor's progress has those too. No tenant is named by a control character.
      const [named, nameless] = [tenant, "\u0001"].map((name) => `[${JSON.stringify(name)},`)
      yield* database.rows("UPDATE former_names SET progress = replace(progress, ?, ?)", [named!, nameless!])
      // Only orphans have such rows by now.
      yield* database.rows("DELETE FROM pending WHERE key >= ? AND key < ?", instanceRange(tenant))
      // These wait behind others' events in a shared mailbox, which drops them when it comes to them.
      yield* database.rows("UPDATE pending SET tenant = '' WHERE tenant = ?", [tenant])
    })
    yield* log.commit(writing(inCommit(forget)))
  })
}
