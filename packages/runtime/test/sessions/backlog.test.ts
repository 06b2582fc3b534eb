import { byOwner, emptySession, foldSession, type SessionFact, SessionFold } from "@evabus/core"
import { spawn } from "node:child_process"
import { once } from "node:events"
import { expect, test } from "vitest"
import { runtimeUrl } from "../../../../build/TestPrograms.ts"
import {
  type AgentOptions,
  always,
  defineActor,
  defineAgent,
  defineTool,
  type Runtime,
  scriptedModel,
} from "../../src/index.ts"
import { folder, idle, logged, payloads, range, start, startAt, until } from "../helpers.ts"
import { calling, chat, dataOf, forever, history, noting, seen, watched } from "./kit.ts"

const echo = scriptedModel(({ lastText }) => lastText)
const paying = { model: calling("pay"), tools: { pay: noting([], "paid", { approval: always() }) } }

const agents = (options: AgentOptions) => ({
  a: defineAgent({
    on: "/in",
    reply: "/out",
    message: ({ payload }) => (typeof payload === "string" ? payload : JSON.stringify(payload)),
    ...options,
  }),
})

const send = (eva: Runtime, count: number): Promise<unknown> =>
  eva.publish(range(count).map((payload) => ({ topic: "/in", key: "k", payload })))

const outputs = async (eva: Runtime): Promise<Array<unknown>> =>
  (await payloads(eva, "/out")).map((response) => Object(response).output)

const facts = (eva: Runtime, type: string): ReturnType<typeof logged> => logged(eva, `/eva/session/a/${type}`)

const approve = async (eva: Runtime): Promise<void> => {
  await until(async () => (await eva.approvals.list()).items.length > 0)
  const { sessionId, requestId } = (await eva.approvals.list()).items[0]!
  await eva.sessions.open(sessionId).answer({ requestId, decision: "allow" })
}

test("events for a busy agent stay in its backlog, and out of its session", async () => {
  const eva = await start({ agents: agents({ model: scriptedModel(forever) }), limits: { drain: 0 } })
  await send(eva, 3000)
  await until(async () => (await facts(eva, "context.built")).length > 0)
  const { subscriptions } = await eva.status()
  expect(subscriptions.find(({ name }) => name === "a")).toMatchObject({ backlog: 2999, blockedKeys: 0 })
  expect(byOwner(subscriptions)).toMatchObject([{ name: "a", backlog: 3000 }])
  expect(await facts(eva, "user.message")).toHaveLength(1)
})

test("events for a parked agent wait over a restart, delay no other key, and then take their turns in order", async () => {
  const options = { data: folder(), agents: agents(paying) }
  const before = await start(options)
  await send(before, 3)
  await until(async () => (await facts(before, "session.waiting")).length > 0)
  await before.close()

  const eva = await start(options)
  await eva.publish({ topic: "/in", key: "other", payload: "other" })
  await until(async () => (await eva.approvals.list()).items.length === 2)
  expect(await facts(eva, "user.message")).toHaveLength(2)
  for (const _ of range(4)) await approve(eva)
  await idle(eva)
  expect((await facts(eva, "user.message")).map(({ payload }) => Object(payload).text)).toEqual([
    "0",
    "other",
    "1",
    "2",
  ])
  expect(await outputs(eva)).toHaveLength(4)
})

test.each(["turn.started", "turn.completed"])(
  "a backlog is answered once and in order after a kill at %s",
  async (type) => {
    const data = folder()
    const script = `
    import { createRuntime, defineAgent, scriptedModel } from "${runtimeUrl}"
    const a = defineAgent({ on: "/in", reply: "/out", message: (e) => String(e.payload), model: scriptedModel((r) => r.lastText) })
    const eva = await createRuntime({ data: ${JSON.stringify(data)}, logLevel: "none", agents: { a } })
    await eva.publish(Array.from({ length: 20 }, (_, payload) => ({ topic: "/in", key: "k", payload })))
    for await (const { payload } of eva.events({ pattern: "/eva/session/a/${type}", after: 0 }))
      if (payload.turn === 3) process.kill(process.pid, "SIGKILL")`
    const child = spawn(process.execPath, ["--input-type=module", "-e", script], { stdio: "inherit" })
    expect(await once(child, "close")).toEqual([null, "SIGKILL"])
    const eva = await start({ data, agents: agents({ model: echo }) })
    await idle(eva)
    expect(await outputs(eva)).toEqual(range(20).map(String))
  },
)

test.each(["merge", "steer"] as const)(
  "under %s, a turn takes a bounded number of events, and all are answered",
  async (turnPolicy) => {
    const eva = await start({ agents: agents({ model: scriptedModel(() => "ok"), turnPolicy }) })
    await send(eva, 450)
    await idle(eva)
    const takings = [...(await facts(eva, "turn.started")), ...(await facts(eva, "turn.steered"))]
    const most = Math.max(...takings.map(({ payload }) => Object(payload).messages.length))
    expect([most > 1, most <= 100, (await outputs(eva)).length]).toEqual([true, true, 450])
  },
)

