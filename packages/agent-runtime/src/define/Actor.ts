import type {
  AnyRequest,
  DurationInput,
  EvaError,
  IdOf,
  InvokeResponse,
  InvokeTarget,
  Json,
  OrStated,
  OutputOfTarget,
  PatternLiteral,
  PlainJson,
  Register,
  RegisteredDefinitions,
  Target,
  TopicLiteral,
  Typed,
  TypedRequest,
  ViewContext,
} from "@evabus/core"
import type { RetryOptions } from "@evabus/scheduler"
import type * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import type * as Scope from "effect/Scope"
import type { JsonState, StateFrom } from "./State.ts"
import type { ActorEvent, AnyTopic, Params, TypedTopic } from "./TypedTopic.ts"

// oxlint-disable-next-line typescript/no-explicit-any -- unregistered services must be callable without a cast
export type Services = Register extends { services: infer Registered } ? Registered : Record<string, any>

/** User code may answer at once, with a Promise or with an Effect. */
export type Awaitable<A, R = never> = A | PromiseLike<A> | Effect.Effect<A, unknown, R>

/** What code gives, whether at once, with a Promise or with an Effect. */
export type ResultOf<Result> = Result extends Effect.Effect<infer A, unknown, unknown> ? A : Awaited<Result>

/**
 * Stands for code whose result is not JSON. The compiler's error shows this name, and in `_Found`, where the fault is.
 * Code that gives a type parameter, which `PlainJson` cannot see into, still fits if that parameter extends `Json`.
 */
export interface MustGiveJson<_Found> {
  (...args: never): Awaitable<Json, unknown> | Promise<Json>
}

/** Code whose result is stored, and so must be plain JSON. */
// It stands first in an intersection, since the compiler infers from the last signature.
export type GivesJson<A> = NoInfer<[A] extends [PlainJson<A>] ? unknown : MustGiveJson<PlainJson<A>>>

/** What a `view` returns, which is sent as JSON. */
export type JsonView<View> = View & NoInfer<PlainJson<View>>

/** A definition whose Effects need the services `R`. */
export interface Requires<R> {
  /** Only a type. */
  readonly Requires?: () => R
}

/** `any` and `unknown` name no service, so they cannot be checked. */
type Known<R> = unknown extends R ? never : R

/** The services that the members of a record of actors, agents, tools or capabilities need. */
export type RequirementsOf<Members> = Members extends object
  ? { [Name in keyof Members]-?: Members[Name] extends Requires<infer R> | undefined ? Known<R> : never }[keyof Members]
  : never

/** The services that a handler's result needs, if it is an Effect. */
export type ServicesOf<Result> = Result extends Effect.Effect<unknown, unknown, infer R> ? Known<R> : never

export interface EmitOptions {
  /** Defaults to this instance's key. */
  readonly key?: string | undefined
  /** Defaults to the tenant of the event that is being handled. Null is no tenant. */
  readonly tenant?: string | null | undefined
  readonly delay?: DurationInput | undefined
  readonly target?: typeof Target.Encoded | undefined
}

type TypedEmitOptions<Template extends string> = keyof Params<Template> extends never
  ? [options?: EmitOptions]
  : [options: EmitOptions & { readonly params: Params<Template> }]

type EmitArguments<To> = [To] extends [TypedTopic<infer Template, infer Input, unknown>]
  ? [payload: Input, ...TypedEmitOptions<Template>]
  : [payload?: unknown, options?: EmitOptions]

/** Publishes an event in the same commit as the outcome, or not at all. */
// One signature, because with overloads the compiler blames the topic for a mistake in the payload.
export type Emit = <const To extends string | AnyTopic>(
  topic: To extends string ? TopicLiteral<To> : To,
  ...rest: EmitArguments<NoInfer<To>>
) => void

export interface InvokeOptions {
  /** Defaults to this instance's key. */
  readonly key?: string | undefined
  /** Defaults to the tenant of the event that is being handled. Null is no tenant. */
  readonly tenant?: string | null | undefined
  /** Identifies the call across attempts, so that its first request stands even if the input differs on a retry. */
  readonly name?: string | undefined
  /** Defaults to 5 minutes, or to none with `replyTo`, for a workflow and from a workflow. */
  readonly timeoutMs?: number | undefined
}

