import { ListTasksRequest, type StreamResponse } from "@a2a-js/sdk"
import { ClientFactory } from "@a2a-js/sdk/client"
import { always, createRuntime, defineAgent, defineTool, EvaError, none, scriptedModel } from "@evabus/runtime"
import { expect, test } from "vitest"
import { ask, asBearer, bodyOf, folder, rpc, serve, token } from "../../daemon/test/harness.ts"
import { byId, call, clientOf, gist, PATIENTLY, puppet, saying, send, textIn } from "./kit.ts"

const tools = {
  refund: defineTool({ description: "Pay", approval: always(), execute: () => "paid" }),
  hang: defineTool({
    description: "Hang",
    idempotent: true,
    execute: (_, { abortSignal }) => new Promise((resolve) => abortSignal.addEventListener("abort", resolve)),
  }),
  draw: defineTool({
    description: "Draw",
    inputSchema: { type: "object", properties: { bytes: { type: "number" } } },
    execute(input, ctx) {
      const data = Buffer.alloc((input as { bytes: number }).bytes, 7).toString("base64")
      ctx.attach({ type: "image", mediaType: "image/png", name: "chart.png", data })
      return { sendToUser: true }
    },
  }),
}

type Options = Parameters<typeof defineAgent>[0]

const support = (more: Options = {}) =>
  defineAgent({ description: "Helps with orders.", a2a: true, model: puppet(), tools, ...more })

const start = async (more?: Options, options: Parameters<typeof serve>[0] = {}) => {
  const daemon = await serve({ logLevel: "none", agents: { support: support(more) }, ...options })
  const as = async (id: string, tenant?: string) =>
    clientOf(daemon.url, (await daemon.eva.tokens.create({ principal: { id, ...(tenant && { tenant }) } })).token)
  return { ...daemon, as, client: await clientOf(daemon.url) }
}

const question = (text: string, options?: Array<string>): string => call("ask_question", { question: text, options })
const AT_ONCE = { returnImmediately: true }

const shown = ({ payload }: StreamResponse): string => {
  if (payload?.$case === "task") return "task"
  if (payload?.$case === "statusUpdate") return gist(payload.value)
  if (payload?.$case !== "artifactUpdate") return "message"
  const { append, lastChunk, artifact } = payload.value
  return `${append ? "+" : "="}${textIn(artifact?.parts)}${lastChunk ? "." : ""}`
}