test("the events behind a session that is ended go to the key's next session", async () => {
  const eva = await start({
    agents: agents({
      ...paying,
      model: scriptedModel(({ lastText }) => (lastText === "0" ? { toolCalls: [{ name: "pay" }] } : lastText)),
    }),
  })
  await send(eva, 3)
  await until(async () => (await eva.approvals.list()).items.length > 0)
  await eva.sessions.open((await eva.sessions.list()).items[0]!.sessionId).end()
  await idle(eva)
  expect(await outputs(eva)).toEqual([undefined, "1", "2"])
})

test.each(["events", "direct messages"])("rate limits the turns that %s start in one session", async (kind) => {
  const model = watched(() => "ok")
  const { eva, advance } = await startAt(0, { agents: agents({ model, rate: { limit: 1, per: "5 seconds" } }) })
  if (kind === "events") await send(eva, 10)
  else {
    const { sessionId } = await eva.sessions.create({ message: "first" }).then((session) => session.summary())
    for (const _ of range(9)) await eva.sessions.open(sessionId).post("next")
  }
  for (const turns of [1, 2, 3]) {
    await advance(4999)
    expect(model.requests).toHaveLength(turns)
    await advance(1)
  }
})

test("an approved turn goes on without waiting for the rate, and without using it", async () => {
  const { eva, advance } = await startAt(0, { agents: agents({ ...paying, rate: { limit: 1, per: "1 minute" } }) })
  await send(eva, 2)
  await approve(eva)
  await advance(0)
  expect([await outputs(eva), (await facts(eva, "turn.started")).length]).toEqual([["paid"], 1])
  await advance(60_000)
  expect(await facts(eva, "turn.started")).toHaveLength(2)
})

test.each([3, 1500])("an approved turn goes on while %i other keys wait for the rate", async (count) => {
  const eva = await start({ agents: agents({ ...paying, rate: { limit: 1, per: "1 hour" } }) })
  await eva.publish(range(count + 1).map((payload) => ({ topic: "/in", key: `k${payload}`, payload })))
  await until(async () => (await facts(eva, "user.message")).length === count + 1)
  await approve(eva)
  await until(async () => (await outputs(eva)).length > 0)
  expect(await facts(eva, "turn.started")).toHaveLength(1)
})

test("a turn goes on with its subagent's answer while other keys wait for the rate", async () => {
  const helper = defineAgent({ description: "Helps", model: echo })
  const model = calling({ name: "helper", input: { message: "hello" } })
  const eva = await start({ agents: agents({ model, subagents: { helper }, rate: { limit: 1, per: "1 hour" } }) })
  await eva.publish(range(3).map((payload) => ({ topic: "/in", key: `k${payload}`, payload })))
  await until(async () => (await outputs(eva)).length > 0)
  expect(await outputs(eva)).toEqual(["hello"])
})

test("a full session refuses a new message but not a repeat, also after a restart, and later answers all that it took", async () => {
  const agent = { ...paying, limits: { queuedMessages: 3 } }
  const data = folder()
  const { eva: before, session } = await chat(agent, { data })
  await session.post("park")
  await seen(session, "session.waiting")
  const sent = await Promise.allSettled(range(10).map((index) => session.post("more", { id: `m${index}` })))
  expect(sent.filter(({ status }) => status === "fulfilled")).toHaveLength(3)
  await idle(before)
  await before.close()

  const eva = await start({ data, agents: { a: defineAgent(agent) } })
  const again = eva.sessions.open(session.id)
  await expect(again.post("more")).rejects.toMatchObject({ kind: "resource_exhausted" })
  expect(await again.post("more", { id: "m0" })).toMatchObject({ duplicate: true })
  for (const _ of range(4)) await approve(eva)
  await idle(eva)
  expect(await dataOf(again, "turn.completed")).toHaveLength(4)

  const fold = new SessionFold()
  let state = emptySession
  for (const event of await history(again)) {
    fold.add(event)
    expect(fold.state()).toEqual((state = foldSession(state, event)))
  }
})

test("a queue of 300,000 messages is folded within a test's time", () => {
  const fold = new SessionFold()
  for (const index of range(300_000))
    fold.add({ type: "user.message", data: { id: `${index}`, text: "x" } } satisfies SessionFact)
  fold.add({ type: "turn.started", data: { turn: 1, messages: ["0"] } })
  expect([fold.state().queue.length, fold.state().turn?.inputs[0]?.id]).toEqual([299_999, "0"])
})

