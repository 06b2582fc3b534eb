import { type EvaError, isSessionTopic, SESSION_TOPICS } from "@evabus/core"
import { type Entry, type Log, seqInId } from "@evabus/eventbus"
import { positions } from "@evabus/scheduler"
import { eventsOf, isMessage, originOf } from "@evabus/session"
import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"

// One statement, since an event can pass from one of these tables to another.
const UNFINISHED = `SELECT subscription, events.seq, id, correlation, key, topic FROM (
    SELECT subscription, seq FROM redeliveries UNION ALL SELECT subscription, seq FROM pending
    UNION ALL SELECT subscription, seq FROM dead_letters) AS unfinished
  CROSS JOIN events WHERE events.seq = unfinished.seq`
const SIGN_IN_MILLIS = 60 * 60_000
const AT_WORK = "SELECT id FROM sessions WHERE status IN ('running', 'parked')"

/** Which unfinished work counts. */
export interface Counted {
  work(this: void, subscription: string, event: { readonly seq: number; readonly key?: string | undefined }): boolean
  session(this: void, id: string): boolean
}

const everything: Counted = { work: () => true, session: () => true }

/** What unfinished work needs of the log. */
export interface Needs {
  /** Whether an event is still to be handled, or is behind a session's unanswered message. */
  isWaiting(this: void, entry: Entry): boolean
  /** That, or it is a request or a response that its caller may look up again. */
  isNeeded(this: void, entry: Entry): boolean
}

/**
 * Tells whether unfinished work needs an event. Work passes from a cursor to a row, and from there to a session; they
 * are read in that order, so none is missed on its way.
 */
export const findNeeds = Effect.fnUntraced(function* (
  log: Log,
  counted: Counted = everything,
): Effect.fn.Return<Needs, EvaError> {
  const { head } = log.writer
  const now = yield* Clock.currentTimeMillis
  const cursors = yield* positions(log)
  const seqs = new Set<number>()
  /** Causal trees with unfinished work, which after a restart looks up its invocations instead of making them again. */
  const trees = new Set<string>()
  const sessions = new Set<string>()

  type Row = [string, number, string | null, string | null, string | null, string]
  for (const [subscription, seq, id, correlation, key, topic] of yield* log.database.rows<Row>(UNFINISHED)) {
    if (!counted.work(subscription, { seq, key: key ?? undefined })) continue
    seqs.add(seq)
    const root = correlation ?? id
    if (root !== null) trees.add(root)
    if (key !== null && isSessionTopic(topic)) sessions.add(key)
  }
  const turns = cursors.entries().filter(([name]) => name.startsWith("eva:turns:"))
  const unread = turns.reduce((least, [, { given }]) => Math.min(least, given), head)
  const waiting = log.followers.range(unread, yield* log.writer.level, {
    topicPrefix: SESSION_TOPICS,
    where: isMessage,
  })
  yield* Stream.runForEach(waiting, ({ key }) => Effect.sync(() => sessions.add(key!)))
  for (const [id] of yield* log.database.rows<[string]>(AT_WORK)) sessions.add(id)
  for (const session of sessions.values().filter(counted.session)) {
    for (const message of yield* eventsOf(log, session, isMessage)) {
      seqs.add(originOf(message) ?? message.seq)
      trees.add(message.correlationId ?? message.id)
    }
  }

  const behind = Array.from(cursors).filter(([, { given }]) => given < head)
  const isWaiting = (entry: Entry): boolean =>
    entry.seq > head ||
    seqs.has(entry.seq) ||
    behind.some(([name, { given, isMeant }]) => entry.seq > given && isMeant(entry) && counted.work(name, entry))
  const isNeeded = (entry: Entry): boolean =>
    isWaiting(entry) ||
    // The retry of a dead letter goes on from what its turn had done, even if the session has ended.
    (entry.json !== "" && isMessage(entry) && seqs.has(originOf(entry) ?? 0)) ||
    // This event is all that stops a sign-in link from being used again before it expires.
    (entry.topic === "/eva/console/signed-in" && entry.time > now - SIGN_IN_MILLIS) ||
    (entry.requestId !== undefined &&
      entry.correlationId !== undefined &&
      (trees.has(entry.correlationId) || seqs.has(seqInId(entry.correlationId) ?? 0)))
  return { isWaiting, isNeeded }
})
