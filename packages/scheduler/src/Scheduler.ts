import type { Activity, EvaError, Status } from "@evabus/core"
import { type EventLog, migrate, type Write } from "@evabus/eventbus"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as FiberHandle from "effect/FiberHandle"
import * as Layer from "effect/Layer"
import type * as Scope from "effect/Scope"
import { activity, census, checkpoints } from "./Census.ts"
import { DeadLetters } from "./DeadLetters.ts"
import { Dispatcher } from "./Dispatcher.ts"
import { type Host, makeHost } from "./Host.ts"
import { Partitions } from "./Partitions.ts"
import { register } from "./Registry.ts"
import { type Change, Roster } from "./Roster.ts"
import type { Schedule } from "./Schedule.ts"
import { makeSteering, operatorsPauses, type Steering } from "./Steering.ts"
import type { Subscriber } from "./Subscriber.ts"
import { migrations } from "./Tables.ts"
import { Tenancy } from "./Tenancy.ts"
import { Timers } from "./Timers.ts"
import { resumeSchedule } from "./Timetable.ts"

export interface Plan {
  readonly subscribers: ReadonlyArray<Subscriber>
  readonly schedules: ReadonlyArray<Schedule>
  /** How long closing waits for running handlers. */
  readonly drainMillis: number
  /** The writes that delete what others stored about a dead letter that is dropped. */
  leftovers(this: void, subscription: string, seq: number): ReadonlyArray<Write>
}

export interface Dispatch {
  readonly dispatcher: Dispatcher
  readonly deadLetters: DeadLetters
  readonly steering: Steering
  readonly status: Effect.Effect<Status, EvaError>
  readonly activity: Effect.Effect<Activity, EvaError>
  /** Brings the stored progress of the nodes that answer up to date. */
  readonly checkpoint: Effect.Effect<void, EvaError>
  /** Takes partitions, and lets handlers, timers and schedules run. They are drained when the scope closes. */
  readonly start: Effect.Effect<void, EvaError, Scope.Scope>
  /**
   * Changes the subscribers and schedules of one that has started, on this node. It calls `atSwitch` in the instant
   * that they change, and gives what waits for the last attempt of the old ones.
   */
  replan(plan: Plan, atSwitch: () => void): Effect.Effect<Effect.Effect<unknown>, EvaError>
}

const make = Effect.gen(function* () {
  const host = yield* makeHost
  const { log } = host
  yield* migrate(log.database, "scheduler", migrations)
  const partitions = yield* Partitions.open(log)
  const timers = new Timers(host, partitions)

  const open = Effect.fnUntraced(function* (plan: Plan): Effect.fn.Return<Dispatch, EvaError> {
    const dispatcher = new Dispatcher(host, yield* register(log, plan.subscribers), partitions)
    const tenancy = new Tenancy(dispatcher, timers, plan.drainMillis)
    log.writer.participants.add(partitions).add(dispatcher)
    dispatcher.commons.onHold = yield* operatorsPauses(log)

    const roster = new Roster(dispatcher)
    let timetable: FiberHandle.FiberHandle
    const resume = ({ schedules }: Plan): Effect.Effect<Effect.Effect<unknown>, EvaError> =>
      Effect.map(
        Effect.forEach(schedules, (schedule) => resumeSchedule(host, schedule)),
        (loops) => Effect.all(loops.map(Effect.exit), { concurrency: "unbounded" }),
      )

    const replan: Dispatch["replan"] = Effect.fnUntraced(function* (next, atSwitch) {
      // The old schedules run until the new ones do. A run's ID keeps both from firing it.
      const loops = yield* resume(next)
      yield* log.writer.level
      let change: Change | undefined
      yield* register(log, next.subscribers, (registrations) => {
        if (change) return
        change = roster.change(registrations)
        atSwitch()
      })
      yield* FiberHandle.run(timetable, Effect.interruptible(loops))
      yield* change!.settled
      return change!.relieved
    })

    const start = Effect.gen(function* () {
      const loops = yield* resume(plan)
      yield* log.peers.place(partitions.count, tenancy.hold)
      yield* Effect.addFinalizer(() => tenancy.resign)
      yield* log.commit({})
      dispatcher.commons.paused = false
      for (const { wake } of dispatcher.subscriptions.values()) wake()
      timers.start()
      timetable = yield* FiberHandle.make()
      yield* FiberHandle.run(timetable, loops)
    })

    return {
      dispatcher,
      deadLetters: new DeadLetters(dispatcher, plan.leftovers),
      steering: makeSteering(dispatcher),
      status: census(dispatcher),
      activity: activity(dispatcher),
      checkpoint: checkpoints(host),
      start,
      replan,
    }
  })

  return { host, timers, open, owns: (key: string) => partitions.owned.has(partitions.of(key)) }
})

/** Who gets which event, and when. */
export class Scheduler extends Context.Service<
  Scheduler,
  {
    readonly host: Host
    readonly timers: Timers
    /** Whether this process handles the key's events. Alone, it handles all. */
    owns(this: void, key: string): boolean
    /** Registers the subscribers. Call it once, before anything is published. */
    open(plan: Plan): Effect.Effect<Dispatch, EvaError>
  }
>()("evabus/Scheduler") {
  static readonly layer: Layer.Layer<Scheduler, EvaError, EventLog> = Layer.effect(Scheduler, make)
}
