import {
  type Activity,
  attempt,
  badCursor,
  covers,
  decodeJson,
  type EvaError,
  expectKeys,
  type HistoryPage,
  type HistoryQuery,
  type Instance,
  instanceKey,
  type InstanceQuery,
  type InTenant,
  invalid,
  isReserved,
  isWithin,
  keyOfInstance,
  optionalTenant,
  type Paged,
  type PageQuery,
  parseKey,
  parseLimit,
  parsePattern,
  type PendingTimer,
  tenantField,
  tenantOfInstance,
  type Topic,
} from "@evabus/core"
import { EventLog, maybeOfTenant, toEvent } from "@evabus/eventbus"
import { Subscriptions, Timers } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { type ActorServices, Generation } from "../define/ActorDefinition.ts"
import { STATES } from "../Tables.ts"

/** A page ends early rather than pass this, but always has one item. */
const MAX_PAGE_BYTES = 2 * 1024 * 1024
/** One statement looks at this many events and returns at most that many rows: a few milliseconds' worth. */
const SCAN_EVENTS = 16_384
const SCAN_ROWS = 1024
const MAX_SCANS_PER_PAGE = 32
/** Sorts after any text that can follow a prefix. */
const LAST = "\u{10FFFF}\u{10FFFF}"

/** Bounded looks into the store. Each checks its own arguments. */
export interface Inspector {
  history(query: HistoryQuery): Effect.Effect<HistoryPage, EvaError>
  instances(actor: string, query: InstanceQuery): Effect.Effect<Paged<Instance>, EvaError>
  timers(query: PageQuery & InTenant): Effect.Effect<Paged<PendingTimer>, EvaError>
  readonly activity: Effect.Effect<Activity, EvaError>
}

/** Checks a query's keys, and gives a test of whether its page has room for one more item of that size. */
const roomIn = (query: InTenant & { readonly limit?: number | undefined }, keys: Array<string>) => {
  expectKeys("The query", query, [...keys, "tenant", "after", "limit"])
  const limit = parseLimit(query.limit)
  let [items, bytes] = [0, 0]
  const takes = (size: number): boolean => ((bytes += size) <= MAX_PAGE_BYTES || items === 0) && ++items <= limit
  return { limit, takes, tenant: optionalTenant(query.tenant) }
}

const parseSeq = (name: string, seq: unknown): number => {
  if (typeof seq === "number" && Number.isSafeInteger(seq) && seq >= 0) return seq
  throw invalid(`${name} must be a seq: a whole number, where 0 is the start of the log.`)
}

/** Text that JavaScript sorts as the store sorts `text`: by code point, not by UTF-16 unit. */
const rank = (text: string): string =>
  text.replace(/[\ud800-\uffff]/g, (unit) =>
    String.fromCharCode(unit.charCodeAt(0) + (unit < "\ue000" ? 0x2000 : -0x800)),
  )

/** The first `count` distinct `ids`, without sorting all of them. */
const smallest = (ids: Iterable<string>, count: number): Array<string> => {
  let kept = new Map<string, string>()
  let cutoff: string | undefined
  const trim = (): void => {
    const ranks = [...kept.keys()].toSorted().slice(0, count)
    kept = new Map(ranks.map((each) => [each, kept.get(each)!]))
    cutoff = ranks[count - 1]
  }
  for (const id of ids) {
    const ranked = rank(id)
    if ((cutoff === undefined || ranked < cutoff) && kept.set(ranked, id).size > 2 * count) trim()
  }
  trim()
  return [...kept.values()]
}

