import type { McpServer } from "@agentclientprotocol/sdk"
import { once } from "node:events"
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs"
import { createServer } from "node:http"
import type { AddressInfo } from "node:net"
import { join } from "node:path"
import { text } from "node:stream/consumers"
import { expect, onTestFinished, test } from "vitest"
import { answer, type Message, tool } from "../../adapter-mcp/test/server.ts"
import { patiently } from "../../cli/test/Project.ts"
import { calls, coder, launch, tempFolder } from "./kit.ts"

test("in the editor's folder, writes and commands ask, secrets are refused, and prints stay off the protocol", async () => {
  const [project, cwd] = [coder(), tempFolder()]
  writeFileSync(join(cwd, "a.txt"), "one\n")
  writeFileSync(join(cwd, ".env"), "KEY=hunter2\n")
  const { editor, lines, end } = await launch(project)
  const id = await editor.open(cwd)
  editor.decide = ({ toolCall }) => (toolCall.kind === "edit" ? "allow" : "deny")

  const message = calls(
    ["edit_file", { path: "a.txt", old: "one", new: "two" }],
    ["bash", { command: "echo hi > b.txt" }],
    ["bash", { command: "echo allowed in the sandbox" }],
    ["bash", { command: "rm a.txt" }],
    ["read_file", { path: ".env" }],
    ["todo", { todos: [{ content: "Edit", status: "completed" }] }],
  )
  expect(await editor.say(id, message)).toBe("end_turn")
  expect(editor.asked.map(({ toolCall }) => toolCall.title)).toEqual([
    "edit_file a.txt",
    "bash echo hi > b.txt",
    "bash echo allowed in the sandbox",
  ])
  expect(editor.asked[0]?.toolCall.content?.[0]).toEqual({
    type: "diff",
    path: join(cwd, "a.txt"),
    oldText: "one",
    newText: "two",
  })
  expect(editor.updates).toContainEqual({
    sessionUpdate: "plan",
    entries: [{ content: "Edit", status: "completed", priority: "medium" }],
  })
  expect(readFileSync(join(cwd, "a.txt"), "utf8")).toBe("two\n")
  expect(readdirSync(cwd)).toEqual([".env", "a.txt"])
  expect(editor.text).not.toContain("hunter2")

  editor.updates.length = 0
  expect(await editor.say(id, calls(["ask_question", { question: "Which?", options: ["this", "that"] }]))).toBe(
    "end_turn",
  )
  expect(editor.text).toContain("Which?\n- this\n- that")
  expect(await editor.say(id, "the third")).toBe("end_turn")
  expect(editor.text).toMatch(/Got .*the third/u)

  await expect(editor.say(id, "fail")).rejects.toThrow("nonsense")
  await expect(editor.open("relative")).rejects.toThrow("absolute path of a folder")
  await expect(editor.say("s_nobody", "hi")).rejects.toThrow(/not found/iu)
  expect(await end()).toBe(0)
  for (const line of lines()) expect(JSON.parse(line)).toHaveProperty("jsonrpc")
})

