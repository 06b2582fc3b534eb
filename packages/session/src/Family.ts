import type { KernelService } from "@evabus/agent-runtime"
import { decodeJson, type EvaError, isSessionTopic, type SessionData, type SessionStatus } from "@evabus/core"
import type { Entry, Log, Write } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"
import { addressId } from "./Records.ts"
import { ADDRESSES, sessionOrigins, waitingInputs } from "./Tables.ts"

export interface Member {
  readonly id: string
  readonly agent: string
  readonly key: string | null
  readonly status: SessionStatus
}

const MEMBERS = "SELECT id, agent, key, status FROM sessions"

/** A session that is nobody's subagent, and then its subagents' sessions, each after its parent. Empty for any other ID. */
export const familyOf = Effect.fnUntraced(function* (
  { database }: Log,
  root: string,
): Effect.fn.Return<Array<Member>, EvaError> {
  type Row = [string, string, string | null, SessionStatus]
  const rows = [...(yield* database.rows<Row>(`${MEMBERS} WHERE id = ? AND parent IS NULL`, [root]))]
  for (const [id] of rows) rows.push(...(yield* database.rows<Row>(`${MEMBERS} WHERE parent = ?`, [id])))
  return rows.map(([id, agent, key, status]) => ({ id, agent, key, status }))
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

/** The writes that take sessions out of every index. */
export const forgetSessions = Effect.fnUntraced(function* (
  { host: { log } }: KernelService,
  members: ReadonlyArray<Member>,
): Effect.fn.Return<Array<Write>, EvaError> {
  const writes: Array<Write> = []
  for (const { id, agent, key } of members) {
    writes.push(sessionOrigins.remove([id]))
    const requests = yield* log.database.rows<[string]>("SELECT request FROM waiting_inputs WHERE session = ?", [id])
    for (const [request] of requests) writes.push(waitingInputs.remove([id, request]))
    if (key === null) continue
    const address = addressId(agent, key)
    const [holder] = yield* log.keyValue.read(ADDRESSES, [address], "latest")
    if (holder === id) writes.push({ namespace: ADDRESSES, id: address, value: null })
  }
  return writes
})
