import { type Activity, EvaError, HELD_NOTICE, renameNotice, type Status } from "@evabus/core"
import { type EventLog, migrate, retryStorage, type Write } from "@evabus/eventbus"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as FiberHandle from "effect/FiberHandle"
import * as Layer from "effect/Layer"
import type * as Scope from "effect/Scope"
import { activity, statusOf, checkpoints } from "./operator/Status.ts"
import { DeadLetters } from "./operator/DeadLetters.ts"
import { Dispatcher } from "./delivery/Dispatcher.ts"
import { HOLD, holdIfRestored } from "./operator/Hold.ts"
import { type Host, makeHost } from "./time/Executor.ts"
import { Partitions } from "./cluster/Partitions.ts"
import { register } from "./delivery/Registry.ts"
import { type Load, pauseIfRenamed, possibleRenames } from "./operator/RenameActor.ts"
import { type Change, Reconfiguration } from "./delivery/Reconfigure.ts"
import type { Schedule } from "./time/Schedule.ts"
import { makeSteering, operatorsPauses, type Steering } from "./operator/Steering.ts"
import type { Subscriber } from "./Subscriber.ts"
import { migrations } from "./Tables.ts"
import { PartitionOwner } from "./cluster/PartitionOwner.ts"
import { Timers } from "./time/Timers.ts"
import { resumeSchedule } from "./time/Timetable.ts"

export interface Plan extends Omit<Load, "names"> {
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
  /** The error for whatever must wait for the release, while the store is held. */
  held(this: void): EvaError | undefined
  readonly status: Effect.Effect<Status, EvaError>
  readonly activity: Effect.Effect<Activity, EvaError>
  /** Brings the stored progress of the nodes that answer up to date. */
  readonly checkpoint: Effect.Effect<void, EvaError>
  /** Takes partitions, and lets handlers, timers and schedules run. They are drained when the scope closes. */
  readonly start: Effect.Effect<void, EvaError, Scope.Scope>
  /**
   * Changes the subscribers and schedules of one that has started, on this node. It rpc `atSwitch` in the instant
   * that they change, and gives what waits for the last attempt of the old ones.
   */
  replan(plan: Plan, atSwitch: () => void): Effect.Effect<Effect.Effect<unknown>, EvaError>
}

const make = Effect.gen(function* () {
  const host = yield* makeHost
  const { log } = host
  yield* migrate(log.database, "scheduler", migrations)
  if (log.database.dialect === "postgres") yield* log.database.transaction(holdIfRestored(log.database, host.now()))
  const partitions = yield* Partitions.open(log)
  const timers = new Timers(host, partitions)

  const guardRenames = (plan: Plan): Effect.Effect<void, EvaError> =>
    pauseIfRenamed(log, { ...plan, names: new Set(plan.subscribers.map(({ name }) => name)) }, host.now())
  const warnOfRenames = Effect.fnUntraced(function* ({ stateful }: Plan) {
    for (const [name, olds] of yield* retryStorage(possibleRenames(log)))
      if (stateful.has(name)) yield* Effect.logWarning(renameNotice(name, olds))
  })

  const open = Effect.fnUntraced(function* (plan: Plan): Effect.fn.Return<Dispatch, EvaError> {
    const dispatcher = new Dispatcher(host, yield* register(log, plan.subscribers, guardRenames(plan)), partitions)
    const owner = new PartitionOwner(dispatcher, timers, plan.drainMillis)
    log.writer.participants.add(partitions).add(dispatcher)
    dispatcher.commons.pausedNames = yield* operatorsPauses(log)
    const { released } = dispatcher
    if (dispatcher.commons.pausedNames.has(HOLD)) yield* released.close

    const reconfiguration = new Reconfiguration(dispatcher)
    let timetable: FiberHandle.FiberHandle
    const resumeNow = ({ schedules }: Plan): Effect.Effect<Effect.Effect<unknown>, EvaError> =>
      Effect.map(
        Effect.forEach(schedules, (schedule) => resumeSchedule(host, schedule)),
        (loops) => Effect.all(loops.map(Effect.exit), { concurrency: "unbounded" }),
      )
    const resume: typeof resumeNow = (next) =>
      released.isOpen()
        ? resumeNow(next)
        : Effect.succeed(Effect.andThen(released.await, Effect.ignore(Effect.flatten(retryStorage(resumeNow(next))))))

    const replan: Dispatch["replan"] = Effect.fnUntraced(function* (next, atSwitch) {
      // The old schedules run until the new ones do. A run's ID keeps both from firing it.
      const loops = yield* resume(next)
      yield* log.writer.level
      let change: Change | undefined
      yield* register(log, next.subscribers, guardRenames(next), (registrations) => {
        if (change) return
        change = reconfiguration.change(registrations)
        atSwitch()
      })
      yield* FiberHandle.run(timetable, Effect.interruptible(loops))
      yield* change!.settled
      yield* warnOfRenames(next)
      return change!.relieved
    })

    const begin = Effect.sync(() => {
      dispatcher.commons.paused = false
      for (const { wake } of dispatcher.subscriptions.values()) wake()
      timers.start()
    })

    const start = Effect.gen(function* () {
      const loops = yield* resume(plan)
      yield* log.peers.place(partitions.count, owner.hold)
      yield* Effect.addFinalizer(() => owner.resign)
      yield* log.commit({})
      yield* warnOfRenames(plan)
      if (released.isOpen()) yield* begin
      else
        yield* Effect.andThen(Effect.logWarning(HELD_NOTICE), Effect.forkScoped(Effect.andThen(released.await, begin)))
      timetable = yield* FiberHandle.make()
      yield* FiberHandle.run(timetable, loops)
    })

    return {
      dispatcher,
      deadLetters: new DeadLetters(dispatcher, plan.leftovers),
      steering: makeSteering(dispatcher),
      // Not retryable: only a person ends a hold.
      held: () =>
        released.isOpen() ? undefined : new EvaError({ kind: "unavailable", message: HELD_NOTICE, retryable: false }),
      status: statusOf(dispatcher),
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
