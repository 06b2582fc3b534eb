import type { Json } from "@evabus/core"
import type { JsonSchema, ModelReply, ModelRequest } from "@evabus/session"
import { isJsonObject, listOr, mapValues, memoize, objectOr } from "./Json.ts"
import type { Quirks } from "./Quirks.ts"
import { follow } from "./ToolSchema.ts"

/** OpenAI's limit on an output schema. It also ends the unrolling of one that refers to itself. */
const MAX_DEPTH_LEVELS = 10
/** Anthropic's limits on an output schema. */
const MAX_OPTIONAL_PROPERTIES = 24
const MAX_UNIONS = 16
/** Subschemas and enum values. */
const MAX_OUTPUT_NODES = 500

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

const FENCED = /^```(?:json)?[ \r]*\n(.*)\n```$/su

/** A model that is only asked for JSON, not held to it, often wraps it in a Markdown fence. */
export const unfence = (reply: ModelReply): ModelReply => ({
  ...reply,
  content: reply.content.map((part) =>
    part.type === "text" ? { ...part, text: FENCED.exec(part.text.trim())?.[1] ?? part.text } : part,
  ),
})
