import * as Predicate from "effect/Predicate"
import type { JsonSchema } from "../model/Model.ts"

/** An own field of `value`, if it has one. */
export const fieldOf = (value: unknown, name: string): unknown =>
  Predicate.isObjectKeyword(value) && Object.hasOwn(value, name) ? Reflect.get(value, name) : undefined

export const listAt = (schema: unknown, keyword: string): Array<unknown> => [fieldOf(schema, keyword) ?? []].flat()

/** `schemas`, and all that they refer to or combine. */
export const expand = (root: JsonSchema, schemas: ReadonlyArray<unknown>): Array<unknown> => {
  const found = new Set(schemas)
  for (const schema of found) {
    const reference = fieldOf(schema, "$ref")
    if (typeof reference === "string") {
      const names = reference.split("/").slice(1)
      found.add(
        names.reduce<unknown>((so, name) => fieldOf(so, name.replaceAll("~1", "/").replaceAll("~0", "~")), root),
      )
    }
    for (const keyword of ["anyOf", "oneOf", "allOf", "then", "else"])
      for (const each of listAt(schema, keyword)) found.add(each)
  }
  return [...found]
}
