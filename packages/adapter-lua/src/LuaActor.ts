import type { ActorOptions, AnyActor } from "@evabus/agent-runtime"
import {
  asGiven,
  type DurationInput,
  EvaError,
  invalid,
  parseCount,
  parseFields,
  parseMillis,
  type Parsers,
} from "@evabus/core"
import * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import { BlockingThread } from "./BlockingThread.ts"
import type { Limits, Script } from "./Protocol.ts"
import { outputOf, runHandler } from "./Runs.ts"
import { Thread } from "./Thread.ts"

const DEFAULT_LIMITS: Limits = { instructions: 50_000_000, memoryBytes: 64 * 1024 * 1024, timeMillis: 5000 }
/** Lua's counter is a C int, and its memory has 32-bit addresses. */
const MAX_INSTRUCTIONS = 2 ** 31 - 1
const MAX_MEMORY_BYTES = 2 ** 30
const MAX_TIME_MILLIS = 2 ** 31 - 1

const LISTS = ["on", "emits", "capabilities"]

interface LimitOptions {
  readonly instructions?: number
  readonly memoryBytes?: number
  readonly time?: DurationInput
}

/** The script's table `actor`. Its handlers are globals. */
type Declared = Omit<ActorOptions<string, unknown>, "handle" | "onTimer" | "handleBatch"> & {
  readonly limits?: LimitOptions
}

/** What a script declares. */
interface Description {
  readonly actor?: Declared
  /** The Lua types of the globals that matter, and of the functions in `actor`. */
  readonly kinds: Readonly<Record<string, string>>
}

const atMost = (what: string, max: number, value: unknown): number => {
  if (parseCount(what, value) <= max) return Number(value)
  throw invalid(`${what} can be ${max} at most.`)
}

const parseLimits = (limits: LimitOptions = {}): Limits => {
  const { time, ...counts } = parseFields("actor.limits", limits, {
    instructions: (count = DEFAULT_LIMITS.instructions) => atMost("limits.instructions", MAX_INSTRUCTIONS, count),
    memoryBytes: (bytes = DEFAULT_LIMITS.memoryBytes) => atMost("limits.memoryBytes", MAX_MEMORY_BYTES, bytes),
    time: (given = DEFAULT_LIMITS.timeMillis) =>
      atMost("limits.time", MAX_TIME_MILLIS, parseMillis("limits.time", given)),
  })
  return { ...counts, timeMillis: time }
}

/** The runtime checks the values later, as it does any actor's. */
const declaredParsers: Parsers<Declared> = {
  on: asGiven,
  emits: asGiven,
  capabilities: asGiven,
  state: asGiven,
  version: asGiven,
  migrate: asGiven,
  view: asGiven,
  key: asGiven,
  tenants: asGiven,
  timeout: asGiven,
  limits: asGiven,
  from: asGiven,
  ordered: asGiven,
  concurrency: asGiven,
  rate: asGiven,
  priority: asGiven,
  batch: asGiven,
  retry: asGiven,
  onDead: asGiven,
  loop: asGiven,
}

const describe = async (script: Script): Promise<Description> => {
  const thread = new Thread(script)
  const reply = await thread.send({ do: "describe" }).finally(() => thread.close())
  try {
    // The prelude builds this description.
    return outputOf(reply) as Description
  } catch (error) {
    throw invalid(EvaError.from(error).message)
  }
}

export const makeLuaActor = async (text: string, file: string): Promise<AnyActor> => {
  const source = text.replace(/^\uFEFF?(?:#!.*)?/u, "")
  const { actor = {}, kinds } = await describe({ file, source, limits: DEFAULT_LIMITS })
  parseFields("The table actor", actor, declaredParsers)
  if (actor.batch && kinds["on_batch"] !== "function")
    throw invalid("With batch, define a global function on_batch(events, ctx).")
  if (!actor.batch && kinds["on_batch"] === "function") throw invalid("on_batch needs actor = { batch = ... }.")
  if (!actor.batch && kinds["on_event"] !== "function") throw invalid("Define a global function on_event(event, ctx).")
  const stray = LISTS.find((name) => kinds[name] === "string" || kinds[name] === "table")
  if (stray) throw invalid(`The global ${stray} has no effect. Write actor = { ${stray} = ... }.`)

  const { limits, ...declared } = actor
  const script = { file, source, limits: parseLimits(limits) }
  const [thread, blocking] = [new Thread(script), new BlockingThread(script)]
  let runs = 0
  const options: ActorOptions<string, unknown> = {
    ...(actor.ordered !== false && { state: {} }),
    ...declared,
    // Lua writes an empty list and an empty object alike.
    ...Object.fromEntries(
      LISTS.filter(
        (name) => Predicate.isObject(Reflect.get(actor, name)) && Object.keys(Reflect.get(actor, name)).length === 0,
      ).map((name) => [name, []]),
    ),
    ...(kinds["key"] && {
      // The runtime checks that it is a key.
      key: (argument) => outputOf(blocking.send({ do: "key", argument })) as string | undefined,
    }),
    ...(kinds["migrate"] && {
      migrate: (argument, second) => outputOf(blocking.send({ do: "migrate", argument, second })),
    }),
    ...(kinds["view"] && { view: (argument, second) => outputOf(blocking.send({ do: "view", argument, second })) }),
    ...(kinds["priority"] && {
      // The runtime checks that it is a number.
      priority: (argument) => outputOf(blocking.send({ do: "priority", argument })) as number,
    }),
    ...(kinds["on_event"] === "function" && {
      handle: (argument, ctx) => runHandler(thread, { do: "on_event", id: ++runs, argument }, ctx),
    }),
    ...(actor.batch && {
      handleBatch: (argument, ctx) => runHandler(thread, { do: "on_batch", id: ++runs, argument }, ctx),
    }),
    ...(kinds["on_timer"] === "function" && {
      onTimer: (argument, ctx) => runHandler(thread, { do: "on_timer", id: ++runs, argument }, ctx),
    }),
  }
  const close = Effect.promise(() => Promise.all([thread.close(), blocking.close()]))
  return { _tag: "Actor", options, resources: Effect.addFinalizer(() => close) }
}
