import { invalid, quote } from "@evabus/core"
import { DECISIONS } from "./Decision.ts"

/** Throws unless `value` is absent, or a list of strings that each fit `form`. `hint` says what would. */
export const expectList = (what: string, value: unknown, form: RegExp, hint: string): void => {
  if (value === undefined) return
  if (!Array.isArray(value) || !value.every((each) => typeof each === "string"))
    throw invalid(`${what} must be a list of strings.`)
  const unfit = value.find((each) => !form.test(each))
  if (unfit !== undefined) throw invalid(`${what} has ${quote(unfit)}. Write ${hint}.`)
}

export const expectDecision = (what: string, value: unknown): void => {
  if (!DECISIONS.some((decision) => decision === value)) throw invalid(`${what} must be "allow", "ask" or "deny".`)
}
