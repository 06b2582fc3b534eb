import {
  AgentId,
  attempt,
  badCursor,
  type DeadLetter,
  type DeadLetterFilter,
  type DeadLetterGroup,
  type DeadLetterGroups,
  type DeadLetterPage,
  type DeadLetterQuery,
  decodeJson,
  type ErrorJson,
  type EvaError,
  ifGiven,
  instanceKey,
  invalid,
  keyOfInstance,
  optionalTenant,
  parseFields,
  parseKey,
  parseLimit,
  toPage,
} from "@evabus/core"
import { bulk, type Log, toEvent, type Value } from "@evabus/eventbus"
import * as Effect from "effect/Effect"
import { deadLetterId, parseDeadLetterId } from "../delivery/DeadLetter.ts"
import { errorPattern, groupFields, UNKNOWN_GROUP } from "./ErrorGroup.ts"

type Result<A> = Effect.Effect<A, EvaError>

/** Names a dead letter. */
export type LetterRef = readonly [seq: number, subscription: string]

/** Reads dead letters. */
export interface DeadLetterQueries {
  /** One page, oldest event first. */
  list(this: void, query: DeadLetterQuery): Result<DeadLetterPage>
  get(this: void, id: string): Result<DeadLetter | undefined>
  has(this: void, id: string): Result<boolean>
  groups(this: void, filter: DeadLetterFilter): Result<DeadLetterGroups>
  /** The serial of the newest dead letter. One that comes later, or fails again, gets a higher one. */
  readonly latestSerial: Result<number>
  /** How many match in each group, up to the serial `asOf`. */
  tally(this: void, filter: DeadLetterFilter, asOf: number): Result<ReadonlyArray<Tally>>
  /** The next `limit` that match, up to the serial `asOf`, oldest event first. */
  next(
    this: void,
    filter: DeadLetterFilter,
    asOf: number,
    after: LetterRef,
    limit: number,
  ): Result<ReadonlyArray<LetterRef>>
}

type Tally = Pick<DeadLetterGroup, "agent" | "group" | "outcomeUnknown" | "count" | "firstAt" | "lastAt"> & {
  readonly oldest: number
}

const MAX_GROUPS = 200

const parseTime =
  (name: string) =>
  (time: number | undefined): number | undefined => {
    if (time === undefined || (Number.isSafeInteger(time) && time >= 0)) return time
    throw invalid(`${name} must be a time, in whole milliseconds since 1970.`)
  }

/** The parsers of the fields that filters of events, dead letters and runs share. */
export const filterParsers = {
  key: ifGiven((key: string): string => parseKey(key)),
  tenant: optionalTenant,
  since: parseTime("since"),
  until: parseTime("until"),
}

/** Refuses a span of time that has its ends swapped, which would look like one with nothing in it. */
export const expectSpan = <Span extends Pick<DeadLetterFilter, "since" | "until">>(span: Span): Span => {
  if ((span.since ?? 0) > (span.until ?? Infinity)) throw invalid("since must not be after until.")
  return span
}

export const parseDeadLetterFilter = (filter: DeadLetterFilter, what = "The filter"): DeadLetterFilter =>
  expectSpan(
    parseFields(what, filter, {
      agent: ifGiven((name) => AgentId.parse(name)),
      group: ifGiven((group) => {
        if (typeof group === "string" && /^(?:unknown-)?[\da-f]{12}$/u.test(group)) return group
        throw invalid(`group must be the "group" of a dead letter, as "eva dead groups" prints it.`)
      }),
      ...filterParsers,
      outcomeUnknown: ifGiven((flag) => {
        if (typeof flag === "boolean") return flag
        throw invalid("outcomeUnknown must be true or false.")
      }),
    }),
  )

/** The condition for a filter that has been checked, and its values. */
const whereOf = (filter: DeadLetterFilter, asOf?: number): [sql: string, values: Array<Value>] => {
  const { agent, group, key, tenant, since, until, outcomeUnknown } = filter
  const tests: ReadonlyArray<readonly [sql: string, ...values: Array<Value | undefined>]> = [
    ["subscription = ?", agent],
    ["error_group = ?", group],
    // The instance of a shared actor has no tenant, though its event has one.
    key === undefined ? ["1 = 1"] : ["key IN (?, ?)", instanceKey(tenant, key), instanceKey(undefined, key)],
    ["tenant = ?", tenant],
    ["time >= ?", since],
    ["time <= ?", until],
    // Joined to empty text, so that SQLite does not read the index in an order that it must then sort.
    [`error_group || '' ${outcomeUnknown ? ">=" : "<"} ?`, outcomeUnknown === undefined ? undefined : UNKNOWN_GROUP],
    ["serial <= ?", asOf],
  ]
  const given = tests.filter((test) => !test.includes(undefined))
  return [given.map(([sql]) => sql).join(" AND "), given.flatMap(([, ...values]) => values.map((value) => value!))]
}

const selectBatches = bulk<[subscription: string, leader: number, seq: number]>(
  1,
  (leaders) => `SELECT subscription, leader, seq FROM batches WHERE leader IN (${leaders}) ORDER BY seq`,
)

