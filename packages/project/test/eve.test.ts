import { expect, test } from "vitest"
import { optionsOf, tool } from "./Fixture.ts"

const loadTool = (text: string): Promise<unknown> => optionsOf({ "instructions.md": "A", "tools/a.ts": text })

test.each([
  [tool("approval: ({ toolInput }) => toolInput.euros > 50"), ":5: this approval takes eve's argument"],
  [tool("async approval({ session, toolName }) {}"), ":5: this approval takes eve's argument"],
  ["export const idOf = (principal) => principal?.principalId", ":1: this field of a principal is eve's"],
  ["export const isBot = (auth) => auth.principalType === 'service'", ":1: this field of a principal is eve's"],
  [tool("other: (ctx) => ctx.session.auth.current"), ":5: ctx.session.auth is eve's"],
  [tool("other: (ctx) => ctx\n.getSkill(String(1))\n.file('a').text()"), ":6: getSkill(name).file(path) is eve's"],
  [tool("approval: (ctx) => ctx.toolInput?.euros > 50"), ":5: this approval takes eve's argument"],
  [tool("approval: ({ toolAnnotations }) => true"), ":5: this approval takes eve's argument"],
  [tool("approval: (ctx) => ctx.toolName === 'rm'"), ":5: ctx.toolName is eve's"],
  [tool("approval: ({ n }) => n ? 'user-approval' : false"), ":5: this approval gives eve's answer"],
  [tool("approval: ({ n }) => n ? 'denied' : false"), ":5: this approval gives eve's answer"],
  [tool("approval() { return { type: 'denied', reason: 'No' } }"), ":5: this approval gives eve's answer"],
  ['import type { ApprovalStatus } from "eve/tools"', ":1: this type of an approval is eve's"],
  [tool("other: ({ session }) => session.auth.current"), ":5: ctx.session.auth is eve's"],
  [tool("other: (ctx) => ctx.session.schedule"), ":5: this field of ctx.session is eve's"],
  [tool("other: (ctx) => ctx.approval?.responder"), ":5: this field of ctx is eve's"],
  [
    tool("other: async (ctx) => (await ctx.getSandbox()).run({ command: 'ls' })"),
    ":5: this call of a sandbox is eve's",
  ],
  [tool("toModelOutput: (n) => ({ type: 'text', value: n })"), ":5: this toModelOutput returns eve's"],
  [
    'import { defineTool } from "eve/tools"\nexport default defineTool({})',
    ':1: "eve/tools" is eve\'s. Import from "evabus"',
  ],
])("a spelling of eve's that would fail only when called is refused at load: %#", async (text, problem) => {
  await expect(loadTool(text)).rejects.toThrow(`agent/tools/a.ts${problem}`)
})

test.each([
  "approval: ({ status }) => status === 'denied'",
  "other: async (ctx) => (await ctx.getSandbox()).run('ls', { cwd: '.' })",
  "other: (sandbox) => sandbox.readFile({ path: 'of another library' })",
  "approval: ({ n }) => n > 1, execute: () => ({ type: 'approved' })",
  "// In eve, this was ctx.session.auth.current.",
  'inputSchema: { properties: { toolName: { type: "string" } } }, approval: ({ toolName }) => toolName === "rm"',
  'approval: ({ toolName }) => toolName === "rm", inputSchema: { properties: { toolName: { type: "string" } } }',
])("a comment, or a tool's own field of such a name, is not taken for one: %#", async (more) => {
  expect(await loadTool(tool(more))).toHaveProperty("tools.a")
})
