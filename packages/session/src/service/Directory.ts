import { oneOf } from "@evabus/agent-runtime"
import {
  asGiven,
  attempt,
  badCursor,
  bus,
  chooseTenant,
  decodeJson,
  denied,
  type EvaError,
  ifGiven,
  type InputRequest,
  isAnonymous,
  isOperator,
  isWithin,
  notFound,
  type Paged,
  parseFields,
  parseLimit,
  type Principal,
  quote,
  SessionId,
  type SessionQuery,
  type SessionStatus,
  type SessionSummary,
  type TenantLimit,
  tenantLimitOf,
  toPage,
  type WaitingInput,
  type WaitingQuery,
} from "@evabus/core"
import type { Database, Log, Value } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import type { ApprovalRequest } from "../define/Agent.ts"
import type { AgentSpec } from "../define/Spec.ts"
import { type Access, admissionOf } from "./Access.ts"
import { findWords, parseWords } from "./Words.ts"

export interface SessionRow {
  readonly summary: SessionSummary
  readonly tokenHash: string | null
}

type Text = string | null
type Row = [
  SessionId,
  string,
  string,
  Text,
  SessionId | null,
  Text,
  number,
  SessionStatus,
  number,
  number,
  number,
  Text,
  number | null,
  Text,
]
type WaitingRow = [
  session: SessionId,
  agent: string,
  owner: string,
  tenant: Text,
  key: Text,
  time: number,
  data: string,
]

const SELECT_SESSIONS =
  "SELECT id, agent, owner, key, parent, token, created, status, turns, tokens, updated, tenant, usd, chat FROM sessions"

const toRow = (row: Row): SessionRow => {
  const [
    sessionId,
    agent,
    owner,
    key,
    parent,
    tokenHash,
    createdAt,
    status,
    turns,
    tokens,
    updatedAt,
    tenant,
    usd,
    chat,
  ] = row
  const optional = {
    ...(tenant !== null && { tenant }),
    ...(key !== null && { key }),
    ...(chat !== null && { chat }),
    ...(parent !== null && { parent }),
    ...(usd !== null && { usd }),
  }
  return { summary: { sessionId, agent, owner, ...optional, status, turns, tokens, createdAt, updatedAt }, tokenHash }
}

const SCANNED_REQUESTS = 256
/** Up to this many matches are sorted. More are common enough to be found along the index of activity. */
const MAX_SORTED_SESSIONS = 2048
/** One search by words reads at most about this much, and lets other work run after each few sessions. */
const SEARCHED = { sessions: 256, characters: 4 * 1024 * 1024, atOnce: 16 }

const cursorAt = ({ updatedAt, sessionId }: SessionSummary): string => `${updatedAt}~${sessionId}`

/** A request, as an `approvers` function is asked about it. */
export const approvalOf = (
  { sessionId: id, agent, owner, tenant, key }: Pick<WaitingInput, "sessionId" | "agent" | "owner" | "tenant" | "key">,
  { tool, input }: InputRequest,
): ApprovalRequest => ({ session: { id, agent, owner, tenant, key }, tool, input })

type Condition = readonly [sql: string, ...parameters: Array<Value>]

const allOf = (conditions: ReadonlyArray<Condition>): Condition => [
  ["1 = 1", ...conditions.map(([sql]) => sql)].join(" AND "),
  ...conditions.flatMap(([, ...values]) => values),
]

/** The rows that `principal` can reach, or those of the tenant that they name. */
const inTenant = (principal: Principal, named: unknown): Condition => {
  const limit = tenantLimitOf(principal)
  const tenant = chooseTenant(limit, named)
  return tenant === undefined ? [limit === null ? "tenant IS NULL" : "1 = 1"] : ["tenant = ?", tenant]
}

const toWaiting = ([sessionId, agent, owner, tenant, key, time, data]: WaitingRow): WaitingInput => ({
  sessionId,
  agent,
  owner,
  ...(tenant !== null && { tenant }),
  ...(key !== null && { key }),
  time,
  ...decodeJson<InputRequest>(data),
})

const agentAmong = (names: ReadonlyArray<string>): string => `agent IN (''${",?".repeat(names.length)})`

/** A page's cursor is the time and the IDs of its last item, joined by "~", which no ID holds. */
const parseCursor = (after: string | undefined, idCount: number): Array<Value> | undefined => {
  if (after === undefined) return undefined
  const [time = "", ...ids] = after.split("~")
  if (!/^\d{1,15}$/u.test(time) || ids.length !== idCount) throw badCursor()
  return [Number(time), ...ids]
}

