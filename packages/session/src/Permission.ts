import { listOf, settled } from "@evabus/agent-runtime"
import { type Call, EvaError, quote, type SessionState } from "@evabus/core"
import { strictest, toVerdict, type Verdict } from "@evabus/policy"
import { isDeepStrictEqual } from "node:util"
import { watchedInput } from "./ApprovalInput.ts"
import type { EquipmentContext } from "./Equipment.ts"
import type { Ruling } from "./Inputs.ts"
import type { AnyTool, ToolContext } from "./Tool.ts"
import { approvalContext } from "./ToolContext.ts"
import { inputJson, parseInput } from "./ToolInput.ts"
import { factsOf } from "./ToolSpec.ts"
import { logFailure } from "./UserCode.ts"
import { supervised, type Work } from "./Work.ts"

const ask = (reason: string): Verdict => ({ decision: "ask", reason })

const readInVain = (fields: ReadonlySet<string>): Verdict =>
  ask(
    `Its approval function read ${Array.from(fields, quote).join(", ")}, which the input does not have. ` +
      "The function's first argument is the tool's input itself.",
  )

const wasApproved = ({ requests }: SessionState, name: string): boolean =>
  requests.some(({ tool, via, resolution }) => tool === name && !via && resolution?.decision === "allow")

/** Takes one call to the gate, with the input that `execute` would get. It throws for arguments that do not fit. */
export const judgeCall = async (work: Work, call: Call, tool: AnyTool, equipped: EquipmentContext): Promise<Ruling> => {
  const { live, signal } = work
  const { state, spec, kernel } = live
  const { host } = kernel
  const { risk, inputSchema, timeoutMillis } = factsOf(tool)
  const input = parseInput(tool, call)
  live.judged.set(call.callId, { kernel, input })
  // Judged again, a function must not be given the responses to what it invoked about the earlier input.
  const part = call.phase === "requested" ? [] : [JSON.stringify(input.json)]

  /** Whatever goes wrong in an approval function, a person is asked, and told why. */
  const consult = async (approval: (input: unknown, ctx: ToolContext) => unknown): Promise<Verdict> => {
    const missing = new Set<string>()
    const deadline = host.now() + timeoutMillis
    const limit = {
      deadline: () => deadline,
      error: () => new EvaError({ kind: "timeout", message: `It gave no answer in ${timeoutMillis} ms.` }),
    }
    let verdict: Verdict
    try {
      const own = watchedInput(input.value, call.input, inputSchema, missing)
      const answer = await supervised(host, signal, limit, async (inner) =>
        settled(kernel, approval(own, approvalContext(work, call, equipped, inner, ...part)), () => inner),
      )
      verdict = toVerdict(answer)
      // An instance of a class cannot always be copied.
      if (!isDeepStrictEqual(inputJson(input.value, call), input.json))
        verdict = strictest([ask("Its approval function tried to change the input."), verdict])
    } catch (error) {
      signal.throwIfAborted()
      verdict = ask(`Its approval function failed: ${logFailure(live, `The approval of ${call.tool} failed`, error)}`)
    }
    return missing.size > 0 ? strictest([readInVain(missing), verdict]) : verdict
  }

  const { decision, reason } = await spec.gate.judge({
    name: call.tool,
    risk,
    approvals: listOf(tool.approval).map((each) => (typeof each === "function" ? () => consult(each) : each)),
    approvedBefore: wasApproved(state, call.tool),
    uncertain:
      !tool.idempotent &&
      state.uncertain.some((cut) => cut.tool === call.tool && isDeepStrictEqual(cut.input, call.input)),
  })
  return {
    decision,
    reason: reason && host.redact(reason),
    parsed: isDeepStrictEqual(input.json, call.input) ? undefined : input.json,
  }
}
