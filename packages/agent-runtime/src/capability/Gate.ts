import {
  allow,
  applyApproval,
  applyRules,
  type ApprovalRule,
  type Decision,
  needsApproval,
  type Rules,
  strictest,
  type Subject,
  toVerdict,
  type Verdict,
} from "@evabus/policy"

/** What an approval function may answer. `true` asks a person, and `false` does not. */
export type ApprovalAnswer = boolean | Decision | Verdict

/** A request to run a tool or a capability. */
export interface PermissionRequest extends Subject {
  /** The tool's own rules, of which the strictest decides. A function is already bound to this call's input. */
  readonly approvals: ReadonlyArray<ApprovalRule | (() => Promise<ApprovalAnswer>)>
  /** Whether a person has allowed it before in this session. */
  readonly approvedBefore: boolean
  /** Whether the same call was once cut off, with its outcome unknown. */
  readonly uncertain: boolean
}

const askAgain: Verdict = { decision: "ask", reason: "The same call was cut off before, and may have had its effect." }

/** The one permission gate. Its verdict is recorded before anything runs. */
export class Gate {
  readonly #layers: ReadonlyArray<readonly [name: string, rules: Rules]>

  constructor(layers: Readonly<Record<string, Rules | undefined>>) {
    this.#layers = Object.entries(layers).flatMap(([name, rules]) => (rules ? [[name, rules] as const] : []))
  }

  /** What the rules alone say, whatever the input. */
  rule(subject: Subject): Verdict {
    return strictest(this.#layers.map(([name, rules]) => applyRules(name, rules, subject)))
  }

  /** Whether some layer denies it whatever role the speaker has. */
  deniesEveryone(subject: Subject): boolean {
    return this.#layers.some(([name, rules]) =>
      [[], ...Object.keys(rules.roles ?? {}).map((role) => [role])].every(
        (roles) => applyRules(name, rules, { ...subject, roles }).decision === "deny",
      ),
    )
  }

  async judge(request: PermissionRequest): Promise<Verdict> {
    const ruled = this.rule(request)
    if (ruled.decision === "deny") return ruled
    const verdicts = [request.uncertain ? askAgain : allow, ruled]
    // The gate fails closed: a function that rejects asks a person.
    for (const approval of request.approvals) {
      verdicts.push(
        typeof approval === "function"
          ? await approval().then(toVerdict, () => needsApproval)
          : applyApproval(approval, request.approvedBefore),
      )
    }
    return strictest(verdicts)
  }
}
