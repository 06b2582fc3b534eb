import { actOnce, filterFor, oneOf, parseAfter, readActorData } from "@evabus/agent-runtime"
import {
  AgentId,
  asGiven,
  attempt,
  conflict,
  didYouMean,
  type Estate,
  type EvaError,
  expectKeys,
  type Idempotent,
  ifGiven,
  invalid,
  notFound,
  parseFields,
  parsePattern,
  quote,
  type RenameRequest,
  type ReplayRange,
  SUBSCRIPTIONS,
  TOPICS,
} from "@evabus/core"
import { belowFloor, type Commit, type Entry, EventLog, type Filter } from "@evabus/eventbus"
import { Executor, type Subscriber, Subscriptions, type Timers } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"

type Operation<A, R = never> = Effect.fn.Return<A, EvaError, Subscriptions | R>

/** Each replayed event is a row, and may be a mailbox in memory. */
const MAX_REPLAYED_EVENTS = 100_000

/** Throws unless `actor` is stored, and is not one of the runtime's own. `hint` ends the error. */
const expectStored = ({ names }: Subscriptions["Service"], actor: string, hint = ""): AgentId => {
  const name = AgentId.parse(actor)
  const stored = names().filter((each) => !each.startsWith("eva:"))
  if (stored.includes(name)) return name
  const message = `There is no actor ${quote(name)}.${didYouMean(name, stored) || hint}`
  throw notFound(message)
}

const expectDeclared = (subscriptions: Subscriptions["Service"], actor: string): Subscriber => {
  const subscriber = subscriptions.subscriber(expectStored(subscriptions, actor, " Deploy it first."))
  if (subscriber) return subscriber
  throw conflict(`${actor} is no longer in the project. Put it back first.`)
}

const expectOrphan = (subscriptions: Subscriptions["Service"], actor: string): AgentId => {
  const name = expectStored(subscriptions, actor)
  if (!subscriptions.subscriber(name)) return name
  throw conflict(`${name} is in the project, so it is no orphan. Remove it from the project first.`)
}

/** An agent's turns pause with it. Its answers and cancellations go on. A repeat does not undo what came in between. */
const setPaused = Effect.fnUntraced(function* (
  kind: "pause" | "resume",
  name: AgentId,
  { idempotencyKey }: Idempotent,
) {
  const [log, executor, { steering }] = yield* Effect.all([EventLog, Executor, Subscriptions])
  yield* actOnce<string>(log, executor, { kind, request: [name], idempotencyKey }, (record) =>
    Effect.as(steering.setPaused([name, SUBSCRIPTIONS.turns + name], kind === "pause", record(name)), name),
  )
})

export const pause = Effect.fnUntraced(function* (
  actor: string,
  options: Idempotent & { readonly ahead?: boolean | undefined },
): Operation<void, EventLog | Executor> {
  const subscriptions = yield* Subscriptions
  const name = yield* attempt(() => {
    const { ahead } = parseFields("The options of pause", options, {
      ahead: (value) => oneOf("ahead", value ?? false, [true, false]),
      idempotencyKey: asGiven,
    })
    return ahead
      ? AgentId.parse(actor)
      : expectStored(subscriptions, actor, " To pause one before it is deployed, add --ahead.")
  })
  yield* setPaused("pause", name, options)
})

export const resume = Effect.fnUntraced(function* (
  actor: string,
  options: Idempotent = {},
): Operation<void, EventLog | Executor> {
  yield* attempt(() => expectKeys("The options of resume", options, ["idempotencyKey"]))
  const subscriptions = yield* Subscriptions
  const paused = yield* subscriptions.steering.paused
  const name = yield* attempt(() => (paused.has(actor) ? AgentId.parse(actor) : expectStored(subscriptions, actor)))
  yield* setPaused("resume", name, options)
})

