import { createHttpStream } from "@agentclientprotocol/sdk/experimental/http-client"
import { createClient } from "@evabus/client"
import type { Eva, Principal, TokenScope } from "@evabus/core"
import {
  type AgentOptions,
  always,
  defineActor,
  defineAgent,
  defineChannel,
  defineTool,
  EvaError,
  none,
  POST,
  scriptedModel,
} from "@evabus/runtime"
import { mkdirSync, writeFileSync } from "node:fs"
import { join } from "node:path"
import { expect, onTestFinished, test, vi } from "vitest"
import { Editor } from "../../adapter-acp/test/kit.ts"
import { asBearer, ask, bodyOf, type Daemon, folder, mcp, serve } from "./harness.ts"

const model = scriptedModel(({ lastText, toolResults }) => {
  if (toolResults.length > 0) return "Done."
  if (lastText === "ask") return { toolCalls: [{ name: "ask_question", input: { question: "Why?" } }] }
  if (lastText === "helper") return { toolCalls: [{ name: "helper", input: { message: "pay" } }] }
  return lastText === "pay" ? { toolCalls: [{ name: "pay" }] } : `re: ${lastText}`
})
const tools = { pay: defineTool({ description: "Pay", approval: always(), execute: () => 1 }) }
const agent = (options: AgentOptions = {}) => defineAgent({ model, tools, ...options })

type User = Eva & { readonly token: string }

const connect = (url: string, token: string): User => {
  const client = createClient({ url, token })
  onTestFinished(() => client.close())
  return { ...client, token }
}

const signIn = async ({ eva, url }: Daemon, principal: Principal, scope?: TokenScope): Promise<User> =>
  connect(url, (await eva.tokens.create({ principal, scope })).token)

const outcome = (call: PromiseLike<unknown>): PromiseLike<string> =>
  call.then(
    () => "ok",
    (error: unknown) => EvaError.from(error).kind,
  )

const messageOf = (call: PromiseLike<unknown>): PromiseLike<string> =>
  call.then(JSON.stringify, (error: unknown) => EvaError.from(error).message)

const editorOf = (url: string, token: string, name: string): Promise<Editor> =>
  Editor.over(createHttpStream(`${url}/acp?agent=${name}`, { headers: asBearer(token) }))

const ada = { id: "ada", roles: ["hr"] }
const hasRole = ({ roles }: Principal) => roles?.includes("hr")

test.each<[string, AgentOptions, Principal, boolean]>([
  ["an agent with on is closed by default", {}, ada, false],
  ["access: operator is closed", { access: "operator" }, ada, false],
  ["access: users is open", { access: "users" }, ada, true],
  ["a function that returns true is open", { access: hasRole }, ada, true],
  ["a function that does not is closed", { access: hasRole }, { id: "bob" }, false],
])("%s, by every way in, and a scoped token also needs the name", async (_, options, principal, isOpen) => {
  const daemon = await serve({ agents: { payroll: agent({ on: "/hr/**", ...options }) }, mcp: { agents: ["payroll"] } })
  const { eva, url } = daemon
  const target = { agent: "payroll" }
  const talks = async (user: User): Promise<Array<boolean>> => [
    (await outcome(user.sessions.create(target))) === "ok",
    (await outcome(user.sessions.create())) === "ok",
    (await outcome((await editorOf(url, user.token, "payroll")).open("/workspace"))) === "ok",
    (await mcp(url, asBearer(user.token), "tools/list")).result.tools.length === 1,
    "result" in (await mcp(url, asBearer(user.token), "tools/call", { name: "payroll", arguments: { message: "hi" } })),
  ]
  const invokes = async (user: User): Promise<Array<boolean>> => [
    (await outcome(user.invoke({ target, input: "hi" }))) === "ok",
    (await outcome(user.invoke({ target: { topic: "/hr/ask" } }))) === "ok",
    (await outcome(user.publish({ topic: "/hr/ask", target }))) === "ok",
  ]

  const nameless = await signIn(daemon, principal, { publish: ["/hr/**"] })
  expect(new Set([...(await talks(nameless)), ...(await invokes(nameless))])).toEqual(new Set([false]))
  expect((await eva.status()).head).toBe(0)

  const named = await signIn(daemon, principal, { publish: ["/hr/**"], names: ["payroll"] })
  const plain = await signIn(daemon, principal)
  expect(new Set([...(await talks(named)), ...(await invokes(named)), ...(await talks(plain))])).toEqual(
    new Set([isOpen]),
  )
  expect(await (await eva.sessions.create()).send("hi")).toMatchObject({ text: "re: hi" })
})

