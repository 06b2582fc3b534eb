import {
  type AgentId,
  decodeJson,
  encodeJson,
  EvaError,
  expectSync,
  invalid,
  parseCount,
  parseKey,
  parseMillis,
  quote,
} from "@evabus/core"
import type { Entry } from "@evabus/eventbus"
import { Executor, type Subscriber } from "@evabus/scheduler"
import * as Effect from "effect/Effect"
import { parseGrants } from "../capability/Grants.ts"
import type { ActorOptions, AnyActor, Topics } from "../define/Actor.ts"
import { type ActorDefinition, Generation } from "../define/ActorDefinition.ts"
import {
  type Check,
  DELIVERY_OPTIONS,
  expectFunction,
  type Findings,
  listOf,
  parseDelivery,
  patternsOf,
} from "../define/Checks.ts"
import { type ActorEvent, isTypedTopic } from "../define/TypedTopic.ts"
import { Invocations } from "../invoke/Invocations.ts"
import { Journals } from "../journal/Journals.ts"
import { ActorEvents } from "./ActorEvents.ts"
import { ActorTimers, timerName } from "./NamedTimers.ts"
import { sourceOf } from "./Outbox.ts"
import { Run, type RunningActor } from "./Run.ts"
import { States, type StateSpec } from "./States.ts"

const DEFAULT_CONCURRENCY = 128

const OPTIONS = [
  "on",
  "emits",
  "capabilities",
  "state",
  "version",
  "migrate",
  "key",
  "timeout",
  "handle",
  "onTimer",
  ...DELIVERY_OPTIONS,
]

/** The mailbox of events for which `key` threw. Each is tried there, so it fails in the open and becomes a dead letter. */
const UNKEYED = "\u0001key failed"

type Options = ActorOptions<string, unknown>

const parseState = (actor: AgentId, options: Options, maxBytes: number, check: Check): StateSpec | undefined => {
  const { state, version = 1 } = options
  const migrate = options.migrate?.bind?.(options)
  check("version", () => {
    if (state === undefined && (migrate || options.version !== undefined))
      throw invalid("version and migrate need a state.")
    if (parseCount("version", version) > 1 && !migrate)
      throw invalid(`version ${version} needs migrate(state, fromVersion).`)
  })
  if (state === undefined) return undefined
  check("ordered", () => {
    if (options.ordered === false)
      throw invalid("An actor with state must be ordered. Remove state, or ordered: false.")
  })
  return {
    actor,
    initial: check("state", () => encodeJson("state", state, maxBytes)) ?? "null",
    version,
    migrate,
    maxBytes,
  }
}

/** Checks an actor's options, and makes the definition that runs it. */
export const actorDefinition = (
  name: AgentId,
  options: Options,
  maxBytes: number,
  findings: Findings,
  resources: AnyActor["resources"] = Effect.void,
): ActorDefinition | undefined => {
  if (!findings.isObject(["actors", name], options, OPTIONS)) return undefined
  const check = findings.at("actors", name)
  for (const option of ["handle", "onTimer", "key", "migrate"] as const) {
    check(option, () => expectFunction(option, Reflect.get(options, option), option === "handle"))
  }
  const heard: Topics | undefined = options.on
  const on = check("on", () => patternsOf(heard))
  const emits = options.emits === undefined ? undefined : check("emits", () => patternsOf(options.emits))
  const timeoutMillis =
    options.timeout === undefined ? undefined : check("timeout", () => parseMillis("timeout", options.timeout))
  const policy = parseDelivery(options, DEFAULT_CONCURRENCY, check)
  const stateSpec = parseState(name, options, maxBytes, check)
  const events = new ActorEvents(on ? listOf<Topics>(heard).flat() : [])
  // `present` has checked the payload against the schema that gave the handler its type.
  const present = (entry: Entry): ActorEvent => events.present(entry) as ActorEvent
  const isTimer = (entry: Entry): boolean => timerName(entry) !== undefined

  const chooseKey = (entry: Entry): string => {
    const explicit = !options.key || isTimer(entry) || (entry.requestId && entry.target && entry.key)
    return explicit ? (entry.key ?? "") : parseKey(expectSync("key", options.key?.(present(entry))) ?? "")
  }

  const definition: ActorDefinition = {
    name,
    kind: "actor",
    on: on ?? [],
    emits,
    grants: check("capabilities", () => parseGrants(options.capabilities)),
    topics: [...listOf<Topics>(heard), ...listOf<Topics>(options.emits)].filter(isTypedTopic),
    checkInput: (input) => events.fit(input),
    stateful: stateSpec !== undefined,
    state: (key) =>
      stateSpec ? Effect.flatMap(States.make(stateSpec), (states) => states.read(key)) : Effect.succeed(null),
    open: Effect.fnUntraced(function* (interests) {
      const [generation, invocations, journals] = [yield* Generation, yield* Invocations, yield* Journals]
      const actor: RunningActor = {
        executor: yield* Executor,
        generation,
        invocations,
        journals,
        timers: yield* ActorTimers,
        definition,
        states: stateSpec && (yield* States.make(stateSpec)),
        timeoutMillis,
        underWay: new Set(),
        call(entry, ctx) {
          if (options.key && ctx.key === UNKEYED) {
            chooseKey(entry)
            throw new EvaError({
              kind: "conflict",
              message: "key failed for this event when it arrived. Retry this dead letter.",
            })
          }
          if (!options.onTimer || !isTimer(entry)) return options.handle(generation.stamp(present(entry)), ctx)
          return options.onTimer({ name: timerName(entry)!, payload: decodeJson(entry.json) }, ctx)
        },
        explain(entry, thrown) {
          const error = EvaError.from(thrown)
          // The types of `on` promise a payload that a timer does not have, so another attempt would end the same way.
          if (options.onTimer || !isTimer(entry) || !events.allTyped || !error.cause?.startsWith("TypeError"))
            return error
          const message = `This is the timer ${quote(timerName(entry)!)}, not an event of the topics in on, and handle failed on it (${error.message}). Add onTimer(timer, ctx) to ${name}.`
          return new EvaError({ kind: "invalid_argument", message, cause: thrown })
        },
      }
      const subscriber: Subscriber = {
        name,
        interests,
        ...policy,
        ...invocations.hooks(name, sourceOf(definition)),
        keyOf(entry) {
          try {
            return chooseKey(entry)
          } catch {
            return UNKEYED
          }
        },
        run: (delivery) => new Run(actor, delivery).start(),
        // A step can outlive an attempt that failed beside it, and its result is worth the wait.
        isBusy: () => journals.isBusy(name),
        whenDraining: () => actor.underWay.forEach((run) => run.releaseIfWaiting()),
        whenStopped: () => actor.underWay.forEach((run) => run.release()),
      }
      return yield* Effect.as(resources, [subscriber])
    }),
  }
  return definition
}
