import { workspaceFolder } from "@evabus/adapter-sandbox"
import { ARMED_TIMERS, forgetStates, forgetStepsOf, type KernelService } from "@evabus/agent-runtime"
import { conflict, decodeJson, type Deleted, EvaError, operator } from "@evabus/core"
import {
  type Change,
  type Draft,
  type Entry,
  erase,
  type Log,
  mergeJournal,
  migrate,
  retryStorage,
  table,
  type Write,
  writing,
} from "@evabus/eventbus"
import { forgetDeadLetters, barrier } from "@evabus/scheduler"
import { familyOf, forgetSessions, type Member, type Sessions } from "@evabus/session"
import * as Effect from "effect/Effect"
import * as Latch from "effect/Latch"
import type * as Scope from "effect/Scope"
import { rm } from "node:fs/promises"
import { setTimeout as sleep } from "node:timers/promises"
import { type Deletion, eventsAt, findAwaited, findTraces } from "./Traces.ts"

const REMOVAL_TRIES = 5
/** A deletion waits this long, in turn, for subscribers that are only just behind, such as a hook on the session's end. */
const GRACE_MILLIS = [20, 80, 200]
/** The least time between two looks at the events that wait for a subscriber. */
const RECHECK_MILLIS = 1000
/** A look reads every backlog, so the rest after a slow one is this many times as long. */
const REST_FACTOR = 10
const MAX_RECHECK_MILLIS = 10_000

const migrations = { 3: ["CREATE TABLE deletions (session TEXT PRIMARY KEY, deletion TEXT NOT NULL)"] }
const deletions = table<[session: string], [deletion: string]>("deletions", ["session"], ["deletion"])

const store = (deletion: Deletion): Write => deletions.put([deletion.family[0]!.id], [JSON.stringify(deletion)])

/** The writes that cancel the runtime's timers for these sessions: approvals' expiries, and invocations' deadlines. */
const cancelTimers = Effect.fnUntraced(function* (
  { host: { log }, timers }: KernelService,
  family: ReadonlyArray<Member>,
  doomed: ReadonlyArray<Entry>,
): Effect.fn.Return<Change, EvaError> {
  const deadlines = doomed.filter(({ requestId }) => requestId !== undefined).map(({ id }) => id)
  const named: Array<string> = []
  for (const { id: session } of family) {
    const sql = "SELECT id, event FROM timers WHERE id LIKE ?"
    for (const [id, event] of yield* log.database.rows<[string, string]>(sql, [`%${session}%`]))
      if (decodeJson<Draft>(event).key === session) named.push(id)
  }
  return (commit) => {
    for (const id of [...deadlines, ...named]) timers.cancel(commit, id)
    commit.write(named.map((id) => ({ namespace: ARMED_TIMERS, id, value: null })))
  }
})

/**
 * Deletes what sessions have outside the log: workspaces, the state of hooks and channels, and at last their rows. The
 * state of a session in `unfinished` is left for the hooks that still have events of it to handle.
 */
export const forgetFamily = Effect.fnUntraced(function* (
  kernel: KernelService,
  data: string,
  family: ReadonlyArray<Member>,
  unfinished: ReadonlySet<string | undefined> = new Set(),
): Effect.fn.Return<Array<Write>, EvaError> {
  const ids = family.map(({ id }) => id)
  const remove = (id: string): Promise<void> =>
    rm(workspaceFolder(data, id), { recursive: true, force: true, maxRetries: REMOVAL_TRIES })
  yield* Effect.tryPromise({
    try: () => Promise.all(ids.map(remove)),
    catch: (error) => conflict(`A workspace could not be deleted. ${EvaError.from(error).message}`),
  })
  const names = kernel
    .dispatch()
    .dispatcher.all()
    .map(({ name }) => name)
  return [
    ...(yield* forgetStates(
      kernel,
      names,
      ids.filter((id) => !unfinished.has(id)),
    )),
    ...(yield* forgetSessions(kernel, family)),
  ]
})

