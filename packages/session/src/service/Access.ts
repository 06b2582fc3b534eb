import { denied, EvaError, isAnonymous, isOperator, type Principal, quote } from "@evabus/core"
import { mayApprove } from "@evabus/policy"
import * as Predicate from "effect/Predicate"
import type { ApprovalRequest } from "../define/Agent.ts"
import type { AgentSpec } from "../define/Spec.ts"

/** What the way that a principal came in adds to their rights, or takes from them. */
export interface Admission {
  /** The names in a scoped token. No other agent is open to its holder. */
  readonly names?: ReadonlyArray<string> | undefined
  /** A channel has its own `auth`, so an agent's `access` does not apply. */
  readonly isChannel?: boolean
  /** Needs no continuation token for a session of their own, even if they are anonymous. */
  readonly needsNoToken?: boolean
  /** Is let into the session whoever owns it, since a channel knows who is in a thread. Approvals still take an approver. */
  readonly isVouchedFor?: boolean
}

// A symbol survives a copy of the principal, and is left out when the principal is stored.
const ADMISSION = Symbol("admission")

type Admitted = Principal & { readonly [ADMISSION]?: Admission }

export const admissionOf = (principal: Admitted): Admission => principal[ADMISSION] ?? {}

/** The same principal, with `admission` added to what is known of how they came in. */
export const withAdmission = (principal: Principal, admission: Admission): Admitted => ({
  ...principal,
  [ADMISSION]: { ...admissionOf(principal), ...admission },
})

export const notGranted = (name: unknown): EvaError =>
  denied(`This token was not granted the name ${quote(String(name))}.`)

/** Who may reach which agent: each agent's `access`, and the names in a scoped token. */
export class Access {
  readonly #agents: ReadonlyMap<string, AgentSpec>
  readonly #logError: (message: string) => void

  constructor(agents: ReadonlyMap<string, AgentSpec>, logError: (message: string) => void) {
    this.#agents = agents
    this.#logError = logError
  }

  /** Why `principal` may not talk to `agent`, or undefined if they may. A name that is no agent's needs only its grant. */
  refusal(principal: Principal, agent: string): EvaError | undefined {
    const { names, isChannel } = admissionOf(principal)
    if (isOperator(principal) || isChannel) return undefined
    if (names && !names.includes(agent)) return notGranted(agent)
    const access = this.#agents.get(agent)?.access ?? "users"
    if (access === "users") return undefined
    if (access === "operator")
      return denied(`The agent ${agent} is open only to the operator. Its option "access" can let users in.`)
    // A copy, so that the function cannot change who is asking.
    const verdict = this.#ask(`access function of ${agent}`, () => access(structuredClone(principal)))
    if (verdict === undefined)
      return denied(`The access function of ${agent} failed, so you are refused. The daemon's log says why.`)
    return verdict ? undefined : denied(`The agent ${agent} is not open to you.`)
  }

  /** The answer of the user's function, or undefined if it gave none. */
  #ask(what: string, decide: () => unknown): boolean | undefined {
    try {
      const verdict = decide()
      if (verdict === true || !verdict) return verdict === true
      if (!Predicate.isPromiseLike(verdict))
        throw new Error(`It must return true or false, not this ${typeof verdict}.`)
      Promise.resolve(verdict).catch(() => {})
      throw new Error("It must return true or false, not a promise, so it cannot be async.")
    } catch (thrown) {
      this.#logError(`The ${what} failed, so the caller was refused: ${EvaError.from(thrown).message}`)
      return undefined
    }
  }

  /** Why `principal` may not read their own sessions of `agent`. A subagent's session is part of its parent's work. */
  readRefusal(principal: Principal, agent: string): EvaError | undefined {
    const refusal = this.refusal(principal, agent)
    const parent = this.#agents.get(agent)?.parent
    return refusal && parent !== undefined ? this.readRefusal(principal, parent) : refusal
  }

  /** The agents that `principal` may start a session with. A subagent is among them only if its `access` lets users in. */
  openTo(principal: Principal): Array<AgentSpec> {
    return [...this.#agents.values()].filter((spec) => takesSessions(spec) && !this.refusal(principal, spec.name))
  }

  /**
   * Whether `principal` may decide an approval of `agent`. An approver needs no `access`, since an agent that only events
   * wake has approvers too. One who approves only as the owner does. A function has to be asked about each request,
   * so without `request` this says whether there may be any.
   */
  mayApprove(principal: Principal, agent: string, isOwner: boolean, request?: ApprovalRequest): boolean {
    if (!this.#isGranted(principal, agent)) return false
    const approvers = this.#agents.get(agent)?.approvers ?? []
    if (typeof approvers === "function") {
      if (isOperator(principal) || !request) return true
      // All anonymous callers have one ID, so the function would take each for the owner.
      if (isAnonymous(principal) && !isOwner) return false
      const decide = (): unknown => approvers(structuredClone(principal), structuredClone(request))
      return this.#ask(`approvers function of ${agent}`, decide) === true
    }
    if (mayApprove(principal, approvers, "")) return true
    return isOwner && mayApprove(principal, approvers, principal.id) && !this.readRefusal(principal, agent)
  }

  #isGranted(principal: Principal, agent: string): boolean {
    if (admissionOf(principal).names?.includes(agent) ?? true) return true
    const parent = this.#agents.get(agent)?.parent
    return parent !== undefined && this.#isGranted(principal, parent)
  }
}

export const takesSessions = ({ isSubagent, access }: AgentSpec): boolean => !isSubagent || access !== "operator"

/** Whether only a session's continuation token can show that it is this principal's. */
export const isUnproven = (principal: Principal): boolean => {
  const { needsNoToken, isVouchedFor } = admissionOf(principal)
  return isAnonymous(principal) && !needsNoToken && !isVouchedFor
}
