import { isRequest, type KernelService } from "@evabus/agent-runtime"
import { type DeadLetter, decodeJson, type EvaError, isReserved, treeKey } from "@evabus/core"
import type { Entry, Log } from "@evabus/eventbus"
import { eventsOf, isMessage, type Member, originOf } from "@evabus/session"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import { findNeeds } from "./Needs.ts"

/** What a family of sessions has left in the log. */
export interface Traces {
  readonly own: ReadonlyArray<Entry>
  /** Their inputs, and all that the runtime made of those and of their own events. Oldest first. */
  readonly around: ReadonlyArray<Entry>
  /** The `seq`s of the inputs. */
  readonly inputs: ReadonlyArray<number>
}

/** A session that is deleted, and whose events are not all erased yet. */
export interface Deletion {
  readonly family: ReadonlyArray<Member>
  /** What earlier searches found, since the events that led to it may be erased by now. */
  readonly inputs: ReadonlyArray<number>
  readonly events: ReadonlyArray<number>
}

/** Those of the events at `seqs` that the log still has. */
export const eventsAt = (log: Log, seqs: Iterable<number>): Effect.Effect<Array<Entry>, EvaError> =>
  Effect.map(
    Effect.forEach(seqs, (seq) => log.reader.at([seq])),
    (found) => found.flat(),
  )

export const findTraces = Effect.fnUntraced(function* (
  log: Log,
  { family, inputs, events }: Deletion,
): Effect.fn.Return<Traces, EvaError> {
  const own = (yield* Effect.forEach(family, ({ id }) => eventsOf(log, id))).flat()
  const seqs = new Set([...inputs, ...own.filter(isMessage).flatMap((message) => originOf(message) ?? [])])
  const known = yield* eventsAt(log, seqs.union(new Set(events)).difference(new Set(own.map(({ seq }) => seq))))
  const ids = new Set(family.map(({ id }) => id))
  const agents = new Set(family.map(({ agent }) => `agent:${agent}`))
  const found = new Map([...own, ...known].map((entry) => [entry.seq, entry]))
  const byId = Map.groupBy(found.values(), ({ id }) => id)

  const belongs = (entry: Entry): boolean => {
    const { topic, key, source, causationId } = entry
    if (isReserved(topic) && key !== undefined && ids.has(key)) return true
    if (topic.startsWith("/eva/dead/")) return found.has(decodeJson<DeadLetter>(entry.json).event.seq)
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
  return { own, around: around.toSorted((a, b) => a.seq - b.seq), inputs: [...seqs] }
})

/** Those of a deleted family's `entries` that work outside the family still needs. */
export const findAwaited = Effect.fnUntraced(function* (
  { host: { log }, dispatch }: KernelService,
  { family, inputs }: Deletion,
  entries: ReadonlyArray<Entry>,
): Effect.fn.Return<Set<Entry>, EvaError> {
  const ids = new Set(family.map(({ id }) => id))
  const agents = family.map(({ agent }) => agent)
  const runners = new Set(agents.flatMap((agent) => [`eva:turns:${agent}`, `eva:control:${agent}`]))
  const received = new Set(inputs)
  const isOwn = (subscription: string, seq: number, key = ""): boolean =>
    agents.includes(subscription)
      ? received.has(seq)
      : ids.has(key) && (runners.has(subscription) || subscription.startsWith("channel:"))

  yield* dispatch().checkpoint
  // A hook's dead letter goes with the session, and so does all that it holds back.
  const sql = "SELECT subscription, seq, key, held FROM dead_letters WHERE subscription LIKE '%:hook:%'"
  const letters = (yield* log.database.rows<[string, number, string, number]>(sql)).filter(([, , key]) => ids.has(key))
  const isGivenUp = (subscription: string, seq: number, key: string | undefined): boolean =>
    letters.some(([hook, dead, session, held]) => hook === subscription && (held ? key === session : seq === dead))

  const { isWaiting, isNeeded } = yield* findNeeds(log, {
    work: (subscription, { seq, key }) => !isOwn(subscription, seq, key) && !isGivenUp(subscription, seq, key),
    session: (id) => !ids.has(id),
  })
  // No caller is left to look up an invocation that the family made.
  const sources = new Set(agents.map((agent) => `agent:${agent}`))
  const calls = new Set(
    entries.filter((entry) => isRequest(entry) && sources.has(entry.source)).map((call) => call.requestId),
  )
  const awaited = entries.filter((entry) => (calls.has(entry.requestId) ? isWaiting(entry) : isNeeded(entry)))
  const isOfFamily = ({ topic, key = "" }: Entry): boolean => isReserved(topic) && ids.has(key)
  if (!awaited.some(isOfFamily)) return new Set(awaited)

  // A paused agent may yet come to an event that is kept. It must then find the whole session, and so that it has ended.
  const turns = yield* findNeeds(log, { work: (subscription) => runners.has(subscription), session: () => false })
  return new Set(awaited.some(turns.isWaiting) ? [...awaited, ...entries.filter(isOfFamily)] : awaited)
})
