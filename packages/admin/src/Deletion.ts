import { workspaceFolder } from "@evabus/adapter-sandbox"
import { ARMED_TIMERS, forgetStates, forgetStepsOf, type KernelService } from "@evabus/agent-runtime"
import {
  conflict,
  type DeadLetter,
  decodeJson,
  type Deleted,
  EvaError,
  isReserved,
  operator,
  treeKey,
} from "@evabus/core"
import { type Draft, type Entry, erase, type Log, mergeJournal, type Write } from "@evabus/eventbus"
import { forgetDeadLetters, rollCall } from "@evabus/scheduler"
import { eventsOf, familyOf, forgetSessions, isMessage, type Member, originOf, type Sessions } from "@evabus/session"
import * as Effect from "effect/Effect"
import { rm } from "node:fs/promises"

const REMOVAL_TRIES = 5
/** Writing a larger file anew would keep the bus waiting for longer than an operator expects of a deletion. */
const MAX_UNASKED_COMPACTION_BYTES = 32 * 1024 * 1024

/** What a family of sessions has left in the log. */
interface Traces {
  readonly own: ReadonlyArray<Entry>
  /** Their inputs, and all that the runtime made of those and of their own events. Oldest first. */
  readonly around: ReadonlyArray<Entry>
}

const findTraces = Effect.fnUntraced(function* (
  log: Log,
  family: ReadonlyArray<Member>,
): Effect.fn.Return<Traces, EvaError> {
  const own = (yield* Effect.forEach(family, ({ id }) => eventsOf(log, id))).flat()
  const seqs = new Set(own.filter(isMessage).flatMap((message) => originOf(message) ?? []))
  const inputs = (yield* Effect.forEach(seqs, (seq) => log.reader.at([seq]))).flat()
  const ids = new Set(family.map(({ id }) => id))
  const agents = new Set(family.map(({ agent }) => `agent:${agent}`))
  const found = new Map([...own, ...inputs].map((entry) => [entry.seq, entry]))
  const byId = Map.groupBy(found.values(), ({ id }) => id)

  const belongs = (entry: Entry): boolean => {
    const { topic, key, source, causationId } = entry
    if (isReserved(topic) && key !== undefined && ids.has(key)) return true
    if (topic.startsWith("/eva/dead/")) return found.has(decodeJson<DeadLetter>(entry.json).event.seq)
    // Two senders may have chosen the same ID, so a cause's ID alone proves nothing.
    const causes = causationId ? (byId.get(causationId) ?? []) : []
    return causes
      .filter((cause) => treeKey(cause) === treeKey(entry))
      .some((cause) =>
        entry.requestId !== undefined
          ? entry.requestId === cause.requestId || (agents.has(source) && !seqs.has(cause.seq))
          : agents.has(source) && seqs.has(cause.seq) && key === cause.key,
      )
  }
  const first = found.keys().reduce((least, seq) => Math.min(least, seq), log.writer.head)
  const roots = new Set(found.values().map(({ id, correlationId }) => correlationId ?? id))
  const around = [...inputs]
  for (const entry of yield* log.reader.related(first - 1, [...roots, ...ids])) {
    if (found.has(entry.seq) || !belongs(entry)) continue
    found.set(entry.seq, entry)
    byId.set(entry.id, [entry])
    around.push(entry)
  }
  return { own, around: around.toSorted((a, b) => a.seq - b.seq) }
})

/** The writes that cancel the runtime's timers for these sessions: approvals' expiries, and invocations' deadlines. */
const cancelTimers = Effect.fnUntraced(function* (
  { host: { log }, timers }: KernelService,
  family: ReadonlyArray<Member>,
  doomed: ReadonlyArray<Entry>,
): Effect.fn.Return<Array<Write>, EvaError> {
  const deadlines = doomed.filter(({ requestId }) => requestId !== undefined).map(({ id }) => id)
  const named: Array<string> = []
  for (const { id: session } of family) {
    const sql = "SELECT id, event FROM timers WHERE id LIKE ?"
    for (const [id, event] of yield* log.database.rows<[string, string]>(sql, [`%${session}%`]))
      if (decodeJson<Draft>(event).key === session) named.push(id)
  }
  return [
    ...[...deadlines, ...named].map((id) => timers.cancel(id)),
    ...named.map((id) => ({ dictionary: ARMED_TIMERS, id, value: null })),
  ]
})