type Row = [seq: number, name: AgentId, attempts: number, time: number, error: string, group: string]
const SELECT = "SELECT seq, subscription, attempts, time, error, error_group FROM dead_letters"

export const makeDeadLetterQueries = (log: Log): DeadLetterQueries => {
  const { database, reader } = log

  /** The letters of `rows`, as far as one read gives their events. */
  const toLetters = Effect.fnUntraced(function* (rows: ReadonlyArray<Row>) {
    const entries = yield* reader.at([...new Set(rows.map(([seq]) => seq))])
    const bySeq = new Map(entries.map((entry) => [entry.seq, entry]))
    const members = yield* selectBatches(database, [...bySeq.keys()])
    const byLetter = Map.groupBy(members, ([name, leader]) => deadLetterId(name, leader))
    return rows.flatMap(([seq, agent, attempts, time, text, group]): Array<DeadLetter> => {
      const [id, entry] = [deadLetterId(agent, seq), bySeq.get(seq)]
      if (!entry) return []
      const [batch, error] = [byLetter.get(id)?.map(([, , member]) => member), decodeJson<ErrorJson>(text)]
      return [
        { id, agent, event: toEvent(entry), ...(batch && { batch }), error, attempts, time, ...groupFields(group) },
      ]
    })
  })

  const rowOf = (id: string): Result<ReadonlyArray<Row>> =>
    database.rows<Row>(`${SELECT} WHERE seq = ? AND subscription = ?`, parseDeadLetterId(id) ?? [0, ""])

  const tally = Effect.fnUntraced(function* (filter: DeadLetterFilter, asOf?: number) {
    const [where, values] = whereOf(filter, asOf)
    const rows = yield* database.rows<[AgentId, string, number, number, number, number]>(
      `SELECT subscription, error_group, count(*), min(time), max(time), min(seq) FROM dead_letters
       WHERE ${where} GROUP BY subscription, error_group`,
      values,
    )
    return rows.map(([agent, group, count, firstAt, lastAt, oldest]): Tally => ({
      agent,
      ...groupFields(group),
      count,
      firstAt,
      lastAt,
      oldest,
    }))
  })

  return {
    list: Effect.fnUntraced(function* ({ after, limit, ...filter }) {
      const start = after === undefined ? [0, ""] : (parseDeadLetterId(after) ?? (yield* badCursor()))
      const most = yield* attempt(() => parseLimit(limit))
      const [where, values] = whereOf(yield* attempt(() => parseDeadLetterFilter(filter, "The query")))
      const rows = yield* database.rows<Row>(
        `${SELECT} WHERE (seq, subscription) > (?, ?) AND ${where} ORDER BY seq, subscription LIMIT ?`,
        [...start, ...values, most + 1],
      )
      const page = toPage(rows, most, ([seq, name]) => deadLetterId(name, seq))
      const items = yield* toLetters(page.items)
      // Large events may not all fit one read. The next page then begins with the first that did not.
      const last = items.at(-1)
      return last && last.event.seq < page.items.at(-1)![0] ? { items, next: last.id } : { ...page, items }
    }),
    get: (id) => Effect.map(Effect.flatMap(rowOf(id), toLetters), ([letter]) => letter),
    has: (id) => Effect.map(rowOf(id), (rows) => rows.length > 0),
    groups: Effect.fnUntraced(function* (filter) {
      const all = yield* tally(yield* attempt(() => parseDeadLetterFilter(filter)))
      const items: Array<DeadLetterGroup> = []
      const largest = all.toSorted((a, b) => b.count - a.count || a.oldest - b.oldest).slice(0, MAX_GROUPS)
      for (const { oldest, ...group } of largest) {
        const [where, values] = whereOf({ ...filter, agent: group.agent, group: group.group })
        const sql = `SELECT seq, key, error FROM dead_letters WHERE seq >= ? AND ${where} ORDER BY seq LIMIT 1`
        const [row] = yield* database.rows<[number, string, string]>(sql, [oldest, ...values])
        // They have all been settled since they were counted.
        if (!row) continue
        const error = decodeJson<ErrorJson>(row[2])
        const pattern = errorPattern(error.message, keyOfInstance(row[1]))
        items.push({ ...group, pattern, sample: deadLetterId(group.agent, row[0]), error })
      }
      const total = all.reduce((sum, { count }) => sum + count, 0)
      return { items, total, omitted: Math.max(0, all.length - MAX_GROUPS) }
    }),
    latestSerial: Effect.map(database.rows<[number]>("SELECT latest FROM dead_letter_serials"), ([row]) => row![0]),
    tally,
    next(filter, asOf, after, limit) {
      const [where, values] = whereOf(filter, asOf)
      return database.rows<LetterRef>(
        `SELECT seq, subscription FROM dead_letters WHERE (seq, subscription) > (?, ?) AND ${where}
         ORDER BY seq, subscription LIMIT ?`,
        [...after, ...values, limit],
      )
    },
  }
}
