import {
  covers,
  decodeJson,
  encodeJson,
  type EvaError,
  expectObject,
  expectText,
  type HistoryQuery,
  ifGiven,
  invalid,
  isReserved,
  isWithin,
  type Json,
  parseFields,
  parseLimit,
  parsePattern,
  type TenantLimit,
  type Topic,
  type TopicPattern,
} from "@evabus/core"
import { type Entry, type Log, maybeOfTenant, type Value } from "@evabus/eventbus"
import { canonicalJson, expectSpan, filterParsers } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { oneOf } from "../define/Checks.ts"

/** A page ends early rather than pass this, but always has one item. */
export const MAX_PAGE_BYTES: number = 2 * 1024 * 1024
/** Sorts after any text that can follow a prefix. */
export const LAST = "\u{10FFFF}\u{10FFFF}"

/** How many events one statement looks at, a few milliseconds' worth: by envelope, by payload, and by the key index. */
const [SCANNED_ENVELOPES, SCANNED_PAYLOADS, SCANNED_OF_KEY] = [16_384, 4096, 256]
const MAX_ROWS_PER_SCAN = 1024
const MAX_SCANS_PER_PAGE = 16
/** SQL passes over larger payloads unread. They are read one page at a time, up to a total. */
const [MAX_SCANNED_PAYLOAD_BYTES, MAX_READ_BYTES, MAX_READ_EVENTS] = [4096, 8 * 1024 * 1024, 4096]
const MAX_WHERE_BYTES = 4096
const MAX_LIKE_CHARACTERS = 100

/** A checked `HistoryQuery`. */
export interface Search {
  readonly pattern: TopicPattern
  readonly key: string | undefined
  readonly tenant: TenantLimit
  readonly source: string | undefined
  readonly since: number | undefined
  readonly until: number | undefined
  /** Each path, with its value as canonical JSON. */
  readonly where: ReadonlyArray<readonly [path: string, json: string]>
  readonly runtime: boolean
  readonly after: number
  readonly before: number | undefined
  readonly limit: number
}

const parseSeq = (name: string): ((value: number | undefined) => number | undefined) =>
  ifGiven((value: number) => {
    if (Number.isSafeInteger(value) && value >= 0) return value
    throw invalid(`${name} must be a seq: a whole number, where 0 is the start of the log.`)
  })

export const parseSearch = (query: HistoryQuery): Search => {
  const search = parseFields("The query", query, {
    pattern: (pattern = "/**") => parsePattern(pattern),
    ...filterParsers,
    source: ifGiven((source: string) => (expectText("source", source), source)),
    where(where = {}) {
      expectObject("where", where)
      const fields = decodeJson<Record<string, Json>>(encodeJson("where", where, MAX_WHERE_BYTES))
      return Object.entries(fields).map(([path, value]) => [path, canonicalJson(value)] as const)
    },
    runtime: (runtime = true) => oneOf("runtime", runtime, [true, false]),
    after: (after) => parseSeq("after")(after) ?? 0,
    before: parseSeq("before"),
    limit: parseLimit,
  })
  return expectSpan(search)
}

/** Whether `path` leads to the value `json`. A dot parts two fields, unless a field has it in its name. */
const holds = (value: unknown, path: string, json: string): boolean => {
  if (typeof value !== "object" || value === null) return false
  const at = (field: string): unknown =>
    Object.prototype.propertyIsEnumerable.call(value, field) ? Reflect.get(value, field) : undefined
  if (canonicalJson(at(path)) === json) return true
  return path.matchAll(/\./gu).some(({ index }) => holds(at(path.slice(0, index)), path.slice(index + 1), json))
}