export const makeInspector: Effect.Effect<Inspector, never, ActorServices> = Effect.gen(function* () {
  const [log, { intake, stamp }, { activity }] = yield* Effect.all([EventLog, Generation, Subscriptions])
  const timers = yield* Timers
  const context = yield* Effect.context<ActorServices>()
  return {
    history: Effect.fnUntraced(function* (query) {
      const head = yield* log.writer.level
      const { takes, tenant, pattern, after, before } = yield* attempt(() => ({
        ...roomIn(query, ["pattern", "runtime", "before"]),
        pattern: parsePattern(query.pattern ?? "/**"),
        after: parseSeq("after", query.after ?? 0),
        before: Math.min(parseSeq("before", query.before ?? head + 1), head + 1),
      }))
      const prefix = pattern.split("/*")[0]!
      // Wider than the pattern: SQL only spares `covers` the rows that cannot match.
      const like = pattern.replace(/\/\*\*$|[*\\]/gu, "%")
      const hidden = query.runtime === false
      const [ofTenant, ...tenantLike] = maybeOfTenant(tenant)
      const sql = `SELECT seq, topic, octet_length(payload) FROM events
        WHERE seq < ? AND seq >= ? AND topic BETWEEN ? AND ? AND topic LIKE ? ${ofTenant}
        ${hidden ? "AND topic NOT BETWEEN '/eva/' AND '/eva/~'" : ""}
        ORDER BY seq DESC LIMIT ${SCAN_ROWS}`

      const seqs: Array<number> = []
      let next = before
      scanning: for (let scans = 0; next > after + 1 && scans < MAX_SCANS_PER_PAGE; scans++) {
        const from = Math.max(after + 1, next - SCAN_EVENTS)
        const rows = yield* log.database.rows<[number, Topic, number]>(sql, [
          next,
          from,
          prefix,
          prefix + LAST,
          like,
          ...tenantLike,
        ])
        for (const [seq, topic, size] of rows) {
          if (covers(pattern, topic) && !(hidden && isReserved(topic))) {
            if (!takes(size)) break scanning
            seqs.push(seq)
          }
          next = seq
        }
        if (rows.length < SCAN_ROWS) next = from
        yield* Effect.yieldNow
      }
      const items = (yield* log.reader.at(seqs.toReversed()))
        .filter((entry) => isWithin(tenant, entry.tenant))
        .map(toEvent)
        .map(stamp)
        .toReversed()
      return { items, head, ...(next > after + 1 && { next }) }
    }),

    instances: Effect.fnUntraced(function* (actor, query) {
      const { limit, takes, tenant, definition, prefix } = yield* attempt(() => ({
        ...roomIn(query, ["prefix"]),
        definition: intake.actor(actor),
        prefix: parseKey(query.prefix ?? ""),
      }))
      const start = `${actor} ${instanceKey(tenant, prefix)}`
      if (!definition.state) return { items: [] }
      // A cursor is an ID, not a key, so that the one after the empty key is not empty.
      const after = query.after ?? ""
      if (typeof after !== "string") return yield* badCursor()
      const past = rank(after)
      // The journal first: a merge between the two reads then shows a key twice, and never hides it.
      const unmerged = log.keyValue.unmerged(STATES).filter((id) => id.startsWith(start) && rank(id) > past)
      const journaled = smallest(unmerged, limit + 1)
      const merged = yield* log.database.rows<[string]>(
        `SELECT id FROM ${STATES} WHERE id ${past >= rank(start) ? ">" : ">="} ? AND id <= ? ORDER BY id LIMIT ?`,
        [past >= rank(start) ? after : start, start + LAST, limit + 1],
      )

      const items: Array<Instance> = []
      const ids = smallest([...journaled, ...merged.flat()], limit + 1)
      for (const id of ids) {
        const instance = id.slice(actor.length + 1)
        const state = yield* Effect.provideContext(definition.state(instance), context)
        if (!takes(JSON.stringify(state).length)) return { items, next: ids[items.length - 1]! }
        items.push({ key: keyOfInstance(instance), ...tenantField(tenantOfInstance(instance)), state })
      }
      return { items }
    }),

    timers: Effect.fnUntraced(function* (query) {
      const { limit, takes, tenant } = yield* attempt(() => roomIn(query, []))
      const page = yield* timers.list({ after: query.after, limit, tenant }, takes)
      const items = page.items.map(({ id, due, event }): PendingTimer => {
        const { topic, json, source, key, target } = event
        return {
          id,
          due,
          topic,
          payload: decodeJson(json),
          source,
          ...(key && { key }),
          ...tenantField(event.tenant),
          ...(target && { target }),
        }
      })
      return { ...page, items }
    }),

    activity,
  }
})