/** Deletes an orphan's subscriptions and data in one commit, or moves them to the actor `to`. */
const removeOrphan = Effect.fnUntraced(function* (
  name: AgentId,
  to?: AgentId,
  prefer?: RenameRequest["prefer"],
): Operation<Estate, EventLog | Timers> {
  const { names, steering } = yield* Subscriptions
  const own = names().filter((each) => [name, SUBSCRIPTIONS.turns + name, SUBSCRIPTIONS.control + name].includes(each))
  if (to && own.length > 1)
    return yield* conflict(`${name} was an agent, and its sessions belong to that name. Put it back, or drop it.`)

  const prepare = Effect.gen(function* () {
    const { states, timers, conflicts, remove } = yield* readActorData(name, to)
    if (conflicts[0] !== undefined && prefer === undefined) {
      const which = `${conflicts.length} of the keys, such as ${quote(conflicts[0])}`
      return yield* conflict(`${to} has a state of its own for ${which}. Say which to keep: --prefer old, or new.`)
    }
    return { states, timers, change: (commit: Commit) => remove(commit, prefer) }
  }).pipe(Effect.provideContext(yield* Effect.context<EventLog | Timers>()))
  const successor = to && { name: to, takesState: prefer !== "new" }
  const { events, deadLetters, states, timers } = yield* steering.removeOrphans(own, successor, prepare)
  return { events, deadLetters, states, timers }
})

export const dropOrphan = Effect.fnUntraced(function* (actor: string): Operation<Estate, EventLog | Timers> {
  const [{ scrubber }, subscriptions] = [yield* EventLog, yield* Subscriptions]
  const name = yield* attempt(() => expectOrphan(subscriptions, actor))
  return yield* Effect.tap(removeOrphan(name), scrubber.flush)
})

export const renameOrphan = Effect.fnUntraced(function* (
  actor: string,
  request: RenameRequest,
): Operation<Estate, EventLog | Timers> {
  const subscriptions = yield* Subscriptions
  const [name, to] = yield* attempt(() => {
    parseFields("A renaming", request, {
      to: asGiven,
      prefer: (value) => oneOf("prefer", value ?? "old", ["old", "new"]),
    })
    return [expectOrphan(subscriptions, actor), expectDeclared(subscriptions, request.to).name] as const
  })
  return yield* removeOrphan(name, to, request.prefer)
})

/** An invocation is answered once, and a timer fires once, so neither is replayed. */
const isRepeatable = ({ topic, requestId, note }: Entry): boolean =>
  !topic.startsWith(TOPICS.timer) && (requestId === undefined || typeof note === "string")

/** Delivers again the events in `range` that an actor's present patterns match, and that are not in its backlog. */
export const replay = Effect.fnUntraced(function* (
  actor: string,
  range: ReplayRange,
): Operation<{ events: number }, EventLog> {
  const [log, subscriptions] = [yield* EventLog, yield* Subscriptions]
  const head = yield* log.writer.level
  const { subscriber, after, through, filter } = yield* attempt(() => {
    const { after, through, pattern } = parseFields("A replay", range, {
      after: parseAfter,
      through: (value) => value ?? head,
      pattern: ifGiven(parsePattern),
    })
    if (!Number.isSafeInteger(through) || through < after) throw invalid("through must be a seq, and not below after.")
    const subscriber = expectDeclared(subscriptions, actor)
    const patterns = [...new Set(subscriber.interests.map((interest) => interest.pattern))]
    for (const each of pattern ? [pattern] : patterns) {
      const gap = belowFloor(log, each, after)
      if (gap) throw gap
    }
    const filter: Filter = { within: { patterns, target: subscriber.name }, ...(pattern && filterFor(pattern)) }
    return { subscriber, after, through: Math.min(through, head), filter }
  })

  // Only the store can say which events every node has finished.
  yield* subscriptions.steering.synchronize
  const { name } = subscriber
  const { positions, events } = yield* subscriptions.backlog(name)
  const [{ isUnread }, unfinished] = [positions.get(name)!, new Set(events.map(({ seq }) => seq))]
  const where = (entry: Entry): boolean =>
    isRepeatable(entry) &&
    (filter.where?.(entry) ?? true) &&
    !unfinished.has(entry.seq) &&
    subscriptions.receivers(entry).includes(name)
  const found = yield* log.followers.range(after, through, { ...filter, where }).pipe(
    Stream.map((entry) => ({ entry, key: subscriber.keyOf(entry) })),
    Stream.filter(({ entry, key }) => !isUnread(entry, key)),
    Stream.map(({ entry, key }) => ({ seq: entry.seq, key })),
    Stream.take(MAX_REPLAYED_EVENTS + 1),
    Stream.runCollect,
  )
  if (found.length > MAX_REPLAYED_EVENTS) {
    const last = found[MAX_REPLAYED_EVENTS - 1]!.seq
    return yield* invalid(`One replay takes at most ${MAX_REPLAYED_EVENTS} events. Go through seq ${last} first.`)
  }
  yield* subscriptions.steering.replay(name, found)
  return { events: found.length }
})
