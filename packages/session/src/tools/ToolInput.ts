import { type Call, inputOf, invalid, type Json } from "@evabus/core"
import * as Predicate from "effect/Predicate"
import { isDeepStrictEqual } from "node:util"
import { mendArguments } from "./Mending.ts"
import { fieldOf } from "./Schemas.ts"
import { type AnyTool, factsOf } from "./Tool.ts"

/** What a tool's schema makes of a model's arguments. */
export interface ToolInput {
  /** What `execute` gets. */
  readonly value: unknown
  /** The same as JSON: what the log stores and a person is shown. */
  readonly json: Json
  /** What the schema was given: the model's arguments, mended if it refused them as they stood. */
  readonly given: Json
}

export const isPlainObject = (value: unknown): value is Record<string, unknown> =>
  Predicate.isObject(value) && [Object.prototype, null].includes(Object.getPrototypeOf(value))

/** `given` is what the model wrote in this place. It stands in for a value that has nothing to show of itself. */
const describe = (value: unknown, given: unknown, ancestors: ReadonlyArray<unknown>): unknown => {
  if (typeof value === "bigint" || typeof value === "symbol" || value instanceof RegExp) return String(value)
  if (typeof value === "number") return Number.isFinite(value) ? value : String(value)
  if (!Predicate.isObjectKeyword(value)) return value
  if (ancestors.includes(value)) return "[circular]"
  const within = [...ancestors, value]
  if (value instanceof Uint8Array) return Buffer.from(value).toString("base64")
  if (Array.isArray(value) || value instanceof Set || value instanceof Map)
    return Array.from<unknown, unknown>(value, (item, index) => describe(item, fieldOf(given, `${index}`), within))
  const isPlain = isPlainObject(value)
  if (!isPlain && "toJSON" in value && typeof value.toJSON === "function")
    return describe(value.toJSON(), given, within)
  const fields = Object.entries(value)
  if (!isPlain && fields.length === 0) return given ?? `[${value.constructor.name}]`
  return Object.fromEntries(fields.map(([name, field]) => [name, describe(field, fieldOf(given, name), within)]))
}

/** A schema's output as JSON. A Date is its ISO text, a BigInt its digits, a Set or a Map a list, and bytes are base64. */
export const inputJson = (value: unknown, given: Json): Json =>
  JSON.parse(JSON.stringify(describe(value, given, []) ?? null))

const parseGiven = (tool: AnyTool, given: Json): ToolInput => {
  if (!Predicate.isObject(given)) throw invalid("The arguments must be a JSON object.")
  const copy = structuredClone(given)
  const shape = factsOf(tool).input
  const value = shape ? shape.parse("The input", copy) : copy
  return { value, json: inputJson(value, given), given }
}

/** Checks a call's arguments. It throws what the model should be told. */
export const parseInput = (tool: AnyTool, { input }: Call): ToolInput => {
  if (input === undefined) throw invalid("The arguments are not valid JSON.")
  try {
    return parseGiven(tool, input)
  } catch (error) {
    const mended = mendArguments(input, factsOf(tool).inputSchema)
    if (isDeepStrictEqual(mended, input)) throw error
    return parseGiven(tool, mended)
  }
}

/** `value`, with each default that the schema has filled in set back to what is on record. */
const withRecordedDefaults = (value: unknown, given: unknown, recorded: unknown): unknown => {
  const restore = (field: unknown, name: string): unknown =>
    withRecordedDefaults(field, fieldOf(given, name), fieldOf(recorded, name))
  if (Array.isArray(value)) return value.map((item, index) => restore(item, `${index}`))
  if (isPlainObject(value))
    return Object.fromEntries(Object.entries(value).map(([name, field]) => [name, restore(field, name)]))
  if (given !== undefined) return value
  if (value instanceof Date && typeof recorded === "string") return new Date(recorded)
  return !Predicate.isObjectKeyword(value) && typeof value === typeof recorded ? recorded : value
}

/**
 * The input that a call has its permission for, or undefined if the tool's schema no longer gives it. A default such as a
 * random ID or the time differs at each parse, so `judged`, the value that the gate saw, is used while it is in memory.
 * After that, such defaults come from the record: where two parses differ, or a change was already asked about.
 */
export const permittedInput = (
  tool: AnyTool,
  call: Call,
  history: { readonly judged: ToolInput | undefined; readonly wasAskedAgain: boolean },
): ToolInput | undefined => {
  const json = inputOf(call)
  const fresh = parseInput(tool, call)
  const { given } = fresh
  const ifPermitted = (value: unknown): ToolInput | undefined =>
    isDeepStrictEqual(inputJson(value, given), json) ? { value, json, given } : undefined
  if (isDeepStrictEqual(fresh.json, json)) return fresh
  const judged = history.judged && ifPermitted(history.judged.value)
  if (judged) return judged
  const varies = history.wasAskedAgain || !isDeepStrictEqual(parseInput(tool, call).json, fresh.json)
  return varies ? ifPermitted(withRecordedDefaults(fresh.value, given, json)) : undefined
}
