import type { Json, JsonObject } from "@evabus/core"
import { isObject, listAt, objectAt, textAt } from "./Json.ts"

// A 64-bit integer does not fit in a JavaScript number, so in a tool's input it may be a string of its digits.

const DIGITS = "^-?(0|[1-9][0-9]*)$"

const typesOf = (schema: JsonObject): Array<Json> => [schema["type"] ?? []].flat()

/** `schema`, also taking digits in a string if it is for a 64-bit integer. */
export const widen = (schema: JsonObject): JsonObject => {
  const types = typesOf(schema)
  const isWide = /^u?int64$/u.test(textAt(schema["format"])) && types.includes("integer") && !types.includes("string")
  return isWide ? { ...schema, type: [...types, "string"], pattern: DIGITS } : schema
}

/** The `body` of an input as JSON text, with each integer that came as a string written as a number again. */
export const bodyJson = (inputSchema: JsonObject, body: Json): string => {
  const branchesOf = (schemas: ReadonlyArray<Json | undefined>): Array<JsonObject> => {
    const found = new Set(schemas.filter(isObject))
    // The set grows as it is walked.
    for (const schema of found) {
      const referred = objectAt(inputSchema["$defs"])[textAt(schema["$ref"]).replace("#/$defs/", "")]
      const branches = ["allOf", "anyOf", "oneOf"].flatMap((keyword) => listAt(schema[keyword]))
      for (const each of [referred, ...branches]) if (isObject(each)) found.add(each)
    }
    return [...found]
  }
  const write = (value: Json, schemas: ReadonlyArray<Json | undefined>): string => {
    const branches = branchesOf(schemas)
    if (Array.isArray(value)) {
      const at = (index: number) => branches.map((each) => listAt(each["prefixItems"])[index] ?? each["items"])
      return `[${value.map((item, index) => write(item, at(index))).join()}]`
    }
    if (isObject(value)) {
      const at = (key: string) =>
        branches.map((each) => objectAt(each["properties"])[key] ?? each["additionalProperties"])
      return `{${Object.entries(value)
        .map(([key, field]) => `${JSON.stringify(key)}:${write(field, at(key))}`)
        .join()}}`
    }
    const texts = branches.filter((each) => typesOf(each).includes("string"))
    const isInteger = texts.length > 0 && texts.every((each) => each["pattern"] === DIGITS)
    return isInteger && typeof value === "string" && new RegExp(DIGITS, "u").test(value) ? value : JSON.stringify(value)
  }
  return write(body, [objectAt(inputSchema["properties"])["body"]])
}