/** Finds and lists sessions, and what waits in them, from their index tables. */
export class Directory {
  readonly #log: Log
  readonly #database: Database["Service"]
  readonly #agents: ReadonlyMap<string, AgentSpec>
  readonly #access: Access

  constructor(log: Log, agents: ReadonlyMap<string, AgentSpec>, access: Access) {
    this.#access = access
    this.#log = log
    this.#database = log.database
    this.#agents = agents
  }

  /** A session that is within the tenant of `principal`. Every use of a session begins here. */
  find(principal: Principal, id: string): Effect.Effect<SessionRow, EvaError> {
    return attempt(() => SessionId.parse(id)).pipe(
      Effect.flatMap((parsed) => this.#database.rows<Row>(`${SELECT_SESSIONS} WHERE id = ?`, [parsed])),
      Effect.flatMap(([row]) => {
        if (!row) return notFound(`There is no session ${quote(id)}.`)
        const found = toRow(row)
        const isReached = isWithin(tenantLimitOf(principal), found.summary.tenant)
        return isReached ? Effect.succeed(found) : denied("This session belongs to someone else.")
      }),
    )
  }

  /** The session behind one of the chats of `principal`. */
  findChat(principal: Principal, agent: string, chat: string): Effect.Effect<SessionRow | undefined, EvaError> {
    const [isInTenant, ...tenant] = inTenant(isOperator(principal) ? bus : principal, undefined)
    const sql = `${SELECT_SESSIONS} WHERE chat = ? AND owner = ? AND agent = ? AND ${isInTenant}`
    return Effect.map(
      this.#database.rows<Row>(sql, [chat, principal.id, agent, ...tenant]),
      ([row]) => row && toRow(row),
    )
  }

  /** Newest activity first. With `only` null, it leaves out the sessions that have a tenant. */
  list(principal: Principal, query: SessionQuery, only?: TenantLimit): Effect.Effect<Paged<SessionSummary>, EvaError> {
    return Effect.gen({ self: this }, function* () {
      const {
        limit,
        after: cursor,
        tenant,
        words,
        ...filters
      } = yield* attempt(() =>
        parseFields("The query", query, {
          agent: asGiven<string | undefined>,
          status: ifGiven((status: SessionStatus) =>
            oneOf("status", status, ["idle", "running", "parked", "completed"]),
          ),
          key: asGiven<string | undefined>,
          owner: asGiven<string | undefined>,
          words: ifGiven(parseWords),
          tenant: (named) => inTenant(principal, named),
          after: (after) => parseCursor(after, 1),
          limit: parseLimit,
        }),
      )
      const conditions = Object.entries(filters).flatMap(([column, value]): Array<Condition> =>
        value === undefined ? [] : [[`${column} = ?`, value]],
      )
      conditions.push(tenant)
      if (!isOperator(principal)) conditions.push(this.#readableBy(principal))
      if (only === null) conditions.push(["tenant IS NULL"])
      if (!words) return toPage(yield* this.#byActivity(conditions, cursor, limit), limit, cursorAt)
      return yield* this.#having(words, yield* this.#byActivity(conditions, cursor, SEARCHED.sessions), limit)
    })
  }

  /** Up to one more than `limit` of the sessions past `cursor`. */
  readonly #byActivity = Effect.fnUntraced(
    { self: this },
    function* (conditions: ReadonlyArray<Condition>, cursor: Array<Value> | undefined, limit: number) {
      let [select, time] = [SELECT_SESSIONS, "updated"]
      // SQLite keeps no statistics here, so it cannot tell a rare owner or status from a common one.
      if (this.#database.dialect === "sqlite") {
        const [where, ...values] = allOf(conditions)
        const sql = `SELECT 1 FROM sessions WHERE ${where} LIMIT 1 OFFSET ${MAX_SORTED_SESSIONS}`
        if ((yield* this.#database.rows(sql, values)).length > 0) select += " INDEXED BY sessions_by_activity"
        else time = "updated + 0"
      }
      const past: Array<Condition> = cursor ? [[`(${time}, id) < (?, ?)`, ...cursor]] : []
      const rows = yield* this.#select<Row>(select, [...conditions, ...past], `${time} DESC, id DESC`, limit)
      return rows.map((row) => toRow(row).summary)
    },
  )

  /** The page of those `candidates` that have all `words`. It ends early once it has read enough. */
  readonly #having = Effect.fnUntraced(
    { self: this },
    function* (words: ReadonlyArray<string>, candidates: ReadonlyArray<SessionSummary>, limit: number) {
      yield* this.#log.writer.level
      const items: Array<SessionSummary> = []
      let [read, characters] = [0, 0]
      const end = Math.min(candidates.length, SEARCHED.sessions)
      for (; read < end && items.length < limit && characters < SEARCHED.characters; read++) {
        const found = yield* findWords(this.#log, candidates[read]!.sessionId, words)
        if (found.excerpt !== undefined) items.push({ ...candidates[read]!, excerpt: found.excerpt })
        characters += found.characters
        if (read % SEARCHED.atOnce === 0) yield* Effect.yieldNow
      }
      return { items, ...(read < candidates.length && { next: cursorAt(candidates[read - 1]!) }) }
    },
  )

  /** What `principal` may answer: the questions of their own sessions, and the approvals that they are an approver of. */
  waiting(principal: Principal, query: WaitingQuery): Effect.Effect<Paged<WaitingInput>, EvaError> {
    return Effect.gen({ self: this }, function* () {
      const { limit, after, tenant } = yield* attempt(() =>
        parseFields("The query", query, {
          tenant: (named) => inTenant(principal, named),
          after: (given) => parseCursor(given, 2),
          limit: parseLimit,
        }),
      )
      const conditions: Array<Condition> = [tenant]
      if (!isOperator(principal)) {
        const approving = (isOwner: boolean): Array<string> =>
          [...this.#agents.keys()].filter((name) => this.#access.mayApprove(principal, name, isOwner))
        const [anyones, own] = [approving(false), approving(true)]
        const [isOwn, ...ownValues] = this.#readableBy(principal)
        conditions.push([
          `(kind = 'approval' AND ${agentAmong(anyones)} OR ${isOwn} AND (kind = 'question' OR ${agentAmong(own)}))`,
          ...anyones,
          ...ownValues,
          ...own,
        ])
      }
      const select = "SELECT session, agent, owner, tenant, key, time, data FROM waiting_inputs"
      const mayAnswer = (item: WaitingInput): boolean => {
        const isOwner = item.owner === principal.id && !isAnonymous(principal)
        return (
          item.kind === "question" || this.#access.mayApprove(principal, item.agent, isOwner, approvalOf(item, item))
        )
      }
      // An agent's function may refuse any number of the rows.
      const items: Array<WaitingInput> = []
      for (let cursor = after; items.length <= limit; yield* Effect.yieldNow) {
        const past: Array<Condition> = cursor ? [["(time, session, request) > (?, ?, ?)", ...cursor]] : []
        const size = cursor === after ? limit : SCANNED_REQUESTS
        const rows = yield* this.#select<WaitingRow>(select, [...conditions, ...past], "time, session, request", size)
        const read = rows.map(toWaiting)
        items.push(...read.filter(mayAnswer))
        if (read.length <= size) break
        const { time, sessionId, requestId } = read.at(-1)!
        cursor = [time, sessionId, requestId]
      }
      return toPage(items, limit, ({ time, sessionId, requestId }) => `${time}~${sessionId}~${requestId}`)
    })
  }

  /** The requests that one session waits on, oldest first. */
  waitingIn(id: string): Effect.Effect<Array<InputRequest>, EvaError> {
    const rows = this.#database.rows<[string]>(
      "SELECT data FROM waiting_inputs WHERE session = ? ORDER BY time, request",
      [id],
    )
    return Effect.map(rows, (all) => all.map(([data]) => decodeJson<InputRequest>(data)))
  }

  /** The rows of the sessions that `principal` owns and may read. No list can tell one anonymous caller from another. */
  #readableBy(principal: Principal): Condition {
    if (isAnonymous(principal)) return ["1 = 0"]
    const { names } = admissionOf(principal)
    const known = [...new Set([...this.#agents.keys(), ...(names ?? [])])]
    const closed = known.filter((name) => this.#access.readRefusal(principal, name))
    // An agent that has left the project is in neither list. Its sessions are readable, unless a scope leaves it out.
    if (!names) return [`owner = ? AND NOT ${agentAmong(closed)}`, principal.id, ...closed]
    const open = known.filter((name) => !closed.includes(name))
    return [`owner = ? AND ${agentAmong(open)}`, principal.id, ...open]
  }

  #select<R extends ReadonlyArray<Value>>(
    select: string,
    conditions: ReadonlyArray<Condition>,
    order: string,
    limit: number,
  ): Effect.Effect<ReadonlyArray<R>, EvaError> {
    const [where, ...values] = allOf(conditions)
    return this.#database.rows<R>(`${select} WHERE ${where} ORDER BY ${order} LIMIT ?`, [...values, limit + 1])
  }
}
