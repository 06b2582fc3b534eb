import { type AgentId, conflict, type EvaError } from "@evabus/core"
import { type Change, type Draft, inCommit, type Log, TICK, type Write, writing } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import { barrier } from "../cluster/Barrier.ts"
import type { Rpc } from "../cluster/Rpc.ts"
import type { Dispatcher } from "../delivery/Dispatcher.ts"
import { pauses } from "../Tables.ts"
import type { Executor } from "../time/Executor.ts"
import { makeForgetTenant } from "./ForgetTenant.ts"
import { discardEvents, isRunningAny, unblockAll } from "./MailboxEdits.ts"
import { type OrphanWork, planRemoval, type Successor } from "./Orphans.ts"
import { HOLD, lastingPauses, namesIn, resumeRenamed, storedPauses } from "./Pauses.ts"
import { storeReplay, takeRedeliveries } from "./Redelivery.ts"

type Result<A = void> = Effect.Effect<A, EvaError>

/** An operator's changes to subscriptions. Each change is stored, and every node then reads it from the store. */
export interface Steering {
  /** The paused names. A name may be paused before it is declared. */
  readonly paused: Result<ReadonlySet<string>>
  setPaused(this: void, names: ReadonlyArray<string>, paused: boolean, along?: ReadonlyArray<Draft>): Result
  /** Ends the hold on a restored store. */
  readonly release: Result
  /** Waits until every node has stored its progress. Unlike `Subscriptions.checkpoint`, it fails if a node is silent. */
  readonly synchronize: Result
  /** Delivers events again that the subscription `name` has finished, each in the mailbox of its `key`. */
  replay(this: void, name: AgentId, events: ReadonlyArray<{ readonly seq: number; readonly key: string }>): Result
  /**
   * Deletes orphans, and gives their unfinished work to `successor`, which is paused meanwhile. `prepare` runs once
   * no node is at work for any of them. Its `change` goes in the same commit, and its other fields join the result.
   */
  removeOrphans<A extends { readonly change: Change }>(
    this: void,
    names: ReadonlyArray<AgentId>,
    successor: Successor | undefined,
    prepare: Result<A>,
  ): Result<A & OrphanWork>
  /**
   * Has every node drop these events from its mailboxes, and waits for the handlers that are running on one. Call it
   * before erasing the events, and again after with `areErased`, which also clears what the nodes have cached.
   */
  discard(this: void, seqs: ReadonlyArray<number>, areErased: boolean): Result
  /** Deletes the rows that are about a tenant's events, once those are discarded and erased. */
  forgetTenant(this: void, tenant: string): Result
  /** Calls `listener` whenever any node calls `discard`, until the scope closes. */
  onDiscard(this: void, listener: () => void): Effect.Effect<void, never, Scope.Scope>
}