test("no error, hint or list names an agent that is closed to the caller", async () => {
  const daemon = await serve({
    agents: { payroll: defineAgent({ model, on: ["/hr/a", "/hr/b"] }), support: agent(), sales: agent() },
    actors: { auditor: defineActor({ on: "/hr/b", handle() {} }) },
    mcp: { agents: ["payroll", "support"] },
  })
  const user = await signIn(daemon, ada)
  expect(await messageOf(user.sessions.create())).toBe("Say which agent: support, sales.")
  expect(await messageOf(user.sessions.create({ agent: "suport" }))).toContain('Did you mean "support"?')

  const scoped = await signIn(daemon, ada, { publish: ["/hr/**"], names: ["payrol"] })
  const typo = { agent: "payrol" }
  const said = await Promise.all(
    [
      user.sessions.create(typo),
      mcp(daemon.url, asBearer(user.token), "tools/call", { name: "payrol" }),
      scoped.sessions.create(),
      scoped.sessions.create(typo),
      scoped.invoke({ target: typo }),
      scoped.invoke({ target: { topic: "/hr/a" } }),
      scoped.invoke({ target: { topic: "/hr/b" } }),
      scoped.publish({ topic: "/hr/a", target: typo }),
      scoped.deadLetters(typo),
      scoped.state("payrol"),
      scoped.pull("payrol"),
      scoped.ack("payrol", { lease: "x" }),
    ].map(messageOf),
  )
  expect(said.filter((text) => /payroll|auditor|support|sales/u.test(text))).toEqual([])
})

test("a scoped token sees none of its principal's sessions or approvals with an agent that it was not granted", async () => {
  const daemon = await serve({ agents: { support: agent({ approvals: { approvers: ["role:hr"] } }) } })
  const session = await (await signIn(daemon, ada)).sessions.create()
  const { requestId } = (await session.send("pay")).requests[0]!
  const sensor = await signIn(daemon, ada, { publish: ["/sensors/**"] })
  expect([await sensor.sessions.list(), await sensor.approvals.list()]).toEqual([{ items: [] }, { items: [] }])
  const same = sensor.sessions.open(session.id, session.continuationToken)
  const calls = [same.state(), same.post("hi"), same.fork(), same.answer({ requestId, decision: "allow" })]
  expect(await Promise.all(calls.map(outcome))).toEqual(calls.map(() => "permission_denied"))
})

test("once access is taken away, its owner cannot read, list, continue, fork or approve a session", async () => {
  let isOpen = true
  const approvals = { approvers: ["owner"] }
  const daemon = await serve({ agents: { support: agent({ access: () => isOpen, approvals }) } })
  const user = await signIn(daemon, ada)
  const [paying, asking] = [await user.sessions.create(), await user.sessions.create()]
  const [approval, question] = [(await paying.send("pay")).requests[0]!, (await asking.send("ask")).requests[0]!]
  const editor = await editorOf(daemon.url, user.token, "support")
  const inEditor = await editor.open("/workspace")
  expect((await user.approvals.list()).items).toHaveLength(2)

  isOpen = false
  const calls = [paying.summary(), paying.state(), paying.post("hi"), paying.fork(), paying.cancel(), paying.end()]
  const answers = [
    paying.answer({ requestId: approval.requestId, decision: "allow" }),
    asking.answer({ requestId: question.requestId, answer: "So." }),
  ]
  expect(new Set(await Promise.all([...calls, ...answers].map(outcome)))).toEqual(new Set(["permission_denied"]))
  expect([await user.sessions.list(), await user.approvals.list()]).toEqual([{ items: [] }, { items: [] }])
  await expect(editor.say(inEditor, "hi")).rejects.toThrow("not open to you")
})

