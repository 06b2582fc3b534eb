import {
  AgentId,
  attempt,
  chooseTenant,
  EvaError,
  expectKeys,
  instanceKey,
  invalid,
  isOperator,
  isWithin,
  type Json,
  notFound,
  parseKey,
  publicError,
  quote,
  type RunDetails,
  storedError,
  tenantLimitOf,
  type WatchTarget,
} from "@evabus/core"
import { closedError, EventLog } from "@evabus/eventbus"
import { Executor, parseDeadLetterId, type Subscriptions } from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Option from "effect/Option"
import * as Predicate from "effect/Predicate"
import * as Stream from "effect/Stream"
import { Generation } from "../define/ActorDefinition.ts"
import type { Journals } from "../journal/Journals.ts"
import { Generations } from "../reload/Generations.ts"
import { makeRuns, type Runs } from "../workflow/Runs.ts"
import { Changes, instanceSubject, runSubject } from "./Changes.ts"
import { currentRun, runReader, stateReader } from "./Reads.ts"
import { shownOf, type Viewer, type Visibility, visibilityOf } from "./Visibility.ts"
import { type Reading, Watch } from "./Watch.ts"

/** How often watches read without being told to: those of states in a cluster, and those of runs, so many at a time. */
const RECHECK_MILLIS = 5000
const RUNS_PER_RECHECK = 200

/** A run's whole journal is read each time, so its watcher pauses this many times as long as that took. */
const PAUSE_PER_RUN_READ = 9
const MAX_RUN_PAUSE_MILLIS = 2000

/**
 * Live values: an actor's state, or a workflow's run. A watch gives the present value, and then each later one that its
 * reader has time for. It outlives a reload, and each read follows the newest code's `view`.
 */
export class Watches extends Context.Service<
  Watches,
  {
    /** Checks `target`, which may come straight from `JSON.parse`, and throws a refusal. A value with `tag` is not given first. */
    open(this: void, viewer: Viewer, target: WatchTarget, tag?: string): Watch
    stream(this: void, viewer: Viewer, target: WatchTarget): Stream.Stream<Json | undefined, EvaError>
  }
>()("evabus/Watches") {}

type Source = ConstructorParameters<typeof Watch>[1] & { readonly isRun: boolean }
type Needs = EventLog | Executor | Subscriptions | Journals | Generations | Changes

const noRun = (id: unknown): EvaError => notFound(`There is no run ${quote(String(id))}.`)