export const makeSteering = (
  log: Log,
  { fork, now }: Executor["Service"],
  rpc: Rpc["Service"],
  dispatcher: Dispatcher,
): Steering => {
  const { partitions, subscriptions, outgoing, loadLock } = dispatcher

  /** Forgets orphans that were dropped. If this node has declared such a name meanwhile, the commit fails and stops it. */
  const forgetDropped = Effect.gen(function* () {
    const known = new Set(dispatcher.all().map(({ name }) => name))
    for (const name of known.difference(yield* namesIn(log, "subscriptions"))) {
      const expectStored = Effect.flatMap(namesIn(log, "subscriptions"), (names) =>
        names.has(name) ? Effect.void : conflict(`${name} was dropped on another node.`),
      )
      if (subscriptions.has(name)) yield* log.commit(writing(inCommit(expectStored)))
      else dispatcher.forgetOrphan(name)
    }
  })

  // Pauses are read first and lifted last, so that events redelivered during a pause go ahead of those that waited.
  const readChanges = Effect.gen(function* () {
    const paused = yield* storedPauses(log)
    yield* forgetDropped
    yield* takeRedeliveries(log, dispatcher)
    const resumed = dispatcher.paused.difference(paused)
    for (const name of resumed) yield* subscriptions.get(name)?.mailboxes.pending.loadFormerNames() ?? Effect.void
    dispatcher.paused = paused
    for (const name of resumed) subscriptions.get(name)?.wake()
    if (!paused.has(HOLD)) yield* dispatcher.released.open
  })
  log.peers.hear(TICK, () => fork(loadLock.withPermitsIfAvailable(1)(readChanges)))
  const refresh = loadLock.withPermit(readChanges)
  const refreshAt = rpc.offer("follow", (_: null) => refresh)
  // A node that does not answer reads the changes at its next tick.
  const refreshAll = Effect.andThen(refresh, Effect.ignore(rpc.toOthers(refreshAt, null)))

  /** Runs `work` while no other node changes a pause or removes an orphan, and then tells all nodes. */
  const exclusively = <A>(work: Result<A>): Result<A> => Effect.tap(log.exclusively("steering", work), refreshAll)
  const store = (writes: Write | ReadonlyArray<Write>, along: ReadonlyArray<Draft> = []): Result =>
    Effect.asVoid(exclusively(log.commit((commit) => (commit.write(writes), commit.publish(along)))))

  /** Unless the operator had paused `name`, the pause ends with `work`, or with this process. */
  const whilePaused = Effect.fnUntraced(function* <A>(name: string, work: Result<A>) {
    if ((yield* lastingPauses(log)).has(name)) return yield* work
    const { epoch } = partitions
    // The pause is stored, so that it also holds for a node that joins.
    const outcome = yield* Effect.result(Effect.andThen(store(pauses.put([name], [now(), epoch, null])), work))
    const lift = log.database.rows("DELETE FROM pauses WHERE name = ? AND epoch = ?", [name, epoch])
    yield* store(inCommit(Effect.asVoid(lift)))
    return yield* Effect.fromResult(outcome)
  })

  const expectOrphans = (names: ReadonlyArray<string>): Result => {
    const declared = names.find((name) => subscriptions.has(name))
    if (declared === undefined) return Effect.void
    const where = log.peers.self && ` on the node ${log.peers.self}`
    return Effect.fail(
      conflict(`${declared} is in the project${where}, so it is no orphan. Remove it from there first.`),
    )
  }

  const waitUntilIdle = barrier(
    log,
    rpc,
    partitions,
    "standstill",
    Effect.fnUntraced(function* ({ orphans, paused }: Record<"orphans" | "paused", ReadonlyArray<string>>) {
      yield* refresh
      yield* expectOrphans(orphans)
      const leaving = new Set<string>(Array.from(outgoing, ({ subscriber }) => subscriber.name))
      return [...orphans, ...paused].find((name) => leaving.has(name) || subscriptions.get(name)?.running)
    }),
  )

  const removeOrphans: Steering["removeOrphans"] = (names, successor, prepare) => {
    const remove = Effect.gen(function* () {
      if (successor && !(yield* storedPauses(log)).has(successor.name))
        return yield* conflict(`${successor.name} was resumed meanwhile, and nothing has changed. Try again.`)
      const prepared = yield* prepare
      const plans = yield* Effect.forEach(names, (name) => planRemoval(log, dispatcher, name, successor))
      // A reload may have declared one of the names again meanwhile.
      yield* expectOrphans(names)
      for (const name of names) dispatcher.forgetOrphan(name)
      yield* log.commit((commit) => {
        commit.write([...plans.flatMap(({ writes }) => writes), ...log.scrubber.request])
        if (successor) commit.write(resumeRenamed(log, successor.name))
        prepared.change(commit)
      })
      const total = (field: keyof OrphanWork): number => plans.reduce((sum, plan) => sum + plan[field], 0)
      return { ...prepared, events: total("events"), deadLetters: total("deadLetters") }
    })
    const idle = waitUntilIdle({ orphans: names, paused: successor ? [successor.name] : [] })
    const work = Effect.andThen(idle, exclusively(remove))
    return successor ? whilePaused(successor.name, work) : work
  }

  const discardListeners = new Set<() => void>()
  const discard = barrier(log, rpc, partitions, "discard", ([seqs, areErased]: Parameters<Steering["discard"]>) =>
    Effect.sync(() => {
      for (const listener of discardListeners) listener()
      const [all, discarded] = [dispatcher.atWork(), new Set(seqs)]
      for (const { mailboxes } of all) discardEvents(log, mailboxes, discarded)
      if (areErased) {
        log.reader.forgetRecent()
        for (const { mailboxes, subscriber } of all) {
          unblockAll(mailboxes)
          subscriber.whenReleased?.()
        }
      }
      return all.find(({ mailboxes }) => isRunningAny(mailboxes, discarded))?.subscriber.name
    }),
  )

  return {
    forgetTenant: makeForgetTenant(log, rpc, dispatcher),
    paused: storedPauses(log),
    setPaused: (names, paused, along) =>
      store(
        names.map((name) => (paused ? pauses.put([name], [now(), null, null]) : pauses.remove([name]))),
        along,
      ),
    release: store(pauses.remove([HOLD])),
    synchronize: waitUntilIdle({ orphans: [], paused: [] }),
    replay: (name, events) => Effect.andThen(storeReplay(log, partitions, name, events), refreshAll),
    removeOrphans,
    discard: (...request) => discard(request),
    onDiscard: (listener) =>
      Effect.suspend(() => {
        discardListeners.add(listener)
        return Effect.addFinalizer(() => Effect.sync(() => discardListeners.delete(listener)))
      }),
  }
}