/** Has every node let go of some events, and waits for the handlers that are at work on one. */
type LetGo = (events: { readonly seqs: Array<number>; readonly areErased: boolean }) => Effect.Effect<void, EvaError>

const offerToLetGo = ({ host, dispatch, isCurrent }: KernelService, onAsked: () => void): LetGo => {
  const { subscriptions, outgoing, commons } = dispatch().dispatcher
  const letGo = ({ seqs, areErased }: Parameters<LetGo>[0]): string | undefined => {
    onAsked()
    const [all, doomed] = [[...subscriptions.values(), ...outgoing], new Set(seqs)]
    for (const { mailboxes } of all) mailboxes.discard(doomed)
    if (areErased) {
      host.log.reader.forgetRecent()
      for (const { mailboxes, subscriber } of all) {
        mailboxes.reconsider()
        subscriber.whenReleased?.()
      }
    }
    return all.find(({ mailboxes }) => mailboxes.isRunning(doomed))?.subscriber.name
  }
  return barrier(commons, "let go", (events) => Effect.sync(() => letGo(events)), isCurrent)
}

/** Erases all of a deleted family that nothing else needs. Gives how many events that was, and what is left. */
const eraseUnneeded = Effect.fnUntraced(function* (
  kernel: KernelService,
  letGo: LetGo,
  data: string,
  deletion: Deletion,
): Effect.fn.Return<{ readonly erased: number; readonly left: Deletion }, EvaError> {
  const { log } = kernel.host
  const { family } = deletion
  const seqs = new Set<number>()
  let doomed: Array<Entry>
  let awaited: Set<Entry>
  // A handler that is at work on one of the events may still make another of it, so this goes on until none has.
  for (;;) {
    yield* log.synced
    const head = yield* log.writer.level
    const { own, around, inputs } = yield* findTraces(log, deletion)
    const found = [...around.toReversed(), ...own.toReversed()]
    deletion = { family, inputs, events: found.map(({ seq }) => seq) }
    awaited = yield* findAwaited(kernel, deletion, found)
    doomed = [...new Set(found).difference(awaited)]
    const isNew = doomed.some(({ seq }) => !seqs.has(seq))
    for (const { seq } of doomed) seqs.add(seq)
    if (isNew) yield* letGo({ seqs: [...seqs], areErased: false })
    // A subscriber may have finished since the search, and left an event that the search has not seen.
    const last = yield* log.writer.level
    if (last === head || (!isNew && (yield* findTraces(log, deletion)).around.length === around.length)) break
  }

  const sweep = Effect.fnUntraced(function* (areErased: boolean) {
    yield* letGo({ seqs: [...seqs], areErased })
    const rows = [...(yield* forgetDeadLetters(log, seqs)), ...(yield* forgetStepsOf(kernel, doomed))]
    const cancel = yield* cancelTimers(kernel, family, doomed)
    yield* log.commit((commit) => {
      commit.write([store(deletion), ...rows])
      cancel(commit)
    })
  })
  yield* sweep(false)
  yield* erase(log, doomed)
  // Again, for what a subscription had read from disk in the meantime, and for the copies that nodes keep.
  yield* sweep(true)
  const left = { ...deletion, events: Array.from(awaited, ({ seq }) => seq) }
  const rows = yield* forgetFamily(kernel, data, family, new Set(awaited.values().map(({ key }) => key)))
  const progress = awaited.size > 0 ? store(left) : deletions.remove([family[0]!.id])
  yield* log.commit(writing([...rows, progress, ...log.scrubber.request]))
  return { erased: doomed.length, left }
})

/** Whether more of it can be erased by now. This spares a search of the log for as long as nothing can. */
const canGoOn = Effect.fnUntraced(function* (kernel: KernelService, deletion: Deletion) {
  const { events } = deletion
  const awaited = yield* findAwaited(kernel, deletion, yield* eventsAt(kernel.host.log, events))
  return awaited.size === 0 || awaited.size < events.length
})

