import { expect, test } from "vitest"
import { applyRules, checkRules, extendRules, judgeCommand, mayApprove, PRESETS, type Risk } from "../src/index.ts"

test("within a layer, a name beats the longest prefix, which beats risk, which beats the default", () => {
  const rules = {
    tools: { "g*": "ask", "git_*": "deny", git_log: "allow" },
    risk: { read: "allow" },
    default: "ask",
  } as const
  const decide = (name: string, risk: Risk): string => applyRules("project", rules, { name, risk }).decision
  expect([
    decide("git_log", "write"),
    decide("git_push", "read"),
    decide("grep", "read"),
    decide("cat", "read"),
    decide("cat", "write"),
  ]).toEqual(["allow", "deny", "ask", "allow", "ask"])
})

test.each([
  `{"tool":{}}`,
  `{"tools":{"pay":"denied"}}`,
  `{"tools":{"*pay":"deny"}}`,
  `{"risk":{"high":"deny"}}`,
  `{"default":true}`,
])("the misspelt rules %s are refused", (json) => {
  expect(() => checkRules(JSON.parse(json))).toThrow(/policy/u)
})

test("only the operator and those who are named may approve", () => {
  const may = (id: string, approvers: Array<string>): boolean =>
    mayApprove({ id, roles: ["staff"] }, approvers, "customer")
  expect([
    may("operator", []),
    may("customer", ["owner"]),
    may("clerk", ["clerk"]),
    may("clerk", ["role:staff"]),
  ]).not.toContain(false)
  expect([may("customer", []), may("owner", ["owner"]), may("role:boss", ["role:boss"])]).not.toContain(true)
})

test("a role's rule takes the place of the general ones, and the strictest role decides", () => {
  const rules = {
    tools: { deploy: "deny" },
    roles: { ops: { tools: { deploy: "allow" } }, junior: { risk: { write: "ask" } }, other: { tools: { x: "deny" } } },
  } as const
  const decide = (roles?: Array<string>): string =>
    applyRules("agent", rules, { name: "deploy", risk: "write", roles }).decision
  expect([decide(), decide([]), decide(["other"]), decide(["constructor"])]).toEqual(["deny", "deny", "deny", "deny"])
  expect([decide(["ops", "other"]), decide(["ops", "junior"])]).toEqual(["allow", "ask"])
  expect(() => checkRules({ roles: { ops: { tool: {} } } } as never)).toThrow("policy.roles.ops")
})

test("the development preset asks before publishing, and rules of one's own add to it", async () => {
  const rules = extendRules(PRESETS.development.commands, { deny: ["curl"] })
  const verdicts = await Promise.all(
    ["npm test", "git push", "sudo ls", "curl x"].map((line) => judgeCommand(rules, {}, line)),
  )
  expect(verdicts.map(({ decision }) => decision)).toEqual(["allow", "ask", "deny", "deny"])
})
