import { Generation } from "@evabus/agent-runtime"
import { bus, type EvaError } from "@evabus/core"
import { type Entry, EventLog, type Log, type Value } from "@evabus/eventbus"
import { Executor, Subscriptions } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { eventsOf, isMessage } from "../Family.ts"
import { controlDraft, ROOT } from "../Records.ts"

// Idle sessions are found by reading their table, a page at a time. A timer or an index would cost every turn a write.

const PAGE_SESSIONS = 2000
/** A session ends at most this share of `endAfter` late, within the two bounds below. */
const LATENESS = 0.1
const MIN_INTERVAL_MILLIS = 1000
const MAX_INTERVAL_MILLIS = 3_600_000
/** Another node's commit, or its clock, may be this far behind. */
const OVERLAP_MILLIS = 10_000

/**
 * Asks each idle session that meets `condition` and `isDue` to end. One that has been used by then does not.
 * The table is read in pages by ID, so `condition` must not let SQLite choose another index.
 */
const endIdle = Effect.fnUntraced(function* (
  log: Log,
  [condition, ...parameters]: readonly [sql: string, ...Array<Value>],
  isDue: (session: string) => Effect.Effect<boolean, EvaError> = () => Effect.succeed(true),
): Effect.fn.Return<void, EvaError> {
  const lastOfPage = `SELECT max(id) FROM (SELECT id FROM sessions WHERE id > ? ORDER BY id LIMIT ${PAGE_SESSIONS}) AS page`
  const idle = `SELECT id, agent, turns, tenant FROM sessions WHERE id > ? AND id <= ? AND status = 'idle' AND ${condition}`
  for (let after = ""; ;) {
    const last = (yield* log.database.rows<[string | null]>(lastOfPage, [after]))[0]![0]
    if (last === null) return
    const rows = yield* log.database.rows<[string, string, number, string | null]>(idle, [after, last, ...parameters])
    const endings = (yield* Effect.filter(rows, ([id]) => isDue(id))).map(([id, agent, turns, tenant]) =>
      controlDraft({ agent, id, tenant: tenant ?? undefined }, { _tag: "End", by: "eva", ifIdleAfter: turns }, ROOT),
    )
    yield* endings.length > 0 ? log.append(endings) : Effect.yieldNow
    after = last
  }
})

/** Ends an agent's sessions once they have been idle for `millis`. It runs until it is interrupted. */
export const expireIdleSessions = Effect.fnUntraced(function* (
  agent: string,
  millis: number,
): Effect.fn.Return<never, never, EventLog | Executor | Generation | Subscriptions> {
  const [log, { now }, { isCurrent }, { held, isLeader }] = yield* Effect.all([
    EventLog,
    Executor,
    Generation,
    Subscriptions,
  ])
  const interval = Math.min(MAX_INTERVAL_MILLIS, Math.max(MIN_INTERVAL_MILLIS, millis * LATENESS))
  /** Sessions that were idle by this time have been asked, and are not asked again while their agent is paused. */
  let asked = -1
  const sweep = Effect.suspend(() => {
    if (held() || !isCurrent() || !isLeader()) return Effect.void
    const cutoff = now() - millis
    const ending = endIdle(log, ["agent = ? AND updated + 0 > ? AND updated + 0 <= ?", agent, asked, cutoff])
    return Effect.map(Effect.andThen(log.synced, ending), () => void (asked = cutoff - OVERLAP_MILLIS))
  }).pipe(Effect.catch(({ message }) => Effect.logWarning(`Idle sessions of ${agent} were not ended. ${message}`)))
  // The first sweep comes early, or a process that restarts often would never make one.
  return yield* Effect.delay(Effect.forever(Effect.andThen(sweep, Effect.sleep(interval))), MIN_INTERVAL_MILLIS)
})

/** Ends the sessions of keyless events that nothing needs any more, such as one whose dead letter was dropped. */
export const endUnneededSessions = (
  log: Log,
  agents: ReadonlyArray<string>,
  isNeeded: (message: Entry) => boolean,
): Effect.Effect<void, EvaError> =>
  endIdle(
    log,
    [
      `owner || '' = ? AND key IS NULL AND parent IS NULL AND token IS NULL AND turns > 0 AND agent IN (''${",?".repeat(agents.length)})`,
      bus.id,
      ...agents,
    ],
    (session) => Effect.map(eventsOf(log, session, isMessage), (messages) => !messages.some(isNeeded)),
  )
