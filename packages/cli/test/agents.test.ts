import { readFileSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { expect, test } from "vitest"
import { patiently, Project } from "./Project.ts"

const files = {
  "agents/support/instructions.md": "Help.",
  "agents/support/agent.ts": String.raw`import { defineAgent, scriptedModel } from "evabus"
export default defineAgent({
  model: scriptedModel(({ lastText, toolResults }) => {
    if (lastText === "hang") return new Promise(() => {})
    if (lastText === "refund" && toolResults.length === 0) return { toolCalls: [{ name: "refund", input: { order: 7 } }] }
    return toolResults[0]?.text ?? "\u001b[2J" + lastText + "\r\nBye"
  }),
})`,
  "agents/support/tools/refund.ts": `import { always, defineTool } from "evabus"
export default defineTool({ description: "Pay", inputSchema: { type: "object" }, approval: always(), execute: () => "Paid" })`,
}

const served = async (): Promise<Project> => {
  const project = new Project(files)
  await project.host()
  return project
}

test("chat prints the answer alone, spells out control characters, and resumes", async () => {
  const project = await served()
  const first = await project.runAlone(["chat"], { input: "\ufeffHello\r\n" })
  expect(first).toMatchObject({ code: 0, stdout: "\\u001b[2JHello\nBye\n" })
  const id = /--resume (\S+)/u.exec(first.stderr)![1]!
  expect(await project.json("chat", "--resume", id, "again")).toContainEqual(
    expect.objectContaining({ type: "turn.completed", data: { turn: 2, stopReason: "final" } }),
  )
  expect((await project.run(["sessions", "show", id])).stdout).toContain("> Hello\n\\u001b[2JHello\nBye\n> again\n")
  const [seq] = /^\d+/mu.exec((await project.run(["sessions", "show", id, "--requests"])).stdout)!
  expect(JSON.parse((await project.run(["sessions", "show", id, "--request", seq])).stdout)).toMatchObject({
    request: { system: "Help.", messages: [{ content: [{ text: "Hello" }] }] },
  })
  expect((await project.json("sessions", "export", id))[0]).toMatchObject({ type: "session.created" })
})

test("sessions compact prints the summary, and says when there is nothing to summarise", async () => {
  const project = await served()
  const id = /--resume (\S+)/u.exec((await project.run(["chat"], { input: "Hello" })).stderr)![1]!
  expect(await project.json("sessions", "compact", id)).toEqual([{ summary: expect.stringContaining("User: Hello") }])
  expect(await project.run(["sessions", "compact", id])).toMatchObject({
    code: 0,
    stdout: "There was nothing to summarise.\n",
  })
  expect((await project.run(["sessions", "compact", "s_none"])).code).toBe(2)
})

test("a chat that nobody can answer parks, and its approval is given from another command", async () => {
  const project = await served()
  const token = await project.run(["token", "create", "ada"])
  const env = { EVA_TOKEN: token.stdout.trim() }
  const parked = await project.run(["chat", "support", "refund"], { env })
  expect(parked).toMatchObject({ code: 2, stdout: "" })
  const allow = /eva (approvals allow .+)/u.exec(parked.stderr)![1]!.split(" ")
  expect((await project.run(["approvals", "--limit", "1"])).stdout).toContain('refund {"order":7}')
  expect((await project.run(["approvals", "list", "--limit", "1"])).stdout).toContain('refund {"order":7}')
  expect(await project.run(allow, { env })).toMatchObject({ code: 3 })
  expect(await project.run(allow)).toMatchObject({ code: 0 })
  await expect
    .poll(() => project.json("sessions", "list"), patiently)
    .toMatchObject([{ items: [{ owner: "ada", status: "idle" }] }])

  await project.json("token", "revoke", /token revoke (\S+)/u.exec(token.stderr)![1]!)
  expect(await project.run(["sessions", "list"], { env })).toMatchObject({ code: 3 })
})

test("Ctrl-C cancels the turn, which status counts under its agent", async () => {
  const project = await served()
  const chat = project.start(["chat", "support", "hang", "--json"])
  await expect.poll(() => chat.output.stdout, patiently).toContain("context.built")
  expect((await project.run(["status"])).stdout).toMatch(/ON\nsupport \(agent\) +active +\d+ +1 [^\n]*\n$/u)
  chat.child.kill("SIGINT")
  expect(await chat.ended).toMatchObject({ code: 1, stdout: expect.stringContaining('"stopReason":"cancelled"') })
})

test("a file goes in with chat, and comes back by its ID and in both exports, which import still reads", async () => {
  const project = await served()
  const pdf = Buffer.alloc(13_000_000, "%PDF\u0000")
  writeFileSync(join(project.dir, "a.pdf"), pdf)
  project.write("b.ts", "export {}")
  const chat = await project.run(["chat", "support", "Read", "--file", "a.pdf", "--file", "b.ts"])
  const id = /--resume (\S+)/u.exec(chat.stderr)![1]!
  const { stdout } = await project.run(["sessions", "show", id])
  expect(stdout).toContain("+ a.pdf (application/pdf, 13,000,000 bytes) f_")
  const file = /b\.ts \(text\/plain, 9 bytes\) (\S+)/u.exec(stdout)![1]!
  expect((await project.run(["sessions", "file", id, file])).stdout).toBe("export {}")

  const holdsBoth = (lines: string): boolean =>
    lines.split("\n").some((line) => {
      const { data, payload = data } = JSON.parse(line || "{}")
      return payload?.content?.[1].data === pdf.toString("base64") && payload.content[2].data === btoa("export {}")
    })
  expect(holdsBoth((await project.run(["sessions", "export", id])).stdout)).toBe(true)
  await project.json("emit", "/after", "1")
  const [exported] = await project.json("export", "log.jsonl")
  expect(holdsBoth(readFileSync(join(project.dir, "log.jsonl"), "utf8"))).toBe(true)
  expect(await (await served()).json("import", join(project.dir, "log.jsonl"))).toMatchObject([
    { stored: 1, skipped: { runtime: Object(exported).events - 1 } },
  ])
  expect(await project.run(["chat", "Read", "--file", "none.pdf"])).toMatchObject({
    stderr: expect.stringContaining("none.pdf cannot be read"),
  })
})
