import {
  expectKeys,
  expectObject,
  ifGiven,
  invalid,
  parseFields,
  type Parsers,
  type Principal,
  quote,
} from "@evabus/core"
import { expectDecision } from "./Checks.ts"
import { allow, type Decision, strictest, type Verdict } from "./Decision.ts"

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
  /** For a speaker who has that role, a rule here takes the place of those above. Among their roles, the strictest decides. */
  readonly roles?: Readonly<Record<string, Omit<Rules, "roles">>> | undefined
}

export interface Subject {
  readonly name: string
  readonly risk: Risk
  /** Of whom the call is for. */
  readonly roles?: Principal["roles"] | undefined
}

const parsersAt = (at: string): Parsers<Omit<Rules, "roles">> => ({
  tools(tools = {}) {
    expectObject(`${at}.tools`, tools)
    for (const [name, decision] of Object.entries(tools)) {
      if (!/^(?:[\w.-]+\*?|\*)$/u.test(name))
        throw invalid(`${at}.tools has ${quote(name)}. Write a tool's name, or its start and "*".`)
      expectDecision(`${at}.tools.${name}`, decision)
    }
  },
  risk(risk = {}) {
    expectKeys(`${at}.risk`, risk, RISKS)
    for (const [name, decision] of Object.entries(risk)) expectDecision(`${at}.risk.${name}`, decision)
  },
  default: ifGiven((decision: Decision) => expectDecision(`${at}.default`, decision)),
})

/** Throws for rules that are not well formed: a rule that is misspelt would let through what it was meant to stop. */
export const checkRules = (rules: Rules): void => {
  parseFields("policy", rules, {
    ...parsersAt("policy"),
    roles(roles = {}) {
      expectObject("policy.roles", roles)
      for (const [role, own] of Object.entries(roles))
        parseFields(`policy.roles.${role}`, own, parsersAt(`policy.roles.${role}`))
    },
  })
}

/** The verdict of the most specific rule that matches, if any does. */
const match = (whose: string, rules: Rules, { name, risk }: Subject): Verdict | undefined => {
  const byName = Object.entries(rules.tools ?? {})
  const [rule, decision] = byName.find(([pattern]) => pattern === name) ??
    byName
      .filter(([pattern]) => pattern.endsWith("*") && name.startsWith(pattern.slice(0, -1)))
      .toSorted(([a], [b]) => b.length - a.length)[0] ?? [
      rules.risk?.[risk] ? `${risk} tools` : "all tools",
      rules.risk?.[risk] ?? rules.default,
    ]
  return decision === "allow" ? allow : decision && { decision, reason: `${whose} for ${rule} is "${decision}".` }
}

/** What one layer says of a tool. */
export const applyRules = (layer: string, rules: Rules, subject: Subject): Verdict => {
  const general = match(`The ${layer}'s policy`, rules, subject) ?? allow
  const own = Object.entries(rules.roles ?? {}).flatMap(([role, each]) =>
    subject.roles?.includes(role) ? (match(`For the role ${role}, the ${layer}'s policy`, each, subject) ?? []) : [],
  )
  return own.length > 0 ? strictest(own) : general
}
