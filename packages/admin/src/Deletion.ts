import { workspaceFolder } from "@evabus/adapter-sandbox"
import { forgetRuns, forgetStates, Generation, type Journals } from "@evabus/agent-runtime"
import { conflict, type Deleted, EvaError, instanceKey, operator, SUBSCRIPTIONS } from "@evabus/core"
import {
  type Entry,
  erase,
  EventLog,
  type Log,
  mergeJournal,
  migrate,
  retryStorage,
  table,
  type Write,
  writing,
} from "@evabus/eventbus"
import { entriesAt, Subscriptions, type Timers } from "@evabus/scheduler"
import { familyOf, forgetSessions, type Member, Sessions } from "@evabus/session"
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import * as Schema from "effect/Schema"
import type * as Scope from "effect/Scope"
import { rm } from "node:fs/promises"
import { setTimeout as sleep } from "node:timers/promises"
import { Deletion, findAwaited, findSessionEvents } from "./SessionEvents.ts"

/** What erasing a session's events uses. */
type Erasing = EventLog | Subscriptions | Timers | Journals

const REMOVAL_TRIES = 5
/** A deletion waits this long, in turn, for subscribers that are only just behind, such as a hook on the session's end. */
const GRACE_MILLIS = [20, 80, 200]
/** The least time between two checks of the events that wait for a subscriber. */
const RECHECK_MILLIS = 1000
/** A check reads every backlog, so the pause after a check is at least this many times as long as the check took. */
const PAUSE_FACTOR = 10
const MAX_RECHECK_MILLIS = 10_000

const migrations = { 3: ["CREATE TABLE deletions (session TEXT PRIMARY KEY, deletion TEXT NOT NULL)"] }
const deletions = table<[session: string], [deletion: string]>("deletions", ["session"], ["deletion"])

const store = (deletion: Deletion): Write => deletions.put([deletion.family[0]!.id], [JSON.stringify(deletion)])

const decodeDeletion = Schema.decodeUnknownSync(Schema.fromJsonString(Deletion))

/**
 * Deletes what sessions have outside the log: workspaces, the state of hooks and channels, and at last their rows. The
 * state of a session in `unfinished` is left for the hooks that still have events of it to handle.
 */
export const forgetFamily = Effect.fnUntraced(function* (
  data: string,
  family: Deletion["family"],
  unfinished: ReadonlySet<string | undefined> = new Set(),
): Effect.fn.Return<Array<Write>, EvaError, EventLog | Subscriptions> {
  const ids = family.map(({ id }) => id)
  const remove = (id: string): Promise<void> =>
    rm(workspaceFolder(data, id), { recursive: true, force: true, maxRetries: REMOVAL_TRIES })
  yield* Effect.tryPromise({
    try: () => Promise.all(ids.map(remove)),
    catch: (error) => conflict(`A workspace could not be deleted. ${EvaError.from(error).message}`),
  })
  const [log, { names }] = [yield* EventLog, yield* Subscriptions]
  const finished = family.flatMap(({ id, tenant }) => (unfinished.has(id) ? [] : instanceKey(tenant, id)))
  return [...(yield* forgetStates(names(), finished)), ...(yield* forgetSessions(log, family))]
})

/** Erases those of a deleted family's events that nothing else needs. Returns their count, and what is left. */
const eraseUnneeded = Effect.fnUntraced(function* (
  data: string,
  deletion: Deletion,
): Effect.fn.Return<{ readonly erased: number; readonly left: Deletion }, EvaError, Erasing> {
  const [log, { steering, deadLetters }] = [yield* EventLog, yield* Subscriptions]
  const { family } = deletion
  const seqs = new Set<number>()
  let erasable: Array<Entry>
  let awaited: Set<Entry>
  // A handler that is running on one of the events may still publish another, so this repeats until it finds no more.
  for (;;) {
    yield* log.synced
    const head = yield* log.writer.level
    const { own, around, inputs } = yield* findSessionEvents(log, deletion)
    const found = [...around.toReversed(), ...own.toReversed()]
    deletion = { family, inputs, events: found.map(({ seq }) => seq) }
    awaited = yield* findAwaited(deletion, found)
    erasable = [...new Set(found).difference(awaited)]
    const isNew = erasable.some(({ seq }) => !seqs.has(seq))
    for (const { seq } of erasable) seqs.add(seq)
    if (isNew) yield* steering.discard([...seqs], false)
    // A subscriber may have finished since the search, and left an event that the search has not seen.
    const last = yield* log.writer.level
    if (last === head || (!isNew && (yield* findSessionEvents(log, deletion)).around.length === around.length)) break
  }

  const sweep = Effect.fnUntraced(function* (areErased: boolean) {
    yield* steering.discard([...seqs], areErased)
    const letters = yield* deadLetters.forget(seqs)
    const forget = yield* forgetRuns(
      erasable,
      family.map(({ id }) => id),
    )
    yield* log.commit((commit) => {
      commit.write([store(deletion), ...letters])
      forget(commit)
    })
  })
  yield* sweep(false)
  yield* erase(log, erasable)
  // Again, for events that a subscription has read from disk in the meantime, and for the copies that nodes have
  // cached.
  yield* sweep(true)
  const left = { ...deletion, events: Array.from(awaited, ({ seq }) => seq) }
  const rows = yield* forgetFamily(data, family, new Set(awaited.values().map(({ key }) => key)))
  const progress = awaited.size > 0 ? store(left) : deletions.remove([family[0]!.id])
  yield* log.commit(writing([...rows, progress, ...log.scrubber.request]))
  return { erased: erasable.length, left }
})

