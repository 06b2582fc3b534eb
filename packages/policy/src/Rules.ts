import { expectKeys, expectObject, ifGiven, invalid, parseFields, quote } from "@evabus/core"
import { expectDecision } from "./Checks.ts"
import { allow, type Decision, type Verdict } from "./Decision.ts"

export const RISKS = ["read", "write", "destructive"] as const

/** What a tool can do to the world. */
export type Risk = (typeof RISKS)[number]

/** One layer of rules: a project's or an agent's. Within a layer, the most specific rule that matches decides. */
export interface Rules {
  /** By name, or by the start of a name, such as `github__*`. */
  readonly tools?: Readonly<Record<string, Decision>> | undefined
  readonly risk?: Readonly<Partial<Record<Risk, Decision>>> | undefined
  /** For a tool that no other rule of this layer matches. */
  readonly default?: Decision | undefined
}

export interface Subject {
  readonly name: string
  readonly risk: Risk
}

/** Throws for rules that are not well formed: a rule that is misspelt would let through what it was meant to stop. */
export const checkRules = (rules: Rules): void => {
  parseFields("policy", rules, {
    tools(tools = {}) {
      expectObject("policy.tools", tools)
      for (const [name, decision] of Object.entries(tools)) {
        if (!/^(?:[\w.-]+\*?|\*)$/u.test(name))
          throw invalid(`policy.tools has ${quote(name)}. Write a tool's name, or its start and "*".`)
        expectDecision(`policy.tools.${name}`, decision)
      }
    },
    risk(risk = {}) {
      expectKeys("policy.risk", risk, RISKS)
      for (const [name, decision] of Object.entries(risk)) expectDecision(`policy.risk.${name}`, decision)
    },
    default: ifGiven((decision) => expectDecision("policy.default", decision)),
  })
}

/** What one layer says of a tool. */
export const applyRules = (layer: string, rules: Rules, { name, risk }: Subject): Verdict => {
  const byName = Object.entries(rules.tools ?? {})
  const [rule, decision] = byName.find(([pattern]) => pattern === name) ??
    byName
      .filter(([pattern]) => pattern.endsWith("*") && name.startsWith(pattern.slice(0, -1)))
      .toSorted(([a], [b]) => b.length - a.length)[0] ?? [
      rules.risk?.[risk] ? `${risk} tools` : "all tools",
      rules.risk?.[risk] ?? rules.default ?? "allow",
    ]
  return decision === "allow" ? allow : { decision, reason: `The ${layer}'s policy for ${rule} is "${decision}".` }
}
