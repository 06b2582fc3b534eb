import type {
  DurationInput,
  EvaError,
  IdOf,
  InvokeResponse,
  Json,
  PatternLiteral,
  RunDetails,
  RunId,
  Typed,
  ViewContext,
} from "@evabus/core"
import type * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import type {
  ActorContext,
  ActorOptions,
  Awaitable,
  DeliveryOptions,
  EffectContext,
  EventOf,
  FlowOptions,
  GivenTopics,
  GivesJson,
  InputOfTopics,
  JsonView,
  JsonWork,
  Requires,
  ResultOf,
  ServicesOf,
  StepContext,
  StepOptions,
  Topics,
} from "./Actor.ts"
import type { AnyTopic, Params, TypedTopic } from "./TypedTopic.ts"

export interface UndoableStepOptions<A, R = never> extends StepOptions {
  /** Takes the step's effect back, as a step of its own, if the run fails for good or is cancelled. */
  readonly undo?: ((result: A, step: StepContext) => Awaitable<unknown, R>) | undefined
}

export interface SleepOptions {
  /** Aborting it ends the wait with an error of kind `cancelled`. */
  readonly signal?: AbortSignal | undefined
}

export interface WaitOptions<On = string> extends SleepOptions {
  /** Defaults to `ctx.key`. Null matches any key. */
  readonly key?: string | null | undefined
  /** Fields of the payload, and the values that they must have. */
  readonly where?: (On extends string ? Readonly<Record<string, Json>> : Partial<InputOfTopic<On>>) | undefined
  /** Values for a typed topic's parameters. One that is left out matches any segment. */
  readonly params?:
    | (On extends TypedTopic<infer Template, unknown, unknown> ? Partial<Params<Template>> : never)
    | undefined
  /** How long to wait, or until when. The wait then gives null. */
  readonly timeout?: DurationInput | Date | undefined
}

type InputOfTopic<On> = On extends TypedTopic<string, infer Input, unknown> ? Input : never

type TopicArgument<On> = On extends string ? PatternLiteral<On> : On

type Endless<On> = WaitOptions<NoInfer<On>> & { readonly timeout?: undefined }

export interface MapOptions {
  /** The most items under way at once, those that wait included. Defaults to 16. */
  readonly concurrency?: number | undefined
  /** Gives each item's outcome, as `Promise.allSettled` does, instead of throwing if some fail. No item is retried. */
  readonly settle?: boolean | undefined
}

type ItemCode<Item, Result> = (item: Item, ctx: WorkflowContext, index: number) => Result

/** A workflow's calls for a handler that is an Effect. Interrupting a wait makes it take nothing. */
export interface WorkflowEffectContext extends Pick<EffectContext, "invoke" | "cancel"> {
  /** Its failure is a copy with the same `_tag` and fields, so that a replay fails in the same way. */
  readonly step: <A, E, R, UndoR = never>(
    name: string,
    run: JsonWork<A, E, R>,
    options?: UndoableStepOptions<A, UndoR>,
  ) => Effect.Effect<A, E | EvaError, R | UndoR>
  readonly sleep: (name: string, until: DurationInput | Date) => Effect.Effect<void, EvaError>
  readonly waitFor: {
    <const On extends string | AnyTopic>(
      name: string,
      on: TopicArgument<On>,
      options?: Omit<Endless<On>, "signal">,
    ): Effect.Effect<EventOf<On>, EvaError>
    <const On extends string | AnyTopic>(
      name: string,
      on: TopicArgument<On>,
      options: Omit<WaitOptions<NoInfer<On>>, "signal">,
    ): Effect.Effect<EventOf<On> | null, EvaError>
  }
  readonly map: {
    <Item, A, R>(
      name: string,
      items: ReadonlyArray<Item>,
      run: GivesJson<A> & ItemCode<Item, Effect.Effect<A, unknown, R>>,
      options: MapOptions & { readonly settle: true },
    ): Effect.Effect<Array<PromiseSettledResult<A>>, EvaError, R>
    <Item, A, R>(
      name: string,
      items: ReadonlyArray<Item>,
      run: GivesJson<A> & ItemCode<Item, Effect.Effect<A, unknown, R>>,
      options?: MapOptions & { readonly settle?: false | undefined },
    ): Effect.Effect<Array<A>, EvaError, R>
  }
}

/** A run's `ctx`. Each item of a `map` gets one of its own. */
export interface WorkflowContext extends Pick<
  ActorContext,
  "tenant" | "attempt" | "services" | "log" | "invoke" | "now"
