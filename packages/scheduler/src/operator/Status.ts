import type { Activity, EvaError, Status, SubscriptionStatus } from "@evabus/core"
import * as Effect from "effect/Effect"
import * as Result from "effect/Result"
import type { Dispatcher } from "../delivery/Dispatcher.ts"
import type { Host } from "../Host.ts"
import { possibleRenames } from "./RenameActor.ts"

type Load = Pick<SubscriptionStatus, "backlog" | "running" | "blockedKeys">

/** What one node has in its memory. */
interface Report {
  readonly partitions: Array<number>
  readonly loads: Array<Load & { readonly name: string }>
}

/** Gives the way to have each node's `answer` by its address: this node's first, and none for one that is silent. */
const survey = <A>(
  { rpc, log }: Host,
  name: string,
  answer: Effect.Effect<A, EvaError>,
): Effect.Effect<Array<[node: string, answer: A | undefined]>, EvaError> => {
  const call = rpc.offer(name, (_: null) => answer)
  return Effect.map(Effect.all([answer, rpc.toOthers(call, null)], { concurrency: 2 }), ([own, others]) => [
    [log.peers.self, own],
    ...Array.from(others, ([node, result]): [string, A | undefined] => [node, Result.getOrUndefined(result)]),
  ])
}

const report = Effect.fnUntraced(function* (dispatcher: Dispatcher): Effect.fn.Return<Report, EvaError> {
  const { host, partitions } = dispatcher.commons
  const { writer, upToDate } = host.log
  yield* writer.level
  const loads: Report["loads"] = []
  for (const { name, cursor } of dispatcher.all()) {
    const unread = yield* cursor.unread
    const { mailboxes, running = 0 } = dispatcher.subscriptions.get(name) ?? {}
    loads.push({ name, backlog: unread + (mailboxes?.unfinished ?? 0), running, blockedKeys: mailboxes?.blocked ?? 0 })
  }
  // An event that has left the backlog is then one whose outcome can be read.
  yield* upToDate
  return { partitions: [...partitions.owned].toSorted((a, b) => a - b), loads }
})

/** The status of the whole store: what its tables say, and the sum of what each node reports. */
export const statusOf = (dispatcher: Dispatcher): Effect.Effect<Status, EvaError> => {
  const { host, partitions } = dispatcher.commons
  const { database, writer, peers } = host.log
  const askAll = survey(host, "status", report(dispatcher))
  const count = (from: string, ...parameters: Array<string>): Effect.Effect<number, EvaError> =>
    Effect.map(database.rows<[number]>(`SELECT count(*) FROM ${from}`, parameters), ([row]) => row![0])

  return Effect.gen(function* () {
    const head = yield* writer.level
    // Before the reports, so that none is missed on its way into a mailbox.
    const sql = "SELECT subscription, count(*) FROM redeliveries GROUP BY subscription"
    const referred = new Map(yield* database.rows<[string, number]>(sql))
    const reports = yield* askAll
    const loads = Map.groupBy(
      reports.flatMap(([, each]) => each?.loads ?? []),
      ({ name }) => name,
    )

    const renames = yield* possibleRenames(host.log)
    const subscriptions: Array<SubscriptionStatus> = []
    for (const { name, interests } of dispatcher.all()) {
      const isActive = dispatcher.subscriptions.has(name)
      const total = (field: keyof Load): number => loads.get(name)?.reduce((sum, load) => sum + load[field], 0) ?? 0
      const renamedFrom = isActive ? renames.get(name) : undefined
      const stored = isActive ? 0 : yield* count("pending WHERE subscription = ?", name)
      subscriptions.push({
        name,
        state: !isActive ? "orphaned" : dispatcher.commons.pausedNames.has(name) ? "paused" : "active",
        patterns: interests.map(({ pattern }) => pattern),
        backlog: total("backlog") + stored + (referred.get(name) ?? 0),
        running: total("running"),
        blockedKeys: total("blockedKeys"),
        deadLetters: yield* count("dead_letters WHERE subscription = ?", name),
        ...(renamedFrom && { renamedFrom }),
      })
    }
    const status = {
      head,
      timers: yield* count("timers"),
      subscriptions,
      ...(!dispatcher.released.isOpen() && { held: true }),
    }
    if (!peers.self) return status

    const nodes = reports
      .map(([address, each]) => ({ address, answering: each !== undefined, partitions: each?.partitions ?? [] }))
      .toSorted((a, b) => (a.address < b.address ? -1 : 1))
    const placed = new Set(nodes.flatMap((node) => node.partitions))
    const unplaced = Array.from({ length: partitions.count }, (_, number) => number).filter((each) => !placed.has(each))
    return { ...status, nodes, unplaced }
  })
}

/** The attempts that each subscription has ended, summed over the nodes that answer. */
export const activity = ({ subscriptions, commons: { host } }: Dispatcher): Effect.Effect<Activity, EvaError> => {
  const own = Effect.sync(() => Array.from(subscriptions.values(), ({ name, attempts }) => ({ name, attempts })))
  return Effect.map(survey(host, "activity", own), (answers) => {
    const byName = Map.groupBy(
      answers.flatMap(([, each]) => each ?? []),
      ({ name }) => name,
    )
    return {
      time: host.now(),
      head: host.log.writer.head,
      subscriptions: Array.from(byName, ([name, all]) => ({
        name,
        attempts: all.reduce((sum, { attempts }) => sum + attempts, 0),
      })),
    }
  })
}

/** Has each node that answers read the whole log, and store how far it has come. An idle one would not. */
export const checkpoints = (host: Host): Effect.Effect<void, EvaError> =>
  Effect.asVoid(survey(host, "checkpoint", Effect.asVoid(Effect.andThen(host.log.writer.level, host.log.flush))))
