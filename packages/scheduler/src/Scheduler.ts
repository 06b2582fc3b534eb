import { EvaError, HELD_NOTICE, renameNotice } from "@evabus/core"
import { EventLog, KeyValue, retryStorage, type Write } from "@evabus/eventbus"
import * as Context from "effect/Context"
import * as Effect from "effect/Effect"
import * as FiberHandle from "effect/FiberHandle"
import * as Layer from "effect/Layer"
import type * as Scope from "effect/Scope"
import { makePartitionOwner } from "./cluster/PartitionOwner.ts"
import { Partitions } from "./cluster/Partitions.ts"
import { makeRpc, Rpc } from "./cluster/Rpc.ts"
import { Dispatcher } from "./delivery/Dispatcher.ts"
import { reconfigure, type Reconfigured } from "./delivery/Reconfigure.ts"
import { register } from "./delivery/Registry.ts"
import { makeDeadLetters } from "./operator/DeadLetters.ts"
import { makeDeliveries } from "./operator/Deliveries.ts"
import {
  type Declared,
  HOLD,
  holdIfRestored,
  lastingPauses,
  pauseIfRenamed,
  possibleRenames,
} from "./operator/Pauses.ts"
import { activityOf, checkpoints, readBacklog, statusOf } from "./operator/Status.ts"
import { makeSteering } from "./operator/Steering.ts"
import { makeUnfinished } from "./operator/Unfinished.ts"
import type { Subscriber } from "./Subscriber.ts"
import { Subscriptions } from "./Subscriptions.ts"
import { migrateScheduler } from "./Tables.ts"
import { Executor, makeExecutor } from "./time/Executor.ts"
import type { Schedule } from "./time/Schedule.ts"
import { makeTimers, Timers } from "./time/Timers.ts"
import { resumeSchedule } from "./time/Timetable.ts"

/** What one version of the program asks the scheduler to run. */
export interface Plan extends Omit<Declared, "names"> {
  readonly subscribers: ReadonlyArray<Subscriber>
  readonly schedules: ReadonlyArray<Schedule>
  /** How long closing waits for running handlers. */
  readonly drainMillis: number
  /** The writes that delete what others stored about a dead letter that is dropped. */
  leftovers(this: void, subscription: string, seq: number): ReadonlyArray<Write>
}

/** Runs plans: the subscribers and schedules of one program after another. */
export interface Planner {
  /** Registers the first plan, takes partitions, and lets work run. It is drained when the scope closes. */
  start(this: void, plan: Plan): Effect.Effect<void, EvaError, Scope.Scope>
  /**
   * Changes the subscribers and schedules on this node, and calls `atSwitch` synchronously as they change. Returns an
   * Effect that waits for the last attempt of the old subscribers.
   */
  replan(this: void, plan: Plan, atSwitch: () => void): Effect.Effect<Effect.Effect<unknown>, EvaError>
}

/** All that `Scheduler.layer` provides. It passes the log on, so that one layer is enough for the layers above. */
export type SchedulerServices = Scheduler | Subscriptions | Timers | Executor | Rpc | EventLog | KeyValue

