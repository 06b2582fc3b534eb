import { unescape } from "node:querystring"
import type { Json } from "@evabus/core"
import type { JsonSchema } from "@evabus/session"
import { isJsonObject, listOr, mapValues, memoize, objectOr } from "./Json.ts"
import type { Quirks } from "./Quirks.ts"

/** Ends a chain of references, or of unions, that leads back to itself. */
const MAX_DEPTH_LEVELS = 10
/** llama.cpp unrolls a bound into its grammar, and gives up on the grammar at 2,000 repetitions. */
const MAX_BOUND = 1000

const TYPES = ["string", "number", "integer", "boolean", "object", "array", "null"]
const BOUNDS = ["minLength", "maxLength", "minItems", "maxItems"]
const SCHEMA_MAPS = new Set(["properties", "patternProperties", "dependentSchemas"])
const SCHEMA_LISTS = new Set(["prefixItems", "anyOf", "oneOf", "allOf"])
const SCHEMAS = new Set(["items", "contains", "propertyNames", "not", "if", "then", "else"])
/** These take a boolean as well as a schema, at every vendor. */
const SWITCHES = new Set(["additionalProperties", "unevaluatedProperties"])

/** What a reference within `root` points to. */
const lookUp = (root: JsonSchema, reference: Json | undefined): JsonSchema | undefined => {
  if (typeof reference !== "string" || !/^#(?:\/|$)/u.test(reference)) return undefined
  let found: Json | undefined = root
  for (const step of reference.split("/").slice(1)) {
    const name = unescape(step).replaceAll("~1", "/").replaceAll("~0", "~")
    found = Array.isArray(found) ? found[Number(name)] : objectOr(found)[name]
  }
  return isJsonObject(found) ? found : undefined
}

/** `node` with its `$ref` replaced by what that points to within `root`. */
export const follow = (root: JsonSchema, node: JsonSchema, depth = 0): JsonSchema => {
  const { $ref, ...rest } = node
  const found = depth < MAX_DEPTH_LEVELS && lookUp(root, $ref)
  return found ? { ...follow(root, found, depth + 1), ...rest } : rest
}

/** One object that allows whatever any branch of `node` allows. */
const flatten = (root: JsonSchema, node: Json, depth: number): JsonSchema => {
  const { anyOf, oneOf, allOf, enum: _enum, not: _not, const: _const, ...own } = follow(root, objectOr(node))
  const branches = (list: Json | undefined): Array<JsonSchema> =>
    depth < MAX_DEPTH_LEVELS ? listOr(list).map((branch) => flatten(root, branch, depth + 1)) : []
  const all = [own, ...branches(allOf)]
  const some = [...branches(anyOf), ...branches(oneOf)]
  const variants = Map.groupBy(
    [...all, ...some].flatMap((branch) => Object.entries(objectOr(branch["properties"]))),
    ([name]) => name,
  )
  const properties = Array.from(variants, ([name, entries]): [string, Json] => {
    const distinct = [...new Map(entries.map(([, schema]) => [JSON.stringify(schema), schema])).values()]
    return [name, distinct.length > 1 ? { anyOf: distinct } : (distinct[0] ?? {})]
  })
  const required = new Set([
    ...all.flatMap((branch) => listOr(branch["required"])),
    ...listOr(some[0]?.["required"]).filter((name) =>
      some.every((branch) => listOr(branch["required"]).includes(name)),
    ),
  ])
  return {
    ...own,
    type: "object",
    properties: Object.fromEntries(properties),
    ...(required.size > 0 && { required: [...required] }),
  }
}

/** One node in JSON Schema 2020-12, with the keywords that some vendor refuses or ignores said another way. */
const portable = (node: JsonSchema): JsonSchema => {
  const { $schema: _, $id: _id, $defs: _defs, definitions: _definitions, additionalItems, pattern, ...rest } = node
  const schema: Record<string, Json> = rest
  const { items, type, const: only, description } = rest
  if (Array.isArray(items)) Object.assign(schema, { prefixItems: items, items: objectOr(additionalItems) })
  else if ([type].flat().includes("array")) schema["items"] ??= {}
  if (![type].flat().every((name) => TYPES.some((known) => known === name))) delete schema["type"]
  for (const keyword of ["required", "exclusiveMinimum", "exclusiveMaximum"]) {
    if (typeof schema[keyword] === "boolean") delete schema[keyword]
  }
  // Gemini ignores `const`, and has no `enum` of other types.
  if (typeof only === "string" || typeof only === "number") {
    delete schema["const"]
    Object.assign(schema, { type: schema["type"] ?? typeof only, enum: [only] })
  }
  // Each vendor compiles patterns with an engine of its own, and llama.cpp's knows not even `\d`.
  const notes = typeof pattern === "string" ? [`Must match /${pattern}/.`] : []
  for (const keyword of BOUNDS.filter((each) => Number(schema[each]) > MAX_BOUND)) {
    notes.push(`Its ${keyword} is ${Number(schema[keyword])}.`)
    delete schema[keyword]
  }
  if (notes.length > 0)
    schema["description"] = (typeof description === "string" ? [description, ...notes] : notes).join(" ")
  return schema
}

const typeOf = (value: Json): string => (value === null ? "null" : Array.isArray(value) ? "array" : typeof value)

/** Moonshot wants a type on every node, but on a union only in its branches, and knows no conditions. */
const typed = ({ if: _if, then: _then, else: _else, ...node }: JsonSchema): JsonSchema => {
  const { type, anyOf = node["oneOf"], oneOf: _, ...rest } = node
  const { enum: values, properties, items, allOf } = rest
  if (anyOf) {
    const { description, title, default: _default, ...shared } = rest
    const branches = listOr(anyOf)
      .map(objectOr)
      .map((branch) => ({
        ...(type && { type, ...shared }),
        ...branch,
        ...(type && properties && { properties: { ...objectOr(properties), ...objectOr(branch["properties"]) } }),
      }))
    return { ...(type ? { ...(description && { description }), ...(title && { title }) } : rest), anyOf: branches }
  }
  if (type || allOf) return node
  const implied =
    listOr(values).length > 0 ? listOr(values).map(typeOf) : properties ? ["object"] : items ? ["array"] : TYPES
  const types = [...new Set(implied)]
  return { type: types.length === 1 ? types[0]! : types, ...rest }
}

const rewrite = (root: JsonSchema, isMoonshot: boolean): JsonSchema => {
  /** By the JSON of what refers to it, each definition's name and its schema as given. */
  const wanted = new Map<string, readonly [name: string, schema: JsonSchema]>()
  const names = new Set<string>()
  const define = (node: JsonSchema, reference: string): JsonSchema => {
    const key = JSON.stringify(node)
    if (!wanted.has(key)) {
      const stem = /[\w-]*$/u.exec(reference)?.[0] || "Root"
      let name = stem
      for (let count = 2; names.has(name); count++) name = `${stem}${count}`
      names.add(name)
      wanted.set(key, [name, follow(root, node)])
    }
    return { $ref: `#/$defs/${wanted.get(key)![0]}` }
  }

  // `true` and `false` become `{}`, since llama.cpp takes neither as a schema.
  const visit = (given: Json): JsonSchema => {
    const { $ref, ...own } = objectOr(given)
    const reference = typeof $ref === "string" && lookUp(root, $ref) && $ref
    // Moonshot refuses a keyword beside a reference, so both go into one definition.
    if (reference && isMoonshot) return define({ $ref, ...own }, reference)
    const schema = mapValues(isMoonshot ? typed(portable(own)) : portable(own), (value, keyword) => {
      if (SCHEMA_MAPS.has(keyword)) {
        const allowed = Object.entries(objectOr(value)).filter(([, each]) => each !== false)
        return mapValues(Object.fromEntries(allowed), visit)
      }
      if (SCHEMA_LISTS.has(keyword)) return listOr(value).map(visit)
      return SCHEMAS.has(keyword) || (SWITCHES.has(keyword) && isJsonObject(value)) ? visit(value) : value
    })
    return reference ? { ...define({ $ref }, reference), ...schema } : schema
  }

  const schema = visit(flatten(root, root, 0))
  const definitions: Array<[string, Json]> = []
  // A definition may refer to more, which this loop then reaches too.
  for (const [name, definition] of wanted.values()) definitions.push([name, visit(definition)])
  return definitions.length > 0 ? { ...schema, $defs: Object.fromEntries(definitions) } : schema
}

const standardForm = memoize((schema: JsonSchema) => rewrite(schema, false))
const moonshotForm = memoize((schema: JsonSchema) => rewrite(schema, true))

/**
 * A tool's schema as its vendor takes it: one object at the top, with references only to `$defs`. It may allow more
 * than the original, against which the input is checked before the tool runs.
 */
export const toolSchema = (schema: JsonSchema, { moonshotSchemas }: Quirks): JsonSchema =>
  moonshotSchemas ? moonshotForm(schema) : standardForm(schema)
