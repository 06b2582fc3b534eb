import { invalid, type Json } from "@evabus/core"
import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec"
import type { Ajv, ValidateFunction } from "ajv"
import * as Predicate from "effect/Predicate"
import * as Schema from "effect/Schema"
import { loadDependency } from "../load/Peers.ts"

export type JsonSchema = { readonly [keyword: string]: Json }

/** A Standard Schema (Zod, Valibot, ArkType), an Effect Schema or a JSON Schema. */
export type AnySchema = StandardSchemaV1 | Schema.Top | { readonly [keyword: string]: unknown }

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

const mismatch = (what: string, issues: ReadonlyArray<{ path: string; message: string }>): Error => {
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
    throw mismatch(
      what,
      result.issues.map(({ path = [], message }) => ({
        path: path.map((part) => String(typeof part === "object" ? part.key : part)).join("."),
        message,
      })),
    )
  },
})

// Ajv takes 40 ms to load, which only those who use JSON Schema should pay.
const compileJsonSchema = (schema: JsonSchema): ValidateFunction => {
  const { $schema: dialect, ...rest } = schema
  const isOlder = typeof dialect === "string" && dialect.includes("/draft-0")
  const Validator = loadDependency<typeof Ajv>(isOlder ? "ajv" : "ajv/dist/2020")
  return new Validator({ strict: false, validateFormats: false, ownProperties: true }).compile(rest)
}

const fromJsonSchema = (schema: JsonSchema): Shape => {
  const validate = compileJsonSchema(schema)
  return {
    jsonSchema: () => schema,
    parse(what, value) {
      if (validate(value)) return value
      throw mismatch(
        what,
        (validate.errors ?? []).map(({ instancePath, message = "is not valid", params }) => ({
          path: [...instancePath.split("/").slice(1), ...[params["additionalProperty"] ?? []].flat()].join("."),
          message,
        })),
      )
    },
  }
}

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

export const toShape = (schema: AnySchema): Shape => {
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
  if (!Predicate.isObject(schema) || Object.values(schema).some((value) => Predicate.hasProperty(value, "~standard"))) {
    throw invalid("A schema must be a Standard Schema such as z.object({ ... }), an Effect Schema or a JSON Schema.")
  }
  try {
    // Ajv checks it against the meta-schema.
    return fromJsonSchema(schema as JsonSchema)
  } catch (error) {
    throw invalid(`This JSON Schema is not valid: ${error instanceof Error ? error.message : String(error)}`)
  }
}
