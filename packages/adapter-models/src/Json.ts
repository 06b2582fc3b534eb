import { type Json, parseForeignJson } from "@evabus/core"
import * as Predicate from "effect/Predicate"

export type JsonObject = { readonly [name: string]: Json }

export const isJsonObject = (value: Json | undefined): value is JsonObject => Predicate.isObject(value)

export const objectOr = (value: Json | undefined): JsonObject => (isJsonObject(value) ? value : {})

export const listOr = (value: Json | undefined): ReadonlyArray<Json> => (Array.isArray(value) ? value : [])

export const mapValues = (object: JsonObject, change: (value: Json, name: string) => Json): JsonObject =>
  Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value, name)]))

/** `fields` under `patch`, as in a JSON Merge Patch: objects merge, null removes a field, and the rest replaces. */
export const patched = (fields: unknown, patch: JsonObject): Record<string, unknown> => {
  if (Predicate.isObject(fields) && Object.keys(patch).length === 0) return fields
  const merged = new Map(Predicate.isObject(fields) ? Object.entries(fields) : [])
  for (const [name, value] of Object.entries(patch)) {
    if (value === null) merged.delete(name)
    else merged.set(name, isJsonObject(value) ? patched(merged.get(name), value) : value)
  }
  return Object.fromEntries(merged)
}

/** Converts each object once, so that a long history costs little more than a short one. */
export const memoize = <K extends object, V>(convert: (key: K) => V): ((key: K) => V) => {
  const cache = new WeakMap<K, V>()
  return (key) => {
    let value = cache.get(key)
    if (value === undefined) cache.set(key, (value = convert(key)))
    return value
  }
}

/** Vendors refuse JSON that holds half of a surrogate pair, as text that was cut short may. */
export const stringify = (value: unknown): string => {
  const text = JSON.stringify(value)
  if (!text.includes("\\ud")) return text
  return JSON.stringify(value, (_, member: unknown) => (typeof member === "string" ? member.toWellFormed() : member))
}

/** `fields` as JSON, with one more field: a list of items that are JSON already. */
export const withList = (fields: object, name: string, items: ReadonlyArray<string>): string =>
  `${stringify(fields).slice(0, -1)},"${name}":[${items.join(",")}]}`

export const parseObject = (text: string): JsonObject | undefined => {
  try {
    const value = parseForeignJson(text)
    return isJsonObject(value) ? value : undefined
  } catch {
    return undefined
  }
}