test("a reload that takes access away ends a stream that is open", async () => {
  const dir = folder()
  mkdirSync(join(dir, "agent"))
  const deploy = (access: string): void =>
    writeFileSync(
      join(dir, "agent/agent.ts"),
      `import { defineAgent } from "evabus"\nexport default defineAgent({ model: "scripted/echo", access: "${access}" })`,
    )
  deploy("users")
  const daemon = await serve({ dir, logLevel: "none" })
  const user = await signIn(daemon, ada)
  const { id } = await user.sessions.create()
  const stream = await ask(daemon.url, `GET /v1/session/${id}/stream`, asBearer(user.token))
  deploy("operator")
  await daemon.eva.reload()
  await daemon.eva.sessions.open(id).post("confidential")
  let text = ""
  const reading = async (): Promise<void> => {
    for await (const chunk of stream.body!.pipeThrough(new TextDecoderStream())) text += chunk
  }
  await expect(reading()).rejects.toThrow("terminated")
  expect(text).toContain("permission_denied")
  expect(text).not.toContain("confidential")
})

test("an agent that is closed to users still has its events, its channels and its approvers", async () => {
  const chat = defineChannel({
    auth: none(),
    routes: [POST("/chat", async (_, { from }) => Response.json(await from("a").send("hi")))],
  })
  const approvals = { approvers: ["role:hr"] }
  const daemon = await serve({
    agents: { payroll: agent({ on: "/hr/**", message: () => "pay", approvals, channels: { chat } }) },
  })
  expect((await daemon.post("/chat")).status).toBe(200)
  await (await signIn(daemon, { id: "feed" }, { publish: ["/hr/**"] })).publish({ topic: "/hr/hired" })
  const approver = await signIn(daemon, ada)
  await expect.poll(async () => (await approver.approvals.list()).items).toHaveLength(1)
  const { sessionId, requestId } = (await approver.approvals.list()).items[0]!
  expect(await outcome(approver.approvals.answer({ sessionId, requestId, decision: "allow" }))).toBe("ok")
})

test("no key lets a scoped token into a conversation that a channel holds", async () => {
  const chat = defineChannel({ auth: none(), routes: [] })
  const daemon = await serve({ agents: { support: agent({ on: "/in", access: "users", channels: { chat } }) } })
  const user = await signIn(daemon, ada, { publish: ["/in"], names: ["support"] })
  const calls = (key: string) => [
    user.invoke({ target: { agent: "support" }, key }),
    user.publish({ topic: "/in", key }),
  ]
  expect(await Promise.all(calls("support.chat:bob").map(outcome))).toEqual(["permission_denied", "permission_denied"])
  expect(await Promise.all(calls("ticket:7").map(outcome))).toEqual(["ok", "ok"])
})

test("a subagent is closed unless its access opens it, and its parent's owner may read and approve its work", async () => {
  const subagents = { helper: agent({ description: "Helps" }), open: agent({ description: "Open", access: "users" }) }
  const daemon = await serve({ agents: { lead: agent({ subagents, approvals: { approvers: ["owner"] } }) } })
  const user = await signIn(daemon, ada, { names: ["lead", "lead.open"] })
  expect(await outcome((await signIn(daemon, ada)).sessions.create({ agent: "lead.helper" }))).toBe("permission_denied")

  const session = await user.sessions.create({ agent: "lead" })
  await session.post("helper")
  await expect.poll(async () => (await user.approvals.list()).items).toMatchObject([{ agent: "lead.helper" }])
  const { sessionId, requestId } = (await user.approvals.list()).items[0]!
  expect(await user.sessions.open(sessionId).state()).toMatchObject({ agent: "lead.helper" })
  expect(await outcome(user.approvals.answer({ sessionId, requestId, decision: "allow" }))).toBe("ok")
  expect(await outcome(user.sessions.create({ agent: "lead.open" }))).toBe("ok")
})

const { proxy: revokedProxy, revoke } = Proxy.revocable({}, {})
revoke()
const throwing = (value: unknown) => (): never => {
  throw value
}

