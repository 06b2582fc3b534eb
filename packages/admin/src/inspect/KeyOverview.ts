import { type ActorServices, Bus, Generation, type Inspector, parseSearch, Runs, searchHistory } from "@evabus/agent-runtime"
import {
  attempt,
  type EvaError,
  instanceKey,
  invalid,
  type KeyOverview,
  type KeyQuery,
  operator,
  optionalTenant,
  parseFields,
  parseKey,
  parseLimit,
  SUBSCRIPTIONS,
  tenantField,
} from "@evabus/core"
import { type Entry, EventLog, toEvent } from "@evabus/eventbus"
import { Subscriptions } from "@evabus/scheduler"
import { Sessions } from "@evabus/session"
import * as Effect from "effect/Effect"
import { explain } from "./Explain.ts"

const DEFAULT_ITEMS = 20
/** How many of the key's newest events are looked at for other tenants. */
const SAMPLED_EVENTS = 100

export type Inspected = ActorServices | Bus | Runs | Sessions

/** What is waiting, running or retrying among `recent`, and the event at which each subscription stands on the key. */
const unfinishedOn = Effect.fnUntraced(function* (key: string, tenant: string | undefined, recent: ReadonlyArray<Entry>) {
  const [log, { names, deliveries }, { program }] = yield* Effect.all([EventLog, Subscriptions, Generation])
  const places = names()
    .filter((name) => !name.startsWith(SUBSCRIPTIONS.turns) && !name.startsWith(SUBSCRIPTIONS.control))
    .map((name) => [name, instanceKey(program.actors.get(name)?.isShared ? undefined : tenant, key)] as const)
  const bySeq = new Map(recent.map((entry) => [entry.seq, entry]))
  for (const seq of new Set(yield* deliveries.firstAt(places)))
    for (const entry of seq === undefined || bySeq.has(seq) ? [] : yield* log.reader.at([seq])) bySeq.set(entry.seq, entry)
  const entries = [...bySeq.values()].sort((a, b) => a.seq - b.seq)
  const found = yield* explain(entries)
  return entries.flatMap(({ seq, topic }) =>
    found
      .get(seq)!
      .filter(({ state }) => state === "waiting" || state === "running" || state === "retrying")
      .map((status) => ({ seq, topic, ...status })),
  )
})

export const keyOverview = Effect.fnUntraced(function* (
  inspector: Inspector,
  given: string,
  query: KeyQuery,
): Effect.fn.Return<KeyOverview, EvaError, Inspected> {
  const { key, tenant, limit } = yield* attempt(() => ({
    key: parseKey(given),
    ...parseFields("The query", query, { tenant: optionalTenant, limit: (most = DEFAULT_ITEMS) => parseLimit(most) }),
  }))
  if (key === "") return yield* invalid("The key must not be empty.")
  const [log, { stamp }, bus, runs, sessions] = yield* Effect.all([EventLog, Generation, Bus, Runs, Sessions])
  const own = { key, tenant, limit }
  const { entries, ...position } = yield* searchHistory(log, { ...parseSearch(own), tenant: tenant ?? null })
  const sample = yield* searchHistory(log, parseSearch({ key, limit: SAMPLED_EVENTS }))
  return {
    key,
    ...tenantField(tenant),
    otherTenants: [...new Set(sample.entries.map((entry) => entry.tenant ?? null))].filter((each) => each !== (tenant ?? null)),
    states: yield* inspector.states(key, tenant),
    unfinished: yield* unfinishedOn(key, tenant, entries),
    events: { items: entries.map(toEvent).map(stamp), ...position },
    timers: yield* inspector.timers(own),
    runs: yield* runs.list(own),
    // An operator's search for a key would otherwise span all tenants.
    sessions: yield* sessions.list(operator, own, tenant ?? null),
    deadLetters: yield* bus.deadLetters(own),
  }
})
