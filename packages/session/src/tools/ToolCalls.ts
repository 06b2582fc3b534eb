import {
  type Call,
  type CallResult,
  decodeJson,
  didYouMean,
  encodeJson,
  EvaError,
  expectSync,
  invalid,
  type Json,
  publicError,
  quote,
  resultText,
  speakerOf,
} from "@evabus/core"
import { randomId } from "@evabus/scheduler"
import { keepBlobs } from "../Blobs.ts"
import type { Ruling } from "../machine/Inputs.ts"
import { UNKNOWN, wasCutOff } from "../machine/Moves.ts"
import { clip } from "../model/History.ts"
import { waitAfter } from "../model/Search.ts"
import { StepContext } from "../model/StepContext.ts"
import type { Live } from "../run/Live.ts"
import { logFailure, type Outcome, type Suspended, synced, type Work } from "../run/Work.ts"
import { judgeCall } from "./Permission.ts"
import { noteRepeat } from "./Repeats.ts"
import { delegation } from "./Subagents.ts"
import { type AnyTool, factsOf, Suspension } from "./Tool.ts"
import { permittedInput, type ToolInput } from "./ToolInput.ts"
import { ToolRun } from "./ToolRun.ts"

const shown = ({ spec }: Pick<Live, "spec">, text: string): string => {
  const kept = clip(text, spec.limits.toolResultBytes)
  if (kept.length === text.length) return text
  return `${kept}\n\n[Cut off here: this is the first ${Buffer.byteLength(kept)} of ${Buffer.byteLength(text)} bytes.]`
}

/** The call has had its effect, so a failure here leaves it finished. The output may not be meant for the model. */
const modelOutput = (live: Live, name: string, convert: (output: unknown) => unknown, output: unknown): Json => {
  try {
    return decodeJson(encodeJson("What it returned", expectSync("It", convert(output)), Infinity))
  } catch (error) {
    const message = logFailure(live, `toModelOutput of ${name} failed`, error)
    return `The tool ran, but its output cannot be shown, because toModelOutput failed. ${message}`
  }
}

/** The result of a call that returned `output`. It throws for an output that is not what the tool promised. */
const success = (live: Live, name: string, tool: AnyTool, output: unknown): CallResult => {
  const shape = factsOf(tool).output
  const json = encodeJson("The output", shape ? shape.parse("The output", output) : output, Infinity)
  const value: Json = decodeJson(json)
  const told = tool.toModelOutput ? modelOutput(live, name, tool.toModelOutput, output) : value
  const whole = resultText({ status: "ok", output: told })
  const text = shown(live, whole)
  if (!tool.toModelOutput && text === whole) return { status: "ok", output: value }
  return { status: "ok", text, ...(json.length <= live.spec.limits.toolResultBytes && { output: value }) }
}

/** The result of a call that `happened` otherwise. It has the error's redacted message, and never its stack. */
const failure = (live: Live, error: unknown, happened: string): CallResult => ({
  status: "error",
  text: shown(live, `The tool ${happened}. ${publicError(error, live.executor.redact).message}`),
})

const INPUT_CHANGED = "The input that this tool would get has changed since it was allowed."

/** The tool that a call names, as the code has it now. It throws what the model should be told. */
const toolOf = (tools: ReadonlyMap<string, AnyTool>, { tool: name }: Call): AnyTool => {
  const tool = tools.get(name)
  if (tool) return tool
  throw invalid(`There is no tool ${quote(name)}.${didYouMean(name, tools.keys())}`)
}

/** The command `Judge`: takes every call of the step to the gate. */
export const judgeCalls = async (work: Work): Promise<Outcome> => {
  const { live, signal } = work
  const step = new StepContext(live, signal, false)
  const tools = step.tools()
  const judge = async (call: Call): Promise<Ruling> => judgeCall(work, call, toolOf(await tools, call), step.context)
  const rulings = live.state.turn!.calls.map(
    async (call) =>
      [call.callId, await judge(call).catch((error: unknown) => failure(live, error, "did not run"))] as const,
  )
  return { input: { _tag: "Judged", rulings: new Map(await Promise.all(rulings)) } }
}

/**
 * A deploy may have come between the permission and now, so the tool, its input and the rules are checked again. If the
 * input is no longer the one that was permitted, this gives the ruling on the new one.
 */
