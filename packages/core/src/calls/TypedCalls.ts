import * as Predicate from "effect/Predicate"
import type { InputAt, KnownActor, KnownCapability, OutputAt, StateAt } from "./Definitions.ts"
import { EvaError, invalid } from "../error/EvaError.ts"
import type { Event, EventQuery, PublishInput, Receipt } from "../event/Event.ts"
import type { InvokeInput, InvokeResponse } from "./Invoke.ts"
import { isList, type Json } from "../parse/Json.ts"
import { type Abortable, expectKeys, expectObject } from "../parse/Options.ts"
import type { FinalResponse } from "./Response.ts"
import type { InTenant } from "../identity/Tenant.ts"
import { quote } from "../parse/Text.ts"
import type { TopicLiteral } from "../event/Topic.ts"
import {
  type ActorEvent,
  type AnyTopic,
  checkedTopic,
  isTypedTopic,
  type Params,
  replyTopic,
  type TypedTopic,
} from "../event/TypedTopic.ts"

/** `Expected`, in a place from which the compiler also infers `Given`. It then reports a mistake at its own field. */
type Infers<Given, Expected> = [Given] extends [never] ? Given : NoInfer<Expected>

/** A field that may be left out only where `A` allows null, which is what is then stored. */
type Field<Name extends string, A> = null extends A ? { readonly [_ in Name]?: A } : { readonly [_ in Name]: A }

type ParamsField<Template extends string> = keyof Params<Template> extends never
  ? unknown
  : { readonly params: Params<Template> }

/** An event on a typed topic. */
export type TypedEvent<Template extends string, Payload> = Omit<
  PublishInput<TypedTopic<Template, unknown, unknown>>,
  "payload"
> &
  Field<"payload", Payload> &
  ParamsField<Template>

type CheckedEvent<Given> = Given extends { readonly topic: infer To }
  ? To extends TypedTopic<infer Template, infer Payload, unknown>
    ? TypedEvent<Template, Payload>
    : PublishInput<To extends string ? TopicLiteral<To> : string>
  : PublishInput

type CheckedEvents<Given> =
  Given extends ReadonlyArray<unknown>
    ? { readonly [Index in keyof Given]: CheckedEvent<Given[Index]> }
    : CheckedEvent<Given>

export type InvokeTarget =
  | InvokeInput["target"]
  | { readonly topic: AnyTopic; readonly params?: Readonly<Record<string, string>> }

type CheckedTarget<D, To> = To extends { readonly agent: infer Name extends string }
  ? { readonly agent: KnownActor<D, Name> }
  : To extends { readonly capability: infer Name extends string }
    ? { readonly capability: KnownCapability<D, Name> }
    : To extends { readonly topic: TypedTopic<infer Template, unknown, unknown> }
      ? { readonly topic: To["topic"] } & ParamsField<Template>
      : To

/** The name that a target has among the definitions. */
type NameOf<To> = To extends { readonly agent: infer Name }
  ? Name
  : To extends { readonly capability: infer Name extends string }
    ? `capability:${Name}`
    : undefined

type InputOfTarget<D, To> = To extends { readonly topic: TypedTopic<string, infer Payload, unknown> }
  ? Payload
  : InputAt<D, NameOf<To>>

export type OutputOfTarget<D, To> = OutputAt<D, NameOf<To>>

/** A response that is published. An output of which nothing is known fits any schema. */
type Published<Output> = FinalResponse<Json extends Output ? never : Output>

/** Stands in for a typed topic whose schema would refuse a response. The compiler's error shows this name. */
export interface TopicForResponseOf<Output> {
  readonly "Its schema must take a whole response, as responseOf(outputSchema) does": Output
}

/** `To` itself, if the responses to a call that gives `Output` can be published there. */
export type ReplyTopic<To, Output> =
  To extends TypedTopic<infer Template, infer Payload, unknown>
    ? Template extends `${string}{${string}`
      ? `Fill in the parameters of "${Template}" with its topic(params)`
      : Published<Output> extends Payload
        ? To
        : TopicForResponseOf<Output>
    : To

/** The fields of an invocation whose types follow from its target. */
export type TypedRequest<D, To, Reply> = {
  readonly target: Infers<To, CheckedTarget<D, To>>
  /** Do not wait: the answer is `accepted`, and the response is published to this topic. */
  readonly replyTo?: Infers<Reply, ReplyTopic<Reply, OutputOfTarget<D, To>>>
} & NoInfer<Field<"input", InputOfTarget<D, To>>>

/** An invocation that may name typed topics. */
export interface AnyRequest {
  readonly target: InvokeTarget
  readonly input?: unknown
  readonly replyTo?: string | AnyTopic | undefined
}

export type InvokeSettings = Omit<InvokeInput, keyof AnyRequest>

export interface TypedEventQuery<On> extends Omit<EventQuery, "pattern">, Abortable {
  /** A pattern or a typed topic. Defaults to every event, the runtime's own under `/eva` included. */
  readonly pattern?: On | undefined
  /** Values for a typed topic's parameters. One that is left out matches any segment. */
  readonly params?: On extends TypedTopic<infer Template, unknown, unknown> ? Partial<Params<Template>> : never
}

type EventOn<On> =
  On extends TypedTopic<infer Template, unknown, infer Payload>
    ? ActorEvent<Template, Payload, Params<Template>>
    : Event

