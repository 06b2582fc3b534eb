import {
  type ActorServices,
  Bus,
  Generation,
  type Inspector,
  parseSearch,
  Runs,
  searchHistory,
} from "@evabus/agent-runtime"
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
  parsePattern,
  SESSION_TOPICS,
  type SessionSummary,
  SUBSCRIPTIONS,
  tenantField,
} from "@evabus/core"
import { type Entry, EventLog, type Log, toEvent } from "@evabus/eventbus"
import { Subscriptions } from "@evabus/scheduler"
import { isMessage, Sessions } from "@evabus/session"
import * as Effect from "effect/Effect"
import { explain } from "./Explain.ts"

const DEFAULT_ITEMS = 20
/** How many of the key's newest events are looked at for other tenants. */
const SAMPLED_EVENTS = 100
const MESSAGES = { patterns: [parsePattern(`${SESSION_TOPICS}*/user.message`)] }

export type Inspected = ActorServices | Bus | Runs | Sessions

/** The newest messages past `after` of a session whose turn has not ended. */
const messagesOf = ({ reader }: Log, { sessionId, status }: SessionSummary, after: number) =>
  status === "idle" || status === "completed"
    ? Effect.succeed([])
    : Effect.map(reader.page(after, { stream: sessionId, where: isMessage, within: MESSAGES }), ({ entries }) =>
        entries.slice(-DEFAULT_ITEMS),
      )

/** What is waiting, running or retrying among `recent`, and the event at which each subscription stands on the key. */
const unfinishedOn = Effect.fnUntraced(function* (
  key: string,
  tenant: string | undefined,
  recent: ReadonlyArray<Entry>,
  sessions: ReadonlyArray<SessionSummary>,
) {
  const [log, { names, deliveries }, { program }] = yield* Effect.all([EventLog, Subscriptions, Generation])
  const places = names()
    .filter((name) => !name.startsWith(SUBSCRIPTIONS.turns) && !name.startsWith(SUBSCRIPTIONS.control))
    .map((name) => [name, instanceKey(program.actors.get(name)?.isShared ? undefined : tenant, key)] as const)
  const bySeq = new Map(recent.map((entry) => [entry.seq, entry]))
  for (const seq of new Set(yield* deliveries.firstAt(places)))
    for (const entry of seq === undefined || bySeq.has(seq) ? [] : yield* log.reader.at([seq]))
      bySeq.set(entry.seq, entry)
  // An agent is where its turn is, and the message that it made of an event has the session's ID as its key.
  const after = Math.min(log.writer.head, ...bySeq.keys())
  const messages = (yield* Effect.forEach(sessions, (session) => messagesOf(log, session, after))).flat()
  const inOrder = (...entries: Array<Entry>): Array<Entry> => entries.sort((a, b) => a.seq - b.seq)
  const found = yield* explain(inOrder(...bySeq.values(), ...messages.filter(({ seq }) => !bySeq.has(seq))))
  return inOrder(...bySeq.values()).flatMap(({ seq, topic }) =>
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
  // An operator's search for a key would otherwise span all tenants.
  const ownSessions = yield* sessions.list(operator, own, tenant ?? null)
  return {
    key,
    ...tenantField(tenant),
    otherTenants: [...new Set(sample.entries.map((entry) => entry.tenant ?? null))].filter(
      (each) => each !== (tenant ?? null),
    ),
    states: yield* inspector.states(key, tenant),
    unfinished: yield* unfinishedOn(key, tenant, entries, ownSessions.items.slice(0, DEFAULT_ITEMS)),
    events: { items: entries.map(toEvent).map(stamp), ...position },
    timers: yield* inspector.timers(own),
    runs: yield* runs.list(own),
    sessions: ownSessions,
    deadLetters: yield* bus.deadLetters(own),
  }
})