const make = Effect.gen(function* () {
  const [log, executor] = [yield* EventLog, yield* makeExecutor]
  let hasStarted = false
  const rpc = makeRpc(log.peers, executor, () => hasStarted)
  yield* migrateScheduler(log.database)
  if (log.database.dialect === "postgres") yield* log.database.transaction(holdIfRestored(log.database, executor.now()))
  const partitions = yield* Partitions.open(log)
  const timers = makeTimers(log, executor, partitions)
  const dispatcher = new Dispatcher(log, executor, partitions)
  const { released, subscriptions } = dispatcher
  let leftovers: Plan["leftovers"] = () => []
  let timetable: FiberHandle.FiberHandle

  const guardRenames = (plan: Plan): Effect.Effect<void, EvaError> =>
    pauseIfRenamed(log, { ...plan, names: new Set(plan.subscribers.map(({ name }) => name)) }, executor.now())
  const warnOfRenames = Effect.fnUntraced(function* ({ stateful }: Plan) {
    for (const [name, olds] of yield* retryStorage(possibleRenames(log)))
      if (stateful.has(name)) yield* Effect.logWarning(renameNotice(name, olds))
  })

  const resumeNow = ({ schedules }: Plan): Effect.Effect<Effect.Effect<unknown>, EvaError> =>
    Effect.map(
      Effect.forEach(schedules, (schedule) => resumeSchedule(log, executor.now, schedule)),
      (loops) => Effect.all(loops.map(Effect.exit), { concurrency: "unbounded" }),
    )
  const resume: typeof resumeNow = (next) =>
    released.isOpen()
      ? resumeNow(next)
      : Effect.succeed(Effect.andThen(released.await, Effect.ignore(Effect.flatten(retryStorage(resumeNow(next))))))

  const replan: Planner["replan"] = Effect.fnUntraced(function* (next, atSwitch) {
    // The old schedules run until the new ones do. A run's ID keeps both from firing it.
    const loops = yield* resume(next)
    yield* log.writer.level
    let change: Reconfigured | undefined
    yield* register(log, next.subscribers, guardRenames(next), (registrations) => {
      if (change) return
      change = reconfigure(log, executor, dispatcher, registrations)
      atSwitch()
    })
    yield* FiberHandle.run(timetable, Effect.interruptible(loops))
    yield* change!.attached
    yield* warnOfRenames(next)
    return change!.drained
  })

  const begin = Effect.sync(() => {
    dispatcher.phase = "running"
    dispatcher.wakeAll()
    timers.start()
  })

  const start: Planner["start"] = Effect.fnUntraced(function* (plan) {
    leftovers = plan.leftovers
    dispatcher.load(yield* register(log, plan.subscribers, guardRenames(plan)))
    log.writer.participants.add(partitions).add(dispatcher.watchers).add(dispatcher.storedWakes).add(dispatcher)
    dispatcher.paused = yield* lastingPauses(log)
    if (dispatcher.paused.has(HOLD)) yield* released.close
    hasStarted = true

    const loops = yield* resume(plan)
    const owner = makePartitionOwner(log, executor, dispatcher, timers, plan.drainMillis)
    yield* log.peers.place(partitions.count, owner.hold)
    yield* Effect.addFinalizer(() => owner.shutDown)
    yield* log.flush
    yield* warnOfRenames(plan)
    if (released.isOpen()) yield* begin
    else yield* Effect.andThen(Effect.logWarning(HELD_NOTICE), Effect.forkScoped(Effect.andThen(released.await, begin)))
    timetable = yield* FiberHandle.make()
    yield* FiberHandle.run(timetable, loops)
  })

  const view: Subscriptions["Service"] = {
    names: () => dispatcher.all().map(({ name }) => name),
    subscriber: (name) => subscriptions.get(name)?.subscriber,
    receivers: (event) => dispatcher.router.receivers(event).map(({ name }) => name),
    closest: (event) => dispatcher.router.closest(event).map(({ name }) => name),
    wake(name) {
      const subscription = subscriptions.get(name)
      if (subscription?.subscriber.hasRoomFor) subscription.policy.ready.reopen()
      subscription?.wake()
    },
    isLoading: (name) =>
      (name === undefined && dispatcher.storedWakes.isChecking) ||
      subscriptions.values().some((each) => (name ?? each.name) === each.name && each.isLoading),
    hasRun: (name) => subscriptions.values().some((each) => each.name === name && each.running + each.attempts > 0),
    owns: (key) => partitions.owned.has(partitions.of(key)),
    share: () => partitions.share,
    isLeader: () => partitions.owned.has(0),
    isClosing: () => dispatcher.phase === "closing",
    // Not retryable: only a person ends a hold.
    held: () =>
      released.isOpen() ? undefined : new EvaError({ kind: "unavailable", message: HELD_NOTICE, retryable: false }),
    waits: dispatcher.waits,
    watch: (condition, listener) => dispatcher.watchers.watch(condition, listener),
    search: (condition, after) => dispatcher.pastMatches.page(condition, after),
    unfinished: makeUnfinished(log, rpc, dispatcher),
    deliveries: makeDeliveries(log, rpc, dispatcher, executor.now),
    observers: dispatcher.observers,
    deadLetters: makeDeadLetters(log, rpc, dispatcher, (subscription, seq) => leftovers(subscription, seq)),
    steering: makeSteering(log, executor, rpc, dispatcher),
    status: statusOf(log, rpc, dispatcher),
    activity: activityOf(log, rpc, executor.now, dispatcher),
    checkpoint: checkpoints(log, rpc),
    backlog: (name) => readBacklog(log, name),
  }
  return Context.make(Scheduler, { start, replan }).pipe(
    Context.add(Subscriptions, view),
    Context.add(Timers, timers),
    Context.add(Executor, executor),
    Context.add(Rpc, rpc),
    Context.add(EventLog, log),
    Context.add(KeyValue, yield* KeyValue),
  )
})

/** Who gets which event, and when. */
export class Scheduler extends Context.Service<Scheduler, Planner>()("evabus/Scheduler") {
  static readonly layer: Layer.Layer<SchedulerServices, EvaError, EventLog | KeyValue> = Layer.effectContext(make)
}