test("only an agent that opts in has a card, which needs no token and is also at the root", async () => {
  const agents = { support: support({ a2a: { name: "Support", version: "2.1.0" } }), secret: support({ a2a: false }) }
  const { url } = await serve({ agents })
  const card = await bodyOf(fetch(`${url}/a2a/support/.well-known/agent-card.json`))
  expect(card).toMatchObject({
    name: "Support",
    description: "Helps with orders.",
    version: "2.1.0",
    supportedInterfaces: [{ url: `${url}/a2a/support`, protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
    capabilities: { streaming: true },
    securitySchemes: { bearer: { httpAuthSecurityScheme: { scheme: "Bearer" } } },
    skills: [{ id: "support", name: "Support", description: "Helps with orders.", tags: ["support"] }],
  })
  const stranger = await new ClientFactory().createFromUrl(url)
  await expect(stranger.sendMessage(saying("hi"))).rejects.toThrow("401")
  expect((await ask(url, "GET /a2a/secret/.well-known/agent-card.json", asBearer(token))).status).toBe(404)
  expect((await ask(url, "POST /a2a/secret", asBearer(token), rpc("ListTasks"))).status).toBe(404)
})

test("a card's address has the base path", async () => {
  const { url } = await serve({ agents: { support: support() }, basePath: "/api/eva" })
  expect(gist(await send(await clientOf(`${new URL(url).origin}/api/eva`), "hi"))).toBe("COMPLETED You said: hi")
})

test.each<[Options, string]>([
  [{ description: undefined }, "needs a description"],
  [{ a2a: { skills: [{ id: "a", name: "A", description: "A", tags: [] }] } }, "at least one word in tags"],
  [{ a2a: { verison: "1" } as object }, "verison"],
  [{ subagents: { inner: support() } }, "A subagent has no a2a"],
])("a mistake in a2a is refused at load: $1", async (more, message) => {
  await expect(createRuntime({ data: folder(), agents: { support: support(more) } })).rejects.toThrow(message)
})

test("a context is a session, and each message in it is a task", async () => {
  const { client, eva } = await start()
  const first = await send(client, "one", { messageId: "m1" })
  const second = await send(client, [{ data: { n: 2 } }, { url: "https://files.invalid/a.pdf", filename: "a.pdf" }], {
    contextId: first.contextId,
  })
  expect([first, second].map(gist)).toEqual([
    "COMPLETED You said: one",
    `COMPLETED You said: {"n":2}\n\n[a.pdf is at https://files.invalid/a.pdf]`,
  ])
  expect(await eva.sessions.open(first.contextId).summary()).toMatchObject({ turns: 2 })
  expect(await client.getTask(byId(first))).toEqual(first)
  expect(first.history.map(({ messageId }) => messageId)).toEqual(["m1"])
  expect((await client.getTask({ ...byId(first), historyLength: 0 })).history).toEqual([])
})

test("a message that is sent again is the same task, and its ID cannot stand for another message", async () => {
  const { client, eva } = await start()
  const [first, again] = await Promise.all([1, 2].map(() => send(client, "one", { messageId: "my id/1" })))
  expect(again).toEqual(first)
  expect((await eva.sessions.list()).items).toMatchObject([{ turns: 1 }])
  await expect(send(client, "two", { messageId: "my id/1", contextId: first!.contextId })).rejects.toThrow(
    "has that messageId",
  )
  expect(gist(await send(client, "two", { messageId: "my id/1" }))).toBe("COMPLETED You said: two")
})

test("a stream begins with the task, carries the reply as it is written, and ends with the final state", async () => {
  const gate = Promise.withResolvers<void>()
  const model: ReturnType<typeof puppet> = {
    ...puppet(),
    generate: (request, options) => gate.promise.then(() => scriptedModel(["All is well"]).generate(request, options)),
  }
  const { client } = await start({ model })
  const seen: Array<string> = []
  for await (const event of client.sendMessageStream(saying("hi"))) {
    seen.push(shown(event))
    gate.resolve()
  }
  expect([seen[0], ...seen.slice(-2)]).toEqual(["task", "=All is well.", "COMPLETED"])
  const pieces = seen.slice(1, -2).filter((each) => each !== "WORKING")
  expect(pieces.map((each) => each[0]).join("")).toMatch(/^=\+*$/u)
  expect(pieces.map((each) => each.slice(1)).join("")).toBe("All is well")
})

test("questions come one at a time, and an answer that is sent again does not answer the next", async () => {
  const { client } = await start()
  const events = await Array.fromAsync(
    client.sendMessageStream(saying(`${question("Size?", ["S", "L"])}\n${question("Colour?")}`)),
  )
  const [task] = (await client.listTasks(ListTasksRequest.fromJSON({}))).tasks
  const { id: taskId, contextId } = task!
  expect([events.length > 0, gist(task!)]).toEqual([true, "INPUT_REQUIRED Size?\n- S\n- L"])
  await expect(send(client, "L", { contextId })).rejects.toThrow(`The task ${taskId} waits for an answer`)
  await expect(send(client, "L", { taskId, contextId: "other" })).rejects.toThrow("not in that context")
  await expect(send(client, [{ raw: "aGk=" }], { taskId })).rejects.toMatchObject({ envelopeCode: -32005 })
  for (const _ of [1, 2])
    expect(gist(await send(client, "L", { taskId, messageId: "size" }))).toBe("INPUT_REQUIRED Colour?")
  await expect(send(client, "red", { taskId, messageId: "size" })).rejects.toThrow("has that messageId")
  const done = await send(client, "red", { taskId, contextId })
  expect(gist(done)).toBe("COMPLETED L|red")
  expect(done.history.slice(1).map(({ parts }) => textIn(parts))).toEqual(["Size?\n- S\n- L", "L", "Colour?", "red"])
  await expect(send(client, "more", { taskId })).rejects.toMatchObject({ envelopeCode: -32004 })
})

test("the questions of two subagents come one at a time, and each answer reaches the one that asked", async () => {
  const { client } = await start({ subagents: { helper: defineAgent({ description: "Helps.", model: puppet() }) } })
  const asks = ["A?", "B?"].map((text) => call("helper", { message: question(text) }))
  let task = await send(client, asks.join("\n"))
  for (const _ of asks) {
    const [state, asked] = gist(task).split(" ")
    expect(state).toBe("INPUT_REQUIRED")
    task = await send(client, `to ${asked}`, { taskId: task.id })
  }
  expect(gist(task)).toBe("COMPLETED to A?|to B?")
})

test("what a model wrote before its request failed is no part of the answer", async () => {
  let attempts = 0
  const model: ReturnType<typeof puppet> = {
    ...puppet(),
    async generate(request, options) {
      if (attempts++ > 0)
        return scriptedModel([{ toolCalls: [{ name: "refund", input: {} }] }]).generate(request, options)
      await scriptedModel(["It is paid"]).generate(request, options)
      throw new EvaError({ kind: "unavailable", message: "Cut off." })
    },
  }
  const { client } = await start({ model, retry: { delay: 1 } })
  const task = await send(client, "Refund")
  expect(gist(task)).toMatch(/^AUTH_REQUIRED/u)
  expect(textIn(task.artifacts[0]?.parts)).toBe("")
})

test("no message gives an approval, and the stream goes on once a person has", async () => {
  const { client, eva } = await start({ approvals: { approvers: ["owner"] } })
  const task = await send(client, call("refund"))
  expect(gist(task)).toMatch(/^AUTH_REQUIRED refund waits for a person's approval/u)
  await expect(send(client, "allow", { taskId: task.id })).rejects.toThrow("No message can settle")
  const stream = client.resubscribeTask(byId(task))
  await stream.next()
  const [{ sessionId, requestId } = { sessionId: "", requestId: "" }] = (await eva.approvals.list()).items
  await eva.approvals.answer({ sessionId, requestId, decision: "allow" })
  expect((await Array.fromAsync(stream)).map(shown)).toEqual(["WORKING", "=paid", "=paid.", "COMPLETED"])
})

test("cancelling ends that task and no other", async () => {
  const { client } = await start()
  const first = await send(client, call("hang"), {}, AT_ONCE)
  const second = await send(client, call("hang"), { contextId: first.contextId }, AT_ONCE)
  await expect(client.cancelTask(byId(second))).rejects.toMatchObject({ envelopeCode: -32002 })
  const cancelled = await Promise.all([1, 2, 3].map(() => client.cancelTask(byId(first))))
  expect(cancelled.map(gist)).toEqual(["CANCELED", "CANCELED", "CANCELED"])
  await expect.poll(() => client.getTask(byId(second)).then(gist), PATIENTLY).toBe("WORKING")
  expect(gist(await client.cancelTask(byId(second)))).toBe("CANCELED")
  const done = await send(client, "hi", { contextId: first.contextId })
  await expect(client.cancelTask(byId(done))).rejects.toMatchObject({ envelopeCode: -32002 })
  await expect(client.resubscribeTask(byId(done)).next()).rejects.toMatchObject({ envelopeCode: -32004 })
})

test("a task outlives its stream and its daemon", async () => {
  const data = folder()
  const before = await start({}, { data })
  const leaving = new AbortController()
  const { value } = await before.client.sendMessageStream(saying(question("Why?")), { signal: leaving.signal }).next()
  leaving.abort()
  const id = value?.payload?.$case === "task" ? value.payload.value.id : ""
  await expect.poll(() => before.client.getTask(byId({ id })).then(gist), PATIENTLY).toBe("INPUT_REQUIRED Why?")
  await before.eva.close()

  const { client } = await start({}, { data })
  const stream = client.resubscribeTask(byId({ id }))
  expect((await stream.next()).value?.payload?.value).toMatchObject({ id })
  await send(client, "Because", { taskId: id }, AT_ONCE)
  expect((await Array.fromAsync(stream)).map(shown).slice(-2)).toEqual(["=Because.", "COMPLETED"])
})

test("a failed turn is a failed task, and an answer with a schema is data", async () => {
  const failing = scriptedModel(() => Promise.reject(new EvaError({ kind: "unauthenticated", message: "Bad key." })))
  expect(gist(await send((await start({ model: failing })).client, "hi"))).toBe("FAILED Bad key.")
  const { client } = await start({ model: scriptedModel([`{"total":3}`]), outputSchema: { type: "object" } })
  expect((await send(client, "hi")).artifacts[0]?.parts).toMatchObject([
    { content: { $case: "data", value: { total: 3 } } },
  ])
})

test("files go in as parts and come out as artifacts, and a stream links to one that is too large for it", async () => {
  const { client, eva } = await start()
  const raw = Buffer.alloc(9 * 1024 * 1024, 1)
  const task = await send(client, [
    { text: call("draw", { bytes: 5 }) },
    { raw: raw.toString("base64"), filename: "in.pdf" },
  ])
  expect(task.artifacts[1]?.parts).toMatchObject([{ filename: "chart.png", content: { value: Buffer.alloc(5, 7) } }])
  expect((await eva.sessions.open(task.contextId).state()).messages[0]).toMatchObject({
    content: [{ type: "text" }, { type: "file", name: "in.pdf", mediaType: "application/pdf", bytes: raw.length }],
  })

  const events = await Array.fromAsync(client.sendMessageStream(saying(call("draw", { bytes: 4_000_000 }))))
  const [link = ""] = /http:[^"]+/u.exec(JSON.stringify(events)) ?? []
  expect((await (await fetch(link, { headers: asBearer(token) })).arrayBuffer()).byteLength).toBe(4_000_000)
})

test("files past 32 MiB in one task are links", async () => {
  const { client } = await start()
  const task = await send(client, [17, 16].map((mib) => call("draw", { bytes: mib * 1024 * 1024 })).join("\n"))
  expect(task.artifacts.map(({ parts }) => parts[0]?.content?.$case)).toEqual(["text", "raw", "url"])
})

test("access and tenants decide who reaches a task, and others cannot tell that it exists", async () => {
  const { as, client, eva } = await start({ access: ({ id }) => id !== "eve" })
  const ann = await as("ann", "acme")
  const task = await send(ann, question("Why?"), { messageId: "same" })
  expect(await eva.sessions.open(task.contextId).summary()).toMatchObject({ owner: "ann", tenant: "acme" })
  for (const other of [await as("bob", "acme"), await as("ann", "globex"), await as("ann")]) {
    const tries = [
      other.getTask(byId(task)),
      other.cancelTask(byId(task)),
      other.resubscribeTask(byId(task)).next(),
      send(other, "x", { taskId: task.id }),
    ]
    for (const each of await Promise.allSettled(tries)) expect(each).toMatchObject({ reason: { envelopeCode: -32001 } })
    await expect(send(other, "x", { contextId: task.contextId })).rejects.toThrow("There is no context")
    expect((await other.listTasks(ListTasksRequest.fromJSON({}))).tasks).toEqual([])
    expect((await send(other, question("Why?"), { messageId: "same" })).id).not.toBe(task.id)
  }
  await expect(ann.sendMessage({ ...saying("x"), tenant: "globex" })).rejects.toThrow("tenant")
  await expect(send(await as("eve"), "hi")).rejects.toThrow("not open to you")
  expect(gist(await client.getTask(byId(task)))).toBe("INPUT_REQUIRED Why?")
})

test("a task is reached only through its own agent", async () => {
  const { url } = await serve({ agents: { support: support(), sales: support() } })
  const task = await send(await clientOf(url), "hi")
  await expect((await clientOf(url, token, "sales")).getTask(byId(task))).rejects.toMatchObject({
    envelopeCode: -32001,
  })
})

test("an anonymous caller's IDs are its proof", async () => {
  const { url } = await start({}, { auth: none() })
  const guest = await clientOf(url, null)
  const task = await send(guest, question("Why?"), { messageId: "1" })
  await expect(guest.getTask(byId({ id: task.id.replace(/~[^.]+/u, "") }))).rejects.toMatchObject({
    envelopeCode: -32001,
  })
  expect((await guest.listTasks(ListTasksRequest.fromJSON({}))).tasks).toEqual([])
  expect((await send(guest, question("Why?"), { messageId: "1" })).id).not.toBe(task.id)
  expect(gist(await send(guest, "So", { taskId: task.id }))).toBe("COMPLETED So")
})

test("tasks are listed by their latest change, in pages, and can be filtered", async () => {
  const { client } = await start()
  const asking = await send(client, question("Why?"))
  const [a, b] = [await send(client, "a"), await send(client, "b")]
  const c = await send(client, "c", { contextId: a.contextId })
  const list = (query: object) => client.listTasks(ListTasksRequest.fromJSON(query))
  const ids = async (query: object) => (await list(query)).tasks.map(({ id }) => id)
  expect(await ids({ status: "TASK_STATE_INPUT_REQUIRED" })).toEqual([asking.id])
  await send(client, "So", { taskId: asking.id })
  const page = await list({ pageSize: 3 })
  expect(page).toMatchObject({ totalSize: 4, tasks: [asking, c, b].map(({ id }) => ({ id, artifacts: [] })) })
  expect(await list({ pageToken: page.nextPageToken, includeArtifacts: true })).toMatchObject({
    tasks: [a],
    nextPageToken: "",
  })
  expect(await ids({ contextId: a.contextId })).toEqual([c.id, a.id])
  expect(await ids({ statusTimestampAfter: "2999-01-01T00:00:00Z" })).toEqual([])
})

test("a bad request gets the error that the specification names, and stores nothing", async () => {
  const { url, eva, client } = await start()
  const { contextId } = await send(client, "hi")
  const message = { messageId: "m", role: "ROLE_USER", parts: [{ text: "hi" }] }
  const code = async (body: unknown, version = "1.0"): Promise<number> => {
    const headers = { ...asBearer(token), "content-type": "application/a2a+json", "a2a-version": version }
    const text = typeof body === "string" ? body : JSON.stringify(body)
    return (await bodyOf(fetch(`${url}/a2a/support`, { method: "POST", headers, body: text }))).error?.code
  }
  const table: Array<[unknown, number, string?]> = [
    ["{", -32700],
    [[], -32600],
    [rpc("message/send", { message }), -32601],
    [rpc("SendMessage", { message }), -32009, ""],
    [rpc("SendMessage"), -32602],
    [rpc("SendMessage", { message: { ...message, parts: [] } }), -32602],
    [rpc("SendMessage", { message: { ...message, parts: [null] } }), -32602],
    [rpc("SendStreamingMessage", { message: { ...message, parts: [null] } }), -32602],
    [rpc("SendStreamingMessage", { message: { ...message, parts: [{}] } }), -32602],
    [rpc("SendMessage", { message: { ...message, role: "ROLE_AGENT" } }), -32602],
    [rpc("SendMessage", { message: { ...message, parts: [{ raw: "aGk=", mediaType: "nonsense" }] } }), -32602],
    [
      rpc("SendMessage", { message, configuration: { taskPushNotificationConfig: { url: "https://hook.invalid" } } }),
      -32003,
    ],
    [rpc("GetTask", { id: "nope" }), -32001],
    [rpc("GetTask", { id: `${contextId}.1` }), -32001],
    [rpc("GetTask", { id: `${contextId}.999999` }), -32001],
    [rpc("ListTasks", { pageSize: 0 }), -32602],
    [rpc("ListTasks", { pageToken: "x" }), -32602],
    [rpc("CreateTaskPushNotificationConfig", { taskId: "x" }), -32003],
    [rpc("GetExtendedAgentCard"), -32004],
  ]
  const seen = await Promise.all(table.map(async ([body, , version]) => [body, await code(body, version)]))
  expect(seen).toEqual(table.map((row) => row.slice(0, 2)))
  expect((await eva.sessions.list()).items).toHaveLength(1)
})
