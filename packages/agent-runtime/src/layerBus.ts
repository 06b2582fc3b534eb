import type { EvaError } from "@evabus/core"
import { type Plan, Scheduler } from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Option from "effect/Option"
import { Bus } from "./bus/Bus.ts"
import type { Definitions } from "./define/Definitions.ts"
import { Intake } from "./bus/Intake.ts"
import { attempt, Kernel, type KernelService } from "./Kernel.ts"
import { makeBus } from "./bus/makeBus.ts"
import { compile, Findings, type Program } from "./define/Program.ts"
import { hasStoredState, statefulActors } from "./run/StoredData.ts"
import { Generations } from "./reload/Generations.ts"
import { Journals } from "./journal/Journals.ts"
import { NamedTimers } from "./run/NamedTimers.ts"
import { migrateActors } from "./Tables.ts"

/** Runs a program that has been checked. */
export const layerProgram = (program: Program): Layer.Layer<Bus | Kernel, EvaError, Scheduler> =>
  Layer.effectContext(
    Effect.gen(function* () {
      const scheduler = yield* Scheduler
      const { host, timers } = scheduler
      yield* migrateActors(host.log.database)

      const scope = yield* Effect.scope
      const generations = Option.getOrElse(yield* Effect.serviceOption(Generations.Key), () => new Generations(scope))
      const run = Effect.runPromiseWith(yield* Effect.context())
      const started = yield* Deferred.make<void>()
      const parts = {
        program,
        host,
        timers,
        journals: yield* generations.share("journals", () => new Journals(host.log)),
        namedTimers: yield* generations.share("named timers", () => new NamedTimers(host.log, timers)),
        intake: new Intake(program),
        run,
        routes: [],
        served: generations.served,
        started: Deferred.await(started),
        dispatch: generations.dispatch,
        share: generations.share,
        stamp: generations.stamp,
        isCurrent: (): boolean => generations.current === kernel,
      }
      const kernel: KernelService = { ...parts, invocations: generations.invocations(parts) }

      const actors = [...program.actors.values()]
      const opened = yield* Effect.forEach(actors, (definition) =>
        definition.open(kernel, program.interests.get(definition.name)!),
      )
      const before = generations.current && statefulActors(generations.current.program)
      // The first state of an actor that a reload removes may be in a handler, or on its way to disk.
      const mayBeSaving = (name: string): boolean => {
        const subscription = before?.has(name) && generations.dispatch().dispatcher.subscriptions.get(name)
        return subscription ? subscription.running + subscription.attempts > 0 : false
      }
      const plan: Plan = {
        stateful: statefulActors(program),
        hasState: (name) => (mayBeSaving(name) ? Effect.succeed(true) : hasStoredState(host.log, name)),
        subscribers: opened.flat(),
        schedules: program.schedules,
        drainMillis: program.drainMillis,
        leftovers: (subscription, seq) => [parts.journals.forget(subscription, seq)],
      }
      yield* generations.propose(scheduler, { kernel, plan, announce: Deferred.succeed(started, undefined) })
      return Context.make(Bus, makeBus(kernel)).pipe(Context.add(Kernel, kernel))
    }),
  )

/** Runs actors, workers and schedules on a scheduler. It fails with every problem in `definitions` at once. */
export const layerBus = (definitions: Definitions): Layer.Layer<Bus | Kernel, EvaError, Scheduler> =>
  Layer.unwrap(
    attempt(() => {
      const findings = new Findings()
      const program = compile(definitions, findings)
      findings.settle()
      return layerProgram(program)
    }),
  )