> {
  /** The run's ID, as `eva.runs` has it. */
  readonly runId: RunId
  /** The run's key, or in a `map`, the item's. Emits, invocations and waits use it unless they are given another. */
  readonly key: string | undefined
  /** Aborted when the run is cancelled, or by a stop that cannot wait any longer. */
  readonly signal: AbortSignal
  /** Publishes an event once, however often this code is replayed, and no later than the next step, wait or end. */
  readonly emit: ActorContext["emit"]
  /** Cancels an invocation that this workflow made with `replyTo`, unless it has ended, and gives its response. */
  readonly cancel: (requestId: IdOf<"RequestId">) => Promise<InvokeResponse>
  /** Runs an effect on the outside world, and records its result, which must be JSON, or a copy of its error. */
  readonly step: <A>(
    name: string,
    run: GivesJson<A> & ((step: StepContext) => Awaitable<A>),
    options?: UndoableStepOptions<NoInfer<A>>,
  ) => Promise<A>
  readonly sleep: (name: string, until: DurationInput | Date, options?: SleepOptions) => Promise<void>
  /** Takes the first matching event since the run's own that the run has not taken, even one that came before this call. */
  readonly waitFor: {
    <const On extends string | AnyTopic>(
      name: string,
      on: TopicArgument<On>,
      options?: Endless<On>,
    ): Promise<EventOf<On>>
    <const On extends string | AnyTopic>(
      name: string,
      on: TopicArgument<On>,
      options: WaitOptions<NoInfer<On>>,
    ): Promise<EventOf<On> | null>
  }
  /** Runs code for each item, with a journal of its own, and gives the outputs in order. Items and outputs must be JSON. */
  readonly map: {
    <Item, Result>(
      name: string,
      items: ReadonlyArray<Item>,
      run: GivesJson<ResultOf<Result>> & ItemCode<Item, Result>,
      options: MapOptions & { readonly settle: true },
    ): Promise<Array<PromiseSettledResult<ResultOf<Result>>>>
    <Item, Result>(
      name: string,
      items: ReadonlyArray<Item>,
      run: GivesJson<ResultOf<Result>> & ItemCode<Item, Result>,
      options?: MapOptions & { readonly settle?: false | undefined },
    ): Promise<Array<ResultOf<Result>>>
  }
  /** Begins the same run again with an empty journal, and with `payload` as its event's. Its steps are no longer undone. */
  readonly restart: (payload: unknown) => Promise<never>
  readonly effect: WorkflowEffectContext
}

/** What becomes of a second event for a key whose run is live. */
export type Overlap = "allow" | "queue" | "skip" | "replace"

export interface WorkflowOptions<On, Emits = Topics, Result = unknown, View = unknown>
  extends
    Omit<DeliveryOptions, "ordered" | "onDead">,
    FlowOptions<On>,
    Pick<ActorOptions<On, undefined, Emits>, "on" | "emits" | "capabilities" | "key" | "tenants"> {
  /** Defaults to `allow`, which runs both. */
  readonly overlap?: Overlap | undefined
  /** All that it may wait for, so that retention keeps no other events for it. Unchecked when absent. */
  readonly waitsFor?: Topics | undefined
  /** What a user who watches this run gets, as JSON; undefined is nothing. Without it, only the operator may watch. */
  view?(run: RunDetails, context: ViewContext): JsonView<View>
  /** What it returns is the run's output. */
  run?(event: EventOf<GivenTopics<On>>, ctx: WorkflowContext): Result
  /** With `batch`, in place of `run`: one run for a key's events, in order. An invocation is a batch of one. */
  runBatch?(events: Array<EventOf<GivenTopics<On>>>, ctx: WorkflowContext): Result
}

export interface Workflow<R = never, Input = unknown, Output = unknown, View = unknown>
  extends Requires<R>, Typed<Input, Output, undefined, View> {
  readonly _tag: "Workflow"
  readonly options: WorkflowOptions<string>
}

export type AnyWorkflow = Workflow<unknown>

/** Code that each event starts a run of. A run's variables are its state, and it may wait for weeks at no cost. */
export const defineWorkflow = <
  const On extends Topics = string,
  const Emits extends Topics = Topics,
  Result = unknown,
  View = never,
>(
  options: WorkflowOptions<On, Emits, Result, View>,
): Workflow<ServicesOf<Result>, InputOfTopics<On>, ResultOf<Result>, View> =>
  // The runtime checks each payload against `on` before it calls `run`.
  ({ _tag: "Workflow", options: options as never })

export const isWorkflow = (value: unknown): value is AnyWorkflow => Predicate.isTagged(value, "Workflow")
