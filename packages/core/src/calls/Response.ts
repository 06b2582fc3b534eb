import type { StandardSchemaV1 } from "@standard-schema/spec"
import * as Schema from "effect/Schema"
import { EvaError, invalid } from "../error/EvaError.ts"
import { InvokeResponse } from "./Invoke.ts"
import { type InputOf, type OutputOf, type TypedSchema, typedShape } from "../parse/Shape.ts"

/** The response of an invocation that has ended. */
export type FinalResponse<Output> = Exclude<InvokeResponse<Output>, { status: "accepted" }>

const isResponse = Schema.is(InvokeResponse)

/** The schema for a typed topic that `replyTo` or an agent's `reply` names: a failure, or a response with this output. */
export const responseOf = <S extends TypedSchema>(
  output: S,
): StandardSchemaV1<FinalResponse<InputOf<S>>, FinalResponse<OutputOf<S>>> => {
  const shape = typedShape(output)
  if (!shape) throw invalid("responseOf takes a Standard Schema such as z.object({ ... }), or an Effect Schema.")
  return {
    "~standard": {
      version: 1,
      vendor: "evabus",
      validate(value) {
        if (!isResponse(value) || value.status === "accepted")
          return { issues: [{ message: "It is not the response of an invocation that has ended." }] }
        if (value.status !== "completed") return { value }
        try {
          // `shape` gives what `output` gives.
          return { value: { ...value, output: shape.parse("The output", value.output) as OutputOf<S> } }
        } catch (thrown) {
          return { issues: [{ message: EvaError.from(thrown).message }] }
        }
      },
    },
  }
}