/** What `ctx.invoke` gives. `Stated` is the caller's word for an output of which the definitions say nothing. */
type Answer<To, Reply, Stated> = [Reply] extends [undefined]
  ? OrStated<OutputOfTarget<RegisteredDefinitions, To>, Stated>
  : InvokeResponse

/**
 * Asks another actor or agent, once however often this handler runs. It gives the output, or throws the error. With
 * `replyTo` it does not wait, and the response has this instance's key. Aborting `signal` cancels the invocation.
 */
export type Invoke = <
  Output = Json,
  const To extends InvokeTarget = InvokeTarget,
  const Reply extends AnyRequest["replyTo"] = undefined,
>(
  request: TypedRequest<RegisteredDefinitions, To, Reply> & InvokeOptions,
  options?: { readonly signal?: AbortSignal },
) => Promise<Answer<To, Reply, Output>>

export interface StepContext {
  /** The same on every run of this step, and on no other. Pass it to the service that you call. */
  readonly idempotencyKey: string
  readonly signal: AbortSignal
}

export interface StepOptions {
  /** It is safe to run again with the same `idempotencyKey`, so a crash in the middle of it needs no person. */
  readonly idempotent?: boolean | undefined
}

export type StepWork<A, E, R> = Effect.Effect<A, E, R> | ((step: StepContext) => Effect.Effect<A, E, R>)

/** Work whose result is plain JSON. */
export type JsonWork<A, E, R> =
  | (NoInfer<Effect.Effect<PlainJson<A> | Json, unknown, unknown>> & Effect.Effect<A, E, R>)
  | (GivesJson<A> & ((step: StepContext) => Effect.Effect<A, E, R>))

/** Steps and invocations for a handler that is an Effect. Each is made when its Effect runs, and again if it is run again. */
export interface EffectContext {
  /**
   * `ctx.step` for an Effect, which runs with the services of the fiber that asks. Interrupting it cuts the step off,
   * so wrap it in `Effect.uninterruptible` if it must finish once it has begun.
   */
  readonly step: <A, E, R>(
    name: string,
    run: JsonWork<A, E, R>,
    options?: StepOptions,
  ) => Effect.Effect<A, E | EvaError, R>
  /** `ctx.invoke`. One that is interrupted is cancelled when the handler succeeds, since until then a retry may need it. */
  readonly invoke: <
    Output = Json,
    const To extends InvokeTarget = InvokeTarget,
    const Reply extends AnyRequest["replyTo"] = undefined,
  >(
    request: TypedRequest<RegisteredDefinitions, To, Reply> & InvokeOptions,
  ) => Effect.Effect<Answer<To, Reply, Output>, EvaError>
  readonly cancel: (requestId: IdOf<"RequestId">) => Effect.Effect<InvokeResponse, EvaError>
}

export type Logger = Readonly<
  Record<"debug" | "info" | "warn" | "error", (message: string, fields?: Record<string, unknown>) => void>
>

export interface ActorContext<State = undefined> {
  /** This instance's state. Changes are saved with the outcome, and discarded on a throw. */
  state: State
  /** This instance's key. */
  readonly key: string | undefined
  /** The tenant of the event that is being handled. */
  readonly tenant: string | undefined
  /** From 1. */
  readonly attempt: number
  readonly services: Services
  /** Aborted on a time-out, a cancellation, or a stop that cannot wait any longer. */
  readonly signal: AbortSignal
  readonly log: Logger
  readonly emit: Emit
  readonly invoke: Invoke
  /** Cancels an invocation that this actor made with `replyTo`, unless it has ended, and gives its response. */
  readonly cancel: (requestId: IdOf<"RequestId">) => Promise<InvokeResponse>
  /** Milliseconds since 1970, the same on every attempt: the event's time, or that of the latest step or invocation to end. */
  readonly now: () => number
  /** Runs an effect on the outside world, and records its result, which must be JSON, so that it never runs again. */
  readonly step: <A>(
    name: string,
    run: GivesJson<A> & ((step: StepContext) => Awaitable<A>),
    options?: StepOptions,
  ) => Promise<A>
  readonly effect: EffectContext
  readonly timer: {
    /** Comes back to this instance after `delay`, in place of any timer of that name. The name has no white space, `/` or `*`. */
    set(this: void, name: string, delay: DurationInput, payload?: unknown): void
    cancel(this: void, name: string): void
  }
}