/** Deletes what sessions have outside the log: workspaces, the state of hooks and channels, and at last their rows. */
export const forgetFamily = Effect.fnUntraced(function* (
  kernel: KernelService,
  data: string,
  family: ReadonlyArray<Member>,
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
  return [...(yield* forgetStates(kernel, names, ids)), ...(yield* forgetSessions(kernel, family))]
})

/** Has every node let go of some events, and waits for the handlers that are at work on one. */
type LetGo = (events: { readonly seqs: Array<number>; readonly areErased: boolean }) => Effect.Effect<void, EvaError>

export const offerToLetGo = ({ host, dispatch, isCurrent }: KernelService): LetGo => {
  const { subscriptions, outgoing, commons } = dispatch().dispatcher
  const letGo = ({ seqs, areErased }: Parameters<LetGo>[0]): string | undefined => {
    const [all, doomed] = [[...subscriptions.values(), ...outgoing], new Set(seqs)]
    for (const { lanes } of all) lanes.discard(doomed)
    if (areErased) {
      host.log.reader.forgetRecent()
      for (const { lanes, subscriber } of all) {
        lanes.reconsider()
        subscriber.whenReleased?.()
      }
    }
    return all.find(({ lanes }) => lanes.isRunning(doomed))?.subscriber.name
  }
  return rollCall(commons, "let go", (events) => Effect.sync(() => letGo(events)), isCurrent)
}

/** Ends a session and its subagents' sessions, and erases them. One that is cut off part way can be run again. */
export const deleteSession = Effect.fnUntraced(function* (
  kernel: KernelService,
  sessions: Sessions["Service"],
  letGo: LetGo,
  data: string,
  id: string,
): Effect.fn.Return<Deleted, EvaError> {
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

  const seqs = new Set<number>()
  // A handler that is at work on one of the events may still make another of it, so this goes on until none has.
  let doomed: Array<Entry>
  for (;;) {
    yield* log.synced
    const head = yield* log.writer.level
    const { own, around } = yield* findTraces(log, family)
    // Each goes before the event by which it is found.
    doomed = [...around.toReversed(), ...own.toReversed()]
    if (doomed.every(({ seq }) => seqs.has(seq))) break
    for (const { seq } of doomed) seqs.add(seq)
    yield* letGo({ seqs: [...seqs], areErased: false })
    if ((yield* log.writer.level) === head) break
  }

  const sweep = Effect.fnUntraced(function* (areErased: boolean) {
    yield* letGo({ seqs: [...seqs], areErased })
    const rows = [...(yield* forgetDeadLetters(log, seqs)), ...(yield* forgetStepsOf(kernel, doomed))]
    yield* log.commit({ writes: [...rows, ...(yield* cancelTimers(kernel, family, doomed))] })
  })
  yield* sweep(false)
  yield* erase(log, doomed)
  // Again, for what a subscription had read from disk in the meantime, and for the copies that nodes keep.
  yield* sweep(true)
  yield* log.commit({ writes: yield* forgetFamily(kernel, data, family) })
  yield* mergeJournal(log)
  const bytes = yield* log.database.compact?.(MAX_UNASKED_COMPACTION_BYTES) ?? Effect.undefined
  return { events: doomed.length, sessions: family.length, compacted: bytes !== undefined }
})

export const compact = Effect.fnUntraced(function* (log: Log): Effect.fn.Return<{ bytes: number }, EvaError> {
  const { compact } = log.database
  if (!compact) {
    const message = "Only a SQLite file is compacted this way. For PostgreSQL, run VACUUM FULL."
    return yield* new EvaError({ kind: "unsupported", message })
  }
  yield* mergeJournal(log)
  return { bytes: (yield* compact(Infinity))! }
})
