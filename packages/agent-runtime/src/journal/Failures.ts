import {
  decodeJson,
  encodeJson,
  type ErrorJson,
  EvaError,
  isEvaError,
  type Json,
  type Redact,
  storedError,
} from "@evabus/core"
import * as Predicate from "effect/Predicate"
import type { FailureCodec } from "./Steps.ts"

const MAX_FIELD_BYTES = 8192
const MAX_FIELDS = 32
const MAX_CAUSES = 4

/** An `EvaError` has only `error`. Another `Error` also has `fields`, and anything else that is plain JSON has `value`. */
interface Stored {
  readonly error: ErrorJson
  readonly fields?: Readonly<Record<string, Json>>
  readonly cause?: Stored | undefined
  readonly value?: Json | undefined
}

/** What `read` gives, with secrets hidden, if it is small and plain JSON. */
const plain = (read: () => unknown, redact: Redact): Json | undefined => {
  try {
    const value = read()
    if (value === undefined) return undefined
    return JSON.parse(encodeJson("It", value, MAX_FIELD_BYTES), (_, each: Json) =>
      Predicate.isString(each) ? redact(each) : each,
    )
  } catch {
    return undefined
  }
}

const store = (thrown: unknown, redact: Redact, depth: number): Stored => {
  const error = storedError(thrown, redact)
  try {
    if (isEvaError(thrown)) return { error }
    if (!(thrown instanceof Error)) return { error, value: plain(() => thrown, redact) }
    const names = [
      "name",
      "_tag",
      ...Object.keys(thrown)
        .filter((name) => name !== "cause")
        .slice(0, MAX_FIELDS),
    ]
    const fields = names.map((name) => [name, plain(() => Reflect.get(thrown, name), redact)])
    const cause =
      thrown.cause === undefined || depth === MAX_CAUSES ? undefined : store(thrown.cause, redact, depth + 1)
    return { error, fields: Object.fromEntries(fields), cause }
  } catch {
    // A Proxy may throw at any question.
    return { error }
  }
}

const revive = ({ error, fields, cause, value }: Stored): unknown => {
  if (value !== undefined) return value
  if (!fields) return new EvaError(error)
  return Object.assign(new Error(error.message, cause && { cause: revive(cause) }), { stack: error.cause }, fields)
}

/**
 * A workflow's code gets a copy of what a step threw, on the first attempt too. The copy has the error's name, message
 * and fields but not its class, so code that tells errors apart does so in the same way on every replay.
 */
export const failureCodec = (redact: Redact): FailureCodec => ({
  encode: (thrown) => JSON.stringify(store(thrown, redact, 0)),
  decode: (text) => revive(decodeJson<Stored>(text)),
})

export const storedFailure = (text: string): ErrorJson => decodeJson<Stored>(text).error

/** `thrown`, and the errors that it names as its causes. */
export const causesOf = (thrown: unknown): Set<unknown> => {
  const all = new Set([thrown])
  try {
    for (const each of all) {
      if (each instanceof AggregateError) for (const error of each.errors) all.add(error)
      if (Predicate.hasProperty(each, "cause") && each.cause !== undefined && all.size < 100_000) all.add(each.cause)
    }
  } catch {
    // A Proxy may throw at any question.
  }
  return all
}