/** Whether more of a deletion can be erased by now. This spares a search of the log for as long as nothing can. */
const canEraseMore = Effect.fnUntraced(function* (deletion: Deletion) {
  const { events } = deletion
  const awaited = yield* findAwaited(deletion, [...(yield* entriesAt(yield* EventLog, events)).values()])
  return awaited.size === 0 || awaited.size < events.length
})

/** Ends a session and its subagents' sessions, and gives them. */
const endFamily = Effect.fnUntraced(function* (id: string) {
  const [log, sessions, { subscriber }] = [yield* EventLog, yield* Sessions, yield* Subscriptions]
  const { parent } = yield* sessions.get(operator, id)
  if (parent !== undefined)
    return yield* conflict(`This is a subagent's session, and ${parent} holds its task and answer. Delete that one.`)

  // An ended session refuses late results. Until it has ended it may start more subagents, so the family is read again.
  const isLive = ({ agent, status }: Member): boolean =>
    status !== "completed" && subscriber(SUBSCRIPTIONS.control + agent) !== undefined
  let family = yield* familyOf(log, id)
  for (; family.some(isLive); family = yield* familyOf(log, id))
    for (const member of family.filter(isLive)) yield* sessions.end(operator, member.id, {})
  return family
})

/**
 * Gives the operation that deletes a session. The session is gone at once. Its events are erased as soon as no other
 * subscriber needs them, which is watched for until the scope closes, and again after a restart.
 */
export const openDeletions = Effect.fnUntraced(function* (
  data: string,
  locked: <A>(work: Effect.Effect<A, EvaError, Erasing | Sessions>) => Effect.Effect<A, EvaError>,
): Effect.fn.Return<
  (id: string) => Effect.Effect<Deleted, EvaError>,
  EvaError,
  EventLog | Subscriptions | Generation | Scope.Scope
> {
  const [log, { steering, isLeader }, { isCurrent }] = [yield* EventLog, yield* Subscriptions, yield* Generation]
  yield* migrate(log.database, "deletions", migrations)
  const stored = Effect.map(log.database.rows<[string]>("SELECT deletion FROM deletions"), (rows) =>
    rows.map(([text]) => decodeDeletion(text)),
  )
  const unfinished = Latch.makeUnsafe((yield* stored).length > 0)
  // Another node may have begun a deletion that this one has to finish.
  yield* steering.onDiscard(() => unfinished.openUnsafe())

  let pauseMillis = RECHECK_MILLIS
  const resume = Effect.gen(function* () {
    const began = performance.now()
    const ready = yield* Effect.filter(yield* stored, (deletion) => canEraseMore(deletion))
    const rest = ready.length > 0 ? 0 : PAUSE_FACTOR * (performance.now() - began)
    pauseMillis = Math.min(MAX_RECHECK_MILLIS, Math.max(RECHECK_MILLIS, rest))
    for (const deletion of ready) yield* eraseUnneeded(data, deletion)
  })
  const watch = Effect.gen(function* () {
    yield* unfinished.await
    yield* Effect.sleep(pauseMillis)
    yield* unfinished.close
    if ((yield* retryStorage(stored)).length === 0) return
    yield* unfinished.open
    if (log.writer.refusal || !isCurrent() || !isLeader()) return
    yield* locked(resume)
  })
  const warn = ({ message }: EvaError): Effect.Effect<void> => {
    pauseMillis = MAX_RECHECK_MILLIS
    return Effect.logWarning(`A deleted session is not all erased yet. ${message}`)
  }
  yield* Effect.forkScoped(Effect.forever(Effect.catch(watch, warn)))

  return Effect.fnUntraced(
    function* (id) {
      pauseMillis = RECHECK_MILLIS
      const family = yield* endFamily(id)
      const begun: Deletion = { family, inputs: [], events: [] }
      yield* log.commit(writing([store(begun), ...(yield* forgetSessions(log, family))]))
      yield* unfinished.open
      let { erased: events, left } = yield* eraseUnneeded(data, begun)
      for (const millis of GRACE_MILLIS) {
        if (left.events.length === 0) break
        yield* Effect.promise(() => sleep(millis))
        if (!(yield* canEraseMore(left))) continue
        const more = yield* eraseUnneeded(data, left)
        events += more.erased
        left = more.left
      }
      return { events, sessions: family.length, waiting: left.events.length, compacted: yield* log.scrubber.flush }
    },
    (work) => locked(work),
  )
})

export const compact = Effect.fnUntraced(function* (log: Log): Effect.fn.Return<{ bytes: number }, EvaError> {
  const { compact } = log.database
  if (!compact) {
    const message = "Only a SQLite file is compacted this way. For PostgreSQL, run VACUUM FULL."
    return yield* new EvaError({ kind: "unsupported", message })
  }
  yield* mergeJournal(log)
  return { bytes: yield* compact }
})
