import { type DurationInput, EvaError, type Json, type Typed } from "@evabus/core"
import type { Risk } from "@evabus/policy"
import type * as Effect from "effect/Effect"
import * as Predicate from "effect/Predicate"
import type * as Scope from "effect/Scope"
import type {
  Awaitable,
  DeliveryOptions,
  Logger,
  Requires,
  ResultOf,
  Services,
  ServicesOf,
  StepContext,
} from "../define/Actor.ts"
import type { ActorServices } from "../define/ActorDefinition.ts"
import type { AnySchema, InputOf, OutputOf } from "../define/Shape.ts"

/** What holds for a capability, whichever provider answers. */
export interface CapabilitySettings<Input = AnySchema> extends Pick<DeliveryOptions, "concurrency" | "rate" | "retry"> {
  readonly description?: string | undefined
  readonly inputSchema?: Input | undefined
  readonly outputSchema?: AnySchema | undefined
  /** For the project's policy. Defaults to `write`. */
  readonly risk?: Risk | undefined
  /** It is safe to run again, so any transient failure may be retried or go to the next provider. */
  readonly idempotent?: boolean | undefined
  /** How long one provider may take. Defaults to 30 seconds. */
  readonly timeout?: DurationInput | undefined
  /** Defaults to the largest payload. */
  readonly maxOutputBytes?: number | undefined
  /** After `failures` in a row (5), a provider is passed over for `cooldown` (30 seconds). */
  readonly breaker?: { readonly failures?: number; readonly cooldown?: DurationInput } | undefined
}

export interface CapabilityContext extends StepContext {
  /** Who asked, as an event's `source` has it: `operator`, `actor:billing`, `agent:support` or `user:<id>`. */
  readonly caller: string
  /** The tenant that it was asked for. */
  readonly tenant: string | undefined
  readonly maxOutputBytes: number
  readonly services: Services
  readonly log: Logger
}

export interface CapabilityOptions<Input = AnySchema, Result = unknown> extends CapabilitySettings<Input> {
  /** Its first provider. Those of `adapters` come after it. */
  execute?(this: void, input: OutputOf<Input>, ctx: CapabilityContext): Result
}

export interface Capability<R = never, Input = unknown, Output = unknown> extends Requires<R>, Typed<Input, Output> {
  readonly _tag: "Capability"
  readonly options: CapabilityOptions
}

/** A named way to reach the outside world, open only to those who are granted it. */
export const defineCapability = <
  const Input extends AnySchema = AnySchema,
  Result = unknown,
  Output extends AnySchema = never,
>(
  options: CapabilityOptions<Input, Result> & { readonly outputSchema?: Output | undefined },
): Capability<ServicesOf<Result>, InputOf<Input>, [Output] extends [never] ? ResultOf<Result> : OutputOf<Output>> => ({
  _tag: "Capability",
  options,
})

export const isCapability = (value: unknown): value is Capability => Predicate.isTagged(value, "Capability")

/** What a provider throws when it surely did nothing. The call may then be retried, or go to the next provider. */
export const notRun = (message: string): EvaError =>
  new EvaError({ kind: "unavailable", message, context: { notRun: true } })

export type Call = (input: Json, ctx: CapabilityContext) => Awaitable<unknown>

/** One way to serve a capability. */
export interface Provider {
  readonly name: string
  readonly type: string
  readonly open: Effect.Effect<Call, EvaError, ActorServices | Scope.Scope>
  probe(signal: AbortSignal): Promise<string>
}

/** One entry of `adapters`, checked. Nothing is open until `open`. `Offer` is what it needs to serve one capability. */
export interface Adapter<Offer> {
  /** The capabilities that it serves without being told to, and their default settings. */
  readonly builtIn?: Readonly<Record<string, CapabilitySettings>>
  /** Checks its own options of one capability. */
  offer(options: Offer, capability: string): void
  readonly open: Effect.Effect<(offer: Offer, capability: string) => Call, EvaError, ActorServices | Scope.Scope>
  /** Says what it found, or rejects, without running the capability. */
  probe(offer: Offer, capability: string, signal: AbortSignal): Promise<string>
}

/** A `type` of adapter. */
export interface AdapterType<Options, Offer> {
  /** The names of its `Options`, and of its `Offer`. */
  readonly options: ReadonlyArray<string>
  readonly offerOptions: ReadonlyArray<string>
  /** Throws for options that are at fault. Relative paths start at `dir`. */
  make(options: Options, entry: { readonly name: string; readonly dir: string }): Adapter<Offer>
}

/** How an entry of `adapters` is written. */
export type AdapterConfig<Type extends string, Options, Offer> = Options & {
  readonly type: Type
  readonly capabilities?: Readonly<Record<string, (Offer & CapabilitySettings) | null>> | undefined
}
