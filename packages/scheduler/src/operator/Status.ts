import {
  type Activity,
  type EvaError,
  keyOfInstance,
  type Status,
  type SubscriptionStatus,
  sumWaitingFor,
  tenantField,
  tenantOfInstance,
  type WaitingFor,
} from "@evabus/core"
import type { Log } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Result from "effect/Result"
import type { Rpc } from "../cluster/Rpc.ts"
import { Attempt } from "../delivery/Attempt.ts"
import type { Dispatcher } from "../delivery/Dispatcher.ts"
import { type Position, positions, setBack, waitingOnDisk } from "../delivery/Registry.ts"
import { possibleRenames } from "./Pauses.ts"

const SLOW_MILLIS = 10_000
const MAX_SLOW = 20
const MAX_BLOCKED = 20

type Slow = NonNullable<SubscriptionStatus["slow"]>

const longest = (handlers: Slow): Slow =>
  handlers
    .filter(({ millis }) => millis >= SLOW_MILLIS)
    .toSorted((a, b) => b.millis - a.millis || a.seq - b.seq)
    .slice(0, MAX_SLOW)

const keyAndTenant = (instance: string): { readonly key: string; readonly tenant?: string } => ({
  key: keyOfInstance(instance),
  ...tenantField(tenantOfInstance(instance)),
})

type Load = Pick<SubscriptionStatus, "backlog" | "running" | "blockedKeys" | "blocked" | "slow"> & {
  readonly waiting: number
}

/** What one node has in its memory. */
interface Report {
  readonly partitions: Array<number>
  readonly loads: Array<Load & { readonly name: string; readonly waitingFor: WaitingFor | undefined }>
}

/** Returns a function that collects every node's `answer`, this node's first. A silent node has `undefined`. */
export const survey = <Question, A>(
  log: Log,
  rpc: Rpc["Service"],
  name: string,
  answer: (question: Question) => Effect.Effect<A, EvaError>,
): ((question: Question) => Effect.Effect<Array<[node: string, answer: A | undefined]>, EvaError>) => {
  const call = rpc.offer(name, answer)
  return (question) =>
    Effect.map(Effect.all([answer(question), rpc.toOthers(call, question)], { concurrency: 2 }), ([own, others]) => [
      [log.peers.self, own],
      ...Array.from(others, ([node, result]): [string, A | undefined] => [node, Result.getOrUndefined(result)]),
    ])
}

const report = Effect.fnUntraced(function* (log: Log, dispatcher: Dispatcher): Effect.fn.Return<Report, EvaError> {
  const { partitions } = dispatcher
  const { writer, upToDate } = log
  yield* writer.level
  const loads: Report["loads"] = []
  for (const { name, cursor } of dispatcher.all()) {
    const unread = yield* cursor.unread
    const { mailboxes, running = 0, yielded: waiting = 0 } = dispatcher.subscriptions.get(name) ?? {}
    loads.push({
      name,
      backlog: unread + (mailboxes?.unfinished ?? 0) - waiting,
      running,
      waiting,
      waitingFor: dispatcher.subscriptions.get(name)?.waitingFor(unread),
      blockedKeys: mailboxes?.blocked.size ?? 0,
      blocked: Array.from(mailboxes?.blocked.values().take(MAX_BLOCKED) ?? [], ({ key }) => keyAndTenant(key)),
      slow: longest(
        (running > 0 ? mailboxes!.all() : []).flatMap(({ attempt }) =>
          attempt instanceof Attempt && !attempt.ended && !attempt.hasYielded
            ? { seq: attempt.entry.seq, ...keyAndTenant(attempt.key), millis: Math.round(attempt.millis) }
            : [],
        ),
      ),
    })
  }
  // After this, the outcome of every event that has left the backlog can be read.
  yield* upToDate
  return { partitions: [...partitions.owned].toSorted((a, b) => a - b), loads }
})

