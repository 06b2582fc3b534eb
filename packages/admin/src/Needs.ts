import { type EvaError, isSessionTopic, SESSION_TOPICS } from "@evabus/core"
import { type Entry, type Log, seqInId } from "@evabus/eventbus"
import { positions } from "@evabus/scheduler"
import { eventsOf, isMessage, originOf } from "@evabus/session"
import * as Clock from "effect/Clock"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"

// One statement, since an event can pass from one of these tables to another.
const UNFINISHED = `SELECT seq, id, correlation, key, topic FROM events
  WHERE seq IN (SELECT seq FROM referrals UNION SELECT seq FROM pending UNION SELECT seq FROM dead_letters)`
const SIGN_IN_MILLIS = 60 * 60_000
const AT_WORK = "SELECT id FROM sessions WHERE status IN ('running', 'parked')"

/**
 * Tells whether unfinished work needs an event. Work passes from a cursor to a row, and from there to a session; they
 * are read in that order, so none is missed on its way.
 */
export const findNeeds = Effect.fnUntraced(function* (log: Log): Effect.fn.Return<(entry: Entry) => boolean, EvaError> {
  const { head } = log.writer
  const now = yield* Clock.currentTimeMillis
  const cursors = yield* positions(log)
  const seqs = new Set<number>()
  /** Causal trees with unfinished work, which after a restart looks up its invocations instead of making them again. */
  const trees = new Set<string>()
  const sessions = new Set<string>()

  type Row = [number, string | null, string | null, string | null, string]
  for (const [seq, id, correlation, key, topic] of yield* log.database.rows<Row>(UNFINISHED)) {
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
  for (const session of sessions) {
    for (const message of yield* eventsOf(log, session, isMessage)) {
      seqs.add(originOf(message) ?? message.seq)
      trees.add(message.correlationId ?? message.id)
    }
  }

  const behind = Array.from(cursors.values()).filter(({ given }) => given < head)
  return (entry) =>
    entry.seq > head ||
    seqs.has(entry.seq) ||
    // The retry of a dead letter goes on from what its turn had done, even if the session has ended.
    (entry.json !== "" && isMessage(entry) && seqs.has(originOf(entry) ?? 0)) ||
    // This event is all that stops a sign-in link from being used again before it expires.
    (entry.topic === "/eva/console/signed-in" && entry.time > now - SIGN_IN_MILLIS) ||
    behind.some(({ given, isMeant }) => entry.seq > given && isMeant(entry)) ||
    (entry.requestId !== undefined &&
      entry.correlationId !== undefined &&
      (trees.has(entry.correlationId) || seqs.has(seqInId(entry.correlationId) ?? 0)))
})
