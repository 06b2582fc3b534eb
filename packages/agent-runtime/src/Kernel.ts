import { EvaError, type Event } from "@evabus/core"
import type { Dispatch, Host, Timers } from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import type * as Scope from "effect/Scope"
import type { Intake } from "./bus/Intake.ts"
import type { Invocations } from "./invoke/Invocations.ts"
import type { Journals } from "./journal/Journals.ts"
import type { NamedTimers } from "./run/NamedTimers.ts"
import type { Program } from "./define/Program.ts"

/** An HTTP route outside the API, such as a webhook or a sign-in's callback. It checks its own callers. */
export interface OpenRoute {
  readonly method: string
  /** `:name` stands for one segment. */
  readonly path: string
  handle(this: void, request: Request, params: Readonly<Record<string, string>>): Promise<Response>
}

/** What actors are built from. Each generation has its own. */
export class Kernel extends Context.Service<
  Kernel,
  {
    readonly program: Program
    readonly host: Host
    readonly timers: Timers
    readonly intake: Intake
    readonly invocations: Invocations
    readonly journals: Journals
    readonly namedTimers: NamedTimers
    /** ActorDefinitions add to these as they open, and the daemon serves them. */
    readonly routes: Array<OpenRoute>
    /** Where those routes are served, once the runtime listens. */
    readonly served: { url?: string }
    /** Waits until every subscription is there to hear what is published. */
    readonly started: Effect.Effect<void>
    /** False once a reload has put another generation in its place. */
    isCurrent(this: void): boolean
    /** The one value under `key` for all generations: made for the first that asks, and released after the last. */
    share<A>(this: void, key: string, make: () => A, release?: (value: A) => void): Effect.Effect<A, never, Scope.Scope>
    /** Adds the generation that was current when the event was stored. */
    stamp<E extends Pick<Event, "seq">>(this: void, event: E): E
    /** There only once every definition is open. */
    dispatch(this: void): Dispatch
    /** Runs an Effect with the runtime's clock and logger, and rejects with its error. */
    run<A>(this: void, work: Effect.Effect<A, unknown>, options?: { readonly signal?: AbortSignal }): Promise<A>
  }
>()("evabus/Kernel") {}

export type KernelService = Kernel["Service"]

/** Runs code that throws `EvaError`s. */
export const attempt = <A>(work: () => A): Effect.Effect<A, EvaError> => Effect.try({ try: work, catch: EvaError.from })

/** About 90 random bits. It draws on the runtime's chance, so a seed replays it: it names things, and guards none. */
export const randomId = ({ chance }: Host): string =>
  Array.from({ length: 2 }, () =>
    Math.floor(chance() * 36 ** 9)
      .toString(36)
      .padStart(9, "0"),
  ).join("")
