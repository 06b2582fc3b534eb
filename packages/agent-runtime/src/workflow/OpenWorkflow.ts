import { type AgentId, decodeJson, ifGiven, instanceKey, invalid, publicError, UnderWay } from "@evabus/core"
import { type Entry, EventLog, releaseId } from "@evabus/eventbus"
import { Executor, type Subscriber, Subscriptions, Timers } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { parseGrants } from "../capability/Grants.ts"
import type { Topics } from "../define/Actor.ts"
import { type ActorDefinition, Generation } from "../define/ActorDefinition.ts"
import {
  deliveryParsers,
  expectBatchHandler,
  expectFunction,
  type Findings,
  listOf,
  oneOf,
  parseBatch,
  patternsOf,
} from "../define/Checks.ts"
import { type ActorEvent, isTypedTopic } from "../define/TypedTopic.ts"
import type { WorkflowOptions } from "../define/Workflow.ts"
import { Invocations } from "../invoke/Invocations.ts"
import { requestFor } from "../invoke/Request.ts"
import { explainCrashes } from "../journal/CutOff.ts"
import { Journals } from "../journal/Journals.ts"
import { ActorEvents } from "../run/ActorEvents.ts"
import { isUnkeyed, makeKeys, parseSharing } from "../run/Keys.ts"
import { ActorTimers } from "../run/NamedTimers.ts"
import { DEFAULT_CONCURRENCY } from "../run/OpenActor.ts"
import { sourceOf } from "../run/Outbox.ts"
import { failureCodec } from "../journal/Failures.ts"
import { Changes } from "../watch/Changes.ts"
import { Lingering } from "./Lingering.ts"
import { ANY_CANCEL, cancelDraft, endDraft, endId, type RunRef } from "./RunEvents.ts"
import type { RunningWorkflow } from "./Views.ts"
import { callCode } from "./WorkflowContext.ts"
import { type Prepare, WorkflowRun } from "./WorkflowRun.ts"

