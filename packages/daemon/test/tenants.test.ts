import { createClient } from "@evabus/client"
import {
  always,
  type Approvers,
  bearer,
  defineActor,
  defineAgent,
  defineChannel,
  defineMemory,
  defineTool,
  defineWorkflow,
  EvaError,
  forwarded,
  POST,
  type Principal,
  scriptedModel,
} from "@evabus/runtime"
import { checkLog } from "@evabus/testing"
import { expect, onTestFinished, test, vi } from "vitest"
import { asBearer, ask, bodyOf, type Daemon, json, mcp, serve } from "./harness.ts"

const denied = { kind: "permission_denied" }
const everything = { publish: ["/**"], read: ["/**"], names: ["counter", "total", "broken", "packer"] }

/** The clients of three users who have the same ID and rights: in two tenants, and in none. */
const clients = async ({ eva, url }: Daemon, rights: { scope?: object; roles?: Array<string> } = {}) => {
  const connect = async (tenant: object) => {
    const principal = { id: "ann", roles: rights.roles ?? [], ...tenant }
    const client = createClient({ url, token: (await eva.tokens.create({ principal, scope: rights.scope })).token })
    onTestFinished(() => client.close())
    return client
  }
  return {
    acme: await connect({ tenant: "acme" }),
    globex: await connect({ tenant: "globex" }),
    plain: await connect({}),
  }
}

const counting = (tenants: "separate" | "shared") =>
  defineActor({ on: "/in", tenants, state: 0, handle: (_, ctx) => (ctx.emit("/out", ++ctx.state), ctx.tenant) })

const serveActors = () =>
  serve({
    logLevel: "none",
    actors: {
      counter: counting("separate"),
      total: counting("shared"),
      broken: defineActor({
        on: "/bad",
        handle: () => Promise.reject(new EvaError({ kind: "invalid_argument", message: "no" })),
      }),
    },
    workers: { packer: { on: "/pack" } },
  })

test("a token publishes, invokes and reads only within its tenant", async () => {
  const daemon = await serveActors()
  const { acme, globex, plain } = await clients(daemon, { scope: everything })
  const { seq } = await acme.publish({ topic: "/in", key: "k", id: "one" })
  await vi.waitUntil(async () => (await acme.trace("one")).length === 3, 20_000)
  expect(await acme.state("counter", "k")).toBe(1)
  expect(await acme.invoke({ target: { agent: "counter" }, requestId: "r" })).toMatchObject({ output: "acme" })
  await expect(acme.state("total", "k")).rejects.toMatchObject(denied)

  const theirs = { tenant: "acme" }
  for (const other of [globex, plain]) {
    expect(await other.state("counter", "k")).toBe(0)
    expect(await Array.fromAsync(other.events({ follow: false }))).toEqual([])
    const crossings = [
      () => other.publish({ topic: "/in", ...theirs }),
      () => other.invoke({ target: { agent: "counter" }, ...theirs }),
      () => other.cancel("r", theirs),
      () => other.state("counter", "k", theirs),
      () => other.trace("one", theirs),
      () => other.deadLetters(theirs),
      () => other.pull("packer", theirs),
      () => Array.fromAsync(other.events({ follow: false, ...theirs })),
    ]
    for (const cross of crossings) await expect(cross()).rejects.toMatchObject(denied)
    const made = (await acme.trace("one"))[1]!.id
    const guesses = [
      () => other.trace("one"),
      () => other.trace(`#${seq}`),
      () => other.trace(made),
      () => other.cancel("r"),
      () => other.publish({ topic: "/in", causationId: made }),
    ]
    for (const guess of guesses) await expect(guess()).rejects.toMatchObject({ kind: "not_found" })
  }
  expect(await globex.publish({ topic: "/in", key: "k", id: "one" })).toMatchObject({ duplicate: false })
})