test.each<[string, () => unknown, string]>([
  ["throws", throwing(new Error("no roles")), "no roles"],
  ["throws a BigInt", throwing(1n), "refused: 1"],
  ["throws a revoked Proxy", throwing(revokedProxy), "cannot be printed"],
  ["is async", async () => true, "cannot be async"],
  ["rejects", () => Promise.reject(new Error("down")), "cannot be async"],
  ["returns text", () => "false", "not this string"],
])("an access function that %s refuses the caller, and the log says why", async (_, access, cause) => {
  const log = vi.spyOn(console, "error").mockImplementation(() => {})
  onTestFinished(() => log.mockRestore())
  const daemon = await serve({ agents: { support: agent({ access: access as never }) } })
  const user = await signIn(daemon, ada, { names: ["support"] })
  for (const call of [
    () => user.sessions.create({ agent: "support" }),
    () => user.invoke({ target: { agent: "support" } }),
  ])
    await expect(call()).rejects.toMatchObject({
      kind: "permission_denied",
      message: expect.stringContaining("access function"),
    })
  expect(log.mock.calls.join("\n")).toContain(cause)
  expect(await outcome(daemon.eva.sessions.create())).toBe("ok")
})

test("an access that is not one of the three kinds stops the start", async () => {
  for (const access of ["user", true, null, ["ada"]])
    await expect(serve({ agents: { a: agent({ access: access as never }) } })).rejects.toThrow('access must be "users"')
})

test("an anonymous caller reaches a session only with its continuation token, over HTTP and on a channel", async () => {
  const chat = defineChannel({
    auth: none(),
    routes: [
      POST("/attach", async (request, { attachSession }) => {
        const { id, continuationToken } = await bodyOf(new Response(request.body))
        await attachSession(id, { continuationToken })
      }),
    ],
  })
  const { url } = await serve({
    auth: none(),
    agents: { support: agent({ approvals: { approvers: ["owner"] }, channels: { chat } }) },
  })
  const [one, other] = [connect(url, "none"), connect(url, "none")]
  const session = await one.sessions.create()
  const { id, continuationToken } = session
  const { requestId } = (await session.send("pay")).requests[0]!

  expect([await other.sessions.list(), await other.approvals.list()]).toEqual([{ items: [] }, { items: [] }])
  for (const guess of [undefined, (await other.sessions.create()).continuationToken]) {
    const stolen = other.sessions.open(id, guess)
    const calls = [stolen.summary(), stolen.state(), stolen.fork(), stolen.answer({ requestId, decision: "allow" })]
    expect(await Promise.all(calls.map(outcome))).toEqual(calls.map(() => "permission_denied"))
    expect((await ask(url, "POST /attach", {}, { id, continuationToken: guess })).status).toBe(403)
  }

  expect(await session.answer({ requestId, decision: "allow" })).toMatchObject({ text: "Done." })
  expect(await session.summary()).toMatchObject({ owner: "anonymous" })
  expect((await ask(url, "POST /attach", {}, { id, continuationToken })).status).toBe(202)
  const stream = await ask(url, `GET /v1/session/${id}/stream?follow=false&continuationToken=${continuationToken}`, {})
  expect(await stream.text()).toContain("Done.")
})

test("anonymous callers keep their conversations apart over ACP and MCP", async () => {
  const { url } = await serve({ auth: none(), agents: { support: agent() }, mcp: { agents: ["support"] } })
  const [one, other] = [await editorOf(url, "none", "support"), await editorOf(url, "none", "support")]
  const sessionId = await one.open("/workspace")
  expect(await one.say(sessionId, "hi")).toBe("end_turn")
  expect((await other.agent.request("session/list", {})).sessions).toEqual([])
  const load = other.agent.request("session/load", { sessionId, cwd: "/workspace", mcpServers: [] })
  await expect(load).rejects.toThrow("someone else")

  const call = async (given: object) => (await mcp(url, {}, "tools/call", { name: "support", arguments: given })).result
  expect(await call({ sessionId })).toMatchObject({ isError: true })
  const handle: string = (await call({ message: "ask" })).structuredContent.sessionId
  expect(await call({ sessionId: handle.split("~")[0] })).toMatchObject({ isError: true })
  expect((await call({ sessionId: handle, message: "So." })).structuredContent).toMatchObject({
    sessionId: handle,
    text: "Done.",
  })
})
