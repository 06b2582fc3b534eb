import {
  type Activity,
  attempt,
  badCursor,
  decodeJson,
  type EvaError,
  expectKeys,
  type HistoryPage,
  type HistoryQuery,
  type Instance,
  instanceKey,
  type InstanceQuery,
  type InTenant,
  keyOfInstance,
  type KeyOverview,
  optionalTenant,
  type Paged,
  parseFields,
  parseKey,
  parseLimit,
  type PendingTimer,
  tenantField,
  tenantOfInstance,
  type TimerQuery,
} from "@evabus/core"
import { type Entry, EventLog, toEvent } from "@evabus/eventbus"
import { Subscriptions, Timers } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { type ActorServices, Generation } from "../define/ActorDefinition.ts"
import { STATES } from "../Tables.ts"
import { LAST, MAX_PAGE_BYTES, parseSearch, searchHistory } from "./History.ts"
import { OPERATOR } from "./Publishing.ts"
import { trace } from "./Trace.ts"

/** Bounded looks into the store. Each checks its own arguments. */
export interface Inspector {
  history(query: HistoryQuery): Effect.Effect<HistoryPage, EvaError>
  instances(actor: string, query: InstanceQuery): Effect.Effect<Paged<Instance>, EvaError>
  /** The entries of `Bus.trace`. */
  trace(id: string, options: InTenant): Effect.Effect<ReadonlyArray<Entry>, EvaError>
  /** The state that each actor has stored for a key. */
  states(key: string, tenant: string | undefined): Effect.Effect<KeyOverview["states"], EvaError>
  timers(query: TimerQuery): Effect.Effect<Paged<PendingTimer>, EvaError>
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
  const [log, { program, intake, stamp }, { activity }] = yield* Effect.all([EventLog, Generation, Subscriptions])
  const timers = yield* Timers
  const context = yield* Effect.context<ActorServices>()
  return {
    history: Effect.fnUntraced(function* (query) {
      const { entries, ...position } = yield* searchHistory(log, yield* attempt(() => parseSearch(query)))
      return { items: entries.map(toEvent).map(stamp), ...position }
    }),

    trace: Effect.fnUntraced(function* (id, options) {
      const { tenant } = yield* attempt(() => parseFields("The options", options, { tenant: optionalTenant }))
      return yield* trace(log, id, OPERATOR, tenant)
    }),

    states: Effect.fnUntraced(function* (key, tenant) {
      const found: Array<KeyOverview["states"][number]> = []
      for (const definition of program.actors.values()) {
        const instance = instanceKey(definition.isShared ? undefined : tenant, key)
        const [stored] = yield* log.keyValue.read(STATES, [`${definition.name} ${instance}`], "synced")
        if (stored && definition.state)
          found.push({
            actor: definition.name,
            state: yield* Effect.provideContext(definition.state(instance), context),
          })
      }
      return found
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
      const { limit, takes, tenant } = yield* attempt(() => roomIn(query, ["key"]))
      const page = yield* timers.list({ ...query, limit, tenant }, takes)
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
