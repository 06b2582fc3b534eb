import { Executor, type Host, Scheduler, type SchedulerServices, Subscriptions, Timers } from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import { Generation, type OpenRoute, OpenRoutes } from "./define/ActorDefinition.ts"
import { Invocations } from "./invoke/Invocations.ts"
import { Journals } from "./journal/Journals.ts"
import { ActorTimers } from "./run/NamedTimers.ts"

/** Every service in one object, for the packages that do not yet ask for only those that they use. */
export class Kernel extends Context.Service<
  Kernel,
  Generation["Service"] & {
    readonly host: Host
    readonly timers: Timers["Service"]
    readonly actorTimers: ActorTimers["Service"]
    readonly invocations: Invocations["Service"]
    readonly journals: Journals["Service"]
    readonly routes: Array<OpenRoute>
    readonly served: { url?: string }
    dispatch(this: void): Subscriptions["Service"]
    readonly run: Executor["Service"]["run"]
  }
>()("evabus/Kernel") {}

export type KernelService = Kernel["Service"]

export const makeKernel: Effect.Effect<
  KernelService,
  never,
  SchedulerServices | Generation | OpenRoutes | Invocations | Journals | ActorTimers
> = Effect.gen(function* () {
  const [subscriptions, { all: routes, served }, { run }] = [yield* Subscriptions, yield* OpenRoutes, yield* Executor]
  return {
    ...(yield* Generation),
    host: { ...(yield* Scheduler).host, run },
    timers: yield* Timers,
    actorTimers: yield* ActorTimers,
    invocations: yield* Invocations,
    journals: yield* Journals,
    routes,
    served,
    dispatch: () => subscriptions,
    run,
  }
})