test("a tenant's dead letters are listed, retried and dropped only by that tenant", async () => {
  const daemon = await serveActors()
  const { acme, globex, plain } = await clients(daemon, { scope: everything })
  await acme.publish({ topic: "/bad" })
  const { id } = await vi.waitUntil(async () => (await acme.deadLetters()).items[0], 20_000)
  for (const other of [globex, plain]) {
    expect((await other.deadLetters()).items).toEqual([])
    await expect(other.retryDeadLetter(id)).rejects.toMatchObject(denied)
    await expect(other.dropDeadLetter(id)).rejects.toMatchObject(denied)
  }
  await acme.dropDeadLetter(id)
})

test("a worker gets only its own tenant's events, however many of others' wait before them", async () => {
  const daemon = await serveActors()
  const { acme, globex, plain } = await clients(daemon, { scope: everything })
  await globex.publish(Array.from({ length: 5000 }, (_, index) => ({ topic: "/pack", key: `k${index}` })))
  await acme.publish({ topic: "/pack", key: "k1" })
  expect(await plain.pull("packer")).toEqual([])
  const leases = await acme.pull("packer", { max: 10, waitMs: 10_000 })
  expect(leases.map(({ event }) => event.tenant)).toEqual(["acme"])
  const { lease } = leases[0]!
  await expect(globex.ack("packer", { lease })).rejects.toMatchObject({ kind: "conflict" })
  await acme.ack("packer", { lease, publish: [{ topic: "/packed" }] })
  expect(await Array.fromAsync(acme.events({ pattern: "/packed", follow: false }))).toMatchObject([
    { tenant: "acme", key: "k1" },
  ])
  expect(await daemon.eva.pull("packer", { max: 3, waitMs: 10_000 })).toHaveLength(3)
})

const rollingBack = (approvers: Approvers) =>
  defineAgent({
    on: "/alert",
    message: ({ payload }) => JSON.stringify(payload),
    model: scriptedModel(({ lastText, toolResults }) =>
      toolResults.length > 0 ? "Done." : { toolCalls: [{ name: "rollback", input: { service: lastText } }] },
    ),
    approvals: { approvers },
    tools: {
      rollback: defineTool({
        description: "Undo",
        inputSchema: { type: "object" },
        approval: always(),
        execute: () => 1,
      }),
    },
  })

test("an approver sees and decides only the requests of their own tenant", async () => {
  const daemon = await serve({ agents: { responder: rollingBack(["role:oncall"]) } })
  const { acme, globex, plain } = await clients(daemon, { roles: ["oncall"] })
  await daemon.eva.publish(["acme", "globex"].map((tenant) => ({ topic: "/alert", key: "db", payload: "db", tenant })))
  await vi.waitUntil(async () => (await daemon.eva.approvals.list()).items.length === 2, 20_000)
  const { items } = await acme.approvals.list()
  expect(items).toMatchObject([{ tenant: "acme", key: "db", owner: "eva", tool: "rollback" }])
  expect((await plain.approvals.list()).items).toEqual([])
  const answer = { sessionId: items[0]!.sessionId, requestId: items[0]!.requestId, decision: "allow" } as const
  for (const other of [globex, plain]) await expect(other.approvals.answer(answer)).rejects.toMatchObject(denied)
  await acme.approvals.answer(answer)
  expect((await daemon.eva.approvals.list()).items).toMatchObject([{ tenant: "globex" }])
  expect(checkLog(await Array.fromAsync(daemon.eva.events({ follow: false })))).toEqual([])
})

test("an approvers function decides for each request, in lists and in answers", async () => {
  const agent = rollingBack(({ id }, { session, tool, input }) => {
    if (session.key === "k3") throw new Error("A fault in the function")
    return id === "ann" && tool === "rollback" && JSON.stringify(input).includes("web")
  })
  const daemon = await serve({ logLevel: "none", agents: { responder: agent } })
  const { acme, globex } = await clients(daemon)
  for (const [index, payload] of ["db", "db", "db", "web", "web", "web"].entries()) {
    await daemon.eva.publish({ topic: "/alert", key: `k${index}`, payload, tenant: "acme" })
    await vi.waitUntil(async () => (await daemon.eva.approvals.list()).items.length > index, {
      timeout: 20_000,
      interval: 5,
    })
  }
  const first = await acme.approvals.list({ limit: 1 })
  const second = await acme.approvals.list({ limit: 1, after: first.next })
  expect([...first.items, ...second.items].map(({ key }) => key)).toEqual(["k4", "k5"])
  expect(second.next).toBeUndefined()
  expect((await globex.approvals.list()).items).toEqual([])

  const outcomes = []
  for (const { sessionId, requestId } of (await daemon.eva.approvals.list()).items)
    outcomes.push(
      await acme.approvals.answer({ sessionId, requestId, decision: "allow" }).then(
        () => true,
        () => false,
      ),
    )
  expect(outcomes).toEqual([false, false, false, false, true, true])
})

