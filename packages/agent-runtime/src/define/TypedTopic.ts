import {
  type AnySchema,
  type InputOf,
  makeTopic,
  type OutputOf,
  type TopicLiteral,
  type TypedTopic,
} from "@evabus/core"
import { toShape } from "./Shape.ts"

export { type ActorEvent, type AnyTopic, isTypedTopic, type Params, type TypedTopic } from "@evabus/core"

/** A topic with a schema, which is checked wherever such an event enters. `{name}` stands for one segment. */
export const defineTopic = <const Template extends string, S extends AnySchema>(
  template: TopicLiteral<Template>,
  schema: S,
): TypedTopic<Template, InputOf<S>, OutputOf<S>> => makeTopic(template, schema, toShape(schema))
