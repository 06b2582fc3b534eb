import type * as Schema from "effect/Schema"
import { invalid, tooLarge } from "../error/EvaError.ts"
import { MAX_JSON_DEPTH } from "../Limits.ts"
import { exceedsBytes } from "./Text.ts"

export type Json = Schema.Json

/** Stands where a type has something that JSON cannot hold. The compiler's error shows this name. */
export interface NotJson<Found extends string> {
  readonly "Store plain JSON in its place": Found
}

/** `A`, with a `NotJson` for each part that `encodeJson` would refuse. Unlike `Json`, it fits interfaces too. */
export type PlainJson<A> = unknown extends A
  ? A
  : A extends Json | void
    ? A
    : A extends Date
      ? NotJson<"a Date">
      : A extends ReadonlyMap<unknown, unknown> | ReadonlySet<unknown>
        ? NotJson<"a Map or a Set">
        : A extends bigint | symbol
          ? NotJson<"a bigint or a symbol">
          : A extends (...args: never) => unknown
            ? NotJson<"a function, or a method of a class">
            : A extends ReadonlyArray<infer Item>
              ? ReadonlyArray<PlainJson<Item>>
              : { [Name in keyof A]: Name extends symbol ? A[Name] : PlainJson<A[Name]> }

/** `Array.isArray`, which by itself does not narrow a readonly array. */
export const isList: <A>(value: A | ReadonlyArray<A>) => value is ReadonlyArray<A> = Array.isArray

interface Fault {
  readonly path: Array<string | number>
  readonly found: string
}

const TOO_DEEP = "too deep"

// An object made in another realm has another `Object.prototype`, so only the length of its chain tells.
const isPlain = (value: object): boolean => {
  const prototype: unknown = Object.getPrototypeOf(value)
  return prototype === Object.prototype || prototype === null || Object.getPrototypeOf(prototype) === null
}

const findFault = (value: unknown, depth: number): Fault | undefined => {
  if (typeof value === "string" || typeof value === "boolean" || value === null) return undefined
  if (typeof value === "number") return Number.isFinite(value) ? undefined : { path: [], found: String(value) }
  if (typeof value !== "object") return { path: [], found: value === undefined ? "undefined" : `a ${typeof value}` }
  if (depth >= MAX_JSON_DEPTH) return { path: [], found: TOO_DEEP }
  if (Array.isArray(value)) {
    for (let index = 0; index < value.length; index++) {
      const fault = findFault(value[index], depth + 1)
      if (fault) return { ...fault, path: [index, ...fault.path] }
    }
    return undefined
  }
  if (!isPlain(value)) return { path: [], found: `an instance of ${value.constructor.name}` }
  for (const name in value) {
    const member: unknown = Reflect.get(value, name)
    const fault = member === undefined ? undefined : findFault(member, depth + 1)
    if (fault) return { ...fault, path: [name, ...fault.path] }
  }
  return undefined
}

/**
 * `value` as JSON text. Unlike `JSON.stringify`, it refuses what would come back changed, such as NaN, a Date or a
 * Map. A property that is `undefined` is left out, and `undefined` itself is `null`.
 */
export const encodeJson = (what: string, value: unknown, maxBytes: number): string => {
  const fault = findFault(value ?? null, 0)
  if (fault?.found === TOO_DEEP) {
    throw invalid(`${what} is nested deeper than ${MAX_JSON_DEPTH} levels, or contains itself.`)
  }
  if (fault) {
    const place = fault.path.length > 0 ? ` at ${fault.path.join(".")}` : ""
    throw invalid(`${what} must be plain JSON, but has ${fault.found}${place}.`)
  }
  const text = JSON.stringify(value ?? null)
  if (exceedsBytes(text, maxBytes)) throw tooLarge(what, maxBytes)
  return text
}

/** Reads back JSON that evabus itself wrote as an `A`. */
// oxlint-disable-next-line typescript/no-unnecessary-type-parameters -- the caller states what it stored
export const decodeJson = <A = Json>(text: string): A => JSON.parse(text) as A
