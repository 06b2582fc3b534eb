import {
  type AgentId,
  covers,
  EvaError,
  expectKeys,
  invalid,
  type Json,
  parseCount,
  parseMillis,
  parsePattern,
  quote,
  type Topic,
  type TopicPattern,
} from "@evabus/core"
import type { Draft, Entry } from "@evabus/eventbus"
import type { Subject } from "@evabus/policy"
import { DEFAULT_LOOP_LIMITS, type Interest, parseRetry, type Subscriber } from "@evabus/scheduler"
import type * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { DeliveryOptions, Topics } from "./Actor.ts"
import type { KernelService } from "../Kernel.ts"
import type { Provider } from "../capability/Capability.ts"
import type { Shape } from "./Shape.ts"
import { type AnyTopic, isTypedTopic } from "./TypedTopic.ts"

/** Whatever lives on the bus under a name: an actor, an agent, or a subscription for outside workers. */
export interface ActorDefinition {
  readonly name: AgentId
  readonly kind: "actor" | "agent" | "worker"
  /** What it is, where that means that no target, route or invocation may name it. */
  readonly internal?: string | undefined
  readonly on: ReadonlyArray<TopicPattern>
  /** Absent where it may publish anything. */
  readonly emits: ReadonlyArray<TopicPattern> | undefined
  /** The capabilities that it may invoke. */
  readonly grants?: ReadonlyArray<string> | undefined
  /** There if it serves one. */
  readonly capability?: Subject & {
    readonly description: string | undefined
    readonly idempotent: boolean
    readonly input: Shape | undefined
    readonly providers: ReadonlyArray<Provider>
  }
  /** The names of its parts, by sort, for `eva info`. */
  readonly has?: Readonly<Record<string, ReadonlyArray<string>>> | undefined
  /** What `info` says of an agent. */
  readonly details?: { readonly model: string; readonly tools: ReadonlyArray<string> }
  /** The typed topics that it names. */
  readonly topics: ReadonlyArray<AnyTopic>
  /** Throws for an invocation's input that it could not handle. */
  checkInput?(input: unknown): void
  /** What to commit with the cancellation of a request to it, for work that is not running and so would not notice. */
  whenCancelled?(kernel: Pick<KernelService, "host">, request: Entry): Effect.Effect<ReadonlyArray<Draft>, EvaError>
  /** Whether it declares a state. */
  readonly stateful?: boolean
  state?(kernel: KernelService, key: string): Effect.Effect<Json, EvaError>
  /** Its subscribers, of which one has its name and `interests`. */
  open(
    kernel: KernelService,
    interests: ReadonlyArray<Interest>,
  ): Effect.Effect<ReadonlyArray<Subscriber>, EvaError, Scope.Scope>
}

/** Runs one check of a definition. If it throws, the problem is noted under `option`, and the others still run. */
export type Check = <A>(option: string | undefined, parse: () => A) => A | undefined

export const listOf = <A>(value: A | ReadonlyArray<A> | undefined): Array<A> =>
  // `flat` cannot see through a type parameter.
  [value ?? []].flat() as Array<A>

export const patternsOf = (topics: Topics | undefined): Array<TopicPattern> =>
  listOf(topics).map((each) => (isTypedTopic(each) ? each.pattern : parsePattern(each)))

export const oneOf = <const A>(what: string, value: A, allowed: ReadonlyArray<A>): A => {
  if (allowed.includes(value)) return value
  throw invalid(`${what} must be ${allowed.map((each) => JSON.stringify(each)).join(" or ")}.`)
}

export const expectFunction = (what: string, value: unknown, required = false): void => {
  if (typeof value !== "function" && (required || value !== undefined)) throw invalid(`${what} must be a function.`)
}

export const DELIVERY_OPTIONS = ["from", "ordered", "concurrency", "rate", "retry", "onDead", "loop"] as const

export type DeliveryPolicy = Pick<Subscriber, (typeof DELIVERY_OPTIONS)[number]>

export const parseDelivery = (options: DeliveryOptions, defaultConcurrency: number, check: Check): DeliveryPolicy => {
  const { from = "end", ordered = true, concurrency = defaultConcurrency, rate, onDead = "skip", loop = {} } = options
  return {
    from: check("from", () => oneOf("from", from, ["start", "end"])) ?? "end",
    ordered: check("ordered", () => oneOf("ordered", ordered, [true, false])) ?? true,
    concurrency: check("concurrency", () => parseCount("concurrency", concurrency)) ?? 1,
    retry: check("retry", () => parseRetry(options.retry)) ?? parseRetry(),
    onDead:
      check("onDead", () => {
        if (onDead === "hold" && !ordered) throw invalid(`onDead: "hold" keeps a key waiting, which needs order.`)
        return oneOf("onDead", onDead, ["skip", "hold"])
      }) ?? "skip",
    rate: check("rate", () => {
      if (rate === undefined) return undefined
      expectKeys("rate", rate, ["limit", "per"])
      return { limit: parseCount("rate.limit", rate.limit), perMillis: parseMillis("rate.per", rate.per) }
    }),
    loop:
      check("loop", () => {
        expectKeys("loop", loop, ["maxHops", "budget"])
        const { maxHops = DEFAULT_LOOP_LIMITS.maxHops, budget = DEFAULT_LOOP_LIMITS.budget } = loop
        return { maxHops: parseCount("loop.maxHops", maxHops), budget: parseCount("loop.budget", budget) }
      }) ?? DEFAULT_LOOP_LIMITS,
  }
}

/** Throws unless `definition` may publish to `topic`. */
export const expectDeclared = ({ name, emits }: Pick<ActorDefinition, "name" | "emits">, topic: Topic): void => {
  if (!emits || emits.some((pattern) => covers(pattern, topic))) return
  const message = `${name} may not publish to ${quote(topic)}. Add it to its emits.`
  throw new EvaError({ kind: "permission_denied", message })
}
