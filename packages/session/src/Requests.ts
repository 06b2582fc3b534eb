import { derivedId, type KernelService, randomId, toShape } from "@evabus/agent-runtime"
import {
  type Continuing,
  didYouMean,
  type Editor,
  EvaError,
  EventId,
  invalid,
  isOperator,
  type Principal,
  quote,
  type SendRequest,
  type SessionData,
} from "@evabus/core"
import type { Draft } from "@evabus/eventbus"
import type { SessionRow } from "./Directory.ts"
import { parseMessage } from "./Messages.ts"
import { type Address, factDraft, ROOT } from "./Records.ts"
import { hashSecret } from "./Secret.ts"
import { type AgentSpec, parseTurnPolicy } from "./Spec.ts"

// The checks on what a principal asks of a session. Each throws what the caller should be told.

export const refuse = (message: string): EvaError => new EvaError({ kind: "permission_denied", message })
export const sourceOf = (principal: Principal): string =>
  isOperator(principal) ? principal.id : `user:${principal.id}`
export const addressOf = ({ summary }: SessionRow): Address => ({ agent: summary.agent, id: summary.sessionId })

const vouched = new WeakSet<Principal>()

/** The same principal, let into whichever session it is used on: a channel knows who is in a thread. It gives no say in approvals. */
export const vouchFor = (principal: Principal): Principal => {
  const copy = { ...principal }
  vouched.add(copy)
  return copy
}

/** The operator may do anything. An owner may watch, and with the continuation token, go on. */
export const expectAccess = (
  principal: Principal,
  { summary, tokenHash }: SessionRow,
  continuing?: Continuing,
): void => {
  const token = continuing?.continuationToken
  const isTrusted = isOperator(principal) || vouched.has(principal)
  // A server that passes on its visitors' tokens under the operator's own relies on their being checked.
  if (isTrusted && token === undefined) return
  if (!isTrusted && summary.owner !== principal.id) throw refuse("This session belongs to someone else.")
  if (continuing && (typeof token !== "string" || hashSecret(token) !== tokenHash)) {
    throw refuse("continuationToken must be the one that was given when this session was made.")
  }
}

export const chooseAgent = (agents: ReadonlyMap<string, AgentSpec>, name: string | undefined): AgentSpec => {
  // A subagent is reached only through its parent.
  const names = [...agents.values()].filter(({ isSubagent }) => !isSubagent).map((spec) => spec.name)
  if (name === undefined && names.length > 1) throw invalid(`Say which agent: ${names.join(", ")}.`)
  const chosen = names.find((each) => name === undefined || each === name)
  if (chosen) return agents.get(chosen)!
  const message =
    name === undefined
      ? "There is no agent. Add agents/<name>/instructions.md."
      : `There is no agent ${quote(String(name))}.${didYouMean(String(name), names)}`
  throw new EvaError({ kind: "not_found", message })
}

/** An editor opens the host to a session, so no user can name one. */
export const admitEditor = (principal: Principal, { equipment }: AgentSpec, id: string): Editor => {
  const admit = equipment.find((each) => each.admitEditor)?.admitEditor
  if (!isOperator(principal) || !admit) throw refuse(`Only the operator can give a session an editor's folder.`)
  return admit(id)
}

export const messageDraft = (
  kernel: KernelService,
  spec: AgentSpec,
  principal: Principal,
  row: SessionRow,
  request: SendRequest,
): { data: SessionData["user.message"]; draft: Draft } => {
  const { owner, sessionId } = row.summary
  const { outputSchema, turnPolicy } = request
  if (outputSchema !== undefined) {
    kernel.intake.json("outputSchema", outputSchema)
    // Anyone with a session can send one, and a pattern can be written to keep the validator busy for hours.
    if (!isOperator(principal) && /"pattern(?:Properties)?":/u.test(JSON.stringify(outputSchema)))
      throw invalid("Only the operator's outputSchema may hold a pattern.")
    toShape(outputSchema)
  }
  const data = {
    id: request.id === undefined ? randomId(kernel.host) : EventId.parse(request.id),
    ...parseMessage(request.message, spec.limits.messageBytes),
    ...(principal.id !== owner && { principal }),
    ...(outputSchema && { outputSchema }),
    ...(turnPolicy !== undefined && { turnPolicy: parseTurnPolicy(turnPolicy) }),
  }
  const id = request.id === undefined ? undefined : EventId.parse(derivedId(sessionId, request.id).slice(0, 20))
  return {
    data,
    draft: { ...factDraft(addressOf(row), { type: "user.message", data }, ROOT), id, source: sourceOf(principal) },
  }
}
