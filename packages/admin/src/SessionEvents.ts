import { isRequest } from "@evabus/agent-runtime"
import { type DeadLetter, decodeJson, type EvaError, isReserved, SUBSCRIPTIONS, TOPICS, treeKey } from "@evabus/core"
import type { Entry, EventLog, Log } from "@evabus/eventbus"
import { entriesAt, Subscriptions } from "@evabus/scheduler"
import { eventsOf, isMessage, originOf } from "@evabus/session"
import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"
import * as Stream from "effect/Stream"
import { findNeeded } from "./Needs.ts"

/** A channel's record that an event for its `receive` reached a session. The payload is that event's `seq`. */
const REACHED_TOPIC = /^\/eva\/channel\/[^/]+\/reached$/u

/** What a family of sessions has left in the log. */
export interface SessionEvents {
  /** The sessions' own events. */
  readonly own: ReadonlyArray<Entry>
  /**
   * The sessions' inputs, and the events that the runtime derived from those or from the sessions' own. Oldest first.
   */
  readonly around: ReadonlyArray<Entry>
  /** The `seq`s of the inputs. */
  readonly inputs: ReadonlyArray<number>
}

/** A session that is deleted, and whose events are not all erased yet. */
export const Deletion = Schema.Struct({
  family: Schema.Array(
    Schema.Struct({
      id: Schema.String,
      agent: Schema.String,
      key: Schema.NullOr(Schema.String),
      tenant: Schema.optional(Schema.String),
    }),
  ),
  /** The `seq`s that earlier searches found. The events that led to them may be erased by now. */
  inputs: Schema.Array(Schema.Natural),
  events: Schema.Array(Schema.Natural),
})
export type Deletion = typeof Deletion.Type

export const findSessionEvents = Effect.fnUntraced(function* (
  log: Log,
  { family, inputs, events }: Deletion,
): Effect.fn.Return<SessionEvents, EvaError> {
  const own = (yield* Effect.forEach(family, ({ id }) => eventsOf(log, id))).flat()
  const seqs = new Set([...inputs, ...own.filter(isMessage).flatMap((message) => originOf(message) ?? [])])
  const known = [
    ...(yield* entriesAt(log, seqs.union(new Set(events)).difference(new Set(own.map(({ seq }) => seq))))).values(),
  ]
  const ids = new Set(family.map(({ id }) => id))
  const agents = new Set(family.map(({ agent }) => `agent:${agent}`))
  const found = new Map([...own, ...known].map((entry) => [entry.seq, entry]))
  const byId = Map.groupBy(found.values(), ({ id }) => id)

  const belongs = (entry: Entry): boolean => {
    const { topic, key, source, causationId } = entry
    if (isReserved(topic) && key !== undefined && ids.has(key)) return true
    if (topic.startsWith(TOPICS.dead)) return found.has(decodeJson<DeadLetter>(entry.json).event.seq)
    // Two senders may have chosen the same ID, so a cause's ID alone proves nothing.
    return (causationId ? (byId.get(causationId) ?? []) : [])
      .filter((cause) => treeKey(cause) === treeKey(entry))
      .some((cause) =>
        entry.requestId !== undefined
          ? entry.requestId === cause.requestId || (agents.has(source) && !seqs.has(cause.seq))
          : agents.has(source) && seqs.has(cause.seq) && key === cause.key,
      )
  }
  const first = found.keys().reduce((least, seq) => Math.min(least, seq), log.writer.head)
  const roots = new Set(found.values().map(({ id, correlationId }) => correlationId ?? id))
  const around = [...known]
  yield* Stream.runForEach(log.reader.related(first - 1, [...roots, ...ids]), (entry) =>
    Effect.sync(() => {
      if (found.has(entry.seq) || !belongs(entry)) return
      found.set(entry.seq, entry)
      byId.set(entry.id, [entry])
      around.push(entry)
    }),
  )
  // A message that came through a channel's `receive` is also in the event that handed it over.
  const handovers = new Set(
    around.filter(({ topic }) => REACHED_TOPIC.test(topic)).map(({ json }) => decodeJson<number>(json)),
  )
  around.push(...(yield* entriesAt(log, handovers.difference(found))).values())
  return { own, around: around.toSorted((a, b) => a.seq - b.seq), inputs: [...seqs.union(handovers)] }
})

/** Those of a deleted family's `entries` that work outside the family still needs. */
export const findAwaited = Effect.fnUntraced(function* (
  { family, inputs }: Deletion,
  entries: ReadonlyArray<Entry>,
): Effect.fn.Return<Set<Entry>, EvaError, EventLog | Subscriptions> {
  const ids = new Set(family.map(({ id }) => id))
  const agents = family.map(({ agent }) => agent)
  const runners = new Set(agents.flatMap((agent) => [SUBSCRIPTIONS.turns + agent, SUBSCRIPTIONS.control + agent]))
  const received = new Set(inputs)
  const isOwn = (subscription: string, seq: number, key = ""): boolean =>
    agents.includes(subscription) ? received.has(seq) : ids.has(key) && runners.has(subscription)

  const subscriptions = yield* Subscriptions
  yield* subscriptions.checkpoint
  const backlog = yield* subscriptions.backlog()
  const { isWaiting, isNeeded } = yield* findNeeded(backlog, {
    work: (subscription, { seq, key }) => isOwn(subscription, seq, key),
    key: (id) => ids.has(id),
  })
  // No caller is left to look up an invocation that the family made.
  const sources = new Set(agents.map((agent) => `agent:${agent}`))
  const calls = new Set(
    entries.filter((entry) => isRequest(entry) && sources.has(entry.source)).map((call) => call.requestId),
  )
  const awaited = entries.filter((entry) => (calls.has(entry.requestId) ? isWaiting(entry) : isNeeded(entry)))
  const isOfFamily = ({ topic, key = "" }: Entry): boolean => isReserved(topic) && ids.has(key)
  if (!awaited.some(isOfFamily)) return new Set(awaited)

  // A paused agent may still come to an event that is kept. It must then find the whole session, to see that it has
  // ended.
  const turns = yield* findNeeded(backlog, { work: (subscription) => !runners.has(subscription), key: () => true })
  return new Set(awaited.some(turns.isWaiting) ? [...awaited, ...entries.filter(isOfFamily)] : awaited)
})