/** Checks a workflow's options, and makes the definition that runs it. */
export const workflowDefinition = (
  name: AgentId,
  options: WorkflowOptions<string>,
  findings: Findings,
): ActorDefinition | undefined => {
  const { ordered: _, onDead: __, ...delivery } = deliveryParsers(DEFAULT_CONCURRENCY, undefined)
  const parsed = findings.parse(["workflows", name], options, {
    run(code) {
      if (code && options.batch && options.runBatch)
        throw invalid("With batch, every run is one of runBatch. Remove run.")
      expectFunction("run", code, !options.batch && !options.runBatch)
      return code?.bind(options)
    },
    runBatch: (code) => (expectBatchHandler("runBatch", code, options.batch), code?.bind(options)),
    batch: parseBatch,
    priority: (code) => (expectFunction("priority", code), code),
    key: (code) => (expectFunction("key", code), code?.bind(options)),
    view: (code) => (expectFunction("view", code), code?.bind(options)),
    tenants: parseSharing,
    on: patternsOf,
    emits: ifGiven(patternsOf),
    capabilities: parseGrants,
    waitsFor: ifGiven(patternsOf),
    overlap: (overlap = "allow") => oneOf("overlap", overlap, ["allow", "queue", "skip", "replace"]),
    ...delivery,
  })
  if (!parsed) return undefined
  const {
    run,
    runBatch,
    batch,
    priority,
    key,
    view,
    on,
    emits,
    capabilities,
    overlap,
    tenants: isShared,
    ...policy
  } = parsed
  const heard = listOf<Topics>(options.on).flat()
  const events = new ActorEvents(heard)
  // `present` has checked the payload against the schema that gave the handler its type.
  const present = (entry: Entry): ActorEvent => events.present(entry) as ActorEvent
  const keys = makeKeys(key && ((entry) => key(present(entry))), isShared)
  const refOf = (entry: Entry): RunRef => ({ workflow: name, entry, key: keys.keyOf(entry) })

  const definition: ActorDefinition = {
    name,
    kind: "workflow",
    on,
    emits,
    grants: capabilities,
    topics: [...heard, ...listOf<Topics>(options.emits), ...listOf<Topics>(options.waitsFor)].filter(isTypedTopic),
    isShared,
    view,
    checkInput: (input) => events.fit(input),
    whenCancelled: (_log, request) =>
      Effect.succeed([cancelDraft(refOf(request), "The caller cancelled the invocation.")]),
    open: Effect.fnUntraced(function* (interests) {
      const [log, executor, generation, subscriptions] = yield* Effect.all([
        EventLog,
        Executor,
        Generation,
        Subscriptions,
      ])
      const [invocations, journals, timers, actorTimers] = yield* Effect.all([
        Invocations,
        Journals,
        Timers,
        ActorTimers,
      ])
      const { runChanged } = yield* Changes
      const underWay = new UnderWay<WorkflowRun>()
      const workflow: RunningWorkflow = {
        definition,
        overlap,
        waitsFor: policy.waitsFor,
        log,
        executor,
        generation,
        subscriptions,
        invocations,
        journals,
        timers,
        actorTimers,
        changed: ({ entry, key: instance }) => runChanged(name, entry.seq, instance),
        failures: failureCodec(executor.redact),
        lingering: new Lingering(executor),
        slow: new Set(),
        lastEnds: new Map(),
        lastCancel: log.writer.head,
      }
      const prepare: Prepare = (entry, runKey, entries = [entry]) => {
        keys.expectChosen(entry, runKey)
        const all = entries.map((each) => generation.stamp(present(each)))
        return (scope) => callCode(scope, (ctx) => (run ? run(all[0]!, ctx) : runBatch!(all, ctx)))
      }
      const stopHearing = subscriptions.watch(ANY_CANCEL, (entry) => {
        workflow.lastCancel = entry.seq
        const { seq } = decodeJson<{ seq: number }>(entry.json)
        underWay.get(seq)?.hear(entry)
        runChanged(name, seq, instanceKey(entry.tenant, entry.key ?? ""))
      })
      yield* Effect.addFinalizer(() => Effect.sync(stopHearing))

      const hooks = invocations.hooks(name, sourceOf(definition))
      const leave = (): void => underWay.forEach((each) => each.leaveIfDue())
      const subscriber: Subscriber = {
        name,
        interests,
        ...policy,
        ordered: false,
        onDead: "skip",
        waitsOnDisk: true,
        keyOf: keys.keyOf,
        keysHoldTenants: !isShared,
        batch: batch && {
          ...batch,
          isAlone: (entry, instance) => requestFor(name, entry) !== undefined || isUnkeyed(instance),
        },
        priority: priority && ((entry) => priority(present(entry))),
        run: (given) => new WorkflowRun(workflow, given, prepare, underWay).start(),
        whenDead(commit, entry, error) {
          hooks.whenDead!(commit, entry, error)
          workflow.changed(refOf(entry))
          // A workflow that hears its own ends would otherwise get one more for each that the loop guard stops.
          if (entry.hops <= policy.loop.maxHops)
            commit.publish(endDraft(refOf(entry), { status: "failed", error: publicError(error, executor.redact) }))
        },
        whenRevived: (entry) => [...hooks.whenRevived!(entry), releaseId(endId(name, entry.seq))],
        isBusy: () => journals.isBusy(name),
        explainCrashes: ({ seq }, error) => explainCrashes(journals, name, seq, error),
        whenDraining: leave,
        // The new generation becomes the current one just after this call.
        whenReplaced: () => queueMicrotask(leave),
        whenDeleting: (tenant) => underWay.forEach((each) => each.delivery.entry.tenant === tenant && each.stop()),
        whenStopped: () => underWay.forEach((each) => each.release()),
      }
      return [subscriber]
    }),
  }
  return definition
}
