import type { Json } from "@evabus/core"
import type { JsonSchema, ModelRequest } from "@evabus/session"
import { isJsonObject, memoize, objectOr } from "./Json.ts"
import type { Quirks } from "./Quirks.ts"

/** OpenAI's limit on an output schema. It also ends the unrolling of one that refers to itself. */
const MAX_DEPTH_LEVELS = 10
/** Anthropic's limits on an output schema. */
const MAX_OPTIONAL_PROPERTIES = 24
const MAX_UNIONS = 16
/** Subschemas and enum values. */
const MAX_OUTPUT_NODES = 500

const listOr = (value: Json | undefined): ReadonlyArray<Json> => (Array.isArray(value) ? value : [])
const mapValues = (object: JsonSchema, change: (value: Json, name: string) => Json): JsonSchema =>
  Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value, name)]))

/** `node` with its `$ref` replaced by what that points to within `root`. */
const follow = (root: JsonSchema, node: JsonSchema, depth = 0): JsonSchema => {
  const { $ref, ...rest } = node
  if (typeof $ref !== "string" || !$ref.startsWith("#") || depth > MAX_DEPTH_LEVELS) return node
  const path = $ref
    .split("/")
    .slice(1)
    .map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"))
  const found = path.reduce((parent, step) => objectOr(parent[step]), root)
  return { ...follow(root, found, depth + 1), ...rest }
}

const SCHEMA_MAPS = new Set(["properties", "patternProperties", "$defs", "definitions"])
const SUBSCHEMAS = new Set(["items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not"])
/** Vendors check patterns with engines that have no look-around or Unicode classes. */
const UNPORTABLE_PATTERN = /\(\?<?[=!]|\\[pP]\{/u

/** Rewrites older drafts and what vendors refuse, in JSON Schema 2020-12. */
const modernize = (node: Json): Json => {
  if (Array.isArray(node)) return node.map(modernize)
  if (!isJsonObject(node)) return node
  const {
    $schema: _,
    additionalItems,
    ...schema
  } = mapValues(node, (value, keyword) =>
    SCHEMA_MAPS.has(keyword)
      ? mapValues(objectOr(value), modernize)
      : SUBSCHEMAS.has(keyword)
        ? modernize(value)
        : value,
  )
  const changed: Record<string, Json> = schema
  const { items, type, pattern, description } = schema
  if (Array.isArray(items)) Object.assign(changed, { prefixItems: items, items: objectOr(additionalItems) })
  else if (!isJsonObject(items) && [type].flat().includes("array")) changed["items"] = {}
  for (const keyword of ["required", "exclusiveMinimum", "exclusiveMaximum"]) {
    if (typeof changed[keyword] === "boolean") delete changed[keyword]
  }
  if (typeof pattern === "string" && UNPORTABLE_PATTERN.test(pattern)) {
    delete changed["pattern"]
    changed["description"] = `${typeof description === "string" ? `${description} ` : ""}Must match /${pattern}/.`
  }
  return changed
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

/**
 * A tool's schema as every vendor takes it: one object at the top, with no union or reference there. It may allow more
 * than the original, against which the input is checked before the tool runs.
 */
export const toolSchema: (schema: JsonSchema) => JsonSchema = memoize((schema) => {
  const root = objectOr(modernize(schema))
  return flatten(root, root, 0)
})

export interface OutputFormat {
  readonly schema: JsonSchema
  /** Every property is required, as OpenAI's strict mode demands. */
  readonly strict: boolean
}

/** The shape of `root`, without bounds or patterns, in the subset that all vendors can enforce; null if it has none. */
const shapeOf = memoize((root: JsonSchema): OutputFormat | null => {
  const count = { nodes: 0, optional: 0, unions: 0, misfits: 0 }
  const misfit = (): JsonSchema => {
    count.misfits++
    return {}
  }
  const visit = (given: Json | undefined, depth: number): JsonSchema => {
    if (depth > MAX_DEPTH_LEVELS || ++count.nodes > MAX_OUTPUT_NODES) return misfit()
    const node = follow(root, objectOr(given))
    const { type, anyOf = node["oneOf"], required, additionalProperties } = node
    const values = node["const"] === undefined ? listOr(node["enum"]) : [node["const"]]
    if (anyOf || Array.isArray(type)) {
      count.unions++
      const branches = anyOf ? listOr(anyOf) : listOr(type).map((one) => ({ ...node, type: one }))
      return anyOf && node["properties"] ? misfit() : { anyOf: branches.map((branch) => visit(branch, depth + 1)) }
    }
    if (node["allOf"] || node["prefixItems"] || node["patternProperties"]) return misfit()
    if (values.length > 0 && values.every((value) => typeof value === "string") && (type ?? "string") === "string") {
      count.nodes += values.length
      return { type: "string", enum: values }
    }
    if (type === "array") return { type, items: visit(node["items"], depth + 1) }
    if (type !== "object") return typeof type === "string" ? { type } : misfit()
    const properties = mapValues(objectOr(node["properties"]), (property) => visit(property, depth + 1))
    const names = Object.keys(properties)
    const isOpen = names.length === 0 || isJsonObject(additionalProperties)
    if (isOpen || listOr(required).some((name) => !names.some((known) => known === name))) return misfit()
    count.optional += names.length - listOr(required).length
    return { type, properties, required: listOr(required), additionalProperties: false }
  }
  const schema = visit(root, 0)
  const fits =
    count.misfits === 0 &&
    count.nodes <= MAX_OUTPUT_NODES &&
    count.optional <= MAX_OPTIONAL_PROPERTIES &&
    count.unions <= MAX_UNIONS
  return fits && schema["type"] === "object" ? { schema, strict: count.optional === 0 } : null
})

/** What the provider can be asked to enforce for this request, if anything. */
export const outputFormat = ({ outputSchema, tools }: ModelRequest, quirks: Quirks): OutputFormat | null =>
  outputSchema && (quirks.outputSchema === "always" || (quirks.outputSchema === "without-tools" && tools.length === 0))
    ? shapeOf(outputSchema)
    : null

/** The instructions, with the whole output schema: a provider enforces part of it at best. */
export const systemText = ({ system, outputSchema }: ModelRequest): string => {
  if (!outputSchema) return system.trim()
  const demand =
    "Write your final answer as JSON alone, with no other text and no code fence. It must satisfy this JSON Schema:"
  return `${system}\n\n${demand}\n${JSON.stringify(outputSchema)}`.trim()
}