const checkAgain = async (
  work: Work,
  call: Call,
  step: StepContext,
): Promise<{ readonly tool: AnyTool; readonly input: ToolInput } | Ruling> => {
  const { live } = work
  const tool = toolOf(await step.tools(), call)
  const { state, spec, code } = live
  const asked = state.requests.filter(({ callId, kind, via }) => callId === call.callId && kind === "approval" && !via)
  const judged = live.judged.get(call.callId)
  const input = permittedInput(tool, call, {
    judged: judged?.code === code ? judged.input : undefined,
    wasAskedAgain: asked.some(({ prompt }) => prompt.startsWith(INPUT_CHANGED)),
  })
  const { decision, reason = "" } = spec.gate.rule({
    name: call.tool,
    risk: factsOf(tool).risk,
    roles: speakerOf(state).roles,
  })
  if (decision === "deny") throw invalid(reason)
  if (input) return { tool, input }

  const ruling = await judgeCall(work, call, tool, step.context)
  const outcomeUnknown = wasCutOff(state, call)
  const needsPerson = asked.length > 0 || (outcomeUnknown && !tool.idempotent)
  if (ruling.decision === "deny" || (ruling.decision === "allow" && !needsPerson)) return ruling
  const why = ruling.decision === "ask" && ruling.reason ? `${INPUT_CHANGED} ${ruling.reason}` : INPUT_CHANGED
  return { ...ruling, decision: "ask", reason: why, outcomeUnknown }
}

/** The command `RunTool`. The machine wants it only for a call whose permission is on record. */
export const runTool = async (work: Work, callId: string): Promise<Outcome | Suspended | undefined> => {
  const { live, signal, report } = work
  const findCall = (): Call | undefined => live.state.turn?.calls.find((call) => call.callId === callId)
  const call = findCall()!
  const resumed = call.parked && work.toolServices.parked.take(live, callId)
  const run = resumed instanceof ToolRun ? resumed : new ToolRun(work, call)
  const finished = (result: CallResult): Outcome => ({
    input: { _tag: "Finished", callId, result, usage: run.effects.usage },
  })
  if (run === resumed) run.moveTo(work)
  else {
    let checked: Awaited<ReturnType<typeof checkAgain>>
    try {
      checked = await checkAgain(work, call, run.step)
    } catch (error) {
      return finished(wasCutOff(live.state, call) ? UNKNOWN : failure(live, error, "did not run"))
    }
    if ("decision" in checked) return { input: { _tag: "Rejudged", callId, ruling: checked } }
    run.prepare(call.tool, checked.tool, checked.input.value)
  }
  const { tool, effects } = run
  const start = { _tag: "Start", callId, idempotent: tool.idempotent === true, resumes: run === resumed } as const
  if (!report(start) || findCall()?.phase !== "started") return undefined
  await synced(work)

  // Any other tool would have an unknown outcome, so it keeps its chance of an answer.
  const outer = tool.idempotent ? AbortSignal.any([signal, effects.strandedSignal()]) : signal
  let output: unknown
  try {
    output = await run.proceed(outer)
  } catch (error) {
    if (outer.aborted) return undefined
    const wait = tool.idempotent ? waitAfter(error, callId) : undefined
    if (wait) return wait
    const message = logFailure(live, `The tool ${call.tool} failed`, error)
    const isUnknown = (run.timedOut ?? EvaError.from(error).context?.["outcome"] === "unknown") && !tool.idempotent
    return finished(isUnknown ? { ...UNKNOWN, text: `${message} ${UNKNOWN.text}` } : failure(live, error, "failed"))
  } finally {
    if (!run.isParked) effects.end()
  }
  if (run.isParked) return undefined

  try {
    if (output instanceof Suspension) {
      const { wait } = output
      if (wait._tag === "Sleep") {
        const sleep = {
          id: randomId(live.executor),
          runs: [],
          until: live.executor.now() + wait.millis,
          repeatable: true,
        }
        return { input: { _tag: "Paused", callId, pause: { _tag: "Workflows", wait: sleep } } }
      }
      return wait._tag === "Subagent"
        ? delegation(live, callId, wait)
        : { input: { _tag: "Paused", callId, pause: wait } }
    }
    // Reported with no await after the values are worked out, so that no other call's update can come between.
    const { files, blobs } = effects.attached
    const told = noteRepeat(live.state, call, factsOf(tool).risk, success(live, call.tool, tool, output))
    const result = { ...told, ...(files.length > 0 && { files }) }
    report({ _tag: "Finished", callId, result, values: effects.values(), usage: effects.usage }, (commit) => {
      effects.outbox.flush(commit)
      commit.write(keepBlobs(live.log.database, live.id, blobs))
    })
    return undefined
  } catch (error) {
    logFailure(live, `The result of ${call.tool} was refused`, error)
    const result = failure(live, error, output instanceof Suspension ? "failed" : "ran, but its result was refused")
    return finished(output instanceof Suspension ? result : { ...result, status: "unknown" })
  }
}