test("users with one ID in two tenants share no session, subagent or note", async () => {
  const model = scriptedModel(({ lastText, toolResults, ...request }) => {
    if (lastText === "recall") return String(JSON.stringify(request).includes("the code is 7"))
    const save = { name: "facts__save", input: { text: "the code is 7" } }
    const delegate = { name: "helper", input: { message: "hi" } }
    return toolResults.length > 0 ? "Saved." : { toolCalls: [save, delegate] }
  })
  const subagents = { helper: defineAgent({ description: "Helps", model: "scripted/echo" }) }
  const daemon = await serve({
    agents: { support: defineAgent({ model, subagents, memory: { facts: defineMemory({ scope: "agent" }) } }) },
  })
  const { acme, globex, plain } = await clients(daemon)
  const session = await acme.sessions.create()
  await session.send("save")
  expect((await acme.sessions.list()).items.map(({ tenant }) => tenant)).toEqual(["acme", "acme"])
  expect((await session.fork().then((fork) => fork.summary())).tenant).toBe("acme")
  for (const other of [globex, plain]) {
    expect((await other.sessions.list()).items).toEqual([])
    await expect(other.sessions.open(session.id, session.continuationToken).post("hi")).rejects.toMatchObject(denied)
    await expect(other.sessions.create({ tenant: "acme" })).rejects.toMatchObject(denied)
    expect((await (await other.sessions.create()).send("recall")).text).toBe("false")
  }
  expect((await (await daemon.eva.sessions.create({ tenant: "acme" })).send("recall")).text).toBe("true")
  expect((await daemon.eva.memory.list({ tenant: "acme" })).items).toMatchObject([{ tenant: "acme", owner: "agent" }])
  expect((await daemon.eva.memory.list({ tenant: "globex" })).items).toEqual([])
  expect(checkLog(await Array.fromAsync(daemon.eva.events({ follow: false })))).toEqual([])
})

test("a channel takes the tenant from its caller, or names one if the caller has none", async () => {
  const replies: Array<unknown> = []
  const hook = defineChannel({
    auth: [bearer({ token: "a", principal: { id: "hook", tenant: "acme" } }), bearer({ token: "any" })],
    routes: [
      POST("/say", async (request, { from, publish }) => {
        const { tenant } = await bodyOf(new Response(request.body))
        await publish({ topic: "/heard", tenant })
        return Response.json(await from("thread", { tenant }).send("hi"))
      }),
    ],
    deliver: (_, { tenant, address }) => replies.push([tenant, address]),
  })
  const { url, eva } = await serve({ agents: { support: defineAgent({ model: "scripted/echo", channels: { hook } }) } })
  const say = (token: string, tenant?: string) => ask(url, "POST /say", asBearer(token), { tenant })
  const sessions: Array<string> = []
  for (const sent of [() => say("a"), () => say("any", "acme"), () => say("any", "globex"), () => say("any")]) {
    sessions.push((await bodyOf(sent())).sessionId)
    await vi.waitUntil(() => replies.length === sessions.length, { timeout: 20_000, interval: 5 })
  }
  expect(sessions.map((id) => sessions.indexOf(id))).toEqual([0, 0, 2, 3])
  expect((await say("a", "globex")).status).toBe(403)
  const tenants = ["acme", "acme", "globex", undefined]
  expect(replies).toEqual(tenants.map((tenant) => [tenant, "thread"]))
  expect((await Array.fromAsync(eva.events({ pattern: "/heard", follow: false }))).map(({ tenant }) => tenant)).toEqual(
    tenants,
  )
})

