import { inspectProject } from "@evabus/runtime"
import { expect, test } from "vitest"
import { agent, type Files, optionsOf, tagged, tool, unchecked, write } from "./Fixture.ts"

const model = { "eva.yaml": "model: scripted/echo" }

/** What the real runtime says against a project. */
const refusal = (files: Files): Promise<Array<string>> =>
  inspectProject(write(files)).then(
    () => [],
    (error: Error) => error.message.split("\n"),
  )

test("instructions.md alone makes an agent, in each of the three layouts", async () => {
  const files = {
    "agent/instructions.md": "A",
    "agents/b/instructions.md": "B",
    "agents/test/agent/instructions.md": "C",
  }
  const made = (text: string): unknown => ({ _tag: "Agent", options: { instructions: [text] } })
  expect(await unchecked(files)).toEqual({ agents: { agent: made("A"), b: made("B"), test: made("C") }, ignored: [] })
  expect(await refusal({ ...files, ...model })).toEqual([])
})

test("an agent without a model is told where to set one", async () => {
  expect(await refusal({ "agent/instructions.md": "A" })).toEqual([expect.stringMatching(/^agent: It has no model/u)])
})

test("instructions come from the main file, the folder in name order, then agent.ts", async () => {
  const { instructions } = await optionsOf({
    "agent.ts": agent('{ instructions: ["last"] }'),
    "instructions.md": "\ufeff# Поддержка\r\n\r\n親切に\r\n",
    "instructions/b.ts": `import content from "../lib/b.md?raw"\nexport default { _tag: "Instructions", content, role: "user" }`,
    "instructions/a.md": "first",
    "instructions/c.md": "\n",
    "lib/b.md": "second",
  })
  const second = { _tag: "Instructions", content: "second", role: "user" }
  expect(instructions).toEqual(["# Поддержка\n\n親切に", "first", second, "last"])
})

test("every slot is filled from its files, beside what agent.ts gives", async () => {
  expect(
    await optionsOf({
      "agent.ts": agent('{ reply: "/done", tools: { inline: 1 } }'),
      "tools/bash.ts": tagged("DisabledTool"),
      "hooks/audit/turns.ts": tagged("Hook"),
      "memory.ts": tagged("Memory"),
      "connections/a.ts": tagged("McpConnection"),
      "connections/b.ts": 'export default { _tag: "OpenApiConnection", baseDir: "/srv" }',
      "sandbox/workspace/a.test.ts": "",
      "extensions/crm.ts": tagged("Extension"),
      "extensions/git/tools/log.ts": tagged("Tool"),
      "subagents/critic/instructions.md": "Judge.",
      "subagents/critic/sandbox.ts": tagged("Sandbox"),
      "subagents/critic/subagents/clerk/memory/facts.ts": tagged("Memory"),
      "subagents/critic/subagents/clerk/agent.ts": agent("{}"),
    }),
  ).toEqual({
    reply: "/done",
    tools: { inline: 1, bash: { _tag: "DisabledTool" } },
    hooks: { "audit.turns": { _tag: "Hook" } },
    memory: { notes: { _tag: "Memory" } },
    connections: {
      a: { _tag: "McpConnection", baseDir: expect.stringMatching(/eva project é \w+$/u) },
      b: { _tag: "OpenApiConnection", baseDir: "/srv" },
    },
    sandbox: { _tag: "Sandbox", seed: expect.stringMatching(/é \w+.agent.sandbox.workspace$/u) },
    extensions: { crm: { _tag: "Extension" }, git: { _tag: "Extension", tools: { log: { _tag: "Tool" } } } },
    subagents: {
      critic: {
        _tag: "Agent",
        options: {
          instructions: ["Judge."],
          sandbox: { _tag: "Sandbox" },
          subagents: { clerk: { _tag: "Agent", options: { memory: { facts: { _tag: "Memory" } } } } },
        },
      },
    },
  })
})

test("eva info names what was found", async () => {
  const files = {
    "agent/instructions.md": "A",
    "agent/tools/refund.ts": tool(),
    "agent/skills/a.md": "---\ndescription: a\n---\nA",
  }
  expect((await inspectProject(write({ ...model, ...files }))).actors).toMatchObject([
    { name: "agent", kind: "agent", model: "scripted/echo", tools: ["refund"], has: { skills: ["a"] } },
  ])
})

test("the runtime accepts an agent that fills every slot from files", async () => {
  const define = (call: string): string => `import * as eva from "evabus"\nexport default eva.${call}`
  const skill = "---\ndescription: a\n---\nA"
  const { actors } = await inspectProject(
    write({
      ...model,
      "agent/instructions.ts": define('defineInstructions({ content: "A" })'),
      "agent/tools/bash.ts": define("disableTool()"),
      "agent/skills/refunds/SKILL.md": skill,
      "agent/sandbox/sandbox.ts": define("defineSandbox()"),
      "agent/sandbox/workspace/a.txt": "A",
      "agent/connections/files.ts": define('defineMcpConnection({ description: "A", command: "never-started" })'),
      "agent/hooks/audit/turns.ts": define("defineHook({ handle() {} })"),
      "agent/memory.ts": define("defineMemory()"),
      "agent/extensions/git/tools/log.ts": tool(),
      "agent/extensions/git/skills/rebase.md": skill,
      "agent/subagents/critic/agent.ts": agent('{ description: "Judges." }'),
    }),
  )
  expect(actors[0]).toMatchObject({
    tools: ["git__log", "critic"],
    has: { skills: ["refunds"], connections: ["files"], hooks: ["audit.turns"], memory: ["notes"] },
  })
})

