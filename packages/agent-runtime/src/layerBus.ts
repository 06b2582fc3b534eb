import { attempt, type EvaError, invalid, unknownKeys } from "@evabus/core"
import { EventLog } from "@evabus/eventbus"
import { Executor, type Plan, type SchedulerServices, Subscriptions } from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Predicate from "effect/Predicate"
import { Bus } from "./bus/Bus.ts"
import { Intake } from "./bus/Intake.ts"
import { makeBus } from "./bus/makeBus.ts"
import type { RequirementsOf } from "./define/Actor.ts"
import { Generation, OpenRoutes, type Program } from "./define/ActorDefinition.ts"
import { Findings } from "./define/Checks.ts"
import { busOptionParsers, type BusOptions, compile } from "./define/Program.ts"
import { Invocations, makeInvocations } from "./invoke/Invocations.ts"
import { Journals } from "./journal/Journals.ts"
import { Generations, makeGenerations } from "./reload/Generations.ts"
import { ActorTimers } from "./run/NamedTimers.ts"
import { hasStoredState, statefulActors } from "./run/StoredData.ts"
import { migrateActors } from "./Tables.ts"
import { Changes, layerChanges } from "./watch/Changes.ts"
import { layerWatches, type Watches } from "./watch/Watches.ts"
import { makeRuns, Runs } from "./workflow/Runs.ts"

/** What runs use, and what outlives a reload. */
export type RunServices = Generations | Invocations | Journals | ActorTimers | Changes | Watches

/** What each generation has of its own. Its `Executor` runs users' Effects in the context that the program was given. */
export type ProgramServices = Bus | Runs | Generation | OpenRoutes | Executor

/** A plain object with the members of a class's instance, so that a user can spread it to replace one of them. */
const toPlain = <S extends object>(instance: S): S => {
  const methods = Object.getOwnPropertyNames(Object.getPrototypeOf(instance)).flatMap((name) => {
    const member: unknown = Reflect.get(instance, name)
    return name !== "constructor" && typeof member === "function" ? [[name, member.bind(instance)]] : []
  })
  return { ...instance, ...Object.fromEntries(methods) }
}

export type RunsLayer = Layer.Layer<RunServices, EvaError, SchedulerServices>

export const layerRunServices: RunsLayer = Layer.provideMerge(
  layerWatches,
  Layer.mergeAll(
    layerChanges,
    Journals.layer,
    ActorTimers.layer,
    Layer.effectContext(
      Effect.gen(function* () {
        yield* migrateActors((yield* EventLog).database)
        const generations = yield* makeGenerations
        const invocations = yield* makeInvocations(() => generations.current()!.intake)
        return Context.make(Generations, generations).pipe(Context.add(Invocations, toPlain(invocations)))
      }),
    ),
  ),
)

/** Runs a program that has been checked. */
export const layerProgram = (
  program: Program,
): Layer.Layer<ProgramServices, EvaError, SchedulerServices | RunServices> =>
  Layer.effectContext(
    Effect.gen(function* () {
      const [generations, journals, subscriptions, log] = yield* Effect.all([
        Generations,
        Journals,
        Subscriptions,
        EventLog,
      ])
      const started = yield* Deferred.make<void>()
      const generation: Generation["Service"] = {
        program,
        intake: new Intake(program, generations.closedTenants),
        started: Deferred.await(started),
        isCurrent: () => generations.current() === generation,
        share: generations.share,
        stamp: generations.stamp,
      }
      const own = Context.make(Generation, generation).pipe(
        Context.add(OpenRoutes, { all: [], served: generations.served }),
        Context.add(Executor, { ...(yield* Executor), run: Effect.runPromiseWith(yield* Effect.context()) }),
      )

      const open = Effect.forEach(program.actors.values(), (actor) =>
        Effect.flatMap(actor.open(program.interests.get(actor.name)!), (opened) =>
          // One batch of a shared instance may hold the events of several tenants.
          actor.isShared ? Effect.succeed(opened) : Effect.forEach(opened, generations.closedTenants.guard),
        ),
      )
      const subscribers = (yield* Effect.provideContext(open, own)).flat()
      const previous = generations.current()?.program
      const wereStateful = previous && statefulActors(previous)
      const plan: Plan = {
        stateful: statefulActors(program),
        // The first state of an actor that a reload removes may still be in a handler, or on its way to disk.
        hasState: (name) =>
          wereStateful?.has(name) && subscriptions.hasRun(name) ? Effect.succeed(true) : hasStoredState(log, name),
        subscribers,
        schedules: program.schedules,
        drainMillis: program.drainMillis,
        leftovers: (subscription, seq) => [journals.forget(subscription, seq)],
      }
      // The new code may have another `view` or `migrate`.
      const announce = Effect.map(Deferred.succeed(started, undefined), (yield* Changes).allChanged)
      yield* generations.propose({ generation, plan, announce })
      const [bus, workflowRuns] = yield* Effect.provideContext(Effect.all([makeBus, makeRuns]), own)
      return own.pipe(Context.add(Bus, bus), Context.add(Runs, workflowRuns))
    }),
  )

/** The type that `layerBus` demands of an option that it does not have, so that the compiler's error says what to do. */
export interface UnknownOption<Name> {
  readonly "layerBus has no such option. For agents, channels and capabilities, use layerRuntime from evabus/effect": Name
}

/**
 * Runs actors, workflows, workers and schedules on a scheduler, and needs the services that the actors' Effects need. It fails
 * with every problem in `options` at once. To wrap or replace `Invocations`, pass your own `runs`.
 */
// The index signature lets `Options` be inferred from an object that has only unknown options.
export const layerBus = <Options extends BusOptions | (BusOptions & Record<string, unknown>)>(
  options: Options & { readonly [Name in Exclude<keyof Options, keyof BusOptions>]: UnknownOption<Name> },
  runs: RunsLayer = layerRunServices,
): Layer.Layer<
  ProgramServices,
  EvaError,
  SchedulerServices | RequirementsOf<Options["actors"]> | RequirementsOf<Options["workflows"]>
> =>
  Layer.unwrap(
    attempt(() => {
      if (!Predicate.isObject(options)) throw invalid("layerBus takes an object, such as { actors }.")
      const [unknown] = unknownKeys("option", options, Object.keys(busOptionParsers))
      if (unknown) {
        const advice = `For agents, channels and capabilities, use layerRuntime from "evabus/effect".`
        throw invalid(`layerBus has an ${unknown} ${advice}`)
      }
      const findings = new Findings()
      const program = compile(options, findings)
      findings.settle()
      return Layer.provide(layerProgram(program), runs)
    }),
  )