export interface Timer {
  readonly name: string
  readonly payload: Json
}

/** Patterns or typed topics. */
export type Topics = string | AnyTopic | ReadonlyArray<string | AnyTopic>

type Checked<On> = On extends string
  ? PatternLiteral<On>
  : On extends ReadonlyArray<unknown>
    ? { readonly [Index in keyof On]: Checked<On[Index]> }
    : On

/** `On`, with an error message in place of each literal that is not a valid pattern. */
export type TopicsLiteral<On> = [On] extends [Checked<On>] ? On : NoInfer<Checked<On>>

// While it checks `handle: Effect.fn(...)`, the compiler stands in for an absent option with a special `never`, which
// would make that function's parameters `any`. Both of these types replace it.

/** Works like `NoInfer`, but does not show in an editor's hover. */
type Given<A> = [A, A][[A] extends [unknown] ? 0 | 1 : never]

export type GivenTopics<On> = [On] extends [never] ? string : NoInfer<On>

/** The type of the events that match `On`. */
export type EventOf<On> =
  On extends ReadonlyArray<infer Each>
    ? EventOf<Each>
    : On extends TypedTopic<infer Template, unknown, infer Output>
      ? ActorEvent<Template, Output, Params<Template>>
      : ActorEvent<On & string>

type PayloadOf<On> =
  On extends ReadonlyArray<infer Each>
    ? PayloadOf<Each>
    : On extends TypedTopic<string, infer Input, unknown>
      ? Input
      : unknown

/** What an invocation by name may send: where `On` has only typed topics, the payload of one of them. */
export type InputOfTopics<On> = [PayloadOf<On>] extends [never] ? unknown : PayloadOf<On>

/** How a subscription's events are handed out. */
export interface DeliveryOptions {
  /** Where a new subscription begins. Defaults to the log's end. */
  readonly from?: "start" | "end" | undefined
  /** False lets events of one key run side by side. Only without state. */
  readonly ordered?: boolean | undefined
  /** The most events under way at once, across all keys, and with `perTenant`, for any one tenant. */
  readonly concurrency?:
    | number
    | { readonly limit?: number | undefined; readonly perTenant?: number | undefined }
    | undefined
  /**
   * The most starts in any span of `per`: in all, or with `by`, for each tenant or key. Each start is kept in memory and
   * in a row until it has left the span.
   */
  readonly rate?:
    | { readonly limit: number; readonly per: DurationInput; readonly by?: "tenant" | "key" | undefined }
    | undefined
  readonly retry?: RetryOptions | undefined
  /** After a dead letter, whether its key goes on (`skip`, the default) or waits for a person (`hold`). */
  readonly onDead?: "skip" | "hold" | undefined
  /** Raises the limits that stop endless chains of events: 64 hops, and 10,000 events past hop 8 of one tree. */
  readonly loop?: { readonly maxHops?: number | undefined; readonly budget?: number | undefined } | undefined
}

/** When a key's events are handed over together: at the first of these. */
export interface BatchOptions {
  /** Once there are this many. Defaults to 100. */
  readonly size?: number | undefined
  /** This long after the first of them. Defaults to 1 second, or with `quiet`, to no limit. */
  readonly wait?: DurationInput | undefined
  /** Once the key has had no event for this long. */
  readonly quiet?: DurationInput | undefined
}

/** The flow options that look at events, and so need code. */
export interface FlowOptions<On> {
  /**
   * A whole number from -1000 to 1000. A tenant's higher ones start first, but never before an earlier event of their key.
   * Where keys have no order, as in a workflow without `overlap`, each event stands alone. Work that a caller awaits
   * alternates with other work, whatever their priorities.
   */
  priority?(this: void, event: EventOf<NoInfer<On>>): number
  /** If a deploy removes this option, the events of an unfinished batch are delivered one by one. */
  readonly batch?: BatchOptions | undefined
}