/** An agent with one place, whose turn for a number calls an actor, which calls the agent again. */
const chains = (key: string | undefined, hold: () => unknown = () => {}) => {
  const counts = { open: 0, most: 0 }
  const ask = defineTool({
    description: "Asks",
    idempotent: true,
    async execute(_, ctx) {
      counts.most = Math.max(counts.most, ++counts.open)
      return ctx.invoke({ target: { agent: "back" }, key: "" }).finally(() => counts.open--)
    },
  })
  const back = defineActor({ handle: (_, ctx) => ctx.invoke({ target: { agent: "a" }, input: "inner", key }) })
  const model = scriptedModel(async ({ lastText, toolResults }) => {
    if (toolResults[0]) return toolResults[0].text
    return lastText === "inner" ? (await hold(), "done") : { toolCalls: [{ name: "ask" }] }
  })
  return { counts, actors: { back }, agents: agents({ model, tools: { ask }, concurrency: 1 }), limits: { drain: 0 } }
}

const burst = (eva: Runtime, count: number): Promise<unknown> =>
  eva.publish(range(count).map((payload) => ({ topic: "/in", key: `k${payload}`, payload })))

test.each([undefined, "inner"])(
  "chains that come back to an agent with the key %s end, and no fresh event takes a lent place",
  async (key) => {
    const { counts, ...options } = chains(key)
    const eva = await start(options)
    await burst(eva, 20)
    await idle(eva)
    expect([await outputs(eva), counts.most]).toEqual([range(40).map(() => "done"), 1])
  },
)

test.each([undefined, "inner"])("a turn with the key %s is still awaited after a restart", async (key) => {
  const data = folder()
  const { counts: _, ...stuck } = chains(key, forever)
  const before = await start({ ...stuck, data })
  await burst(before, 5)
  await until(async () => (await facts(before, "context.built")).length === 2)
  await before.close()
  const { counts: __, ...options } = chains(key)
  const eva = await start({ ...options, data })
  await idle(eva)
  expect(await outputs(eva)).toEqual(range(10).map(() => "done"))
})

test("an awaited turn is still awaited after it has parked, and so are its subagent's turns", async () => {
  const again = defineTool({
    description: "Again",
    execute: (_, ctx) => ctx.invoke({ target: { agent: "a" }, input: "inner", key: "" }),
  })
  const helper = defineAgent({
    description: "Helps",
    concurrency: 1,
    tools: { again },
    model: scriptedModel(
      ({ lastText, toolResults }) =>
        toolResults[0]?.text ?? (lastText === "inner" ? "done" : { toolCalls: [{ name: "again" }] }),
    ),
  })
  const model = scriptedModel(
    ({ lastText, toolResults }) =>
      toolResults[0]?.text ?? { toolCalls: [{ name: "helper", input: { message: lastText } }] },
  )
  const eva = await start({ agents: agents({ model, subagents: { helper }, concurrency: 1 }) })
  await burst(eva, 10)
  await idle(eva)
  expect(await outputs(eva)).toEqual(range(20).map(() => "done"))
})

test("a tool that returns without awaiting its invocation lends its turn's place no longer", async () => {
  const [called, left] = [Promise.withResolvers<void>(), Promise.withResolvers<unknown>()]
  const slow = defineActor({ handle: () => (called.resolve(), forever()) })
  const leave = defineTool({
    description: "Leaves",
    execute: (_, ctx) => (ctx.invoke({ target: { agent: "slow" } }).catch(left.resolve), called.promise),
  })
  const model = scriptedModel(({ toolResults }) =>
    toolResults.length > 0 ? forever() : { toolCalls: [{ name: "leave" }] },
  )
  const eva = await start({ actors: { slow }, agents: agents({ model, tools: { leave } }), limits: { drain: 0 } })
  await send(eva, 1)
  expect(await left.promise).toMatchObject({ kind: "cancelled" })
})

test("a turn whose tool left an invocation behind calls its model again only when it has its place back", async () => {
  const [began, release] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()]
  const calls: Array<string> = []
  const leave = defineTool({
    description: "Leaves",
    execute: (_, ctx) => (void ctx.invoke({ target: { agent: "a" }, key: "other", input: "Inner" }), began.promise),
  })
  const model = scriptedModel(async ({ lastText, toolResults }) => {
    if (toolResults.length > 0) return (calls.push("outer goes on"), "done")
    if (lastText !== "Inner") return { toolCalls: [{ name: "leave" }] }
    began.resolve()
    await release.promise
    return (calls.push("inner ends"), "done")
  })
  const eva = await start({ agents: agents({ model, tools: { leave }, concurrency: 1 }) })
  await send(eva, 1)
  await until(async () => (await payloads(eva, "/eva/session/a/action.result")).length > 0)
  // A commit later, a turn that did not wait has called its model.
  await eva.publish({ topic: "/later" })
  await eva.publish({ topic: "/later" })
  release.resolve()
  await idle(eva)
  expect(calls).toEqual(["inner ends", "outer goes on"])
})
