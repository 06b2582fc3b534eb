import type { Retain } from "@evabus/agent-runtime"
import {
  decodeJson,
  type EvaError,
  filesOf,
  isSessionTopic,
  SESSION_TOPICS,
  type SessionData,
  type SessionStatus,
  SUBSCRIPTIONS,
  tenantField,
} from "@evabus/core"
import { bulk, type Entry, EventLog, type Log, type Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import { releaseBlobs } from "./Blobs.ts"
import { forgetAccounts } from "./budget/Tables.ts"
import { addressId, toSessionEvent, typeOf } from "./Records.ts"
import { ADDRESSES, sessionOrigins, snapshots, waitingInputs, waitingTurns } from "./Tables.ts"

export interface Member {
  readonly id: string
  readonly agent: string
  readonly key: string | null
  readonly tenant?: string | undefined
  readonly status: SessionStatus
}

const MEMBERS = "SELECT id, agent, key, status, tenant FROM sessions"

type Row = [string, string, string | null, SessionStatus, string | null]

const toMember = ([id, agent, key, status, tenant]: Row): Member => ({
  id,
  agent,
  key,
  status,
  ...tenantField(tenant ?? undefined),
})

/** Some of a tenant's sessions. */
export const sessionsOf = ({ database }: Log, tenant: string, limit: number): Effect.Effect<Array<Member>, EvaError> =>
  Effect.map(database.rows<Row>(`${MEMBERS} WHERE tenant = ? LIMIT ?`, [tenant, limit]), (rows) => rows.map(toMember))

/** A session that is nobody's subagent, and then its subagents' sessions, each after its parent. Empty for any other ID. */
export const familyOf = Effect.fnUntraced(function* (
  { database }: Log,
  root: string,
): Effect.fn.Return<Array<Member>, EvaError> {
  const rows = [...(yield* database.rows<Row>(`${MEMBERS} WHERE id = ? AND parent IS NULL`, [root]))]
  for (const [id] of rows) rows.push(...(yield* database.rows<Row>(`${MEMBERS} WHERE parent = ?`, [id])))
  return rows.map(toMember)
})

export const isMessage = ({ topic }: Entry): boolean => isSessionTopic(topic) && topic.endsWith("/user.message")

/** The `seq` of the event on the bus that a message was made from. */
export const originOf = (message: Entry): number | undefined =>
  decodeJson<SessionData["user.message"]>(message.json).event?.seq

export const eventsOf = (
  log: Log,
  session: string,
  where?: (entry: Entry) => boolean,
): Effect.Effect<Array<Entry>, EvaError> =>
  Stream.runCollect(log.followers.range(0, log.writer.head, { stream: session, where }))

/** The writes that take sessions out of every index, and delete their snapshots and the blobs that only they use. */
export const forgetSessions = Effect.fnUntraced(function* (
  log: Log,
  members: ReadonlyArray<Omit<Member, "status">>,
): Effect.fn.Return<Array<Write>, EvaError> {
  const ids = members.map(({ id }) => id)
  const writes: Array<Write> = [releaseBlobs(log.database, ids)]
  for (const { id, agent, tenant, key } of members) {
    writes.push(
      sessionOrigins.remove([id]),
      snapshots.remove([id]),
      waitingTurns.remove([id]),
      forgetAccounts("session", id),
    )
    const requests = yield* log.database.rows<[string]>("SELECT request FROM waiting_inputs WHERE session = ?", [id])
    for (const [request] of requests) writes.push(waitingInputs.remove([id, request]))
    if (key === null) continue
    const address = addressId(agent, tenant, key)
    const [holder] = yield* log.keyValue.read(ADDRESSES, [address], "latest")
    if (holder === id) writes.push({ namespace: ADDRESSES, id: address, value: null })
  }
  return writes
})

/**
 * A session that is at work, or has a message waiting, needs the events that its messages were made from. Work passes
 * from the backlog to a session, so the sessions are read after it.
 */
export const retainForSessions: Retain = Effect.fnUntraced(function* ({ backlog, isDeleted, events, trees }) {
  const log = yield* EventLog
  const sessions = new Set(
    backlog.events.flatMap(({ topic, key }) => (key !== undefined && isSessionTopic(topic) ? key : [])),
  )
  const turns = backlog.positions.entries().filter(([name]) => name.startsWith(SUBSCRIPTIONS.turns))
  const unread = turns.reduce((least, [, { given }]) => Math.min(least, given), backlog.head)
  const waiting = log.followers.range(unread, yield* log.writer.level, {
    topicPrefix: SESSION_TOPICS,
    where: isMessage,
  })
  yield* Stream.runForEach(waiting, ({ key }) => Effect.sync(() => sessions.add(key!)))
  const atWork = yield* log.database.rows<[string]>("SELECT id FROM sessions WHERE status IN ('running', 'parked')")
  for (const [id] of atWork) sessions.add(id)

  for (const session of sessions.values().filter((id) => !isDeleted(id))) {
    for (const message of yield* eventsOf(log, session, isMessage)) {
      events.add(originOf(message) ?? message.seq)
      trees.add(message.correlationId ?? message.id)
    }
  }
  // The retry of an agent's dead letter goes on from what its turn had done, even if the session has ended. Another
  // actor that has not finished the same event needs nothing of the session.
  const unfinished = Map.groupBy(backlog.events, ({ seq }) => seq)
  return (entry: Entry) =>
    entry.json !== "" &&
    isMessage(entry) &&
    (unfinished.get(originOf(entry) ?? 0) ?? []).some(({ subscription }) =>
      entry.topic.startsWith(`${SESSION_TOPICS}${subscription}/`),
    )
})

const selectWithFiles = bulk<[seq: number]>(
  1,
  (seqs) => `SELECT seq FROM events WHERE seq IN (${seqs}) AND payload LIKE '%"mediaType":%'`,
)
const NAMING_FILES = new Set(["session.created", "user.message", "action.result"])

/** By `seq`, the disk that the files of `entries` take. A file counts at its newest event, and its ID joins `counted`. */
export const measureFiles = Effect.fnUntraced(function* (
  log: Log,
  entries: ReadonlyArray<Entry>,
  counted: Set<string>,
): Effect.fn.Return<Map<number, number>, EvaError> {
  const seqs = entries.flatMap(({ topic, seq }) =>
    isSessionTopic(topic) && NAMING_FILES.has(typeOf(topic)) ? seq : [],
  )
  const sizes = new Map<number, number>()
  for (const seq of (yield* selectWithFiles(log.database, seqs)).flat().toSorted((a, b) => b - a)) {
    for (const { id, bytes } of (yield* log.reader.at([seq])).map(toSessionEvent).flatMap(filesOf)) {
      // Files are stored in base64.
      if (!counted.has(id)) sizes.set(seq, (sizes.get(seq) ?? 0) + Math.ceil((bytes * 4) / 3))
      counted.add(id)
    }
  }
  return sizes
})

/** How many requests for input are open, and how many unfinished sessions have a token of their own. */
export const countOpenSessions = ({
  database,
}: Log): Effect.Effect<{ approvals: number; sessions: number }, EvaError> => {
  const sql = `SELECT (SELECT count(*) FROM waiting_inputs),
    (SELECT count(*) FROM sessions WHERE token IS NOT NULL AND status != 'completed')`
  return Effect.map(database.rows<[number, number]>(sql), ([row]) => ({ approvals: row![0], sessions: row![1] }))
}