test("over MCP, the same key, event ID and user are each tenant's own", async () => {
  const { eva, url } = await serve({
    actors: { counter: counting("separate") },
    workflows: { flow: defineWorkflow({ run: (_, ctx) => `${ctx.tenant} ${ctx.key}` }) },
    agents: { support: defineAgent({ description: "Helps", model: "scripted/echo" }) },
    mcp: { agents: ["counter", "flow", "support"], topics: ["/in"] },
  })
  const scope = { publish: ["/in"], names: ["counter", "flow", "support"] }
  const sessions: Array<string> = []
  for (const tenant of ["acme", "globex"]) {
    const credentials = asBearer((await eva.tokens.create({ principal: { id: "ann", tenant }, scope })).token)
    const call = async (name: string, input: object) =>
      (await mcp(url, credentials, "tools/call", { name, arguments: input })).result
    expect(await call("publish_in", { key: "k", id: "one" })).toMatchObject({ structuredContent: { duplicate: false } })
    expect(await call("counter", { key: "k" })).toMatchObject({ content: [{ text: tenant }] })
    expect(await eva.state("counter", "k", { tenant })).toBe(2)
    expect(await call("flow", { key: "k" })).toMatchObject({ content: [{ text: `${tenant} k` }] })
    expect(await call("counter", { key: "k", tenant: "other" })).toMatchObject({ isError: true })
    for (const sessionId of sessions)
      expect(await call("support", { message: "hi", sessionId })).toMatchObject({ isError: true })
    sessions.push((await call("support", { message: "hi" })).structuredContent.sessionId)
    expect((await eva.sessions.list({ tenant })).items).toMatchObject([{ sessionId: sessions.at(-1) }])
  }
  expect(checkLog(await Array.fromAsync(eva.events({ follow: false })))).toEqual([])
})

test("deleting a tenant whose turn waits for its budget frees the name, and leaves another's spending", async () => {
  const model = scriptedModel(() => "Hello.", { prices: { input: 0, output: 0, call: 1000 } })
  const daemon = await serve({ agents: { support: defineAgent({ model }) }, budgets: [{ usd: 1, by: "tenant" }] })
  const { eva, url } = daemon
  const { acme, globex } = await clients(daemon)
  for (const client of [acme, globex]) {
    await (await client.sessions.create()).send("hi")
    await (await client.sessions.create()).post("hi")
    for (const refused of [
      () => client.usage(),
      () => client.budgets.list(),
      () => client.budgets.raise({ usd: 1, tenant: "acme" }),
    ])
      await expect(refused()).rejects.toMatchObject(denied)
  }
  await vi.waitUntil(async () => (await eva.budgets.list()).filter(({ waiting }) => waiting === 1).length === 2, 20_000)
  await eva.budgets.raise({ usd: 0.5, tenant: "acme" })

  expect((await ask(url, "DELETE /v1/tenants/acme", json)).status).toBe(200)
  expect(await eva.budgets.list()).toMatchObject([{ name: "globex", spentUsd: 1, waiting: 1 }])
  expect((await eva.usage({ by: ["tenant"] })).rows).toMatchObject([{ tenant: "globex", usd: 1 }])
  expect(JSON.stringify(await Array.fromAsync(eva.events({ follow: false })))).not.toContain("acme")
  expect((await (await eva.sessions.create({ tenant: "acme" })).send("hi")).text).toBe("Hello.")
  expect(await eva.budgets.list({ tenant: "acme" })).toMatchObject([{ spentUsd: 1, raisedUsd: 0, waiting: 0 }])
})

test("a forwarder that has a tenant can speak only for users in it", async () => {
  const auth = forwarded({ by: bearer({ token: "a", principal: { id: "proxy", tenant: "acme" } }) })
  const asked = async (user: Principal) =>
    auth(new Request("http://localhost", { headers: { ...asBearer("a"), "eva-principal": JSON.stringify(user) } }))
  expect(await asked({ id: "ann" })).toEqual({ id: "ann", tenant: "acme" })
  await expect(asked({ id: "ann", tenant: "globex" })).rejects.toMatchObject(denied)
})
