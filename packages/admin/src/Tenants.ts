import {
  forgetErasedRuns,
  forgetTenantStates,
  Generation,
  Invocations,
  isRequest,
  type Journals,
} from "@evabus/agent-runtime"
import { Tokens } from "@evabus/auth"
import { attempt, type DeletedTenant, EvaError, failedResponse, type Paged, parseTenant } from "@evabus/core"
import { type Entry, erase, EventLog, type Log, writing } from "@evabus/eventbus"
import { type Executor, Subscriptions, Timers } from "@evabus/scheduler"
import { forgetTenantSpending, sessionsOf } from "@evabus/session"
import { forgetCredentials, Notes } from "@evabus/toolbox"
import type * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import type * as Scope from "effect/Scope"
import { forgetFamily } from "./Deletion.ts"

/** What deleting a tenant uses. */
type Erasing = EventLog | Executor | Subscriptions | Timers | Journals | Generation | Invocations | Tokens

const ROWS_PER_COMMIT = 256
/** The pause before another try at a deletion that is unfinished, whichever node began it. */
const RESUME_MILLIS = 10_000

const GONE = new EvaError({ kind: "cancelled", message: "The tenant was deleted." }).toJSON()

/** Visits a tenant's events past `after`, without their payloads, a page at a time and newest first. Gives their count. */
const visitEvents = Effect.fnUntraced(function* (
  log: Log,
  tenant: string,
  after: number,
  visit: (entries: ReadonlyArray<Entry>) => Effect.Effect<unknown, EvaError>,
): Effect.fn.Return<number, EvaError> {
  let count = 0
  for (let before = (yield* log.writer.level) + 1; before > after + 1; yield* Effect.yieldNow) {
    const { found, next } = yield* log.reader.envelopesBefore(before, { topicPrefix: "/", tenant })
    if (found.length > 0) yield* visit(found.map(({ entry }) => entry))
    count += found.length
    before = next
  }
  return count
})

/** Answers whoever still waits for the tenant's work, and erases its events past `after`. */
const eraseEvents = Effect.fnUntraced(function* (tenant: string, after: number) {
  const [log, invocations, { steering }] = yield* Effect.all([EventLog, Invocations, Subscriptions])
  // The log drops the failure of a request that has its response.
  yield* visitEvents(log, tenant, after, (entries) => {
    for (const request of entries.filter(isRequest))
      invocations.recordFailure(request, failedResponse(request.requestId, GONE))
    return log.synced
  })
  return yield* visitEvents(log, tenant, after, (entries) => {
    const seqs = entries.map(({ seq }) => seq)
    // The second time is for events that a subscription has read from disk in between.
    return Effect.all([steering.discard(seqs, false), erase(log, entries), steering.discard(seqs, true)])
  })
})

const eraseTimers = Effect.fnUntraced(function* (tenant: string) {
  const [log, timers] = [yield* EventLog, yield* Timers]
  let after: string | undefined
  for (let count = 0; ;) {
    const { items, next }: Paged<{ readonly id: string }> = yield* timers.list({
      tenant,
      after,
      limit: ROWS_PER_COMMIT,
    })
    yield* log.commit((commit) => items.forEach(({ id }) => timers.cancel(commit, id)))
    count += items.length
    if ((after = next) === undefined) return count
  }
})

const eraseSessions = Effect.fnUntraced(function* (data: string, tenant: string) {
  const log = yield* EventLog
  for (let count = 0; ;) {
    const sessions = yield* sessionsOf(log, tenant, ROWS_PER_COMMIT)
    if (sessions.length === 0) return count
    yield* log.commit(writing(yield* forgetFamily(data, sessions)))
    count += sessions.length
  }
})

/** Erases a tenant that is closed. Each step may run again, so after a crash this simply starts over. */
const eraseTenant = Effect.fnUntraced(function* (
  data: string,
  tenant: string,
): Effect.fn.Return<DeletedTenant, EvaError, Erasing> {
  const [log, { steering, names }, { intake }, tokens] = yield* Effect.all([
    EventLog,
    Subscriptions,
    Generation,
    Tokens,
  ])
  const own = (yield* tokens.list).filter(({ principal }) => principal.tenant === tenant)
  for (const { id } of own) yield* tokens.revoke(id)

  const erased = { events: 0, timers: 0 }
  // Work that was under way may leave one more event or timer, so this repeats until it finds none.
  for (let [after, found] = [0, 1]; found > 0;) {
    const head = yield* log.writer.level
    const [timers, events] = [yield* eraseTimers(tenant), yield* eraseEvents(tenant, after)]
    erased.timers += timers
    erased.events += events
    ;[after, found] = [head, timers + events]
  }
  yield* steering.forgetTenant(tenant)
  yield* log.commit(writing(yield* forgetErasedRuns))
  const states = yield* forgetTenantStates(names(), tenant)
  const sessions = yield* eraseSessions(data, tenant)
  const notes = yield* (yield* Notes.open).deleteTenant(tenant)
  const last = [yield* forgetCredentials(log, tenant), forgetTenantSpending(log.database, tenant)]
  yield* intake.closedTenants.forget(tenant, [...last, ...log.scrubber.request])
  return { ...erased, sessions, states, notes, tokens: own.length, compacted: yield* log.scrubber.flush }
})

/** Gives the operation that deletes a tenant, and until the scope closes, finishes the deletions that were cut off. */
export const openTenantDeletions = Effect.fnUntraced(function* (
  data: string,
  locked: <A>(work: Effect.Effect<A, EvaError, Erasing>) => Effect.Effect<A, EvaError>,
): Effect.fn.Return<
  (tenant: string) => Effect.Effect<DeletedTenant, EvaError>,
  never,
  EventLog | Subscriptions | Generation | Scope.Scope
> {
  const [log, { held, isLeader }, { isCurrent, intake }] = yield* Effect.all([EventLog, Subscriptions, Generation])
  const { closedTenants } = intake
  // Two nodes must not erase one tenant at once: the slower would go on after the name was free to be used again.
  const alone = <A>(work: Effect.Effect<A, EvaError, Erasing>): Effect.Effect<A, EvaError> =>
    locked(
      Effect.contextWith((context: Context.Context<Erasing>) => {
        // In a fiber of its own, so that it is outside the transaction that holds the lock.
        const start = Effect.sync(() => Effect.runForkWith(context)(work))
        return log.exclusively("tenants", Effect.acquireUseRelease(start, Fiber.join, Fiber.interrupt))
      }),
    )

  const finishAll = Effect.flatMap(closedTenants.all, (all) => Effect.forEach(all, (each) => eraseTenant(data, each)))
  const resume = Effect.suspend(() =>
    log.writer.refusal || held() || !isCurrent() || !isLeader() ? Effect.void : alone(finishAll),
  ).pipe(Effect.catch(({ message }) => Effect.logWarning(`A deleted tenant is not all erased yet. ${message}`)))
  yield* Effect.forkScoped(Effect.forever(Effect.all([closedTenants.untilAny, resume, Effect.sleep(RESUME_MILLIS)])))

  return (given) =>
    Effect.flatMap(
      attempt(() => parseTenant(given)),
      (tenant) =>
        alone(
          Effect.andThen(
            Effect.suspend(() => closedTenants.close(tenant)),
            eraseTenant(data, tenant),
          ),
        ),
    )
})
