import {
  diagnoseSegment,
  type Event,
  invalid,
  type Json,
  matches,
  parsePattern,
  parseTopic,
  quote,
  segmentsOf,
  type Topic,
  type TopicLiteral,
  type TopicPattern,
} from "@evabus/core"
import * as Predicate from "effect/Predicate"
import { type AnySchema, type InputOf, type OutputOf, type Shape, toShape } from "./Shape.ts"

type ParamNames<Template extends string> = Template extends `${string}{${infer Name}}${infer Rest}`
  ? Name | ParamNames<Rest>
  : never

export type Params<Template extends string> = { readonly [Name in ParamNames<Template>]: string }

/** An event as a handler gets it. */
export interface ActorEvent<Type extends string = string, Payload = Json, Parameters = object> extends Omit<
  Event,
  "payload"
> {
  /** Which entry of `on` it came by, as written there. Switching on it narrows the event. */
  readonly type: Type
  readonly payload: Payload
  readonly params: Parameters
  /** The timer's name, when a timer comes back to an actor that has no `onTimer`. */
  readonly timer?: string
}

export interface TypedTopic<Template extends string, Input, Output> {
  readonly _tag: "Topic"
  readonly template: Template
  readonly pattern: TopicPattern
  readonly schema: AnySchema
  readonly shape: Shape
  /** Only a type: what may be published here. */
  readonly Input?: Input
  /** The topic with its parameters filled in. */
  topic(params: Params<Template>): Topic
  /** The parameters inside a topic that matches. */
  params(topic: Topic): Params<Template>
  /** Narrows the event of a handler that hears several topics. */
  is(event: { readonly topic: Topic; readonly type?: string }): event is ActorEvent<Template, Output, Params<Template>>
}

export type AnyTopic = TypedTopic<string, unknown, unknown>

/** A topic with a schema, which is checked wherever such an event enters. `{name}` stands for one segment. */
export const defineTopic = <const Template extends string, S extends AnySchema>(
  template: TopicLiteral<Template>,
  schema: S,
): TypedTopic<Template, InputOf<S>, OutputOf<S>> => {
  const segments = segmentsOf(parseTopic(template))
  const names = segments.map((segment) => /^\{(\w+)\}$/u.exec(segment)?.[1])
  for (const [index, name] of names.entries()) {
    if (name === undefined ? /[{}]/u.test(segments[index]!) : names.indexOf(name) !== index) {
      throw invalid(
        `In ${quote(template)}, each parameter must be a whole segment, such as {shop}, with a name of its own.`,
      )
    }
  }
  const fill = (value: (name: string) => string): string =>
    `/${segments.map((segment, index) => (names[index] === undefined ? segment : value(names[index]))).join("/")}`
  const pattern = parsePattern(fill(() => "*"))

  const self: AnyTopic = {
    _tag: "Topic",
    template,
    pattern,
    schema,
    shape: toShape(schema),
    topic: (params) =>
      parseTopic(
        fill((name) => {
          const value: unknown = params && Reflect.get(params, name)
          if (typeof value !== "string") throw invalid(`${quote(template)} needs params.${name}, as a string.`)
          const problem = diagnoseSegment(value)
          if (problem) throw invalid(`params.${name} of ${quote(template)} has ${problem}: ${quote(value)}.`)
          return value
        }),
      ),
    params: (topic) =>
      Object.fromEntries(segmentsOf(topic).flatMap((value, index) => (names[index] ? [[names[index], value]] : []))),
    is: (event): event is ActorEvent =>
      event.type === undefined ? matches(pattern, event.topic) : event.type === template,
  }
  // The type parameters restate, for the compiler, what `shape` and `names` check when it runs.
  return self as TypedTopic<Template, InputOf<S>, OutputOf<S>>
}

export const isTypedTopic = (value: unknown): value is AnyTopic => Predicate.isTagged(value, "Topic")