/** The methods whose types follow from a typed topic, or from a name among the definitions. */
// Each has one signature, because with overloads the compiler blames the wrong field for a mistake. The definitions
// are a default, which the compiler ignores when it compares two runtimes, so a typed one fits where `Runtime` is wanted.
export interface TypedCalls<Definitions> {
  /** Resolves once the event is synced to disk. Of a list, it stores all of the events or none. */
  publish<const Given>(
    event: Infers<Given, CheckedEvents<Given>>,
  ): Promise<[Given] extends [ReadonlyArray<unknown>] ? ReadonlyArray<Receipt> : Receipt>
  /** Rejects only when the request is refused; a failure is a response. Aborting `signal` cancels the invocation. */
  invoke<const To extends InvokeTarget, const Reply extends AnyRequest["replyTo"] = undefined, D = Definitions>(
    request: TypedRequest<D, To, Reply> & InvokeSettings,
    options?: Abortable,
  ): Promise<InvokeResponse<OutputOfTarget<D, To>>>
  /** An instance's synced state: the initial one if it has handled nothing, and null if the actor keeps none. */
  state<const Name extends string, D = Definitions>(
    actor: KnownActor<D, Name>,
    key?: string,
    options?: InTenant,
  ): Promise<StateAt<D, Name>>
  /** Aborting `signal` ends the iteration. With a typed topic, it throws at an event that does not fit. */
  events<On extends string | AnyTopic = string>(query?: TypedEventQuery<On>): AsyncIterable<EventOn<On>>
}

/** The same methods, for topics that are text. */
export interface PlainCalls {
  publish(this: void, events: PublishInput | ReadonlyArray<PublishInput>): Promise<Receipt | ReadonlyArray<Receipt>>
  invoke(this: void, request: InvokeInput, options?: Abortable): Promise<InvokeResponse>
  state(this: void, actor: string, key?: string, options?: InTenant): Promise<Json>
  events(this: void, query?: EventQuery & Abortable): AsyncIterable<Event>
}

// What is malformed is passed on as it is, for the checks behind these to report.

type AnyEvent = PublishInput<string | AnyTopic> & { readonly params?: object }

const isPlain = (event: AnyEvent): event is PublishInput => typeof event?.topic !== "object"

const plainEvent = (event: AnyEvent): PublishInput => {
  // Any other topic is left for the runtime to check, as is any other target below.
  if (isPlain(event) || !isTypedTopic(event.topic)) return event as PublishInput
  const { params, ...rest } = event
  return { ...rest, topic: checkedTopic(event.topic, params, event.payload) }
}

const plainEvents = (events: ReadonlyArray<AnyEvent>): ReadonlyArray<PublishInput> =>
  events.every(isPlain)
    ? events
    : events.map((event, index) => {
        try {
          return plainEvent(event)
        } catch (thrown) {
          const error = EvaError.from(thrown).toJSON()
          throw new EvaError({ ...error, message: `Event ${index + 1}: ${error.message}`, context: { index } })
        }
      })

const plainTarget = ({ target, input }: AnyRequest): InvokeInput["target"] => {
  if (!Predicate.hasProperty(target, "topic") || !isTypedTopic(target.topic)) return target as InvokeInput["target"]
  expectKeys("A target", target, ["topic", "params"])
  return { topic: checkedTopic(target.topic, "params" in target ? target.params : undefined, input) }
}

/** `request`, with text in place of its typed topics. Throws for an input that does not fit its target's. */
export const plainRequest = <Request extends AnyRequest>(
  request: Request,
): Omit<Request, "target" | "replyTo"> & Pick<InvokeInput, "target" | "replyTo"> => {
  expectObject("An invocation", request)
  const { target: _, replyTo, ...rest } = request
  const reply = replyTo === undefined ? {} : { replyTo: replyTopic("replyTo", replyTo) }
  return { ...rest, ...reply, target: plainTarget(request) }
}

async function* typedEvents(
  typed: AnyTopic,
  events: AsyncIterable<Event>,
): AsyncGenerator<ActorEvent<string, unknown>> {
  const { template: type, shape } = typed
  for await (const event of events) {
    const payload = shape.parse(`The payload of the event at seq ${event.seq}, on ${type},`, event.payload)
    yield { ...event, type, payload, params: typed.params(event.topic) }
  }
}

/** Lets a runtime's or a client's methods take typed topics. */
export const typedCalls = <D>({ publish, invoke, state, events }: PlainCalls): TypedCalls<D> => {
  const calls = {
    // Not `async`: this is called tens of thousands of times a second.
    publish(given: AnyEvent | ReadonlyArray<AnyEvent>) {
      try {
        return publish(isList(given) ? plainEvents(given) : plainEvent(given))
      } catch (thrown) {
        return Promise.reject(EvaError.from(thrown))
      }
    },
    invoke: async (request: AnyRequest, options?: Abortable) => invoke(plainRequest(request), options),
    state,
    events({ pattern, params, ...query }: TypedEventQuery<string | AnyTopic> = {}) {
      if (isTypedTopic(pattern))
        return typedEvents(pattern, events({ ...query, pattern: pattern.patternFor(params ?? {}) }))
      if (params === undefined) return events({ ...query, pattern })
      throw invalid(`params is for a typed topic, and ${quote(String(pattern))} is a pattern.`)
    },
  }
  // The schemas check what the topics' types promise, and the definitions' own code gives the outputs and states.
  return calls as TypedCalls<D>
}