/** The status of the whole store: what its tables say, and the sum of what each node reports. */
export const statusOf = (log: Log, rpc: Rpc["Service"], dispatcher: Dispatcher): Effect.Effect<Status, EvaError> => {
  const { partitions } = dispatcher
  const { database, writer, peers } = log
  const askAll = survey(log, rpc, "status", () => report(log, dispatcher))(null)
  const count = (from: string, ...parameters: Array<string>): Effect.Effect<number, EvaError> =>
    Effect.map(database.rows<[number]>(`SELECT count(*) FROM ${from}`, parameters), ([row]) => row![0])

  return Effect.gen(function* () {
    const head = yield* writer.level
    // Counted before the reports, so that no redelivery is missed on its way into a mailbox.
    const sql = "SELECT subscription, count(*) FROM redeliveries GROUP BY subscription"
    const redelivered = new Map(yield* database.rows<[string, number]>(sql))
    const reports = yield* askAll
    const loads = Map.groupBy(
      reports.flatMap(([, each]) => each?.loads ?? []),
      ({ name }) => name,
    )

    const renames = yield* possibleRenames(log)
    const subscriptions: Array<SubscriptionStatus> = []
    for (const { name, interests } of dispatcher.all()) {
      const isActive = dispatcher.subscriptions.has(name)
      const total = (field: Exclude<keyof Load, "slow" | "blocked">): number =>
        loads.get(name)?.reduce((sum, load) => sum + load[field], 0) ?? 0
      const slow = longest(loads.get(name)?.flatMap((load) => load.slow ?? []) ?? [])
      const blocked = loads.get(name)?.flatMap((load) => load.blocked ?? []) ?? []
      const renamedFrom = isActive ? renames.get(name) : undefined
      const stored = isActive
        ? 0
        : (yield* count("pending WHERE subscription = ?", name)) +
          (yield* count("suspended WHERE subscription = ?", name))
      subscriptions.push({
        name,
        state: !isActive ? "orphaned" : dispatcher.paused.has(name) ? "paused" : "active",
        patterns: interests.map(({ pattern }) => pattern),
        backlog: total("backlog") + stored + (redelivered.get(name) ?? 0),
        running: total("running"),
        ...(dispatcher.subscriptions.get(name)?.subscriber.waitsOnDisk && {
          waiting: total("waiting") + (yield* count("suspended WHERE subscription = ?", name)),
        }),
        ...(slow.length > 0 && { slow }),
        ...sumWaitingFor(loads.get(name) ?? []),
        blockedKeys: total("blockedKeys"),
        ...(blocked.length > 0 && { blocked: blocked.slice(0, MAX_BLOCKED) }),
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
export const activityOf = (
  log: Log,
  rpc: Rpc["Service"],
  now: () => number,
  { subscriptions }: Dispatcher,
): Effect.Effect<Activity, EvaError> => {
  const own = Effect.sync(() => Array.from(subscriptions.values(), ({ name, attempts }) => ({ name, attempts })))
  return Effect.map(survey(log, rpc, "activity", () => own)(null), (answers) => {
    const byName = Map.groupBy(
      answers.flatMap(([, each]) => each ?? []),
      ({ name }) => name,
    )
    return {
      time: now(),
      head: log.writer.head,
      subscriptions: Array.from(byName, ([name, all]) => ({
        name,
        attempts: all.reduce((sum, { attempts }) => sum + attempts, 0),
      })),
    }
  })
}

/** Has each node that answers read the whole log and store its progress, which an idle node would not do. */
export const checkpoints = (log: Log, rpc: Rpc["Service"]): Effect.Effect<void, EvaError> =>
  Effect.asVoid(survey(log, rpc, "checkpoint", () => Effect.asVoid(Effect.andThen(log.writer.level, log.flush)))(null))

/** An event that a subscription's cursor has passed, and that it has not finished. */
export interface UnfinishedEvent {
  readonly subscription: string
  readonly seq: number
  readonly topic: string
  readonly key: string | undefined
  /** The ID of the first event of its causal tree, unless that ID follows from a `seq`. */
  readonly root: string | undefined
  /** The key that the subscription gave the event. */
  readonly mailbox: string
  /** `held` is a dead letter that blocks its mailbox, and `dead` is one that does not. */
  readonly state: "pending" | "dead" | "held"
}

/** The unfinished work of subscriptions, as the store has it. Retention must keep these events. */
export interface Backlog {
  /** The head of the log before the rest was read. Any later event may be unfinished. */
  readonly head: number
  readonly positions: ReadonlyMap<string, Position>
  readonly events: ReadonlyArray<UnfinishedEvent>
  /** The subscriptions whose runs wait on disk, orphans included. Such a run may read events that came after its own. */
  readonly waitingOnDisk: ReadonlySet<string>
}

/** Rows of events that would still be in the log if tenants did not take turns. A handler that waits has a retry state. */
const UNTRIED = "retry IS NULL AND (tenant <> '' OR overflow IS NOT NULL)"
/** Past this many, they are not listed, and their subscription counts as not having read the oldest of them. */
const MAX_LISTED_UNTRIED = 50_000

// One statement, since an event can pass from one of these tables to another.
const unfinishedSql = (
  except: string,
): string => `SELECT unfinished.subscription, events.seq, topic, events.key, coalesce(correlation, id), unfinished.key, state FROM (
    SELECT subscription, seq, key, 'pending' AS state FROM redeliveries
    UNION ALL SELECT subscription, seq, key, 'pending' FROM pending ${except}
    UNION ALL SELECT subscription, seq, key, 'pending' FROM suspended
    UNION ALL SELECT subscription, seq, key, CASE WHEN held = 1 THEN 'held' ELSE 'dead' END FROM dead_letters) AS unfinished
  LEFT JOIN batches ON batches.subscription = unfinished.subscription AND leader = unfinished.seq
  CROSS JOIN events WHERE events.seq = coalesce(batches.seq, unfinished.seq)`

/** Work passes from a cursor to a row. They are read in that order, so no event is missed on its way. */
export const readBacklog = Effect.fnUntraced(function* (log: Log, only?: string): Effect.fn.Return<Backlog, EvaError> {
  type Row = [string, number, string, string | null, string | null, string, UnfinishedEvent["state"]]
  const { head } = log.writer
  const all = yield* positions(log)
  const sql = `SELECT subscription, min(seq) FROM pending WHERE ${UNTRIED} GROUP BY subscription HAVING count(*) > ${MAX_LISTED_UNTRIED}`
  const long = new Map(only === undefined ? yield* log.database.rows<[string, number]>(sql) : [])
  for (const [name, oldest] of long) {
    const position = all.get(name)
    if (position) all.set(name, setBack(position, oldest - 1))
  }
  const names = [...long.keys()]
  const except = names.length === 0 ? "" : `WHERE NOT (${UNTRIED} AND subscription IN (${names.map(() => "?").join()}))`
  const rows = yield* only === undefined
    ? log.database.rows<Row>(unfinishedSql(except), names)
    : log.database.rows<Row>(`${unfinishedSql("")} AND unfinished.subscription = ?`, [only])
  const events = rows.map(([subscription, seq, topic, key, root, mailbox, state]) => ({
    subscription,
    seq,
    topic,
    key: key ?? undefined,
    root: root ?? undefined,
    mailbox,
    state,
  }))
  return { head, positions: all, events, waitingOnDisk: yield* waitingOnDisk(log.database) }
})
