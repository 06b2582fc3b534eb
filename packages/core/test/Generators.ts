import { it } from "@effect/vitest"
import { isEvaError } from "@evabus/core"
import * as Arbitrary from "effect/Arbitrary"
import * as Effect from "effect/Effect"
import * as Schema from "effect/Schema"

const SEED = 2

/** A test that `check` throws for no value of `arbitrary`. A failure shows the smallest input that was found. */
export const law = <A>(name: string, arbitrary: Arbitrary.Arbitrary<A>, check: (value: A) => void, runs = 300): void =>
  it.prop(name, { value: arbitrary }, ({ value }) => check(value), { arbitrary: { seed: SEED, runs } })

export const sample = <A>(arbitrary: Arbitrary.Arbitrary<A>, count: number): Promise<ReadonlyArray<A>> =>
  Effect.runPromise(Arbitrary.sampleEffect(arbitrary, { seed: SEED, count }))

export const oneOf = (...texts: Array<string>): Arbitrary.Arbitrary<string> => Arbitrary.schema(Schema.Literals(texts))

const fragments = oneOf(
  ..."/ / /a /b /é /日本 /😀 /* /** * a Z 0 . .. : - _ __proto__ { } \\ % 1 seconds".split(" "),
  ..." |\n|\0|\u001b|\u007f|\u0085|\u00a0|\u2028|\u3000|\ud800|\udc00".split("|"),
)

/** Text that lies near the edge of every grammar, where uniform text would seldom land. */
export const awkwardText = Arbitrary.map(Arbitrary.array(fragments, { maxLength: 5 }), (parts) => parts.join(""))

/** Whether `parse` takes `input`. Anything that it throws but an `invalid_argument` fails the test. */
export const accepts = (parse: (input: unknown) => unknown, input: unknown): boolean => {
  try {
    parse(input)
    return true
  } catch (error) {
    if (isEvaError(error) && error.kind === "invalid_argument") return false
    throw error
  }
}