/** A LIKE pattern for each payload that has this value at this path, and for some others. */
const likeField = ([path, json]: Search["where"][number]): string => {
  const field = path.slice(path.lastIndexOf(".") + 1)
  // A number may be an index in a list, and the fields of an object may come in any order.
  const text = (/^\d+$/u.test(field) ? "" : `${JSON.stringify(field).slice(1)}:`) + (/^[[{]/u.test(json) ? "" : json)
  return `%${Array.from(text.replaceAll(/[\\%]/gu, "_")).slice(0, MAX_LIKE_CHARACTERS).join("")}%`
}

type Condition = readonly [sql: string, ...parameters: Array<Value>]

const ifSet = (sql: string, value: Value | undefined): Condition => (value === undefined ? [""] : [sql, value])

/** SQL that every wanted event meets. It is wider than the search, and only spares `accepts` most other events. */
const narrowing = ({ pattern, key, tenant, source, since, until, where, runtime }: Search): Condition => {
  const prefix = pattern.split("/*")[0]!
  const conditions: ReadonlyArray<Condition> = [
    ifSet("AND time >= ?", since),
    ifSet("AND time <= ?", until),
    ifSet("AND coalesce(key, '') = ?", key),
    ifSet("AND source = ?", source),
    pattern === "/**"
      ? [""]
      : ["AND topic BETWEEN ? AND ? AND topic LIKE ?", prefix, prefix + LAST, pattern.replace(/\/\*\*$|[*\\]/gu, "%")],
    [runtime ? "" : "AND topic NOT BETWEEN '/eva/' AND '/eva/~'"],
    maybeOfTenant(tenant ?? undefined),
    ...where
      .slice(0, 2)
      .map((field): Condition => [
        `AND (octet_length(payload) > ${MAX_SCANNED_PAYLOAD_BYTES} OR payload LIKE ?)`,
        likeField(field),
      ]),
  ]
  return [conditions.map(([sql]) => sql).join(" "), ...conditions.flatMap(([, ...values]) => values)]
}

const accepts = ({ tenant, where }: Search, entry: Entry): boolean => {
  if (!isWithin(tenant, entry.tenant)) return false
  const payload = where.length > 0 && decodeJson(entry.json)
  return where.every(([path, json]) => holds(payload, path, json))
}

type Row = [seq: number, topic: Topic, size: number]

/** Returns the function that scans one short stretch below `before`. It gives rows newest first, and where to go on. */
const scanner = ({ database, reader }: Log, search: Search) => {
  const { key, after, where } = search
  const [conditions, ...parameters] = narrowing(search)
  const select = (among: string, values: ReadonlyArray<number>): Effect.Effect<ReadonlyArray<Row>, EvaError> =>
    database.rows<Row>(
      `SELECT seq, topic, octet_length(payload) FROM events WHERE ${among} ${conditions}
       ORDER BY seq DESC LIMIT ${MAX_ROWS_PER_SCAN}`,
      [...values, ...parameters],
    )
  let candidates: { readonly seqs: Array<number>; readonly next: number } | undefined

  return Effect.fnUntraced(function* (before: number) {
    if (!key) {
      const from = Math.max(after + 1, before - (where.length > 0 ? SCANNED_PAYLOADS : SCANNED_ENVELOPES))
      const rows = yield* select("seq < ? AND seq >= ?", [before, from])
      return { rows, next: rows.length < MAX_ROWS_PER_SCAN ? from : rows.at(-1)![0] }
    }
    if (!candidates?.seqs.length) candidates = yield* reader.candidatesBefore(key, after, before)
    const seqs = candidates.seqs.splice(0, SCANNED_OF_KEY)
    // Always as many parameters, so that one prepared statement serves.
    const padded = Array.from({ length: SCANNED_OF_KEY }, (_, index) => seqs[index] ?? 0)
    const rows = yield* select(`seq IN (${padded.map(() => "?").join()})`, padded)
    return { rows, next: candidates.seqs.length > 0 ? seqs.at(-1)! : candidates.next }
  })
}

/** One page of a search, newest first. It does a bounded amount of work, and lets other work run between its scans. */
export const searchHistory = Effect.fnUntraced(function* (
  log: Log,
  search: Search,
): Effect.fn.Return<{ readonly entries: Array<Entry>; readonly head: number; readonly next?: number }, EvaError> {
  const { pattern, runtime, after, limit } = search
  const head = yield* log.writer.level
  const scan = scanner(log, search)
  const entries: Array<Entry> = []
  const [page, read] = [{ bytes: 0 }, { bytes: 0, events: 0 }]
  let next = Math.min(search.before ?? Infinity, head + 1)

  for (let scans = 0; next > after + 1 && scans < MAX_SCANS_PER_PAGE; scans++) {
    const scanned = yield* scan(next)
    const rows = scanned.rows.filter(([, topic]) => covers(pattern, topic) && (runtime || !isReserved(topic)))
    while (rows.length > 0) {
      if (entries.length === limit || read.bytes > MAX_READ_BYTES || read.events > MAX_READ_EVENTS)
        return { entries, head, next: rows[0]![0] + 1 }
      let bytes = 0
      const fit = rows.filter(([, , size], index) => (bytes += size) <= MAX_PAGE_BYTES || index === 0).length
      const some = rows.splice(0, Math.min(fit, Math.max(limit, SCANNED_OF_KEY / 4)))
      for (const entry of (yield* log.reader.at(some.map(([seq]) => seq).reverse())).toReversed()) {
        read.bytes += entry.json.length
        read.events++
        if (!accepts(search, entry)) continue
        page.bytes += Buffer.byteLength(entry.json)
        if (entries.length === limit || (page.bytes > MAX_PAGE_BYTES && entries.length > 0))
          return { entries, head, next: entry.seq + 1 }
        entries.push(entry)
      }
      yield* Effect.yieldNow
    }
    next = scanned.next
    yield* Effect.yieldNow
  }
  return { entries, head, ...(next > after + 1 && { next }) }
})
