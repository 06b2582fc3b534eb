import { conflict, type EvaError } from "@evabus/core"
import { inCommit, type Log, TICK, type Write, writing } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { barrier } from "../cluster/Barrier.ts"
import type { Dispatcher } from "../delivery/Dispatcher.ts"
import { pauses } from "../Tables.ts"
import { HOLD } from "./Hold.ts"
import { takeRedeliveries } from "./Redelivery.ts"

/** What an operator has changed is stored, and each node then takes it from the store. */
export interface Steering {
  /** Has this node take on what is stored, and each other that answers. The rest do so by themselves. */
  readonly spread: Effect.Effect<void, EvaError>
  setPaused(this: void, names: ReadonlyArray<string>, paused: boolean): Effect.Effect<void, EvaError>
  /** Ends the hold on a restored store. */
  readonly release: Effect.Effect<void, EvaError>
  /** Runs `work` with `name` paused. Unless the operator had paused it, that ends with the work, or with this process. */
  whilePaused<A>(this: void, name: string, work: Effect.Effect<A, EvaError>): Effect.Effect<A, EvaError>
  /** Waits until no node runs the `orphans` or the `paused`, and all have stored how far they have come. */
  standstill(this: void, names: Standstill): Effect.Effect<void, EvaError>
  /** Runs `work` while no node pauses or resumes anything, or runs other such work. */
  exclusively<A>(this: void, work: Effect.Effect<A, EvaError>): Effect.Effect<A, EvaError>
}

interface Standstill {
  readonly orphans: ReadonlyArray<string>
  readonly paused: ReadonlyArray<string>
}

const namesIn = ({ database }: Log, table: string): Effect.Effect<Set<string>, EvaError> =>
  Effect.map(database.rows<[string]>(`SELECT name FROM ${table}`), (rows) => new Set(rows.flat()))

export const storedPauses = (log: Log): Effect.Effect<Set<string>, EvaError> => namesIn(log, "pauses")

export const operatorsPauses = (log: Log): Effect.Effect<Set<string>, EvaError> =>
  namesIn(log, "pauses WHERE epoch IS NULL")

/** Forgets orphans that were dropped. A node that started with one as that happened has to start afresh. */
const forgetDropped = Effect.fnUntraced(function* (dispatcher: Dispatcher): Effect.fn.Return<void, EvaError> {
  const { log } = dispatcher.commons.host
  const known = new Set(dispatcher.all().map(({ name }) => name))
  for (const name of known.difference(yield* namesIn(log, "subscriptions"))) {
    const expectStored = Effect.flatMap(namesIn(log, "subscriptions"), (names) =>
      names.has(name) ? Effect.void : conflict(`${name} was dropped on another node.`),
    )
    if (dispatcher.subscriptions.has(name)) yield* log.commit(writing(inCommit(expectStored)))
    else dispatcher.forgetOrphan(name)
  }
})

export const makeSteering = (dispatcher: Dispatcher): Steering => {
  const { commons, subscriptions, outgoing, regrouping } = dispatcher
  const { log, rpc, fork, now } = commons.host

  // Pauses are read first and lifted last, so that what was referred during one goes ahead of all that waited.
  const follow = Effect.gen(function* () {
    const paused = yield* storedPauses(log)
    yield* forgetDropped(dispatcher)
    yield* takeRedeliveries(dispatcher)
    const resumed = commons.pausedNames.difference(paused)
    for (const name of resumed) yield* subscriptions.get(name)?.mailboxes.pending.inherit() ?? Effect.void
    commons.pausedNames = paused
    for (const name of resumed) subscriptions.get(name)?.wake()
    if (!paused.has(HOLD)) yield* dispatcher.released.open
  })
  log.peers.hear(TICK, () => fork(regrouping.withPermitsIfAvailable(1)(follow)))
  const followInTurn = regrouping.withPermit(follow)
  const followAt = rpc.offer("follow", (_: null) => followInTurn)
  const spread = Effect.andThen(followInTurn, Effect.ignore(rpc.toOthers(followAt, null)))
  const exclusively: Steering["exclusively"] = (work) => log.exclusively("steering", work)

  const standStill = Effect.fnUntraced(function* ({ orphans, paused }: Standstill) {
    yield* followInTurn
    const present = orphans.find((name) => subscriptions.has(name))
    if (present) {
      const where = log.peers.self && ` on the node ${log.peers.self}`
      return yield* conflict(`${present} is in the project${where}, so it is no orphan. Remove it from there first.`)
    }
    const leaving = new Set<string>(Array.from(outgoing, ({ subscriber }) => subscriber.name))
    return [...orphans, ...paused].find((name) => leaving.has(name) || subscriptions.get(name)?.running)
  })

  const change = (writes: ReadonlyArray<Write>): Effect.Effect<void, EvaError> =>
    Effect.andThen(exclusively(log.commit(writing(writes))), spread)

  return {
    spread,
    exclusively,
    standstill: barrier(commons, "standstill", standStill),
    setPaused: (names, paused) =>
      change(names.map((name) => (paused ? pauses.put([name], [now(), null, null]) : pauses.remove([name])))),
    release: change([pauses.remove([HOLD])]),
    whilePaused: Effect.fnUntraced(function* (name, work) {
      if ((yield* operatorsPauses(log)).has(name)) return yield* work
      const { epoch } = commons.partitions
      // Stored, so that it also holds for a node that joins.
      const outcome = yield* Effect.result(Effect.andThen(change([pauses.put([name], [now(), epoch, null])]), work))
      const lift = log.database.rows("DELETE FROM pauses WHERE name = ? AND epoch = ?", [name, epoch])
      yield* change([inCommit(Effect.asVoid(lift))])
      return yield* Effect.fromResult(outcome)
    }),
  }
}
