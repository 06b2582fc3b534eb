import { expect, test } from "vitest"
import { optionsOf, tool } from "./Fixture.ts"

const loadTool = (text: string): Promise<unknown> => optionsOf({ "instructions.md": "A", "tools/a.ts": text })

test.each([
  [tool("approval: ({ toolInput }) => toolInput.euros > 50"), ":5: this approval takes eve's argument"],
  [tool("async approval({ session, toolName }) {}"), ":5: this approval takes eve's argument"],
  ["export const idOf = (principal) => principal?.principalId", ":1: this field of a principal is eve's"],
  [tool("other: (ctx) => ctx.session.auth.current"), ":5: ctx.session.auth is eve's"],
  [tool("other: (ctx) => ctx\n.getSkill(String(1))\n.file('a').text()"), ":6: getSkill(name).file(path) is eve's"],
  [
    'import { defineTool } from "eve/tools"\nexport default defineTool({})',
    ':1: "eve/tools" is eve\'s. Import from "evabus"',
  ],
])("a spelling of eve's that would fail only when called is refused at load: %#", async (text, problem) => {
  await expect(loadTool(text)).rejects.toThrow(`agent/tools/a.ts${problem}`)
})

test.each([
  "// In eve, this was ctx.session.auth.current.",
  'inputSchema: { properties: { toolName: { type: "string" } } }, approval: ({ toolName }) => toolName === "rm"',
  'approval: ({ toolName }) => toolName === "rm", inputSchema: { properties: { toolName: { type: "string" } } }',
])("a comment, or a tool's own field of such a name, is not taken for one: %#", async (more) => {
  expect(await loadTool(tool(more))).toHaveProperty("tools.a")
})
