import type { EvaError, RunId, TopicPattern } from "@evabus/core"
import type { Log, Write } from "@evabus/eventbus"
import type { Delivery, Executor, Subscriptions, Timers } from "@evabus/scheduler"
import type { Awaitable, Logger, StepContext } from "../define/Actor.ts"
import type { Generation } from "../define/ActorDefinition.ts"
import type { Overlap } from "../define/Workflow.ts"
import type { Invocations } from "../invoke/Invocations.ts"
import type { JournalEntry } from "../journal/Entry.ts"
import type { Attempt, Journal } from "../journal/Journal.ts"
import type { Journals } from "../journal/Journals.ts"
import type { FailureCodec } from "../journal/Steps.ts"
import type { ActorTimers } from "../run/NamedTimers.ts"
import type { Author } from "../run/Outbox.ts"
import type { Activity } from "./Activity.ts"
import type { Arbiter } from "./calls/Arbiter.ts"
import type { Lingering } from "./Lingering.ts"
import type { RunRef } from "./RunEvents.ts"
import type { RunJournal } from "./RunJournal.ts"
import type { Taken } from "./calls/Taken.ts"
import type { Tracked } from "./calls/Tracked.ts"

// A workflow has runs, a run has scopes, and a scope has calls. These are what each sees of those above it.

/** One workflow in one generation: its code, and the services that its runs use. */
export interface RunningWorkflow {
  readonly definition: Author["definition"] & { readonly isShared?: boolean }
  readonly overlap: Overlap
  readonly waitsFor: ReadonlyArray<TopicPattern> | undefined
  readonly log: Log
  readonly executor: Executor["Service"]
  readonly generation: Generation["Service"]
  readonly subscriptions: Subscriptions["Service"]
  readonly invocations: Invocations["Service"]
  readonly journals: Journals["Service"]
  readonly timers: Timers["Service"]
  readonly actorTimers: ActorTimers["Service"]
  readonly failures: FailureCodec
  readonly lingering: Lingering
  /** By key, the `seq`s of a run and of its end, so that each event of a burst need not search the log for them. */
  readonly lastEnds: Map<string, { readonly run: number; readonly end: number }>
  /** The runs whose code awaits something outside their journal for longer than a run lingers. */
  readonly slow: Set<number>
  /** Tells those who watch a run that its status has changed. */
  changed(run: Pick<Delivery, "entry" | "key">): void
  /** No run past this `seq` has been cancelled. */
  lastCancel: number
}

/** One attempt at a run. */
export interface RunView extends Attempt {
  readonly workflow: RunningWorkflow
  readonly delivery: Delivery
  readonly ref: RunRef
  readonly id: RunId
  /** Its ID before any rename. */
  readonly firstId: string
  /** Tells this attempt's code from any other. */
  readonly family: symbol
  readonly journal: RunJournal
  readonly activity: Activity
  readonly taken: Taken
  readonly log: Logger
  readonly undos: {
    /** Adds the `undo` of a step that has just been called. */
    add(undo: Undo, step: Promise<unknown>): void
    /** Has `replay` called if the run comes to be undone. It must call the code that has more `undo` functions. */
    beforeUndoing(replay: () => void): void
  }
  /** Set once the run is cancelled. */
  readonly cancellation: EvaError | undefined
  /** The cancellations of its invocations, which must be stored before it ends. */
  readonly cancelling: Array<Promise<unknown>>
  /** Aborted when the run is cancelled or fails for good. `signal` is aborted only by a stop that cannot wait. */
  readonly interruption: AbortSignal
  /** Set once the code may only repeat what is on record. */
  readonly isSealed: boolean
  /** False for code that is only replayed for its `undo` functions. */
  readonly takesEmits: boolean
  /** False if a new step or wait must be left to the next attempt, as when the runtime stops or its code is replaced. */
  takesNewWork(): boolean
  /** Whether `error`, which the code is told of at `time`, comes from the run's cancellation. */
  isCancellation(error: unknown, time: number): boolean
  /** Makes the run a dead letter if its journal has no room for more. */
  expectRoom(entries: number, characters?: number): void
  /** Counts the scopes whose code is blocked on no wait, and so is running or awaits something else. */
  countUnblocked(change: 1 | -1): void
  /** Makes the run a dead letter with nothing undone, since it needs a person. With `later`, not until `stopIfAbandoned`. */
  abandon(error: EvaError, writes?: ReadonlyArray<Write>, later?: boolean): void
  stopIfAbandoned(): void
  /** `ctx.restart`. */
  restart(json: string): void
  /** The code went on after the run had left memory, so it was awaiting something outside its journal. */
  onLateCall(): void
  /** Undoes and ends a cancelled run without waiting for its code. */
  forceCancellation(): void
}

/** Code that has one journal: a run's own, or that of one item of a map. */
export interface ScopeView {
  readonly run: RunView
  readonly key: string
  readonly journal: Journal
  readonly arbiter: Arbiter
  /** False once only recorded calls are answered, as while the run's steps are undone. */
  readonly isOpen: boolean
  readonly isCancelled: boolean
  /** Once the run's cancellation has been thrown here, the code may go on to clean up. */
  readonly hasHeardOfCancellation: boolean
  /** An ID that is the same on every attempt, for something that this scope does. */
  operation(...parts: Array<string | number>): string
  /** Says that it has a step with an `undo`. */
  markUndoable(): void
}

/** One call of a `ctx` method that has an entry. */
export interface Call {
  /** What the code was given. */
  readonly promise: Tracked<unknown>
  /** The default key of the `ctx` that was called. */
  readonly key: string
  /** How many calls of the scope have ended by now. */
  settled(): number
  /** Says which entry the call is. It throws if the call is new and the run takes no new work. */
  admit(this: void, name: string): void
  /** Gives the call the next name for `label`, and admits it. On a replay that may wait for other branches. */
  name(label: string, kind: JournalEntry["_tag"]): string | Promise<string>
  /** Awaits something for which the run needs no place. */
  waiting<A>(wait: Promise<A>): Promise<A>
  /** Says that the call's answer is a time-out, which a person's retry may try again. */
  timedOut(): void
  /** Says that the code has aborted the call, as an Effect does with the others when one branch fails. */
  interrupted(): void
  /** Throws so that the call never settles. */
  withhold(): never
}

export interface Undo {
  readonly scope: ScopeView
  readonly name: string
  readonly idempotent: boolean
  code(this: void, result: unknown, step: StepContext): Awaitable<unknown>
}

/** The label of every sleep of an Effect's clock. These have no result, and no code can rename them, so they may race. */
export const CLOCK_SLEEP = "Effect.sleep"
