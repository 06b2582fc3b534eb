import { Generation } from "@evabus/agent-runtime"
import { Tokens } from "@evabus/auth"
import { type Checkup, type EvaError, HELD_NOTICE, type HoldReport } from "@evabus/core"
import { type Entry, EventLog } from "@evabus/eventbus"
import { entriesAt, Executor, heldSince, overdueSchedules, Subscriptions } from "@evabus/scheduler"
import { countOpenSessions } from "@evabus/session"
import * as Effect from "effect/Effect"
import * as Stream from "effect/Stream"

const MAX_LISTED_EVENTS = 20

export const HELD_CHECK: Checkup = { name: "hold", status: "warning", detail: HELD_NOTICE }

type Listed = HoldReport["subscriptions"][number]["events"][number]

const listed = ({ seq, id, topic, key }: Entry): Listed => ({ seq, id, topic, ...(key !== undefined && { key }) })

/** The oldest events of a subscription's backlog. */
const oldestEvents = Effect.fnUntraced(function* (name: string) {
  const [log, subscriptions] = [yield* EventLog, yield* Subscriptions]
  const { events, positions } = yield* subscriptions.backlog(name)
  const position = positions.get(name)
  if (!position) return []
  const seqs = events.flatMap(({ seq, state }) => (state === "pending" ? seq : [])).toSorted((a, b) => a - b)
  const stored = yield* entriesAt(log, seqs.slice(0, MAX_LISTED_EVENTS))
  const subscriber = subscriptions.subscriber(name)
  const unread = yield* log.followers.range(position.given, log.writer.head, { where: position.isMeant }).pipe(
    Stream.filter((entry) => position.isUnread(entry, subscriber?.keyOf(entry) ?? entry.key ?? "")),
    Stream.take(MAX_LISTED_EVENTS),
    Stream.map(listed),
    Stream.runCollect,
  )
  const bySeq = new Map([...stored.values().map(listed), ...unread].map((event) => [event.seq, event]))
  return [...bySeq.values()].toSorted((a, b) => a.seq - b.seq).slice(0, MAX_LISTED_EVENTS)
})

/** What releasing the store would bring back, or null if it is not held. */
export const reportHold: Effect.Effect<
  HoldReport | null,
  EvaError,
  EventLog | Executor | Subscriptions | Generation | Tokens
> = Effect.gen(function* () {
  const [log, { now }, { status }, { program }, tokens] = yield* Effect.all([
    EventLog,
    Executor,
    Subscriptions,
    Generation,
    Tokens,
  ])
  const since = yield* heldSince(log.database)
  if (since === undefined) return null
  const { subscriptions, timers } = yield* status
  return {
    since,
    subscriptions: yield* Effect.forEach(
      subscriptions.filter(({ backlog, waiting = 0, deadLetters }) => backlog + waiting + deadLetters > 0),
      ({ name, backlog, waiting, deadLetters }) =>
        Effect.map(oldestEvents(name), (events) => ({
          name,
          backlog,
          ...(waiting && { waiting }),
          deadLetters,
          events,
        })),
    ),
    timers,
    schedules: yield* overdueSchedules(log, program.schedules, now()),
    ...(yield* countOpenSessions(log)),
    tokens: (yield* tokens.list).map(({ id, principal, createdAt }) => ({ id, user: principal.id, createdAt })),
  }
})
