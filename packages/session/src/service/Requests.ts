import { derivedId, type Generation, oneOf, type Sender, toShape } from "@evabus/agent-runtime"
import { hashSecret } from "@evabus/auth"
import {
  asGiven,
  bus,
  type Continuing,
  denied,
  didYouMean,
  type Editor,
  EvaError,
  EventId,
  type InputAnswer,
  type InputRequest,
  invalid,
  isOperator,
  notFound,
  parseFields,
  type Principal,
  quote,
  type SendRequest,
  type SessionData,
  type SessionEvent,
} from "@evabus/core"
import type { Draft } from "@evabus/eventbus"
import { type Executor, randomId } from "@evabus/scheduler"
import type { Blob } from "../Blobs.ts"
import { type AgentSpec, parseTurnPolicy } from "../define/Spec.ts"
import { type ParsedMessage, parseMessage } from "../Files.ts"
import { type Address, factDraft, ROOT } from "../Records.ts"
import { type Access, admissionOf, isUnproven, takesSessions } from "./Access.ts"
import type { SessionRow } from "./Directory.ts"

// The checks on what a principal asks of a session. Each throws what the caller should be told.

export const sourceOf = (principal: Principal): string =>
  isOperator(principal) ? principal.id : `user:${principal.id}`
export const senderOf = (principal: Principal): Sender => ({ source: sourceOf(principal), tenant: principal.tenant })
export const addressOf = ({ summary }: SessionRow): Address => ({
  agent: summary.agent,
  id: summary.sessionId,
  tenant: summary.tenant,
})

const holdsToken = ({ tokenHash }: SessionRow, { continuationToken }: Continuing): boolean =>
  typeof continuationToken === "string" && hashSecret(continuationToken) === tokenHash

/** Whether the session is this principal's. An anonymous caller shows that with its continuation token. */
export const isOwner = (principal: Principal, row: SessionRow, request: Continuing): boolean =>
  row.summary.owner === principal.id && (!isUnproven(principal) || holdsToken(row, request))

const isTrusted = (principal: Principal): boolean =>
  isOperator(principal) || admissionOf(principal).isVouchedFor === true

/** The operator may read any session, and an owner their own, for as long as its agent is open to them. */
export const expectMayRead = (access: Access, principal: Principal, row: SessionRow, request: Continuing): void => {
  if (isTrusted(principal)) return
  if (!isOwner(principal, row, request)) {
    const hint = isUnproven(principal)
      ? " An anonymous caller shows that one is theirs with its continuationToken."
      : ""
    throw denied(`This session belongs to someone else.${hint}`)
  }
  const refusal = access.readRefusal(principal, row.summary.agent)
  if (refusal) throw refusal
}

/** An owner goes on with their session from any device. A continuation token that is given must be the right one. */
export const expectMayContinue = (access: Access, principal: Principal, row: SessionRow, request: Continuing): void => {
  expectMayRead(access, principal, row, request)
  const refusal = access.refusal(principal, row.summary.agent)
  if (refusal) throw refusal
  const { needsNoToken, isChannel } = admissionOf(principal)
  // A channel's principal is often one secret that many people share.
  const mayOmit = isTrusted(principal) || needsNoToken || !isChannel
  // A server that passes on its visitors' tokens under its own name relies on their being checked.
  if (!(mayOmit && request.continuationToken === undefined) && !holdsToken(row, request))
    throw denied("continuationToken must be the one that was given when this session was made.")
}

/** The agent that `name` stands for. No error names an agent that is closed to `principal`, unless they named it. */
export const chooseAgent = (
  access: Access,
  agents: ReadonlyMap<string, AgentSpec>,
  principal: Principal,
  name: string | undefined,
): AgentSpec => {
  if (name === undefined) {
    const open = access.openTo(principal)
    if (open.length > 1) throw invalid(`Say which agent: ${open.map((spec) => spec.name).join(", ")}.`)
    if (open[0]) return open[0]
    if (!isOperator(principal) && agents.size > 0) throw denied("No agent is open to you.")
    throw notFound("There is no agent. Add agents/<name>/instructions.md.")
  }
  const refusal = access.refusal(principal, name)
  if (refusal) throw refusal
  const spec = agents.get(name)
  if (spec && takesSessions(spec)) return spec
  const names = access.openTo(principal).map((each) => each.name)
  const message = `There is no agent ${quote(String(name))}.${didYouMean(String(name), names)}`
  throw notFound(message)
}

