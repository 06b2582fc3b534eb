import {
  type A2aOffer,
  EvaError,
  type Event,
  type Info,
  type Json,
  type TopicPattern,
  type ViewContext,
} from "@evabus/core"
import type { EventLog, KeyValue } from "@evabus/eventbus"
import type { Subject } from "@evabus/policy"
import type { Executor, Interest, Schedule, SchedulerServices, Subscriber } from "@evabus/scheduler"
import * as Context from "effect/Context"
import type * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { Addressee, Intake } from "../bus/Intake.ts"
import type { Invocations } from "../invoke/Invocations.ts"
import type { Journals } from "../journal/Journals.ts"
import type { ActorTimers } from "../run/NamedTimers.ts"
import type { Changes } from "../watch/Changes.ts"
import type { Shape } from "./Shape.ts"
import type { AnyTopic } from "./TypedTopic.ts"

/** The services that an actor, an agent or an adapter may use as it opens. */
export type ActorServices = SchedulerServices | Generation | OpenRoutes | Invocations | Journals | ActorTimers | Changes

/** Whatever runs on the bus under a name: an actor, an agent, or a subscription for outside workers. */
export interface ActorDefinition extends Addressee {
  readonly on: ReadonlyArray<TopicPattern>
  /** Absent where it may publish anything. */
  readonly emits: ReadonlyArray<TopicPattern> | undefined
  /** The capabilities that it may invoke. */
  readonly grants?: ReadonlyArray<string> | undefined
  /** Present if this definition serves a capability. */
  readonly capability?: Subject & {
    readonly description: string | undefined
    readonly idempotent: boolean
    readonly input: Shape | undefined
    readonly providers: ReadonlyArray<{
      readonly name: string
      readonly type: string
      probe(signal: AbortSignal): Promise<string>
    }>
  }
  /** The names of an agent's skills, hooks and other parts, by option, for `eva info`. */
  readonly has?: Readonly<Record<string, ReadonlyArray<string>>> | undefined
  /** What `info` says of an agent. */
  readonly details?: { readonly model: string; readonly tools: ReadonlyArray<string> }
  /** The typed topics that it names. */
  readonly topics: ReadonlyArray<AnyTopic>
  /** Whether it declares a state. */
  readonly stateful?: boolean
  /** Whether all tenants share each key's instance. */
  readonly isShared?: boolean
  /** `instance` is an `instanceKey`. */
  state?(instance: string): Effect.Effect<Json, EvaError, EventLog | KeyValue | Executor>
  /** The state that a text from the table `states` stands for. */
  readonly decodeState?: ((stored: string | null) => Json) | undefined
  /** What a user may see of a state or a run. */
  view?(this: void, value: unknown, context: ViewContext): unknown
  /** Its subscribers, of which one has its name and `interests`. */
  open(
    interests: ReadonlyArray<Interest>,
  ): Effect.Effect<ReadonlyArray<Subscriber>, EvaError, ActorServices | Scope.Scope>
}

/** Definitions that have been checked. */
export interface Program {
  readonly actors: ReadonlyMap<string, ActorDefinition>
  /** What each actor hears, routes included. */
  readonly interests: ReadonlyMap<string, ReadonlyArray<Interest>>
  readonly schedules: ReadonlyArray<Schedule>
  readonly topics: ReadonlyArray<AnyTopic>
  readonly services: object
  readonly maxPayloadBytes: number
  readonly drainMillis: number
  readonly ignored: Info["ignored"]
  /** What is offered over MCP. */
  readonly offers?: Info["mcp"]
  readonly a2a?: ReadonlyArray<A2aOffer>
}

/** One loaded version of the program. A reload opens the next, and the two run side by side for a while. */
export class Generation extends Context.Service<
  Generation,
  {
    readonly program: Program
    readonly intake: Intake<ActorDefinition>
    /** Waits until every subscription is there to hear what is published. */
    readonly started: Effect.Effect<void>
    /** False once a reload has put another generation in its place. */
    isCurrent(this: void): boolean
    /** The one value under `key` for all generations: made for the first that asks, and released after the last. */
    share<A>(this: void, key: string, make: () => A, release?: (value: A) => void): Effect.Effect<A, never, Scope.Scope>
    /** Adds the ID of the generation that was current when the event was stored. */
    stamp<E extends Pick<Event, "seq">>(this: void, event: E): E
  }
>()("evabus/Generation") {}

/** An HTTP route outside the API, such as a webhook or a sign-in's callback. It checks its own callers. */
export interface OpenRoute {
  readonly method: string
  /** `:name` stands for one segment. */
  readonly path: string
  /** How many bytes of files its body may hold, beyond the limit on any body. */
  readonly fileBytes?: number | undefined
  handle(this: void, request: Request, params: Readonly<Record<string, string>>): Promise<Response>
}

/** One generation's open routes. Actors add to `all` as they open, and the daemon sets `served.url` once it listens. */
export class OpenRoutes extends Context.Service<
  OpenRoutes,
  { readonly all: Array<OpenRoute>; readonly served: { url?: string } }
>()("evabus/OpenRoutes") {}
