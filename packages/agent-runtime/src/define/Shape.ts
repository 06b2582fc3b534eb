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
import { setImmediate as yieldToOthers } from "node:timers/promises"
import { loadDependency } from "../load/Peers.ts"

export type { AnySchema, InputOf, JsonSchema, OutputOf, Shape }

type Dialect = "ajv" | "ajv/dist/2020"

// Optimising takes as long as the rest of compiling, and a tool's input is checked only a few times.
const OPTIONS = { strict: false, validateFormats: false, ownProperties: true, code: { optimize: false } } as const

/** Each has compiled its dialect's meta-schema, which takes longer than most schemas do. */
const checkers = new Map<Dialect, Ajv>()

// Ajv takes 40 ms to load, which only those who use JSON Schema should pay.
const newAjv = (dialect: Dialect): Ajv =>
  new (loadDependency<typeof Ajv>(dialect))({ ...OPTIONS, validateSchema: false })

const checkerOf = (dialect: Dialect): Ajv =>
  checkers.get(dialect) ?? checkers.set(dialect, newAjv(dialect)).get(dialect)!

/** Does ahead, in two turns of the event loop, what the first JSON Schema would do in one with its own compiling. */
export const prepareJsonSchemas = async (): Promise<void> => {
  await yieldToOthers()
  const checker = checkerOf("ajv/dist/2020")
  await yieldToOthers()
  void checker.validateSchema({})
}

const compileJsonSchema = (schema: JsonSchema): ValidateFunction => {
  const { $schema: given, ...rest } = schema
  const dialect = typeof given === "string" && given.includes("/draft-0") ? "ajv" : "ajv/dist/2020"
  void checkerOf(dialect).validateSchema(rest, true)
  // An instance keeps every schema that it has compiled, and refuses a second with the same `$id`.
  return newAjv(dialect).compile(rest)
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
