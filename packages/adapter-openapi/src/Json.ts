import type { Json, JsonObject } from "@evabus/core"
import * as Predicate from "effect/Predicate"

export const isObject = (value: Json | undefined): value is JsonObject => Predicate.isObject(value)

/** Documents in the wild hold anything anywhere, so a part that is not what it should be reads as empty. */
export const objectAt = (value: Json | undefined): JsonObject => (isObject(value) ? value : {})
export const listAt = (value: Json | undefined): ReadonlyArray<Json> => (Array.isArray(value) ? value : [])
export const textAt = (value: Json | undefined): string => (typeof value === "string" ? value : "")

export const isJson = (mediaType: string): boolean => /[/+]json\s*(?:;|$)/iu.test(mediaType)
export const isForm = (mediaType: string): boolean =>
  /^(?:application\/x-www-form-urlencoded|multipart\/form-data)/iu.test(mediaType)
