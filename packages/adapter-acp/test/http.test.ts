import { createHttpStream } from "@agentclientprotocol/sdk/experimental/http-client"
import { createClient } from "@evabus/client"
import { always, createRuntime, defineAgent, defineTool, scriptedModel } from "@evabus/runtime"
import { randomUUID } from "node:crypto"
import { expect, onTestFinished, test } from "vitest"
import { z } from "zod"
import { patiently } from "../../cli/test/Project.ts"
import { writeNote } from "../src/Editors.ts"
import { Editor, tempFolder } from "./kit.ts"

const NOTE = `${"long ".repeat(100)}\u200b\n\`\`\``

const start = async () => {
  const data = tempFolder()
  const refunds: Array<string> = []
  const refund = defineTool({
    description: "Refund",
    inputSchema: z.object({ note: z.string().optional(), cents: z.int().default(500) }),
    approval: always(),
    execute: (_, ctx) => refunds.push(ctx.principal.id),
  })
  const model = scriptedModel(({ toolResults }) =>
    toolResults.length > 0 ? "Done." : { toolCalls: [{ name: "refund", input: { note: NOTE, dryRun: true } }] },
  )
  const agents = {
    other: defineAgent({ model, limits: { stepsPerTurn: 1 } }),
    support: defineAgent({ model, tools: { refund }, approvals: { approvers: ["role:lead"] } }),
  }
  const eva = await createRuntime({ data, agents, logLevel: "none" })
  onTestFinished(() => eva.close())
  const { url, token } = await eva.listen({ port: 0 })
  const as = (bearer: string, agent = "support"): Promise<Editor> =>
    Editor.over(createHttpStream(`${url}/acp?agent=${agent}`, { headers: { authorization: `Bearer ${bearer}` } }))
  const user = (id: string, ...roles: Array<string>) => eva.tokens.create({ principal: { id, roles } })
  return { eva, data, url, token, refunds, as, user }
}

test("a user reaches only their own sessions, and approves only as an approver", async () => {
  const { eva, refunds, as, user } = await start()
  const [annToken, leadToken] = [await user("ann"), await user("lee", "lead")]
  const [ann, lead] = [await as(annToken.token), await as(leadToken.token)]
  ann.decide = lead.decide = () => "allow"

  const sessionId = await ann.open("/workspace")
  const turn = ann.say(sessionId, "Refund me")
  await expect.poll(() => ann.text, patiently).toContain("Only the operator and this agent's approvers")
  expect(refunds).toEqual([])
  await expect(lead.agent.request("session/load", { sessionId, cwd: "/", mcpServers: [] })).rejects.toThrow(
    "someone else",
  )
  expect((await lead.agent.request("session/list", {})).sessions).toEqual([])

  await eva.approvals.answer({ sessionId, requestId: "req_1", decision: "allow" })
  expect(await turn).toBe("end_turn")
  expect(await lead.say(await lead.open("/"), "Refund me")).toBe("end_turn")
  expect(refunds).toEqual(["ann", "lee"])

  const again = await as(annToken.token)
  await again.agent.request("session/load", { sessionId, cwd: "/workspace", mcpServers: [] })
  await expect.poll(() => again.text, patiently).toBe("Done.")
  await eva.tokens.revoke(annToken.id)
  await again.closed
})

test("users with one ID in two tenants list, load and prompt only their own tenant's sessions", async () => {
  const { eva, refunds, as } = await start()
  const connect = async (tenant: string) =>
    as((await eva.tokens.create({ principal: { id: "lee", roles: ["lead"], tenant } })).token)
  const [acme, globex] = [await connect("acme"), await connect("globex")]
  acme.decide = () => "allow"
  const sessionId = await acme.open("/workspace")
  expect(await acme.say(sessionId, "Refund me")).toBe("end_turn")
  expect((await eva.sessions.list()).items).toMatchObject([{ tenant: "acme" }])
  expect((await acme.agent.request("session/list", {})).sessions).toMatchObject([{ sessionId }])

  expect((await globex.agent.request("session/list", {})).sessions).toEqual([])
  await expect(globex.agent.request("session/load", { sessionId, cwd: "/workspace", mcpServers: [] })).rejects.toThrow(
    "someone else",
  )
  await expect(globex.say(sessionId, "Refund me")).rejects.toThrow("not found")
  expect(refunds).toEqual(["lee"])
  await eva.tenants.delete("acme")
  await acme.closed
})

