import { type Call, type CallResult, invalid, resultText, type SessionState } from "@evabus/core"
import type { Risk } from "@evabus/policy"
import { isDeepStrictEqual } from "node:util"
import { inputOf } from "../model/Reply.ts"
import type { AnyTool } from "./Tool.ts"

/** A call that is declared to have an effect is refused once this many steps have made it with one result, or after `MAX_RUNS` with any. */
const MAX_STEPS = 3
const MAX_RUNS = 10

const NOTE =
  "\n\n[You have made this same call several times in this turn, with nothing new in between. Unless you mean to repeat it, do something else, or answer.]"

interface Run extends Pick<Call, "tool" | "input"> {
  readonly step: number
  readonly result: CallResult
}

const isSame = (a: Pick<Call, "tool" | "input">, b: Pick<Call, "tool" | "input">): boolean =>
  a.tool === b.tool && isDeepStrictEqual(a.input, b.input)

/**
 * The successful runs of this same call since the user last spoke, and since the model last made a call that was new.
 * So running the tests after each edit is no repeat, and going back and forth between two calls is.
 */
const repeatsOf = ({ messages }: SessionState, call: Call): Array<Run> => {
  const from = messages.findLastIndex(({ role }) => role === "user") + 1
  const runs: Array<Run> = []
  for (let step = from; step + 1 < messages.length; step++) {
    const [reply, next] = [messages[step]!, messages[step + 1]!]
    if (reply.role !== "assistant" || next.role !== "tool") continue
    for (const [index, part] of reply.content.filter((each) => each.type === "tool-call").entries())
      runs.push({ tool: part.name, input: inputOf(part), step, result: next.results[index]! })
  }
  if (!runs.some((run) => isSame(run, call))) return []
  const lastNew = runs.findLastIndex(
    (run, index) => !isSame(run, call) && runs.findIndex((each) => isSame(each, run)) === index,
  )
  return runs.slice(lastNew + 1).filter((run) => run.result.status === "ok" && isSame(run, call))
}

const textOf = (result: CallResult): string => resultText(result).replace(NOTE, "")

const countSteps = (runs: ReadonlyArray<Run>): number => new Set(runs.map(({ step }) => step)).size

/**
 * Throws what the model should be told if it keeps making a call that has an effect. A tool that declares no risk may
 * only poll, and one that is idempotent does no harm, so neither is refused.
 */
export const expectNoLoop = (
  state: SessionState,
  call: Call,
  { risk = "read", idempotent }: Pick<AnyTool, "risk" | "idempotent">,
): void => {
  const { calls, steps } = state.turn!
  if (risk === "read" || idempotent === true || (steps <= 1 && calls.length <= MAX_RUNS)) return
  const earlier = repeatsOf(state, call)
  const beside = calls.filter((each) => isSame(each, call)).findIndex(({ callId }) => callId === call.callId)
  const last = earlier.at(-1)
  const alike = earlier.filter(({ result }) => textOf(result) === textOf(last!.result))
  if (countSteps(alike) < MAX_STEPS && earlier.length + beside < MAX_RUNS) return
  throw invalid(
    `You have already made this same call ${earlier.length + beside} times in this turn. Do something else, or answer.`,
  )
}

/** `result`, with a note for the model if it keeps making this call. A read that gives something new gets none. */
export const noteRepeat = (state: SessionState, call: Call, risk: Risk, result: CallResult): CallResult => {
  if (state.turn!.steps <= MAX_STEPS) return result
  const text = resultText(result)
  const repeats = repeatsOf(state, call).filter((run) => risk !== "read" || textOf(run.result) === text)
  return countSteps(repeats) < MAX_STEPS ? result : { ...result, text: text + NOTE }
}
