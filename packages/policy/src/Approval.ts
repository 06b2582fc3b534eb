import { isOperator, type Principal, quote } from "@evabus/core"
import { allow, DECISIONS, type Verdict } from "./Decision.ts"

/** A tool's own rule for when a person is asked. */
export interface ApprovalRule {
  readonly _tag: "Approval"
  readonly when: "always" | "once" | "never"
}

/** Asks before every call. */
export const always = (): ApprovalRule => ({ _tag: "Approval", when: "always" })

/** Asks until a person has allowed this tool in this session. */
export const once = (): ApprovalRule => ({ _tag: "Approval", when: "once" })

/** Never asks on the tool's own account. A project's or an agent's policy still can. */
export const never = (): ApprovalRule => ({ _tag: "Approval", when: "never" })

export const needsApproval: Verdict = { decision: "ask", reason: "This tool needs approval." }

/** What an approval function's answer means. Anything that is not an answer asks a person, and says so. */
export const toVerdict = (answer: unknown): Verdict => {
  if (typeof answer === "boolean") return answer ? needsApproval : allow
  const given: { decision?: unknown; reason?: unknown } =
    typeof answer === "object" && answer !== null ? answer : { decision: answer }
  const [named, reason] = [given.decision, given.reason]
  const decision = DECISIONS.find((each) => each === named)
  if (decision) return typeof reason === "string" ? { decision, reason } : { decision }
  const found = typeof answer === "string" ? quote(answer) : answer === null ? "null" : typeof answer
  return {
    decision: "ask",
    reason: `Its approval function must return true, false, "allow", "ask", "deny" or { decision, reason }, and returned ${found}.`,
  }
}

export const applyApproval = ({ when }: ApprovalRule, approvedBefore: boolean): Verdict =>
  when === "never" || (when === "once" && approvedBefore) ? allow : needsApproval

/** The operator always may. `approvers` are principals' IDs, `role:<name>`, or `owner` for the session's own. */
export const mayApprove = (principal: Principal, approvers: ReadonlyArray<string>, ownerId: string): boolean =>
  isOperator(principal) ||
  approvers.some((approver) => {
    if (approver === "owner") return principal.id === ownerId
    return approver.startsWith("role:")
      ? principal.roles?.includes(approver.slice("role:".length))
      : approver === principal.id
  })