export const layerWatches: Layer.Layer<Watches, never, Needs> = Layer.effect(
  Watches,
  Effect.gen(function* () {
    const [log, { run, fork, redact }, generations, changes] = yield* Effect.all([
      EventLog,
      Executor,
      Generations,
      Changes,
    ])
    const context = yield* Effect.context<Needs>()
    const [readState, readRun] = [stateReader(log, run), runReader(run)]
    const [ofStates, ofRuns] = [new Set<Watch>(), new Set<Watch>()]
    let stopReason: EvaError | undefined

    const visibility = (viewer: Viewer, name: string): Visibility => {
      if (stopReason) throw stopReason
      return visibilityOf(generations.current()!, viewer, name)
    }

    /** What went wrong in users' code may name what a viewer must not see, so only the log and the operator get it. */
    const show = (
      { principal }: Viewer,
      seen: Visibility,
      key: string | undefined,
      value: () => unknown,
    ): string | undefined => {
      try {
        return shownOf(
          seen,
          value(),
          { key: key || undefined, principal },
          generations.current()!.program.maxPayloadBytes,
        )
      } catch (thrown) {
        const error = storedError(thrown, redact)
        if (isOperator(principal)) throw new EvaError({ ...error, retryable: false })
        const failed = `The view of ${seen.definition.name} failed.`
        fork(Effect.annotateLogs(Effect.logError(`${failed} ${error.cause ?? error.message}`), { key }))
        throw new EvaError({ kind: "internal", message: `${failed} The log has the cause.`, retryable: false })
      }
    }

    const showRun = (viewer: Viewer, name: string, details: RunDetails): string | undefined => {
      const seen = visibility(viewer, name)
      if (!seen.view) return JSON.stringify(details)
      if (!isWithin(tenantLimitOf(viewer.principal), details.tenant)) return undefined
      const error = details.error && { error: publicError(new EvaError(details.error), redact) }
      // Other watchers share `details`, and a view may change what it is given.
      return show(viewer, seen, details.key, () => structuredClone({ ...details, ...error }))
    }

    const lookAtRun = async (
      subject: string,
      find: (runs: Runs["Service"]) => Effect.Effect<RunDetails | null, EvaError>,
    ): Promise<{ readonly details: RunDetails | null; readonly pauseMillis: number }> => {
      if (stopReason) throw stopReason
      const began = performance.now()
      const runs = Effect.provideContext(makeRuns, Context.add(context, Generation, generations.current()!))
      const found = Effect.catchIf(
        Effect.flatMap(runs, find),
        (error: EvaError) => error.kind === "not_found",
        () => Effect.succeed(null),
      )
      const details = await readRun(subject, found)
      return { details, pauseMillis: Math.min(PAUSE_PER_RUN_READ * (performance.now() - began), MAX_RUN_PAUSE_MILLIS) }
    }

    const oneRun = (viewer: Viewer, id: unknown): Source => {
      const [seq, name] = (typeof id === "string" && parseDeadLetterId(id)) || []
      if (seq === undefined || name === undefined) throw noRun(id)
      if (visibility(viewer, name).definition.kind !== "workflow") throw noRun(id)
      const subjects = [runSubject(name, seq)] as const
      const look = async (): Promise<Reading> => {
        const { details, pauseMillis } = await lookAtRun(subjects[0], (runs) => runs.get(String(id)))
        const json = details ? showRun(viewer, name, details) : undefined
        // IDs can be guessed, so a run that is hidden looks like one that there is not.
        if (json === undefined) throw noRun(id)
        return { json, subjects, pauseMillis, isLast: details?.endedAt !== undefined }
      }
      return { subjects, look, isRun: true }
    }

    const oneKey = (viewer: Viewer, name: string, key: string, tenant: string | undefined): Source => {
      const first = visibility(viewer, name).definition
      // Runs without a key are in no index, so finding the latest would take a scan of the log.
      if (first.kind === "workflow" && key === "")
        throw invalid(`${name} is a workflow, so give a key. Or watch one run by its ID.`)
      const instanceIn = ({ isShared }: Visibility["definition"]): string =>
        instanceKey(isShared ? undefined : tenant, key)
      let isFirst = true

      const look = async (): Promise<Reading> => {
        const { definition } = visibility(viewer, name)
        const instance = instanceIn(definition)
        const subject = instanceSubject(name, instance)
        if (definition.kind === "workflow") {
          const { details, pauseMillis } = await lookAtRun(subject, (runs) => currentRun(runs, name, instance))
          if (!details)
            return { json: visibility(viewer, name).view ? undefined : "null", subjects: [subject], pauseMillis }
          return {
            json: showRun(viewer, name, details),
            subjects: [subject, runSubject(name, details.seq)],
            pauseMillis,
          }
        }
        // As `state` does, the first value waits for what handlers have done so far.
        if (isFirst && !log.writer.idle) await run(log.upToDate)
        isFirst = false
        const stored = await readState(subject)
        const seen = visibility(viewer, name)
        return {
          json: show(viewer, seen, key, () => seen.definition.decodeState?.(stored) ?? null),
          subjects: [subject],
        }
      }
      return { subjects: [instanceSubject(name, instanceIn(first))], look, isRun: first.kind === "workflow" }
    }

    const sourceOf = (viewer: Viewer, target: WatchTarget): Source => {
      if (Predicate.hasProperty(target, "run"))
        return (expectKeys("A watch", target, ["run"]), oneRun(viewer, target.run))
      expectKeys("A watch", target, ["actor", "key", "tenant"])
      const tenant = chooseTenant(tenantLimitOf(viewer.principal), target.tenant)
      return oneKey(viewer, AgentId.parse(target.actor), parseKey(target.key ?? ""), tenant)
    }

    const recheck = (): void => {
      if (log.peers.self) for (const watch of ofStates) watch.touch()
      // Each goes to the end of the line.
      for (const watch of ofRuns.values().take(RUNS_PER_RECHECK).toArray()) {
        ofRuns.delete(watch)
        ofRuns.add(watch)
        watch.touch()
      }
    }
    const rechecking = setInterval(recheck, RECHECK_MILLIS).unref()
    const stop = (reason: EvaError): void => {
      stopReason ??= reason
      clearInterval(rechecking)
      changes.allChanged()
    }
    fork(Effect.map(Deferred.await(log.writer.stopped), (reason) => stop(log.writer.refusal ?? reason)))
    yield* Effect.addFinalizer(() => Effect.sync(() => stop(closedError())))

    const open: Watches["Service"]["open"] = (viewer, target, tag) => {
      const source = sourceOf(viewer, target)
      const all = source.isRun ? ofRuns : ofStates
      const watch: Watch = new Watch(changes, source, tag, () => all.delete(watch))
      all.add(watch)
      return watch
    }

    const valuesOf = (watch: Watch): Stream.Stream<Json | undefined, EvaError> =>
      Stream.paginate(watch, () =>
        Effect.map(Effect.tryPromise({ try: () => watch.next(), catch: EvaError.from }), (values) => [
          values,
          values.length > 0 ? Option.some(watch) : Option.none(),
        ]),
      )

    return {
      open,
      stream: (viewer, target) =>
        Effect.acquireRelease(
          attempt(() => open(viewer, target)),
          ({ close }) => Effect.sync(close),
        ).pipe(Effect.map(valuesOf), Stream.unwrap),
    }
  }),
)