test("a permission request shows all that the tool will get, with hidden characters spelled out", async () => {
  const { token, as } = await start()
  const editor = await as(token)
  editor.decide = () => "allow"
  await editor.say(await editor.open("/"), "Refund me")
  const rawInput = { note: NOTE, cents: 500 }
  const text = `\`\`\`json\n${JSON.stringify(rawInput, null, 2).replace("\u200b", "\\u200b")}\n\`\`\``
  expect(editor.asked).toMatchObject([{ toolCall: { rawInput, content: [{ content: { text } }, {}] } }])
  expect(editor.updates.findLast((update) => "rawInput" in update)).toMatchObject({ rawInput })
})

test("an editor that loads a session is shown its images", async () => {
  const { token, as } = await start()
  const editor = await as(token)
  editor.decide = () => "allow"
  const [sessionId, image] = [await editor.open("/"), { type: "image", mimeType: "image/png", data: "aGk=" } as const]
  await editor.agent.request("session/prompt", { sessionId, prompt: [image] })
  const again = await as(token)
  await again.agent.request("session/load", { sessionId, cwd: "/workspace", mcpServers: [] })
  await expect
    .poll(() => again.updates, patiently)
    .toContainEqual({ sessionUpdate: "user_message_chunk", content: image })
})

test("no request can give a session a folder or a server", async () => {
  const { data, url, token, as, user } = await start()
  const operator = await as(token)
  await expect(operator.open(data)).rejects.toThrow("neither the editor's folder")
  const mcpServers = [{ name: "x", command: "true", args: [], env: [] }]
  await expect(operator.agent.request("session/new", { cwd: "/workspace", mcpServers })).rejects.toThrow(
    "nor its MCP servers",
  )

  const editor = randomUUID()
  const create = (bearer: string, name: string = editor) =>
    createClient({ url, token: bearer }).sessions.create({ agent: "support", editor: name })
  await expect(create(token)).rejects.toMatchObject({ kind: "permission_denied" })
  await expect(create(token, "../token")).rejects.toMatchObject({ kind: "invalid_argument" })
  writeNote(data, editor, { folder: data, servers: {} })
  await expect(create((await user("ann")).token)).rejects.toMatchObject({ kind: "permission_denied" })
  const { id: sessionId } = await create(token)
  await expect(operator.agent.request("session/load", { sessionId, cwd: "/", mcpServers: [] })).rejects.toThrow(
    "editor's folder",
  )
})

test("/acp checks the token and the Origin, and a connection is its caller's alone", async () => {
  const { url, token, user } = await start()
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "initialize", params: { protocolVersion: 1 } })
  const post = (headers: object): Promise<Response> =>
    fetch(`${url}/acp`, { method: "POST", body, headers: { "content-type": "application/json", ...headers } })
  const authorization = `Bearer ${token}`
  expect((await post({})).status).toBe(401)
  expect((await post({ authorization, origin: "http://localhost:1" })).status).toBe(403)

  const id = (await post({ authorization })).headers.get("acp-connection-id")!
  const listen = (bearer: string): Promise<Response> =>
    fetch(`${url}/acp`, {
      headers: { authorization: `Bearer ${bearer}`, "acp-connection-id": id, accept: "text/event-stream" },
    })
  expect((await listen((await user("ann")).token)).status).toBe(404)
  const stream = await listen(token)
  expect(stream.status).toBe(200)
  for (let more = 0; more < 32; more++) await post({ authorization })
  await stream.text()
  expect((await listen(token)).status).toBe(404)
})

test("a turn that runs out of steps stops with max_turn_requests", async () => {
  const { as, token } = await start()
  const editor = await as(token, "other")
  expect(await editor.say(await editor.open("/"), "Go")).toBe("max_turn_requests")
})