/** An editor opens the host to a session, so no user can name one. */
export const admitEditor = (principal: Principal, { equipment }: AgentSpec, id: string): Editor => {
  const admit = equipment.find((each) => each.admitEditor)?.admitEditor
  if (!isOperator(principal) || !admit) throw denied(`Only the operator can give a session an editor's folder.`)
  return admit(id)
}

export interface Posting extends SendRequest, Pick<SessionData["user.message"], "compact" | "rewind"> {
  /** Stands in for `message`, where that is checked already. */
  readonly parsed?: ParsedMessage
  /** It may have the `id` of an earlier message, and is no repeat of that. */
  readonly reusesId?: boolean
}

export const messageDraft = (
  { intake }: Generation["Service"],
  executor: Executor["Service"],
  spec: AgentSpec,
  principal: Principal,
  row: SessionRow,
  request: Posting,
): { data: SessionData["user.message"]; draft: Draft; blobs: ReadonlyArray<Blob> } => {
  const { owner, sessionId } = row.summary
  const { outputSchema, turnPolicy, compact, rewind } = request
  if (outputSchema !== undefined) {
    intake.json("outputSchema", outputSchema)
    // Anyone with a session can send one, and a pattern can be written to keep the validator busy for hours.
    if (!isOperator(principal) && /"pattern(?:Properties)?":/u.test(JSON.stringify(outputSchema)))
      throw invalid("Only the operator's outputSchema may hold a pattern.")
    toShape(outputSchema)
  }
  const { said, blobs } = request.parsed ?? parseMessage(request.message, spec.limits)
  const data = {
    id: request.id === undefined ? randomId(executor) : EventId.parse(request.id),
    ...said,
    // The owner's roles may have changed since the session began.
    ...((principal.id !== owner || !isOperator(principal)) && { principal }),
    ...(compact && { compact }),
    ...(rewind && { rewind }),
    ...(outputSchema && { outputSchema }),
    ...(turnPolicy !== undefined && { turnPolicy: parseTurnPolicy(turnPolicy) }),
  }
  const id =
    request.id === undefined || request.reusesId
      ? undefined
      : EventId.parse(derivedId(sessionId, request.id).slice(0, 20))
  return {
    data,
    blobs,
    draft: { ...factDraft(addressOf(row), { type: "user.message", data }, ROOT), id, source: sourceOf(principal) },
  }
}

// The checks on an answer to an approval or a question, in the order that they are made.

export const parseAnswer = ({ intake }: Generation["Service"], request: InputAnswer & Continuing): InputAnswer => {
  const { requestId, decision, answer } = parseFields("An answer", request, {
    continuationToken: asGiven,
    requestId: asGiven,
    decision: asGiven,
    answer: asGiven,
  })
  if (typeof requestId !== "string") throw invalid("requestId must be the one in input.requested.")
  if ((decision === undefined) === (answer === undefined))
    throw invalid("Give decision for an approval, or answer for a question.")
  if (decision !== undefined) oneOf("decision", decision, ["allow", "deny"])
  else if (typeof answer !== "string") throw invalid("answer must be text.")
  else intake.json("The answer", answer)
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
  if (isDecision && !isApprover) throw denied("Only the operator and this agent's approvers may answer an approval.")
  // A session that an event began has no owner to ask, so its approvers stand in.
  if (!isDecision && !(isApprover && row.summary.owner === bus.id)) expectMayContinue(access, principal, row, request)
  if (!asked) throw notFound(`This session has no request ${quote(request.requestId)}.`)
  if (asked.kind === "approval" && !isDecision) throw invalid(`This is an approval. Give decision: "allow" or "deny".`)
  if (asked.kind === "question" && isDecision) throw invalid("This is a question. Give an answer.")
}

/** Throws unless the event that settled a request says what this answer does. */
export const expectSettledAs = ({ requestId, decision, answer }: InputAnswer, { type, data }: SessionEvent): void => {
  const outcome = type === "input.resolved" ? data : undefined
  if (outcome?.decision === decision && outcome?.answer === answer) return
  const message = `${requestId} was settled otherwise: ${outcome?.decision ?? "answered"}, by ${outcome?.by}.`
  const settled = { ...(outcome?.decision && { decision: outcome.decision }), by: outcome?.by ?? "eva" }
  throw new EvaError({ kind: "conflict", message, context: { settled } })
}
