import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import { invalid } from "../error/EvaError.ts"
import type { Json } from "./Json.ts"

export type JsonSchema = { readonly [keyword: string]: Json }

/** A Standard Schema (Zod, Valibot, ArkType) or an Effect Schema. */
export type TypedSchema = StandardSchemaV1 | Schema.Top

/** One of those, or a JSON Schema. */
export type AnySchema = TypedSchema | { readonly [keyword: string]: unknown }

/** What a schema accepts. */
export type InputOf<S> = S extends Schema.Top
  ? S["Encoded"]
  : S extends StandardSchemaV1<infer Input, unknown>
    ? Input
    : unknown

/** What a schema gives, once its defaults and transformations have run. */
export type OutputOf<S> = S extends Schema.Top
  ? S["Type"]
  : S extends StandardSchemaV1<unknown, infer Output>
    ? Output
    : Json

/** One interface to all three kinds of schema. */
export interface Shape {
  /** Gives the schema's output, or throws `invalid_argument`. The message starts with `what`. */
  parse(what: string, value: unknown): unknown
  /** What it accepts. Throws where the schema's library cannot say. */
  jsonSchema(): JsonSchema
}

const MAX_REPORTED_ISSUES = 5

export const schemaMismatch = (what: string, issues: ReadonlyArray<{ path: string; message: string }>): Error => {
  const lines = issues
    .slice(0, MAX_REPORTED_ISSUES)
    .map(({ path, message }) => (path ? `${path}: ${message}` : message))
  return invalid(`${what} does not fit its schema. ${lines.join("; ")}`)
}

const fromStandard = (schema: StandardSchemaV1, jsonSchema: () => object): Shape => ({
  // JSON Schema is JSON, though its producers type it loosely.
  jsonSchema: () => jsonSchema() as JsonSchema,
  parse(what, value) {
    const result = schema["~standard"].validate(value)
    if (result instanceof Promise) {
      result.catch(() => {})
      throw invalid(`${what} has a schema with an asynchronous check, or one that throws. Move that into the handler.`)
    }
    if (!result.issues) return result.value
    throw schemaMismatch(
      what,
      result.issues.map(({ path = [], message }) => ({
        path: path.map((part) => String(typeof part === "object" ? part.key : part)).join("."),
        message,
      })),
    )
  },
})

const describeEffectSchema = (schema: Schema.Top): object => {
  const { schema: root, definitions } = Schema.toJsonSchemaDocument(schema)
  return Object.keys(definitions).length > 0 ? { ...root, $defs: definitions } : root
}

const describeStandard = (schema: StandardSchemaV1): object => {
  const { jsonSchema, vendor }: Partial<StandardJSONSchemaV1.Props> = schema["~standard"]
  if (jsonSchema) return jsonSchema.input({ target: "draft-2020-12" })
  throw invalid(
    `This ${vendor} schema cannot describe itself as JSON Schema. With Valibot, wrap it in toStandardJsonSchema.`,
  )
}

/** Undefined for anything but a `TypedSchema`. */
export const typedShape = (schema: unknown): Shape | undefined => {
  if (Schema.isSchema(schema)) {
    // A schema that needs services cannot be run synchronously, and fails with Effect's own message.
    const standard = Schema.toStandardSchemaV1(schema as Schema.Codec<unknown>)
    return fromStandard(standard, () => describeEffectSchema(schema))
  }
  if (Predicate.hasProperty(schema, "~standard")) {
    // Every Standard Schema is marked by this property.
    const standard = schema as StandardSchemaV1
    return fromStandard(standard, () => describeStandard(standard))
  }
  return undefined
}
