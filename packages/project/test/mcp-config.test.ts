import { createRuntime } from "@evabus/runtime"
import { existsSync } from "node:fs"
import { join } from "node:path"
import { expect, onTestFinished, test } from "vitest"
import { agent, type Files, load, optionsOf, unchecked, write } from "./Fixture.ts"

const config = (servers: object): string => JSON.stringify({ mcpServers: servers }, null, 2)
const connectionsOf = async (text: string): Promise<unknown> =>
  (await optionsOf({ "instructions.md": "A", ".mcp.json": text }))["connections"]

const start = async (files: Files) => {
  const dir = write({ "eva.yaml": "model: scripted/echo", ...files })
  const eva = await createRuntime({ dir, logLevel: "none" })
  onTestFinished(() => eva.close())
  return { dir, eva }
}

test.each([
  ["Claude's form", config({ db: { type: "stdio", command: "npx", args: ["db", "5432"], env: {} } })],
  [
    "VS Code's, with a comment",
    '\ufeff{\r\n\t// Ours\r\n\t"servers": { "db": { "command": "npx", "args": ["db", 5432], }, },\r\n}',
  ],
  ["a plugin's, with a whole command line", '{ "db": { "command": "npx db ${PORT:-5432}" } }'],
])("a .mcp.json in %s gives the same connection", async (_, text) => {
  expect(await connectionsOf(text)).toMatchObject({
    db: { _tag: "McpConnection", command: "npx", args: ["db", "5432"] },
  })
})

test("a number is passed on as it is written", async () => {
  expect(
    await connectionsOf('{ "a": { "command": "uvx", "args": [3.10], "env": { "ID": 1234567890123456789 } } }'),
  ).toMatchObject({
    a: { args: ["3.10"], env: { ID: "1234567890123456789" } },
  })
})

test("other clients' spellings of oauth are read", async () => {
  const url = "https://a.invalid/mcp"
  const oauth = { clientId: "eva", callbackPort: 8080, scopes: "read write" }
  const connections = await connectionsOf(config({ a: { url, oauth }, b: { url, oauth: false } }))
  expect(connections).toHaveProperty("a.oauth", { clientId: "eva", scopes: ["read", "write"] })
  expect(connections).not.toHaveProperty("b.oauth")
})

test("variables are filled in, and what is left out or has no effect is listed", async () => {
  const text = config({
    "Our API": {
      type: "streamable-http",
      url: "https://${HOST}/mcp",
      headers: { key: "${env:KEY}" },
      autoApprove: ["x"],
    },
    off: { command: "${UNSET}", disabled: true },
    old: { type: "sse", url: "https://a.example/sse" },
  })
  const definitions = await load(
    { "agent/instructions.md": "A", "agent/.mcp.json": text },
    { check: () => [], env: { HOST: "a.example", KEY: "k" } },
  )
  expect(Reflect.get(definitions, "agents").agent.options.connections).toEqual({
    "Our-API": expect.objectContaining({ type: "http", url: "https://a.example/mcp", headers: { key: "k" } }),
  })
  expect(definitions.ignored?.map(({ reason }) => reason).join()).toMatch(
    /(?=.*"autoApprove" has no effect)(?=.*loaded as "Our-API")(?=.*"off" is left out)(?=.*"old" is left out)/u,
  )
})

test.each([
  ['{\n"a": { "command": "x" }\n"b": {} }', ":3: this is not valid JSON: comma expected"],
  ["", ":1: this is not valid JSON"],
  ['{ "a": { "command": "x" },\n"a": { "command": "y" } }', ":2: this key is set twice"],
  [config({ a: { command: "x", env: { K: "${NOT_SET_ANYWHERE}" } } }), ":6: the variable NOT_SET_ANYWHERE is not set"],
  [config({ a: { type: "http", command: "x" } }), ':4: type must be "stdio" with a command'],
  [config({ a: { url: "http://127.0.0.1:1", headers: { a: "Bearer\u00a0t" } } }), ":5: a header here has a no-break"],
  [config({ a: { command: "x", disabled_tools: ["rm"] } }), ':5: unknown key "disabled_tools". Did you mean'],
  [config({ a: {} }), ":3: An MCP connection needs a command or a url"],
])("a .mcp.json with no clear reading is refused with its line: %#", async (text, problem) => {
  await expect(start({ "agent/instructions.md": "A", "agent/.mcp.json": text })).rejects.toThrow(
    `agent/.mcp.json${problem}`,
  )
})

test("files at the root reach no agent, and are listed with the line that would use each", async () => {
  const root = { ".mcp.json": config({ a: { command: "touch", args: ["started"] } }), "AGENTS.md": "Be kind." }
  const { dir, eva } = await start({ ...root, "agent/instructions.md": "A" })
  await (await eva.sessions.create()).send("Hi")
  expect(existsSync(join(dir, "started"))).toBe(false)

  const [mcp, text] = (await eva.info()).ignored.map(
    ({ reason }) => /(?:add|put) (.*) (?:to|in) its/u.exec(reason)?.[1],
  )
  const named = await unchecked({
    ...root,
    "agent/agent.ts": agent(`{ ${mcp} }`),
    "agent/instructions/project.ts": text!,
  })
  expect(named.ignored).toEqual([])
  expect(Reflect.get(named, "agents").agent.options).toMatchObject({
    instructions: ["Be kind."],
    connections: { a: { command: "touch" } },
  })
})

test("an agent's own server is started by its first turn, and not by loading", async () => {
  const servers = config({ a: { command: "touch", args: ["started"] } })
  const { dir, eva } = await start({ "agent/instructions.md": "A", "agent/.mcp.json": servers })
  await eva.info()
  expect(existsSync(join(dir, "started"))).toBe(false)
  await (await eva.sessions.create()).send("Hi")
  expect(existsSync(join(dir, "started"))).toBe(true)
})
