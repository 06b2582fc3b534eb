import {
  type InputOf,
  invalid,
  makeTopic,
  type OutputOf,
  type TopicLiteral,
  type TypedSchema,
  typedShape,
  type TypedTopic,
} from "@evabus/core"

/** The `defineTopic` of "evabus", for topics that a browser imports too. It takes no JSON Schema, which needs a compiler. */
export const defineTopic = <const Template extends string, S extends TypedSchema>(
  template: TopicLiteral<Template>,
  schema: S,
): TypedTopic<Template, InputOf<S>, OutputOf<S>> => {
  const shape = typedShape(schema)
  if (shape) return makeTopic(template, schema, shape)
  throw invalid(
    'This takes a Standard Schema such as z.object({ ... }) or an Effect Schema. For a JSON Schema, import defineTopic from "evabus".',
  )
}
