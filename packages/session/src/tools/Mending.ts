import type { Json } from "@evabus/core"
import type { JsonSchema } from "../model/Model.ts"
import { parseJson } from "../model/Reply.ts"
import { expand, fieldOf, listAt } from "./Schemas.ts"

const COMBINERS = ["$ref", "anyOf", "oneOf", "allOf"]
const DECIMAL = /^-?(?:0|[1-9]\d*)(?:\.\d+)?$/u

const typeOf = (value: Json): string => (value === null ? "null" : Array.isArray(value) ? "array" : typeof value)

/** Whether one of `schemas` takes a value of this type. One that names no type takes any, unless it only leads to others. */
const takes = (schemas: ReadonlyArray<unknown>, value: Json): boolean =>
  schemas.some((schema) => {
    const [constant, listed] = [fieldOf(schema, "const"), fieldOf(schema, "enum")]
    if (constant !== undefined) return constant === value
    if (Array.isArray(listed)) return listed.includes(value)
    const types = listAt(schema, "type")
    if (types.length === 0) return schema !== false && COMBINERS.every((name) => fieldOf(schema, name) === undefined)
    return types.includes(typeOf(value)) || (Number.isInteger(value) && types.includes("integer"))
  })

/** The JSON that a text holds. A number counts only in plain digits, and only if none of them is lost. */
const unquoted = (text: string): Json | undefined => {
  const value = parseJson(text)
  if (typeof value !== "number") return value
  return DECIMAL.test(text) && String(value) === text.replace(/\.0+$|(?<=\.\d*[1-9])0+$/u, "") ? value : undefined
}

const propertySchemas = (schemas: ReadonlyArray<unknown>, name: string): Array<unknown> =>
  schemas.flatMap((schema) => {
    const declared = fieldOf(fieldOf(schema, "properties"), name) ?? fieldOf(schema, "additionalProperties")
    return declared === undefined || declared === false ? [] : [declared]
  })

const itemSchemas = (schemas: ReadonlyArray<unknown>, index: number): Array<unknown> =>
  schemas.flatMap((schema) => {
    const items = fieldOf(schema, "items")
    const declared = listAt(schema, "prefixItems")[index] ?? (Array.isArray(items) ? items[index] : items)
    return declared === undefined ? [] : [declared]
  })

/**
 * Arguments with the slips mended that have only one reading: a list, an object, a number or a boolean sent as its JSON
 * text where no text is allowed, and `null` for an optional field that cannot be null. The rest stays for the schema to refuse.
 */
export const mendArguments = (input: Json, root: JsonSchema): Json => {
  const mend = (given: Json, declared: ReadonlyArray<unknown>): Json => {
    if (declared.length === 0) return given
    const schemas = expand(root, declared)
    const meant = typeof given === "string" && !takes(schemas, given) ? unquoted(given) : undefined
    const value = meant !== undefined && typeof meant !== "string" && takes(schemas, meant) ? meant : given
    if (Array.isArray(value)) return value.map((item: Json, index) => mend(item, itemSchemas(schemas, index)))
    if (typeof value !== "object" || value === null) return value
    const fields = Object.entries(value).flatMap(([name, field]) => {
      const own = propertySchemas(schemas, name)
      const isAbsent =
        field === null &&
        own.length > 0 &&
        !takes(expand(root, own), null) &&
        !schemas.some((schema) => listAt(schema, "required").includes(name))
      return isAbsent ? [] : [[name, mend(field, own)] as const]
    })
    return Object.fromEntries(fields)
  }
  return mend(input, [root])
}
