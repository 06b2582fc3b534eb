import * as Schema from "effect/Schema"
import { invalid } from "../error/EvaError.ts"

/** Says what is wrong with a text, or nothing when it is right. */
export type Diagnose = (text: string) => string | undefined

/**
 * A kind of text as a branded schema. `diagnose` decides and explains; `shape` only tells JSON Schema and the
 * arbitraries what such a text looks like.
 */
export const textSchema = <const Name extends string>(
  name: Name,
  diagnose: Diagnose,
  shape: RegExp,
): Schema.brand<Schema.String, Name> =>
  Schema.String.check(Schema.makeFilter(diagnose).abort(), Schema.isPattern(shape))
    .annotate({ identifier: name })
    // Effect checks that a brand is one literal, which it cannot see through a type parameter.
    .pipe(Schema.brand<Name>(name as never))

/** The same check for hot paths: the branded value, or a thrown `invalid_argument`. */
export const textParser =
  <A extends string>(what: string, diagnose: Diagnose): ((input: unknown) => A) =>
  (input) => {
    const problem = typeof input === "string" ? diagnose(input) : `${what} must be a string.`
    if (problem !== undefined) throw invalid(problem)
    // A brand is the proof that this check passed.
    return input as A
  }
