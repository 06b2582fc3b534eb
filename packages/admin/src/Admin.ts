import { Generation, type Invocations, type Journals, oneOf } from "@evabus/agent-runtime"
import { Tokens } from "@evabus/auth"
import {
  type AdminCalls,
  asGiven,
  attempt,
  type BackupReport,
  type DeletedTenant,
  EvaError,
  ifGiven,
  invalid,
  parseFields,
  unavailable,
} from "@evabus/core"
import { EventLog } from "@evabus/eventbus"
import { Executor, Subscriptions, type Timers } from "@evabus/scheduler"
import { type AgentSpec, Sessions } from "@evabus/session"
import * as Context from "effect/Context"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Layer from "effect/Layer"
import * as Semaphore from "effect/Semaphore"
import { backup } from "./Backup.ts"
import { compact, openDeletions } from "./Deletion.ts"
import { checkRunning } from "./Doctor.ts"
import { removeDrafts } from "./Drafts.ts"
import { HELD_CHECK, reportHold } from "./Hold.ts"
import { importEvents } from "./Import.ts"
import { parseRules, prune, type Rule } from "./Retention.ts"
import { notSqlite, querySql } from "./Sql.ts"
import { dropOrphan, pause, renameOrphan, replay, resume } from "./Subscriptions.ts"
import { openTenantDeletions } from "./Tenants.ts"

/** Each SQL query runs in a process of its own. Further ones wait. */
const MAX_QUERIES = 2
const ROOM_MILLIS = 2000
const FIRST_PRUNING_MILLIS = 60_000
const PRUNING_INTERVAL_MILLIS = 3_600_000

type Operations = {
  readonly [Name in keyof AdminCalls]: (
    ...input: Required<Parameters<AdminCalls[Name]>>
  ) => Effect.Effect<Awaited<ReturnType<AdminCalls[Name]>>, EvaError>
} & { readonly deleteTenant: (tenant: string) => Effect.Effect<DeletedTenant, EvaError> }

interface AdminOptions {
  /** The data folder. */
  readonly data: string
  readonly agents: ReadonlyArray<AgentSpec>
  readonly retention: ReadonlyArray<Rule>
}

type Requirements =
  | EventLog
  | Executor
  | Subscriptions
  | Timers
  | Generation
  | Journals
  | Invocations
  | Sessions
  | Tokens

const parseFlag =
  (name: string) =>
  (value: boolean | undefined): boolean =>
    oneOf(name, value ?? false, [true, false])

const promised = <A>(work: () => Promise<A>): Effect.Effect<A, EvaError> =>
  Effect.tryPromise({ try: work, catch: EvaError.from })

