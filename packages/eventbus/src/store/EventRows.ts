import { decodeJson, type EventId, SESSION_TOPICS, type Topic, TOPICS } from "@evabus/core"
import { type Draft, type Entry, idPrefix, toEntry } from "../Entry.ts"
import type { Value } from "./Database.ts"
import { type Bulk, bulk } from "./Table.ts"

// Events are written to the table `event_rows` and read through the view `events`, which restores the prefix of a
// stream's topic and the runtime's source.

/** The key-value namespace from an ID that was chosen, and who chose it, to its event's `seq`. */
export const CHOSEN_IDS = "chosen_ids"

/** Under this prefix, the events with one key form a stream that is read by index. */
export const STREAM_TOPICS: string = SESSION_TOPICS
/** Stored in place of `STREAM_TOPICS`. It sorts after the slash that starts every other topic. */
export const STREAM_MARK = "~"
/** The most common source, which is stored as empty text. */
export const DEFAULT_SOURCE = "eva"

/** The key of the stream that an event is in, if it is in one. */
export const streamOf = ({ topic, key }: Draft): string | undefined =>
  topic.startsWith(STREAM_TOPICS) ? key : undefined

/** To stay small, the index holds five characters of a key. It works best for keys that are random there. */
export const indexedPart = (key: string): string => `substr(${key}, 3, 5)`

/** The rows of the index `events_of_runs`. A list of ended runs would otherwise scan the whole log whenever it is short. */
export const OF_RUNS: string = `topic BETWEEN '${TOPICS.run}' AND '${TOPICS.run}~'`

/** SQL that starts with AND, for a query on the view `events`, and its parameters. */
export type Condition = readonly [sql: string, ...parameters: Array<string>]

/** How far one statement scans when SQL does the filtering: a few milliseconds' worth. */
export const MAX_SCANNED_EVENTS = 16_384

/** Finds the events of one stream by index. */
export const ofStream = (key: string): Condition => [
  `AND in_stream AND ${indexedPart("key")} = ${indexedPart("?")} AND key = ?`,
  key,
  key,
]

/** A LIKE pattern for JSON text that has this `tenant` field. Some other text matches it too. */
export const likeTenant = (tenant: string): string => `%"tenant":${JSON.stringify(tenant).replaceAll("\\", "_")}%`

/** A condition that all of a tenant's events meet, and a few others. Without a tenant, all events meet it. */
export const maybeOfTenant = (tenant: string | undefined): Condition =>
  tenant === undefined ? [""] : ["AND extra LIKE ?", likeTenant(tenant)]

/** The rarer fields, as one JSON column. It is null for most roots and their children. A cause that is the root is left out. */
type Extra = [
  hops: number,
  cause?: EventId | null | undefined,
  rest?: Pick<Draft, "tenant" | "target" | "requestId" | "traceparent" | "note"> | null,
  correlationSeq?: number | null | undefined,
  causationSeq?: number,
]

/** A condition that all events with a tenant meet, and a few others. */
export const MAY_HAVE_TENANT = `extra LIKE '%"tenant":%'`
/** Selects `extra` only for those, for `tenantInExtra`. */
export const TENANT_EXTRA: string = `CASE WHEN ${MAY_HAVE_TENANT} THEN extra END`

export const tenantInExtra = (extra: string | null): string | undefined =>
  extra === null ? undefined : decodeJson<Extra>(extra)[2]?.tenant

export type EventRow = readonly [
  seq: number,
  time: number,
  topic: Topic,
  key: string | null,
  source: string,
  id: EventId | null,
  correlation: EventId | null,
  extra: string | null,
  payload: string,
]

export const ENVELOPE_COLUMNS = "seq, time, topic, key, source, id, correlation, extra"

export const insertEvents: Bulk<never> = bulk(9, (rows) => `INSERT INTO event_rows VALUES ${rows}`)

export const selectEvents: Bulk<EventRow> = bulk(
  1,
  (seqs) => `SELECT ${ENVELOPE_COLUMNS}, payload FROM events WHERE seq IN (${seqs}) ORDER BY seq`,
)

const encodeExtra = (draft: Draft): Value => {
  const { hops, causationId, correlationId, causationSeq, correlationSeq, target, requestId, traceparent, note } = draft
  const cause = causationId === correlationId && causationSeq === correlationSeq ? undefined : causationId
  const { tenant } = draft
  const rest =
    tenant || target || requestId || traceparent || note !== undefined
      ? { tenant, target, requestId, traceparent, note }
      : null
  if (cause && causationSeq) return JSON.stringify([hops, cause, rest, correlationSeq, causationSeq] satisfies Extra)
  if (correlationSeq) return JSON.stringify([hops, cause, rest, correlationSeq] satisfies Extra)
  if (rest) return JSON.stringify([hops, cause, rest] satisfies Extra)
  return cause ? `[${hops},"${cause}"]` : hops === (correlationId ? 1 : 0) ? null : `[${hops}]`
}

/** Adds one event's columns to the flat list that `insertEvents` takes. */
export const pushRow = (values: Array<Value>, draft: Draft, seq: number, time: number): void => {
  const { topic, key, source, id, correlationId, json } = draft
  values.push(
    seq,
    time,
    topic.startsWith(STREAM_TOPICS) ? STREAM_MARK + topic.slice(STREAM_TOPICS.length) : topic,
    key ?? null,
    source === DEFAULT_SOURCE ? "" : source,
    id ?? null,
    correlationId ?? null,
    encodeExtra(draft),
    json,
  )
}

export const fromRow = ([seq, time, topic, key, source, id, correlation, extra, json]: EventRow): Entry => {
  const [hops, cause, rest, correlationSeq, causationSeq]: Extra =
    extra === null ? [correlation ? 1 : 0] : decodeJson<Extra>(extra)
  const draft: Draft = {
    topic,
    json,
    source,
    key: key ?? undefined,
    id: id ?? undefined,
    correlationId: correlation ?? undefined,
    causationId: cause ?? correlation ?? undefined,
    correlationSeq: correlationSeq ?? undefined,
    causationSeq: causationSeq ?? (cause ? undefined : (correlationSeq ?? undefined)),
    hops,
    ...rest,
  }
  return toEntry(draft, seq, time, id === null ? idPrefix(time) : "")
}
