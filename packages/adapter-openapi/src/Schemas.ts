import type { Json, JsonObject } from "@evabus/core"
import { follow, lookUp } from "./Document.ts"
import { widen } from "./Integers.ts"
import { isObject, listAt, objectAt, textAt } from "./Json.ts"

/** How many references deep a schema is spelt out. In a large API, everything refers to everything in the end. */
const MAX_DEPTH_REFERENCES = 6

const ONE_SCHEMA = new Set(["additionalProperties", "contains", "else", "if", "items", "not", "propertyNames", "then"])
const MANY_SCHEMAS = new Set(["allOf", "anyOf", "oneOf", "prefixItems"])
const NAMED_SCHEMAS = new Set(["properties", "patternProperties"])
const PLAIN = new Set(
  `const default description enum exclusiveMaximum exclusiveMinimum format maxItems maxLength maxProperties maximum
   minItems minLength minProperties minimum multipleOf title type uniqueItems`.split(/\s+/u),
)

const isPattern = (pattern: string): boolean => {
  try {
    return Boolean(new RegExp(pattern, "u"))
  } catch {
    return false
  }
}

/** Copies a document's schemas into one tool's, with what they refer to, and with only what a request needs. */
export class Schemas {
  readonly #document: JsonObject
  readonly #referred = new Map<string, { readonly name: string; readonly depth: number }>()

  constructor(document: JsonObject) {
    this.#document = document
  }

  /** A reference at the top of a schema is inlined, where a model reads it best. */
  take(schema: Json | undefined): JsonObject {
    return objectAt(this.#copy(follow(this.#document, schema), 0))
  }

  /** The `$defs` for every schema that was copied. */
  definitions(): JsonObject {
    const definitions: Record<string, Json> = {}
    // The map grows as it is walked.
    for (const [reference, { name, depth }] of this.#referred)
      definitions[name] = depth > MAX_DEPTH_REFERENCES ? {} : this.#copy(lookUp(this.#document, reference), depth)
    return definitions
  }

  #copy(schema: Json, depth: number): Json {
    if (!isObject(schema)) return typeof schema === "boolean" ? schema : {}
    const copy = (each: Json): Json => this.#copy(each, depth)
    const properties = objectAt(schema["properties"])
    const isSent = (name: string): boolean => follow(this.#document, properties[name])["readOnly"] !== true
    const kept = Object.entries(schema).flatMap(([keyword, value]): Array<[string, Json]> => {
      if (keyword === "$ref") return [[keyword, this.#refer(textAt(value), depth + 1)]]
      if (ONE_SCHEMA.has(keyword)) return [[keyword, copy(value)]]
      // Branches often overlap, and only a discriminator, which JSON Schema lacks, tells them apart.
      if (keyword === "oneOf" && !schema["anyOf"]) return [["anyOf", listAt(value).map(copy)]]
      if (MANY_SCHEMAS.has(keyword)) return [[keyword, listAt(value).map(copy)]]
      if (NAMED_SCHEMAS.has(keyword)) {
        const sent = Object.entries(objectAt(value)).filter(([name]) => isSent(name))
        return [[keyword, Object.fromEntries(sent.map(([name, each]) => [name, copy(each)]))]]
      }
      if (keyword === "required") return [[keyword, [...new Set(listAt(value).map(textAt).filter(isSent))]]]
      // A pattern in another language's dialect is left for the server to check.
      if (keyword === "pattern") return isPattern(textAt(value)) ? [[keyword, value]] : []
      // Documents that say 3.1 often keep 3.0's flags here. The inclusive bound beside one still holds.
      if (keyword.startsWith("exclusive") && typeof value === "boolean") return []
      return PLAIN.has(keyword) ? [[keyword, value]] : []
    })
    return widen(Object.fromEntries(kept))
  }

  #refer(reference: string, depth: number): string {
    const name = `${reference.replace(/^.*\//u, "").replaceAll(/\W/gu, "_")}_${this.#referred.size}`
    if (!this.#referred.has(reference)) this.#referred.set(reference, { name, depth })
    return `#/$defs/${this.#referred.get(reference)!.name}`
  }
}