const make = Effect.fnUntraced(function* (options: AdminOptions) {
  const { data, retention } = options
  const [log, executor, subscriptions, generation] = yield* Effect.all([EventLog, Executor, Subscriptions, Generation])
  const { held } = subscriptions
  const context = yield* Effect.context<Requirements>()

  // An operation reads the store and then changes it, so operations take turns. A caller that hangs up stops none.
  const makeLock = Effect.fnUntraced(function* (name: string) {
    const lock = yield* generation.share(`admin ${name}`, () => Semaphore.makeUnsafe(1))
    return <A>(
      work: Effect.Effect<A, EvaError, Requirements>,
      { onlyReads = false } = {},
    ): Effect.Effect<A, EvaError> =>
      Effect.suspend(() => {
        const { refusal, stopped } = log.writer
        if (refusal && (!onlyReads || Deferred.isDoneUnsafe(stopped))) return refusal
        const result = Effect.result(lock.withPermit(Effect.provideContext(work, context)))
        let outcome: Effect.Success<typeof result> | undefined
        const fiber = executor.fork(Effect.map(result, (each) => (outcome = each)))
        return Effect.flatMap(Fiber.await(fiber), () => (outcome ? Effect.fromResult(outcome) : cutOff))
      })
  })
  const [lockStore, lockPauses] = [yield* makeLock("store"), yield* makeLock("pauses")]

  // Once in a process, before any operation can have a draft of its own.
  if (log.database.copyTo) {
    const removal = yield* generation.share("admin drafts", () => ({ done: removeDrafts(data).catch(EvaError.from) }))
    const error = yield* Effect.promise(() => removal.done)
    if (error) yield* Effect.logWarning(`An unfinished copy of the store could not be deleted. ${error.message}`)
  }
  const queries = yield* generation.share("admin queries", () => Semaphore.makeUnsafe(MAX_QUERIES))

  /** On a full disk, frees the store's reserve, and waits for the commit that was failing. */
  const makeRoom = Effect.gen(function* () {
    if (!log.database.freeReserve) return
    yield* log.database.freeReserve
    if (log.writer.storageError?.retryable) yield* Effect.timeoutOption(Effect.ignore(log.flush), ROOM_MILLIS)
  })

  const deleteSession = yield* openDeletions(data, lockStore)
  const deleteTenant = yield* openTenantDeletions(data, lockStore)

  // The backups that are under way, by folder. A client that times out and asks again gets the same backup.
  const backups = new Map<string, Promise<BackupReport>>()

  const operations: Operations = {
    backup: (request) =>
      promised(async () => {
        const { to } = parseFields("A backup", request, { to: asGiven<string> })
        const made =
          backups.get(to) ??
          executor.run(
            lockStore(
              promised(() => backup(log, data, to, executor.now())),
              { onlyReads: true },
            ),
          )
        backups.set(to, made)
        return made.finally(() => backups.delete(to))
      }),
    held: () => Effect.provideContext(reportHold, context),
    release: () => lockPauses(subscriptions.steering.release),
    pause: (actor, request) => lockPauses(pause(actor, request)),
    resume: (actor, request) => lockPauses(resume(actor, request)),
    dropOrphan: (actor) => lockStore(lockPauses(dropOrphan(actor))),
    renameOrphan: (actor, request) => lockStore(lockPauses(renameOrphan(actor, request))),
    replay: (actor, range) => lockStore(replay(actor, range)),
    import: (events) => Effect.provideContext(importEvents(events), context),
    deleteSession: (id) => held() ?? deleteSession(id),
    deleteTenant: (tenant) => held() ?? deleteTenant(tenant),
    compact: () => lockStore(compact(log)),
    prune: (request) =>
      attempt(() => {
        const { rules = retention, dryRun } = parseFields("A pruning", request, {
          rules: ifGiven(parseRules),
          dryRun: parseFlag("dryRun"),
        })
        if (rules.length === 0)
          throw invalid("There are no rules. Add retention to eva.yaml, or give --max-age or --max-bytes.")
        if (dryRun) return lockStore(prune(data, rules, true))
        return held() ?? Effect.andThen(makeRoom, lockStore(prune(data, rules, false)))
      }).pipe(Effect.flatten),
    sql: (request) =>
      log.database.dialect === "sqlite"
        ? queries.withPermit(
            Effect.tryPromise({ try: async (signal) => querySql(data, request, signal), catch: EvaError.from }),
          )
        : Effect.fail(notSqlite()),
    doctor: (request) =>
      promised(async () => {
        const { deep } = parseFields("The options of doctor", request, { deep: parseFlag("deep") })
        const checks = await checkRunning(log, executor, subscriptions, options, deep)
        return { checks: held() ? [...checks, HELD_CHECK] : checks }
      }),
  }

  const sessions = yield* Sessions
  sessions.erase = operations.deleteSession

  if (retention.length > 0) {
    const once = Effect.matchEffect(operations.prune({}), {
      onSuccess: ({ events }) => (events > 0 ? Effect.logInfo(`Retention deleted ${events} events.`) : Effect.void),
      onFailure: ({ message }) => Effect.logWarning(`Retention did not finish. ${message}`),
    })
    const isDue = (): boolean => !held() && generation.isCurrent() && subscriptions.isLeader()
    const ifCurrent = Effect.suspend(() => (isDue() ? once : Effect.void))
    const loop = Effect.forever(Effect.andThen(ifCurrent, Effect.sleep(PRUNING_INTERVAL_MILLIS)))
    yield* Effect.forkScoped(Effect.delay(loop, FIRST_PRUNING_MILLIS))
  }
  return operations
})

const cutOff = Effect.fail(
  unavailable("It was cut off before it was done. The daemon's log may say why. Run it again."),
)

/** What only the operator may do to a store. Each operation checks its own arguments. */
export class Admin extends Context.Service<Admin, Operations>()("evabus/Admin") {
  static layer(options: AdminOptions): Layer.Layer<Admin, EvaError, Requirements> {
    return Layer.effect(Admin, make(options))
  }
}
