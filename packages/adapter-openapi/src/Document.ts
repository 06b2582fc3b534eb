import { EvaError, invalid, type Json, type JsonObject, quote } from "@evabus/core"
import { upgrade } from "@scalar/openapi-upgrader"
import * as Predicate from "effect/Predicate"
import { parse as parseYaml } from "yaml"
import { objectAt, textAt } from "./Json.ts"

/** A document of any version, as OpenAPI 3.1, whose schemas are JSON Schema. */
export const parseDocument = (text: string): JsonObject => {
  let read: unknown
  try {
    // JSON is YAML too, but its own parser is many times faster. The round trip unshares what YAML's aliases share.
    read = JSON.parse(/^\s*\{/u.test(text) ? text : JSON.stringify(parseYaml(text, { merge: true, logLevel: "error" })))
  } catch (error) {
    throw invalid(`The document is not valid JSON or YAML: ${EvaError.from(error).message.split("\n")[0]}`)
  }
  if (!Predicate.isObject(read) || !/^[23]/u.test(String(read["openapi"] ?? read["swagger"])))
    throw invalid("The document is not OpenAPI 3 or Swagger 2.")
  // In YAML, a version without quotes is a number.
  if (typeof read["swagger"] === "number") read["swagger"] = "2.0"
  if (typeof read["openapi"] === "number") read["openapi"] = `${read["openapi"].toFixed(1)}.0`
  return upgrade(read, "3.1")
}

/** What a reference names. Only the document itself is looked in: nothing is ever fetched or read for one. */
export const lookUp = (document: JsonObject, reference: string): Json => {
  if (!reference.startsWith("#/"))
    throw invalid("It refers to something outside the document. Bundle the document into one file.")
  let found: Json = document
  for (const escaped of reference.split("/").slice(1)) {
    const key = decodeURIComponent(escaped).replaceAll("~1", "/").replaceAll("~0", "~")
    if (typeof found !== "object" || found === null || !Object.hasOwn(found, key))
      throw invalid(`It refers to ${quote(reference)}, which the document does not have.`)
    found = Reflect.get(found, key)
  }
  return found
}

const MAX_REFERENCE_HOPS = 32

/** An object, or the one that it refers to. */
export const follow = (document: JsonObject, value: Json | undefined): JsonObject => {
  let current = objectAt(value)
  for (let hops = 0; typeof current["$ref"] === "string"; hops++) {
    if (hops === MAX_REFERENCE_HOPS) throw invalid("Its references go round in a circle.")
    const { $ref, ...beside } = current
    current = { ...objectAt(lookUp(document, textAt($ref))), ...beside }
  }
  return current
}
