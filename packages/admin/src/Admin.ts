import { Kernel, oneOf } from "@evabus/agent-runtime"
import { type AdminCalls, attempt, type BackupReport, EvaError, expectKeys, invalid } from "@evabus/core"
import { Tokens } from "@evabus/auth"
import { type AgentSpec, Sessions } from "@evabus/session"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as Fiber from "effect/Fiber"
import * as Layer from "effect/Layer"
import * as Semaphore from "effect/Semaphore"
import { backup } from "./Backup.ts"
import { compact, openDeletions } from "./Deletion.ts"
import { examine } from "./Doctor.ts"
import { HELD_CHECK, reportHold } from "./Hold.ts"
import { importEvents } from "./Import.ts"
import { parseRule, prune, type Rule } from "./Retention.ts"
import { dropOrphan, pause, renameOrphan, replay, resume } from "./Subscriptions.ts"

const FIRST_PRUNING_MILLIS = 60_000
const PRUNING_INTERVAL_MILLIS = 3_600_000

type Operations = {
  readonly [Name in keyof AdminCalls]: (
    ...input: Required<Parameters<AdminCalls[Name]>>
  ) => Effect.Effect<Awaited<ReturnType<AdminCalls[Name]>>, EvaError>
}

interface Site {
  readonly data: string
  readonly agents: ReadonlyArray<AgentSpec>
  readonly retention: ReadonlyArray<Rule>
}

const promised = <A>(work: () => Promise<A>): Effect.Effect<A, EvaError> =>
  Effect.tryPromise({ try: work, catch: EvaError.from })

const make = Effect.fnUntraced(function* (site: Site) {
  const { data, retention } = site
  const kernel = yield* Kernel
  const sessions = yield* Sessions
  const tokens = yield* Tokens
  const { held } = kernel.dispatch()
  const scope = yield* Effect.scope
  const { log, now } = kernel.host

  // Each reads what is stored and then acts on it, so they take turns. A caller that hangs up stops none of them.
  const inTurn = Effect.fnUntraced(function* (name: string) {
    const turn = yield* kernel.share(`admin ${name}`, () => Semaphore.makeUnsafe(1))
    return <A>(work: Effect.Effect<A, EvaError>): Effect.Effect<A, EvaError> =>
      Effect.suspend(() => {
        if (log.writer.refusal) return log.writer.refusal
        const result = Effect.result(turn.withPermit(work))
        let outcome: Effect.Success<typeof result> | undefined
        const fiber = kernel.host.fork(Effect.map(result, (each) => (outcome = each)))
        return Effect.flatMap(Fiber.await(fiber), () => (outcome ? Effect.fromResult(outcome) : cutOff))
      })
  })
  const [changing, steering] = [yield* inTurn("store"), yield* inTurn("pauses")]

  const deleteSession = yield* openDeletions(kernel, sessions, data, changing)

  // By folder, those under way: a client that is tired of waiting asks again, and gets the same one.
  const backups = new Map<string, Promise<BackupReport>>()

  const operations: Operations = {
    backup: (request) =>
      promised(async () => {
        expectKeys("A backup", request, ["to"])
        const { to } = request
        const made = backups.get(to) ?? kernel.run(changing(promised(() => backup(log, data, to, now()))))
        backups.set(to, made)
        return made.finally(() => backups.delete(to))
      }),
    held: () => reportHold(kernel, tokens),
    release: () => steering(kernel.dispatch().steering.release),
    pause: (actor, options) => steering(pause(kernel, actor, options)),
    resume: (actor) => steering(resume(kernel, actor)),
    dropOrphan: (actor) => changing(steering(dropOrphan(kernel, actor))),
    renameOrphan: (actor, request) => changing(steering(renameOrphan(kernel, actor, request))),
    replay: (actor, range) => changing(replay(kernel, actor, range)),
    import: (events) => importEvents(kernel, events),
    deleteSession: (id) => held() ?? deleteSession(id),
    compact: () => changing(compact(log)),
    prune: (request) =>
      attempt(() => {
        expectKeys("A pruning", request, ["rules", "dryRun"])
        if (request.rules !== undefined && !Array.isArray(request.rules)) throw invalid("rules must be a list.")
        const rules = request.rules?.map(parseRule) ?? retention
        if (rules.length === 0)
          throw invalid("There are no rules. Add retention to eva.yaml, or give --max-age or --max-bytes.")
        const dryRun = oneOf("dryRun", request.dryRun ?? false, [true, false])
        return (dryRun ? undefined : held()) ?? changing(prune(kernel, data, rules, dryRun))
      }).pipe(Effect.flatten),
    doctor: (options) =>
      promised(async () => {
        expectKeys("The options of doctor", options, ["deep"])
        const checks = await examine(kernel, site, oneOf("deep", options.deep ?? false, [true, false]))
        return { checks: held() ? [...checks, HELD_CHECK] : checks }
      }),
  }

  if (retention.length > 0) {
    const once = Effect.matchEffect(operations.prune({}), {
      onSuccess: ({ events }) => (events > 0 ? Effect.logInfo(`Retention deleted ${events} events.`) : Effect.void),
      onFailure: ({ message }) => Effect.logWarning(`Retention did not finish. ${message}`),
    })
    // In a cluster it is the job of whoever has the first partition.
    const isDue = (): boolean =>
      !held() && kernel.isCurrent() && kernel.dispatch().dispatcher.commons.partitions.owned.has(0)
    const ifCurrent = Effect.suspend(() => (isDue() ? once : Effect.void))
    const loop = Effect.forever(Effect.andThen(ifCurrent, Effect.sleep(PRUNING_INTERVAL_MILLIS)))
    yield* Effect.forkIn(Effect.delay(loop, FIRST_PRUNING_MILLIS), scope)
  }
  return operations
})

const cutOff = Effect.fail(
  new EvaError({
    kind: "unavailable",
    message: "It was cut off before it was done. The daemon's log may say why. Run it again.",
  }),
)

/** What only the operator may do to a store. Each operation checks its own arguments. */
export class Admin extends Context.Service<Admin, Operations>()("evabus/Admin") {
  static layer(site: Site): Layer.Layer<Admin, EvaError, Kernel | Sessions | Tokens> {
    return Layer.effect(Admin, make(site))
  }
}
