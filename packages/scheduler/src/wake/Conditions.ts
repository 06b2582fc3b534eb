import {
  covers,
  decodeJson,
  isWithin,
  type JsonObject,
  parsePattern,
  segmentsOf,
  type TenantLimit,
  type TopicPattern,
} from "@evabus/core"
import type { Entry } from "@evabus/eventbus"
import * as Predicate from "effect/Predicate"
import { hash } from "node:crypto"

/** The events that something waits for. */
export interface Condition {
  readonly pattern: TopicPattern
  /** Empty for events without a key. Absent for any key. */
  readonly key?: string | undefined
  /** Null for events without a tenant. Absent for any tenant. */
  readonly tenant?: TenantLimit
  /** Fields of the payload, and the values that they must have. */
  readonly where?: JsonObject | undefined
}

// A condition is split into its shape, which says what to compare, and its values. A program has few shapes however many
// runs wait, so an event finds its waiters with one look-up for each shape.

/** `pattern` has `*` for the segments that are compared, and `segments` has their indexes. */
type Shape = readonly [
  pattern: TopicPattern,
  segments: ReadonlyArray<number>,
  hasKey: boolean,
  fields: Array<string>,
  hasTenant: boolean,
]

/** Comes between the two parts of a token. JSON text never has it. */
const SEPARATOR = "\t"

const sortKeys = (_: string, value: unknown): unknown =>
  Predicate.isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value

/** The same text for equal values, whatever the order of their fields. */
export const canonicalJson = (value: unknown): string => JSON.stringify(value, sortKeys)

/** The start of a topic that stays in the shape: one segment, or two of the runtime's own topics. */
const scopeOf = (topic: string): string => {
  const end = topic.indexOf("/", topic.startsWith("/eva/") ? 5 : 1)
  return end === -1 ? topic : topic.slice(0, end)
}

const shapeOf = ({ pattern, key, tenant, where = {} }: Condition): Shape => {
  const [all, kept] = [segmentsOf(pattern), segmentsOf(scopeOf(pattern)).length]
  const compared = all.flatMap((segment, index) => (index < kept || segment.startsWith("*") ? [] : [index]))
  const general = all.map((segment, index) => (compared.includes(index) ? "*" : segment))
  return [
    parsePattern(`/${general.join("/")}`),
    compared,
    key !== undefined,
    Object.keys(where).sort(),
    tenant !== undefined,
  ]
}

/** Undefined if the payload lacks one of the fields. */
const valuesOf = (
  [, segments, hasKey, fields, hasTenant]: Shape,
  topic: string,
  { key = "", tenant = null }: Pick<Condition, "key" | "tenant">,
  payload: unknown,
): string | undefined => {
  const all = segments.length > 0 ? segmentsOf(topic) : []
  const text = JSON.stringify([hasKey && key, hasTenant && tenant, ...segments.map((index) => all[index])])
  if (fields.length === 0) return text
  if (!Predicate.isObject(payload) || !fields.every((field) => Object.hasOwn(payload, field))) return undefined
  return text + canonicalJson(fields.map((field) => payload[field]))
}

/** Text that is the same for a condition and for each event that meets it. */
export const tokenOf = (condition: Condition): string => {
  const shape = shapeOf(condition)
  return JSON.stringify(shape) + SEPARATOR + valuesOf(shape, condition.pattern, condition, condition.where)
}

export const shapeIn = (token: string): string => token.slice(0, token.indexOf(SEPARATOR))

/** The topics of the events that may fit a shape. */
export const patternIn = (shape: string): TopicPattern => decodeJson<Shape>(shape)[0]

/** A token of bounded length, for an index. It keeps its shape. */
export const shortToken = (token: string): string => shapeIn(token) + SEPARATOR + hash("sha1", token, "base64url")

/** Text that sorts after every token of this shape, and before those of the next. */
export const pastShape = (shape: string): string => `${shape}\n`

/** Whether an event meets a condition. One that has a target is for that target alone. */
export const meets = (entry: Entry, { pattern, key, tenant, where }: Condition): boolean => {
  if (!isWithin(tenant, entry.tenant)) return false
  if (entry.target || (key !== undefined && key !== (entry.key ?? "")) || !covers(pattern, entry.topic)) return false
  const payload = where && decodeJson(entry.json)
  return Object.entries(where ?? {}).every(
    ([field, value]) =>
      Predicate.isObject(payload) &&
      Object.hasOwn(payload, field) &&
      canonicalJson(payload[field]) === canonicalJson(value),
  )
}

const NONE: ReadonlyArray<never> = []

const groupOf = ([pattern]: Shape): string => (scopeOf(pattern).includes("*") ? "" : scopeOf(pattern))

/** The shapes of some conditions, which tell the tokens that an event has. */
export class Shapes {
  /** By scope, or under "" if that has a wildcard. */
  readonly #all = new Map<string, Map<string, Shape>>()
  /** How often each has been added and not removed. */
  readonly #known = new Map<string, number>()

  get size(): number {
    return this.#known.size
  }

  add(text: string): void {
    const count = this.#known.get(text) ?? 0
    this.#known.set(text, count + 1)
    if (count > 0) return
    const shape = decodeJson<Shape>(text)
    const scope = groupOf(shape)
    this.#all.set(scope, (this.#all.get(scope) ?? new Map<string, Shape>()).set(text, shape))
  }

  /** Takes back one `add`. */
  remove(text: string): void {
    const count = this.#known.get(text)!
    if (count > 1) return void this.#known.set(text, count - 1)
    this.#known.delete(text)
    const scope = groupOf(decodeJson<Shape>(text))
    const group = this.#all.get(scope)!
    group.delete(text)
    if (group.size === 0) this.#all.delete(scope)
  }

  /** Whether the event has any token, as far as its envelope tells. */
  mayMatch(entry: Entry): boolean {
    return this.#fitting(entry).length > 0
  }

  tokensOf(entry: Entry): ReadonlyArray<string> {
    const fitting = this.#fitting(entry)
    if (fitting.length === 0) return NONE
    const payload = fitting.some(([, [, , , fields]]) => fields.length > 0) ? decodeJson(entry.json) : undefined
    return fitting.flatMap(([text, shape]) => {
      const values = valuesOf(shape, entry.topic, entry, payload)
      return values === undefined ? [] : text + SEPARATOR + values
    })
  }

  #fitting({ topic, target }: Entry): ReadonlyArray<[text: string, shape: Shape]> {
    const [scoped, unscoped] = [this.#all.get(scopeOf(topic)), this.#all.get("")]
    if (target || (!scoped && !unscoped)) return NONE
    return [...(scoped ?? []), ...(unscoped ?? [])].filter(([, [pattern]]) => covers(pattern, topic))
  }
}