export interface ActorOptions<
  On,
  State,
  Emits = Topics,
  Result = unknown,
  TimerResult = unknown,
  BatchResult = Result,
  Initial = State,
  View = unknown,
>
  extends DeliveryOptions, FlowOptions<On> {
  /** What wakes it, beside routes, targets and invocations. */
  readonly on?: TopicsLiteral<On> | undefined
  /** All that it may publish. Unchecked when absent. */
  readonly emits?: TopicsLiteral<Emits> | undefined
  /** The capabilities that it may invoke, such as `repo.summary` or `repo.*`. None when absent. */
  readonly capabilities?: string | ReadonlyArray<string> | undefined
  /** Each key's initial state, as JSON. It gives the type too. An empty list holds any JSON, unless you say: `[] as string[]`. */
  readonly state?: Initial
  /** Raise it when the state's shape changes. Defaults to 1. */
  readonly version?: number | undefined
  /** Carries state that was stored under an earlier `version` over to this one. */
  // oxlint-disable-next-line typescript/no-explicit-any -- the old shape's type is gone from the program
  migrate?(state: any, fromVersion: number): Given<State>
  /** What a user who watches this instance gets, as JSON; undefined is nothing. Without it, only the operator may watch. */
  view?(state: Given<State>, context: ViewContext): JsonView<View>
  /** Chooses the instance, in place of the event's own key. */
  key?(event: EventOf<NoInfer<On>>): string | undefined
  /** With `shared`, all tenants have one instance for each key. By default each tenant has its own. */
  readonly tenants?: "separate" | "shared" | undefined
  /** How long one attempt may take. Unlimited when absent. */
  readonly timeout?: DurationInput | undefined
  /** What it returns is the output of an invocation. With `batch` it may be left out, and gets only invocations and timers. */
  handle?(event: EventOf<GivenTopics<On>>, ctx: ActorContext<Given<State>>): Result
  /** With `batch`: gets a key's events in order, and has one outcome for them all. */
  handleBatch?(events: Array<EventOf<GivenTopics<On>>>, ctx: ActorContext<Given<State>>): BatchResult
  /** Gets this instance's timers. Without it, they go to `handle`, on `/eva/timer/<name>`. */
  onTimer?(timer: Timer, ctx: ActorContext<Given<State>>): TimerResult
}

export interface Actor<State = unknown, R = never, Input = unknown, Output = unknown, View = unknown>
  extends Requires<R>, Typed<Input, Output, State, View> {
  readonly _tag: "Actor"
  readonly options: ActorOptions<string, unknown>
  /** Acquires what the actor needs for as long as it is loaded, such as a thread. */
  readonly resources?: Effect.Effect<void, never, Scope.Scope> | undefined
}

export type AnyActor = Actor<unknown, unknown>

/** Code that handles events: one at a time for each key, with that key's state, and its outcome recorded once. */
export const defineActor = <
  const On extends Topics = string,
  State = undefined,
  const Emits extends Topics = Topics,
  Result = unknown,
  TimerResult = unknown,
  BatchResult = Result,
  Inferred = never,
  View = never,
>(
  options: ActorOptions<On, StateFrom<State, Inferred>, Emits, Result, TimerResult, BatchResult, State, View> & {
    readonly state?: Inferred | NoInfer<State>
  } & NoInfer<JsonState<Inferred>>,
): Actor<
  StateFrom<State, Inferred>,
  ServicesOf<Result> | ServicesOf<TimerResult> | ServicesOf<BatchResult>,
  InputOfTopics<On>,
  ResultOf<unknown extends Result ? BatchResult : Result>,
  View
> =>
  // The runtime checks each payload against `on` before it calls a handler, and owns the state that it passes.
  ({ _tag: "Actor", options: options as never })

export const isActor = (value: unknown): value is AnyActor => Predicate.isTagged(value, "Actor")
