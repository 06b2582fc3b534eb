import type { Sender } from "@evabus/agent-runtime"
import { hashSecret } from "@evabus/auth"
import {
  type Continuing,
  denied,
  didYouMean,
  type Editor,
  invalid,
  isOperator,
  notFound,
  type Principal,
  quote,
} from "@evabus/core"
import type { AgentSpec } from "../define/Spec.ts"
import { type Access, admissionOf, isUnproven, takesSessions } from "./Access.ts"
import type { SessionRow } from "./Directory.ts"

// The checks on what a principal asks of a session. Each throws what the caller should be told.

export const sourceOf = (principal: Principal): string =>
  isOperator(principal) ? principal.id : `user:${principal.id}`
export const senderOf = (principal: Principal): Sender => ({ source: sourceOf(principal), tenant: principal.tenant })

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