test("nothing is skipped in silence", async () => {
  const passedOver = {
    "agents/a/channels/x.ts": "",
    "agents/a/lib": "x.ts",
    "agents/a/tool": "x.ts",
    "agents/a/tools/__tests__": "x.ts",
    "agents/a/tools/helper.ts": "",
    "agents/a/tools/refund.test.ts": "",
    "agents/loose.ts": "",
    "agents/shared": "x.ts",
  }
  const files = Object.entries(passedOver).map(([path, inner]) => [inner ? `${path}/${inner}` : path, "export {}"])
  const { ignored = [] } = await unchecked({ "agents/a/instructions.md": "A", ...Object.fromEntries(files) })
  expect(ignored.map(({ file }) => file)).toEqual(Object.keys(passedOver))
  expect(ignored[2]?.reason).toContain('Did you mean "tools/"?')
})

test.each<[Files, string]>([
  [{ "tools/refund.ts": tool("aproval: 1") }, 'tools/refund.ts:5: unknown option "aproval". Did you mean "approval"?'],
  [{ "tools/eva__x.ts": tool() }, 'tools/eva__x.ts:2: Tool names that start with "eva__"'],
  [{ "tools/naïve.ts": tool() }, "tools/naïve.ts:2: The tool name"],
  [
    {
      "tools/x.ts":
        'import { defineTool } from "evabus"\nexport default defineTool({ description: "A", async *execute() {} })',
    },
    "tools/x.ts:2: execute cannot be a generator.",
  ],
  [{ "tools/x.ts": "\nexport default 3" }, "tools/x.ts:2: This is not a tool."],
  [{ "tools/billing/x.ts": tool() }, "tools/billing/x.ts: agent/tools/ is flat."],
  [
    { "tools/x.ts": tool(), "agent.ts": agent("{\ntools: {\nx: 1 } }") },
    'agent.ts:4: "x" is set here, and by agent/tools/x.ts',
  ],
  [{ "agent.ts": agent("{\nreasoning: 11 }") }, "agent.ts:3: reasoning"],
  [{ "agent.ts": agent("{\nmodle: 1 }") }, 'agent.ts:3: unknown option "modle"'],
  [{ "agent.ts": "export const a = 1" }, "agent.ts: there is no default export"],
  [{ "instructions.ts": 'export default "B"' }, "instructions.ts: agent/instructions.md exists too"],
  [{ "subagents/b/instructions.md": "B" }, "subagents/b: A subagent needs a description"],
  [{ "extensions/git/tools/log.ts": tool("aproval: 1") }, "extensions/git/tools/log.ts:5: unknown option"],
  [{ [`skills/${"a".repeat(65)}.md`]: "---\ndescription: a\n---" }, `skills/${"a".repeat(65)}.md:1: The skill name`],
  [{ "hooks/a/b.ts": "export default 3" }, "hooks/a/b.ts:1: "],
  [{ "sandbox.ts": "export default 3" }, "sandbox.ts:1: "],
  [{ "instructions/z.ts": "\nexport default 3" }, "instructions/z.ts:2: Instructions must be text"],
])("a fault is reported once, at its file and line: %#", async (files, start) => {
  const inside = Object.entries({ "instructions.md": "A", ...files }).map(([name, text]) => [`agent/${name}`, text])
  expect(await refusal({ ...model, ...Object.fromEntries(inside) })).toEqual([
    expect.stringContaining(`agent/${start}`),
  ])
})

test.each<[Files, string]>([
  [{ "agents/a/Instruction.md": "A" }, "agents/a: an agent needs instructions.md or agent.ts. Check the name of"],
  [
    { "agents/a/agent/instructions.md": "A", "agents/a/tools/x.ts": "" },
    "agents/a/tools: this agent is in agents/a/agent/",
  ],
  [{ "agent/instructions.md": "A", "agents/agent/instructions.md": "A" }, 'agent: agents/agent is named "agent" too'],
  [
    { "agent/agent.ts": agent("{ sandbox: {} }"), "agent/sandbox.ts": tagged("Sandbox") },
    "agent/agent.ts:2: sandbox is set",
  ],
  [
    { "agent/instructions.md": "A", "agent/subagents/b/instructions.md": "B", "agent/subagents/b/schedules/x.ts": "" },
    "agent/subagents/b/schedules: a subagent has no schedules/",
  ],
])("a layout that could mean two things is refused: %#", async (files, start) => {
  await expect(unchecked(files)).rejects.toThrow(start)
})

test("providers take variables, and a number where they need one", async () => {
  const yaml =
    'providers:\n  local: { api: openai-chat, apiKey: "${A:-007}", contextWindow: "${B:-8192}", rate: { limit: "${C:-50}", per: 1 minute } }'
  expect(await unchecked({ "eva.yaml": yaml })).toMatchObject({
    providers: { local: { apiKey: "007", contextWindow: 8192, rate: { limit: 50 } } },
  })
})

test.each([
  "apiKey: *s3cret",
  "apiKey: !s3cret",
  "apiKey: |s3cret",
  "apiKey: a${s3cret",
  'apiKey: "a" s3cret',
  "apiKey: [s3cret]",
  "apiKey:s3cret",
  "headers: { key:s3cret }",
  "apikey: s3cret",
])("a mistyped secret is not repeated in the error: %s", async (line) => {
  const yaml = `providers:\n  local:\n    api: openai-chat\n    baseUrl: http://127.0.0.1:1\n    ${line}\n`
  const message = (await refusal({ "eva.yaml": yaml })).join("\n")
  expect(message).toMatch(/^eva\.yaml:5: /u)
  expect(message).not.toContain("s3cret")
})
