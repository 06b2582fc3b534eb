import { invalid, type Json, quote } from "@evabus/core"
import * as Predicate from "effect/Predicate"

const placeholder = /\{input((?:\.[\w-]+)*)\}/gu

const valueAt = (input: Json, written: string, path: string): string => {
  let value: unknown = input
  for (const field of path.split(".").slice(1))
    value = Predicate.isObjectOrArray(value) && Object.hasOwn(value, field) ? Reflect.get(value, field) : undefined
  if (typeof value === "number" || typeof value === "boolean") return String(value)
  if (typeof value === "string" && !value.includes("\0")) return value
  throw invalid(`The argument ${written} needs a number, a boolean, or text without NUL.`)
}

/** `args` with each `{input.field}` filled in. A value stays inside its one argument, and never becomes an option. */
export const fillArguments = (args: ReadonlyArray<string>, input: Json): Array<string> =>
  args.map((written, index) => {
    const filled = written.replaceAll(placeholder, (whole, path: string) => valueAt(input, whole, path))
    if (filled.startsWith("-") && !written.startsWith("-") && !args.slice(0, index).includes("--"))
      throw invalid(`${written} would be ${quote(filled)}, which reads as an option. Put "--" before it in args.`)
    return filled
  })
