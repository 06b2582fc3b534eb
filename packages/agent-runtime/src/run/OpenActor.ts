import {
  type AgentId,
  decodeJson,
  encodeJson,
  EvaError,
  ifGiven,
  invalid,
  parseCount,
  parseMillis,
  quote,
  storedError,
  UnderWay,
} from "@evabus/core"
import type { Entry } from "@evabus/eventbus"
import { Executor, type Subscriber } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { parseGrants } from "../capability/Grants.ts"
import type { ActorOptions, AnyActor, Topics } from "../define/Actor.ts"
import { type ActorDefinition, Generation } from "../define/ActorDefinition.ts"
import {
  deliveryParsers,
  expectBatchHandler,
  expectFunction,
  type Findings,
  listOf,
  parseBatch,
  patternsOf,
} from "../define/Checks.ts"
import { type ActorEvent, isTypedTopic } from "../define/TypedTopic.ts"
import { Invocations } from "../invoke/Invocations.ts"
import { requestFor } from "../invoke/Request.ts"
import { explainCrashes } from "../journal/CutOff.ts"
import { Journals } from "../journal/Journals.ts"
import { Context } from "./ActorContext.ts"
import { ActorEvents } from "./ActorEvents.ts"
import { isUnkeyed, makeKeys, parseSharing } from "./Keys.ts"
import { ActorTimers, timerName } from "./NamedTimers.ts"
import { sourceOf } from "./Outbox.ts"
import { Run, type RunningActor } from "./Run.ts"
import { decodeState, States } from "./States.ts"

export const DEFAULT_CONCURRENCY = 128

type Options = ActorOptions<string, unknown>

/** Checks an actor's options, and makes the definition that runs it. */
export const actorDefinition = (
  name: AgentId,
  options: Options,
  maxBytes: number,
  findings: Findings,
  resources: AnyActor["resources"] = Effect.void,
): ActorDefinition | undefined => {
  const delivery = deliveryParsers(DEFAULT_CONCURRENCY, options)
  const parsed = findings.parse(["actors", name], options, {
    handle: (code) => (expectFunction("handle", code, !options.batch && !options.handleBatch), code?.bind(options)),
    handleBatch: (code) => (expectBatchHandler("handleBatch", code, options.batch), code?.bind(options)),
    batch: parseBatch,
    priority: (code) => (expectFunction("priority", code), code),
    onTimer: (code) => (expectFunction("onTimer", code), code?.bind(options)),
    key: (code) => (expectFunction("key", code), code?.bind(options)),
    migrate: (code) => (expectFunction("migrate", code), code?.bind(options)),
    view(code) {
      expectFunction("view", code)
      if (code && options.state === undefined) throw invalid("view needs a state.")
      return code?.bind(options)
    },
    tenants: parseSharing,
    on: patternsOf,
    emits: ifGiven(patternsOf),
    capabilities: parseGrants,
    timeout: ifGiven((timeout) => parseMillis("timeout", timeout)),
    state: ifGiven((state) => encodeJson("state", state, maxBytes)),
    version(version) {
      if (options.state === undefined && (options.migrate || version !== undefined))
        throw invalid("version and migrate need a state.")
      const number = version === undefined ? 1 : parseCount("version", version)
      if (number > 1 && !options.migrate) throw invalid(`version ${number} needs migrate(state, fromVersion).`)
      return number
    },
    ...delivery,
    ordered(ordered) {
      if (ordered === false && options.state !== undefined)
        throw invalid("An actor with state must be ordered. Remove state, or ordered: false.")
      return delivery.ordered(ordered)
    },
  })
  if (!parsed) return undefined
  const {
    handle,
    handleBatch,
    batch,
    priority,
    onTimer,
    key,
    migrate,
    view,
    on,
    emits,
    capabilities,
    timeout,
    state,
    version,
    tenants: isShared,
    ...policy
  } = parsed
  const stateSpec = state === undefined ? undefined : { actor: name, initial: state, version, migrate, maxBytes }
  const heard = listOf<Topics>(options.on).flat()
  const events = new ActorEvents(heard)
  // `present` has checked the payload against the schema that gave the handler its type.
  const present = (entry: Entry): ActorEvent => events.present(entry) as ActorEvent
  const isTimer = (entry: Entry): boolean => timerName(entry) !== undefined
  const isCall = (entry: Entry): boolean => isTimer(entry) || requestFor(name, entry) !== undefined

  const keys = makeKeys(key && ((entry) => key(present(entry))), isShared)

  const definition: ActorDefinition = {
    name,
    kind: "actor",
    on,
    emits,
    grants: capabilities,
    topics: [...heard, ...listOf<Topics>(options.emits)].filter(isTypedTopic),
    checkInput: (input) => events.fit(input),
    isShared,
    stateful: stateSpec !== undefined,
    decodeState: stateSpec && ((stored) => decodeState(stateSpec, stored)),
    view,
    state: (instance) =>
      stateSpec ? Effect.flatMap(States.make(stateSpec), (states) => states.read(instance)) : Effect.succeed(null),
    open: Effect.fnUntraced(function* (interests) {
      const [generation, invocations, journals] = [yield* Generation, yield* Invocations, yield* Journals]
      const executor = yield* Executor
      const actor: RunningActor = {
        executor,
        generation,
        invocations,
        journals,
        timers: yield* ActorTimers,
        definition,
        states: stateSpec && (yield* States.make(stateSpec)),
        timeoutMillis: timeout,
        underWay: new UnderWay(),
        call({ entry, batch: entries }, ctx) {
          keys.expectChosen(entry, ctx.key)
          const result =
            onTimer && isTimer(entry)
              ? onTimer({ name: timerName(entry)!, payload: decodeJson(entry.json) }, ctx)
              : handle && (!entries || isCall(entry))
                ? handle(generation.stamp(present(entry)), ctx)
                : handleBatch!(
                    entries!.map((each) => generation.stamp(present(each))),
                    ctx,
                  )
          return Context.cancelInterruptedAfter(ctx, result)
        },
        explain(entry, thrown) {
          const error = new EvaError(storedError(thrown, executor.redact))
          // The types of `on` promise a payload that a timer does not have, so another attempt would end the same way.
          if (onTimer || !isTimer(entry) || !events.allTyped || !error.cause?.startsWith("TypeError")) return error
          const message = `This is the timer ${quote(timerName(entry)!)}, not an event of the topics in on, and handle failed on it (${error.message}). Add onTimer(timer, ctx) to ${name}.`
          return new EvaError({ kind: "invalid_argument", message, cause: error.cause })
        },
      }
      const subscriber: Subscriber = {
        name,
        interests,
        ...policy,
        ...invocations.hooks(name, sourceOf(definition)),
        keyOf: keys.keyOf,
        keysHoldTenants: !isShared,
        batch: batch && { ...batch, isAlone: (entry, instance) => isCall(entry) || isUnkeyed(instance) },
        priority: priority && ((entry) => (isTimer(entry) ? 0 : priority(present(entry)))),
        run: (delivery) => new Run(actor, delivery).start(),
        // A step can still be running after its attempt has failed. Draining waits for it, to record its result.
        isBusy: () => journals.isBusy(name),
        explainCrashes: ({ seq }, error) => explainCrashes(journals, name, seq, error),
        whenDraining: () => actor.underWay.forEach((run) => run.releaseIfWaiting()),
        whenDeleting: (tenant) => actor.underWay.forEach((run) => run.delivery.entry.tenant === tenant && run.stop()),
        whenStopped: () => actor.underWay.forEach((run) => run.release()),
      }
      return yield* Effect.as(resources, [subscriber])
    }),
  }
  return definition
}
