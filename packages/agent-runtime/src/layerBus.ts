import type { EvaError } from "@evabus/core"
import { type Plan, Scheduler } from "@evabus/scheduler"
import * as Context from "effect/Context"
import * as Deferred from "effect/Deferred"
import * as Effect from "effect/Effect"
import * as Layer from "effect/Layer"
import * as Option from "effect/Option"
import { Bus } from "./Bus.ts"
import type { Definitions } from "./Definitions.ts"
import { Intake } from "./Intake.ts"
import { attempt, Kernel, type KernelService } from "./Kernel.ts"
import { makeBus } from "./makeBus.ts"
import { compile, Findings, type Program } from "./Program.ts"
import { hasStoredState, statefulActors } from "./StateOwners.ts"
import { Succession } from "./Succession.ts"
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
      const succession = Option.getOrElse(yield* Effect.serviceOption(Succession.Key), () => new Succession(scope))
      const run = Effect.runPromiseWith(yield* Effect.context())
      const started = yield* Deferred.make<void>()
      const parts = {
        program,
        host,
        timers,
        journals: yield* succession.share("journals", () => new Journals(host.log)),
        namedTimers: yield* succession.share("named timers", () => new NamedTimers(host.log, timers)),
        intake: new Intake(program),
        run,
        routes: [],
        served: succession.served,
        started: Deferred.await(started),
        dispatch: succession.dispatch,
        share: succession.share,
        stamp: succession.stamp,
        isCurrent: (): boolean => succession.current === kernel,
      }
      const kernel: KernelService = { ...parts, invocations: succession.invocations(parts) }

      const residents = [...program.residents.values()]
      const opened = yield* Effect.forEach(residents, (resident) =>
        resident.open(kernel, program.interests.get(resident.name)!),
      )
      const before = succession.current && statefulActors(succession.current.program)
      // The first state of an actor that a reload removes may be in a handler, or on its way to disk.
      const mayBeSaving = (name: string): boolean => {
        const subscription = before?.has(name) && succession.dispatch().dispatcher.subscriptions.get(name)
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
      yield* succession.propose(scheduler, { kernel, plan, announce: Deferred.succeed(started, undefined) })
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
