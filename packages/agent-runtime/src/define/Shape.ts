import {
  type AnySchema,
  type InputOf,
  invalid,
  type JsonSchema,
  type OutputOf,
  schemaMismatch,
  type Shape,
  typedShape,
} from "@evabus/core"
import type { Ajv, ValidateFunction } from "ajv"
import * as Predicate from "effect/Predicate"
import { loadDependency } from "../load/Peers.ts"

export type { AnySchema, InputOf, JsonSchema, OutputOf, Shape }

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
      throw schemaMismatch(
        what,
        (validate.errors ?? []).map(({ instancePath, message = "is not valid", params }) => ({
          path: [...instancePath.split("/").slice(1), ...[params["additionalProperty"] ?? []].flat()].join("."),
          message,
        })),
      )
    },
  }
}

export const toShape = (schema: AnySchema): Shape => {
  const typed = typedShape(schema)
  if (typed) return typed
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
