import { type KernelService, oneOf } from "@evabus/agent-runtime"
import {
  bus,
  conflict,
  type Continuing,
  EvaError,
  expectKeys,
  type InputAnswer,
  type InputRequest,
  invalid,
  type Principal,
  quote,
  type SessionEvent,
} from "@evabus/core"
import { type Access, refuse } from "./Access.ts"
import type { SessionRow } from "./Directory.ts"
import { expectMayContinue } from "./Requests.ts"

// The checks on an answer to an approval or a question, in the order that they are made.

export const parseAnswer = (kernel: KernelService, request: InputAnswer & Continuing): InputAnswer => {
  expectKeys("An answer", request, ["continuationToken", "requestId", "decision", "answer"])
  const { requestId, decision, answer } = request
  if (typeof requestId !== "string") throw invalid("requestId must be the one in input.requested.")
  if ((decision === undefined) === (answer === undefined))
    throw invalid("Give decision for an approval, or answer for a question.")
  if (decision !== undefined) oneOf("decision", decision, ["allow", "deny"])
  else if (typeof answer !== "string") throw invalid("answer must be text.")
  else kernel.intake.json("The answer", answer)
  return request
}

/** Whether the request exists is told only to one who could answer it. */
export const admitAnswer = (
  access: Access,
  { principal, isApprover }: { readonly principal: Principal; readonly isApprover: boolean },
  row: SessionRow,
  asked: InputRequest | undefined,
  request: InputAnswer & Continuing,
): void => {
  const isDecision = request.decision !== undefined
  if (isDecision && !isApprover) throw refuse("Only the operator and this agent's approvers may answer an approval.")
  // A session that an event began has no owner to ask, so its approvers stand in.
  if (!isDecision && !(isApprover && row.summary.owner === bus.id)) expectMayContinue(access, principal, row, request)
  if (!asked)
    throw new EvaError({ kind: "not_found", message: `This session has no request ${quote(request.requestId)}.` })
  if (asked.kind === "approval" && !isDecision) throw invalid(`This is an approval. Give decision: "allow" or "deny".`)
  if (asked.kind === "question" && isDecision) throw invalid("This is a question. Give an answer.")
}

/** Throws unless the event that settled a request says what this answer does. */
export const expectSettledAs = ({ requestId, decision, answer }: InputAnswer, { type, data }: SessionEvent): void => {
  const outcome = type === "input.resolved" ? data : undefined
  if (outcome?.decision === decision && outcome?.answer === answer) return
  throw conflict(`${requestId} was settled otherwise: ${outcome?.decision ?? "answered"}, by ${outcome?.by}.`)
}