/** Ends a session and its subagents' sessions, and gives them. */
const endFamily = Effect.fnUntraced(function* (kernel: KernelService, sessions: Sessions["Service"], id: string) {
  const { log } = kernel.host
  const { subscriptions } = kernel.dispatch().dispatcher
  const { parent } = yield* sessions.get(operator, id)
  if (parent !== undefined)
    return yield* conflict(`This is a subagent's session, and ${parent} holds its task and answer. Delete that one.`)

  // Ending it is what refuses late results. Until it has ended it may begin more subagents, so this looks again.
  const isLive = ({ agent, status }: Member): boolean =>
    status !== "completed" && subscriptions.has(`eva:control:${agent}`)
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
  kernel: KernelService,
  sessions: Sessions["Service"],
  data: string,
  inTurn: <A>(work: Effect.Effect<A, EvaError>) => Effect.Effect<A, EvaError>,
): Effect.fn.Return<(id: string) => Effect.Effect<Deleted, EvaError>, EvaError, Scope.Scope> {
  const { log } = kernel.host
  yield* migrate(log.database, "deletions", migrations)
  const stored = Effect.map(log.database.rows<[string]>("SELECT deletion FROM deletions"), (rows) =>
    rows.map(([text]) => decodeJson<Deletion>(text)),
  )
  const unfinished = Latch.makeUnsafe((yield* stored).length > 0)
  const letGo = offerToLetGo(kernel, () => unfinished.openUnsafe())

  let restMillis = RECHECK_MILLIS
  const resume = Effect.gen(function* () {
    const began = performance.now()
    const ready = yield* Effect.filter(yield* stored, (deletion) => canGoOn(kernel, deletion))
    const rest = ready.length > 0 ? 0 : REST_FACTOR * (performance.now() - began)
    restMillis = Math.min(MAX_RECHECK_MILLIS, Math.max(RECHECK_MILLIS, rest))
    for (const deletion of ready) yield* eraseUnneeded(kernel, letGo, data, deletion)
  })
  const watch = Effect.gen(function* () {
    yield* unfinished.await
    yield* Effect.sleep(restMillis)
    yield* unfinished.close
    if ((yield* retryStorage(stored)).length === 0) return
    yield* unfinished.open
    // In a cluster it is the job of whoever has the first partition.
    if (log.writer.refusal || !kernel.isCurrent() || !kernel.dispatch().dispatcher.commons.partitions.owned.has(0))
      return
    yield* inTurn(resume)
  })
  const warn = ({ message }: EvaError): Effect.Effect<void> => {
    restMillis = MAX_RECHECK_MILLIS
    return Effect.logWarning(`A deleted session is not all erased yet. ${message}`)
  }
  yield* Effect.forkScoped(Effect.forever(Effect.catch(watch, warn)))

  return Effect.fnUntraced(
    function* (id) {
      restMillis = RECHECK_MILLIS
      const family = yield* endFamily(kernel, sessions, id)
      const begun: Deletion = { family, inputs: [], events: [] }
      yield* log.commit(writing([store(begun), ...(yield* forgetSessions(kernel, family))]))
      yield* unfinished.open
      let { erased: events, left } = yield* eraseUnneeded(kernel, letGo, data, begun)
      for (const millis of GRACE_MILLIS) {
        if (left.events.length === 0) break
        yield* Effect.promise(() => sleep(millis))
        if (!(yield* canGoOn(kernel, left))) continue
        const more = yield* eraseUnneeded(kernel, letGo, data, left)
        events += more.erased
        left = more.left
      }
      return { events, sessions: family.length, waiting: left.events.length, compacted: yield* log.scrubber.flush }
    },
    (work) => inTurn(work),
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