test("after kill -9 and session/load, a cancel gets exactly one response, and the next prompt works", async () => {
  const [project, cwd] = [coder(), tempFolder()]
  const first = await launch(project)
  const sessionId = await first.editor.open(cwd)
  await first.editor.say(sessionId, "hello")
  first.editor.say(sessionId, calls(["write_file", { path: "a.txt", content: "A" }])).catch(() => {})
  await expect.poll(() => first.editor.asked, patiently).toHaveLength(1)
  await first.end("SIGKILL")

  const { editor, lines } = await launch(project)
  const cancel = (): Promise<void> => editor.agent.notify("session/cancel", { sessionId })
  expect((await editor.agent.request("session/list", { cwd })).sessions).toMatchObject([
    { sessionId, cwd, title: "hello" },
  ])
  for (const other of [project.dir, join(cwd, "gone")])
    expect((await editor.agent.request("session/list", { cwd: other })).sessions).toEqual([])
  await expect(editor.agent.request("session/load", { sessionId, cwd: project.dir, mcpServers: [] })).rejects.toThrow(
    cwd,
  )
  await editor.agent.request("session/load", { sessionId, cwd, mcpServers: [] })
  expect(editor.text).toBe("You said hello")
  await expect.poll(() => editor.asked, patiently).toHaveLength(1)

  // Behind the parked turn, then in the model, and then with the next prompt hard on the heels of the cancel.
  const count = async (type: string): Promise<number> =>
    (await project.json("tail", `/eva/session/coder/${type}`, "--no-follow")).length
  for (const awaited of ["user.message", "context.built", undefined, undefined]) {
    const before = awaited ? await count(awaited) : 0
    const hanging = editor.say(sessionId, "hang")
    if (awaited) await expect.poll(() => count(awaited), patiently).toBeGreaterThan(before)
    void cancel()
    const next = editor.say(sessionId, "again")
    expect([await hanging, await next]).toEqual(["cancelled", "end_turn"])
  }
  expect(editor.text).toBe(`You said hello${"You said again".repeat(4)}`)
  expect(lines().filter((line) => line.includes(`"stopReason":"cancelled"`))).toHaveLength(4)
  expect(existsSync(join(cwd, "a.txt"))).toBe(false)
})

test("attached to a daemon, the editor's MCP server serves its session alone, stays out of the log, and ends with it", async () => {
  const [project, cwd] = [coder(), tempFolder()]
  const daemon = await project.serve()
  const { editor, end } = await launch(project, ["coder"])
  const pids = join(cwd, "pids")
  const server: McpServer = {
    name: "My Tools",
    command: process.execPath,
    args: [join(import.meta.dirname, "../../adapter-mcp/test/server.ts"), pids],
    env: [{ name: "API_KEY", value: "sesame-sesame" }],
  }
  const web = createServer((request, response) => {
    if (request.method !== "POST" || request.headers["x-key"] !== "sesame-street")
      return void response.writeHead(405).end()
    void text(request).then((body) => {
      const message: Message = JSON.parse(body)
      if (message.id === undefined) return response.writeHead(202).end()
      return response
        .setHeader("content-type", "application/json")
        .end(JSON.stringify(answer(message, [[tool("pong")]])))
    })
  }).listen(0, "127.0.0.1")
  onTestFinished(() => void web.close())
  await once(web, "listening")
  // A server that listens on a port has an address of this shape.
  const url = `http://127.0.0.1:${(web.address() as AddressInfo).port}`
  const remote: McpServer = { type: "http", name: "web", url, headers: [{ name: "x-key", value: "sesame-street" }] }
  const { sessionId } = await editor.agent.request("session/new", { cwd, mcpServers: [server, remote] })
  editor.decide = () => "allow"
  await editor.say(
    sessionId,
    calls(
      ["editor-My-Tools__ping", {}],
      ["editor-web__pong", {}],
      ["agent", { message: calls(["bash", { command: "pwd" }]) }],
    ),
  )
  expect(editor.asked).toHaveLength(3)
  expect(editor.text).toContain("ran pong")
  expect(editor.text).toContain("ran ping")
  expect(editor.text).toContain(cwd)
  editor.updates.length = 0
  await editor.say(await editor.open(cwd), "tools")
  expect(editor.text).toContain("read_file")
  expect(editor.text).not.toContain("ping")

  const log = JSON.stringify(await project.json("tail", "--no-follow"))
  expect(log).toContain(`"folder":"${cwd}"`)
  expect(log).toContain(`"editor.servers":"editor-My-Tools, editor-web"`)
  expect(log + daemon.output.stderr).not.toContain("sesame")

  await end("SIGKILL")
  const running = (): Array<string> =>
    readFileSync(pids, "utf8")
      .trim()
      .split("\n")
      .filter((pid) => {
        try {
          return process.kill(Number(pid), 0)
        } catch {
          return false
        }
      })
  await expect.poll(running, patiently).toEqual([])
  const notes = join(project.dir, ".eva/editors")
  expect(
    readdirSync(notes)
      .map((name) => readFileSync(join(notes, name), "utf8"))
      .join(),
  ).not.toContain("sesame")
})
