import * as Duration from "effect/Duration"
import * as Option from "effect/Option"
import * as Predicate from "effect/Predicate"
import { invalid } from "../error/EvaError.ts"
import { didYouMean, quote } from "./Text.ts"

/** What is wrong with each key of `value` that is not one of `known`. */
export const unknownKeys = (noun: string, value: object, known: ReadonlyArray<string>): Array<string> =>
  Object.keys(value)
    .filter((name) => !known.includes(name))
    .map((name) => `unknown ${noun} ${quote(name)}.${didYouMean(name, known) || ` Known: ${known.join(", ")}.`}`)

/** Throws unless `value` is an object, with any keys. */
export const expectObject = (what: string, value: unknown): void => {
  if (!Predicate.isObject(value)) throw invalid(`${what} must be an object.`)
}

/** Throws unless `value` is an object with none but the `known` keys. `what` opens the message: "An event". */
export const expectKeys = (what: string, value: unknown, known: ReadonlyArray<string>): void => {
  if (!Predicate.isObject(value)) throw invalid(`${what} must be an object.`)
  for (const name in value) {
    if (!known.includes(name)) throw invalid(`${what} has an ${unknownKeys("field", value, known)[0]}`)
  }
}

/** A parser for each field of `Fields`. Its keys are the known fields, so the compiler keeps them in step with the type. */
export type Parsers<Fields> = { readonly [Name in keyof Fields]-?: (value: Fields[Name]) => unknown }

/** What each of `parsers` gave. */
export type Parsed<All> = { [Name in keyof All]: All[Name] extends (value: never) => infer Result ? Result : never }

/** Gives each field to its parser, also where it is absent, and throws for any other field. `what` opens the message. */
export const parseFields = <Fields extends object, All extends Parsers<Fields>>(
  what: string,
  fields: Fields,
  parsers: All,
): Parsed<All> => {
  expectKeys(what, fields, Object.keys(parsers))
  // `Parsers` has matched each parser to its field's type.
  const entries = Object.entries(parsers as Record<string, (value: unknown) => unknown>)
  // The result has a member for each parser.
  return Object.fromEntries(entries.map(([name, parse]) => [name, parse(Reflect.get(fields, name))])) as Parsed<All>
}

/** The names of the fields of `Fields`, for code that reports an unknown field itself. The compiler checks them. */
export const fieldNames = <Fields>(fields: Record<keyof Fields, true>): Array<string> => Object.keys(fields)

/** The parser of a field that needs no check of its own. */
export const asGiven = <A>(value: A): A => value

/** The parser of a field that may be absent, and has no default. */
export const ifGiven =
  <A, B>(parse: (value: A) => B) =>
  (value: A | undefined): B | undefined =>
    value === undefined ? undefined : parse(value)

const SHORT_UNITS = { ms: "millis", s: "seconds", m: "minutes", h: "hours", d: "days", w: "weeks" } as const

/** Milliseconds, text such as `"30 seconds"` or `"30s"`, or an Effect `Duration`. */
export type DurationInput = Duration.Input | `${number}${keyof typeof SHORT_UNITS}`

const spelledOut = (input: unknown): unknown =>
  typeof input === "string"
    ? input.replace(
        /^([\d.]+) ?(ms|[smhdw])$/u,
        (_, amount, unit: keyof typeof SHORT_UNITS) => `${amount} ${SHORT_UNITS[unit]}`,
      )
    : input

const durationUnit = /^(?:weeks|days|hours|minutes|(?:milli|micro|nano)?seconds)$/u

/** What Effect would read as no time at all, though it is a slip: NaN, a Date, `{ second: 5 }`. */
const isMistaken = (input: unknown): boolean => {
  if (!Predicate.isObject(input) || Duration.isDuration(input)) return Number.isNaN(input)
  const parts = Object.entries(input).filter(([, amount]) => amount !== undefined)
  return parts.length === 0 || parts.some(([unit, amount]) => !durationUnit.test(unit) || !Number.isFinite(amount))
}

/** A finite duration that is not negative, in whole milliseconds. Throws `invalid_argument` for anything else. */
export const parseMillis = (what: string, input: unknown): number => {
  // `fromInput` checks its argument, and answers None to whatever is not a duration.
  const duration = isMistaken(input) ? Option.none() : Duration.fromInput(spelledOut(input) as Duration.Input)
  const millis = Option.match(duration, { onNone: () => Number.NaN, onSome: Duration.toMillis })
  if (millis >= 0 && millis <= Number.MAX_SAFE_INTEGER / 2) return Math.ceil(millis)
  const shown = typeof input === "string" ? `, not ${quote(input)}` : ""
  throw invalid(`${what} must be a duration such as "30 seconds" or a number of milliseconds${shown}.`)
}

/** A whole number of at least 1. Throws `invalid_argument` for anything else. */
export const parseCount = (what: string, input: unknown): number => {
  if (typeof input === "number" && Number.isSafeInteger(input) && input >= 1) return input
  throw invalid(`${what} must be a whole number of at least 1.`)
}

/** A whole number from `least` to `most`. Throws `invalid_argument` for anything else. */
export const parseWithin = (what: string, value: number, least: number, most: number): number => {
  if (Number.isInteger(value) && value >= least && value <= most) return value
  throw invalid(`${what} must be a whole number from ${least} to ${most}.`)
}

// None of the messages below shows the value, which may be a secret.

export const expectText = (what: string, value: unknown): void => {
  if (typeof value !== "string" || value === "") throw invalid(`${what} must be text that is not empty.`)
}

export const expectTexts = (what: string, value: unknown = []): void => {
  if (!Array.isArray(value) || !value.every(Predicate.isString)) throw invalid(`${what} must be a list of strings.`)
}

export const expectTextRecord = (what: string, record: unknown = {}): void => {
  if (!Predicate.isObject(record)) throw invalid(`${what} must be an object whose values are strings.`)
  for (const [name, value] of Object.entries(record)) {
    if (typeof value !== "string")
      throw invalid(`${what}.${name} must be a string.${value === undefined ? " Is its variable set?" : ""}`)
  }
}

export const expectHttpUrl = (what: string, value: unknown): void => {
  const url = typeof value === "string" ? URL.parse(value) : null
  if (!url || !/^https?:$/u.test(url.protocol)) throw invalid(`${what} must be a URL that starts with http or https.`)
  if (url.username || url.password) throw invalid(`${what} cannot hold a user name or a password. Use headers.`)
}

export interface Abortable {
  readonly signal?: AbortSignal | undefined
}

export interface Idempotent {
  /** Makes the call safe to repeat: another with this key changes nothing, and gets the first one's answer. */
  readonly idempotencyKey?: string | undefined
}
