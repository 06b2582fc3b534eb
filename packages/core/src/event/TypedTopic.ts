import * as Predicate from "effect/Predicate"
import { invalid } from "../error/EvaError.ts"
import type { Event } from "./Event.ts"
import { decodeJson, encodeJson, type Json } from "../parse/Json.ts"
import { expectKeys } from "../parse/Options.ts"
import type { AnySchema, InputOf, OutputOf, Shape } from "../parse/Shape.ts"
import { quote } from "../parse/Text.ts"
import { diagnoseSegment, parseTopic, segmentsOf, type Topic } from "./Topic.ts"
import { matches, parsePattern, type TopicPattern } from "./TopicPattern.ts"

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
  /** The pattern of the topics with these parameters. One that is left out matches any segment. */
  patternFor(params: Partial<Params<Template>>): TopicPattern
  /** The parameters inside a topic that matches. */
  params(topic: Topic): Params<Template>
  /** Narrows the event of a handler that hears several topics. */
  is(event: { readonly topic: Topic; readonly type?: string }): event is ActorEvent<Template, Output, Params<Template>>
}

export type AnyTopic = TypedTopic<string, unknown, unknown>

/** The typed topic whose payloads `shape` checks. `{name}` stands for one segment. */
export const makeTopic = <Template extends string, S extends AnySchema>(
  template: string,
  schema: S,
  shape: Shape,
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
  const segmentFor = (name: string, params: object): string => {
    const value: unknown = params && Reflect.get(params, name)
    if (typeof value !== "string") throw invalid(`${quote(template)} needs params.${name}, as a string.`)
    const problem = diagnoseSegment(value)
    if (problem) throw invalid(`params.${name} of ${quote(template)} has ${problem}: ${quote(value)}.`)
    return value
  }
  const pattern = parsePattern(fill(() => "*"))

  const self: AnyTopic = {
    _tag: "Topic",
    template,
    pattern,
    schema,
    shape,
    topic: (params) => parseTopic(fill((name) => segmentFor(name, params))),
    patternFor(params) {
      expectKeys("params", params, names.filter(Predicate.isString))
      return parsePattern(fill((name) => (Reflect.get(params, name) === undefined ? "*" : segmentFor(name, params))))
    },
    params: (topic) =>
      Object.fromEntries(segmentsOf(topic).flatMap((value, index) => (names[index] ? [[names[index], value]] : []))),
    is: (event): event is ActorEvent =>
      event.type === undefined ? matches(pattern, event.topic) : event.type === template,
  }
  // The type parameters restate, for the compiler, what `shape` and `names` check when it runs.
  return self as TypedTopic<Template, InputOf<S>, OutputOf<S>>
}

export const isTypedTopic = (value: unknown): value is AnyTopic => Predicate.isTagged(value, "Topic")

/** The topic that `params` make of a typed one. Throws unless `payload` fits, as its readers will get it. */
export const checkedTopic = (typed: AnyTopic, params: object | undefined, payload: unknown): Topic => {
  const topic = typed.topic(params ?? {})
  typed.shape.parse(`The payload of ${typed.template}`, decodeJson(encodeJson("The payload", payload, Infinity)))
  return topic
}

/** The topic for responses that `what` names. Its schema is not checked, since a response is stored whatever it holds. */
export const replyTopic = (what: string, to: string | AnyTopic): string => {
  if (!isTypedTopic(to)) return to
  if (!to.template.includes("{")) return to.template
  throw invalid(`${what} is ${quote(to.template)}, which has parameters. Fill them in with its topic(params).`)
}
