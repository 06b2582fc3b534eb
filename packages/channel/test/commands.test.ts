import { defineAgent, defineCommand } from "@evabus/runtime"
import { expect, test } from "vitest"
import { echo, folder, json, serve } from "./harness.ts"

const command = (reply: string): string =>
  `import { defineCommand } from "evabus"; export default defineCommand({ description: "Says it.", run: () => "${reply}" })`

test("a project's commands, and an extension folder's parts, are loaded, and any channel can run a command", async () => {
  const dir = folder({
    "eva.yaml": "model: scripted/echo",
    "agent/instructions.md": "Help.",
    "agent/commands/status.ts": command("mine"),
    "agent/extensions/ops/commands/ping.ts": command("pong"),
    "agent/extensions/ops/connections/docs.ts": `import { defineMcpConnection } from "evabus"
      export default defineMcpConnection({ description: "Never started.", command: "node", args: ["-e", ""] })`,
    "agent/extensions/ops/subagents/expert/agent.ts": `import { defineAgent } from "evabus"
      export default defineAgent({ description: "Knows." })`,
    "agent/channels/web.ts": `import { defineChannel, none, POST } from "evabus"
      const run = POST("/run", async (request, args) => Response.json((await args.command("a", await request.text())) ?? null))
      export default defineChannel({ auth: none(), routes: [run] })`,
  })
  const { eva, post } = await serve({ dir })
  const answers = await Promise.all(["/status", "/ops_ping", "/etc/hosts"].map((text) => post("/run", text).then(json)))
  expect(answers).toEqual([{ reply: "mine" }, { reply: "pong" }, null])
  expect(JSON.stringify(await eva.info())).toMatch(/^(?=.*"ops_docs")(?=.*"agent\.ops__expert")/u)
})

test("a command with no run, or with an empty list of roles, is refused at load", async () => {
  const commands = {
    a: defineCommand({ description: "A.", roles: [], run() {} }),
    b: defineCommand({ description: "B." } as never),
  }
  const agents = { support: defineAgent({ model: echo, commands }) }
  await expect(serve({ agents })).rejects.toThrow(/roles must be a list[^]*run/u)
})
