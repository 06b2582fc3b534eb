import { expect, test } from "vitest"
import { z } from "zod"
import {
  always,
  defineActor,
  defineAgent,
  defineTool,
  never,
  once,
  type Principal,
  scriptedModel,
} from "../../src/index.ts"
import { folder, startAt } from "../helpers.ts"
import { calling, chat, dataOf, forever, history, noting, seen, watched } from "./kit.ts"

const allow = (requestId = "req_1") => ({ requestId, decision: "allow" }) as const
const deny = (requestId = "req_1") => ({ requestId, decision: "deny" }) as const

test("a tool without approval runs behind a recorded permission", async () => {
  const { session } = await chat({ model: calling("look"), tools: { look: noting([], "look") } })
  await session.send("go")
  expect((await history(session)).filter(({ data }) => "callId" in data)).toMatchObject([
    { type: "permission.requested" },
    { type: "permission.resolved", data: { decision: "allow", by: "policy" } },
    { type: "tool.started" },
    { type: "action.result", data: { status: "ok", output: "look" } },
  ])
})

test("answers in reverse each go to their call; a repeat changes nothing; a contradiction is a conflict", async () => {
  const runs: Array<string> = []
  const tools = Object.fromEntries(["a", "b", "c"].map((name) => [name, noting(runs, name, { approval: always() })]))
  const { eva, session } = await chat({ model: calling("a", "b", "c"), tools })
  expect((await session.send("go")).requests.map(({ tool }) => tool)).toEqual(["a", "b", "c"])
  await session.answer(allow("req_3"))
  await session.answer(allow("req_3"))
  await expect(async () => session.answer(deny("req_3"))).rejects.toMatchObject({ kind: "conflict" })
  await expect(async () => session.answer(deny("req_9"))).rejects.toMatchObject({ kind: "not_found" })
  await session.answer(deny("req_2"))
  expect((await session.answer(allow("req_1"))).text).toBe("a | The tool did not run. A person said no. | c")
  expect([runs, (await eva.approvals.list()).items]).toEqual([["c", "a"], []])
})

test("of two answers that race, one stands and the other is a conflict", async () => {
  const runs: Array<string> = []
  const { eva, session } = await chat({
    model: calling("pay"),
    tools: { pay: noting(runs, "pay", { approval: always() }) },
  })
  await session.send("go")
  const answers = [allow(), deny(), allow()].map((answer) => eva.approvals.answer({ sessionId: session.id, ...answer }))
  expect((await Promise.allSettled(answers)).map(({ status }) => status)).toEqual([
    "fulfilled",
    "rejected",
    "fulfilled",
  ])
  await seen(session, "turn.completed")
  expect(runs).toEqual(["pay"])
})

test("a message is visibly queued behind an approval, which stands", async () => {
  const runs: Array<string> = []
  const model = watched([{ toolCalls: [{ name: "pay" }] }, "Not paid.", "Hello."])
  const { session } = await chat({ model, tools: { pay: noting(runs, "pay", { approval: always() }) } })
  await session.send("go")
  expect(await session.send("hello?")).toMatchObject({ stopReason: "parked", requests: [{ requestId: "req_1" }] })
  expect((await session.state()).queue).toMatchObject([{ text: "hello?" }])
  expect((await session.answer(deny())).text).toBe("Not paid.")
  await seen(session, "turn.completed", 2)
  expect(model.requests[1]!.messages.at(-1)).toMatchObject({
    results: [{ isError: true, text: expect.stringContaining("did not run") }],
  })
  expect(runs).toEqual([])
})

test.each([
  ["always()", always(), ["parked", "parked"]],
  ["once()", once(), ["parked", "final"]],
  ["never()", never(), ["final", "final"]],
  ["a function that says no need", () => false, ["final", "final"]],
  ["a function that asks", () => Promise.resolve(true), ["parked", "parked"]],
  ["a function that throws", () => Promise.reject(new Error("oops")), ["parked", "parked"]],
  ["a list, by its strictest", [never(), always()], ["parked", "parked"]],
])("%s decides who is asked", async (_, approval, expected) => {
  const runs: Array<string> = []
  const { eva, session } = await chat({ model: calling("pay"), tools: { pay: noting(runs, "pay", { approval }) } })
  for (const stop of expected) {
    const { stopReason, requests } = await session.send("go")
    expect(stopReason).toBe(stop)
    for (const { requestId } of requests) await session.answer(allow(requestId))
  }
  expect(runs).toHaveLength(2)
  expect((await (await eva.sessions.create()).send("go")).stopReason).toBe(expected[0])
})

test("an approval function sees the checked input, can deny, and its invocations are not the tool's", async () => {
  const ask = { target: { agent: "echo" } }
  const pay = defineTool({
    description: "Pays",
    inputSchema: z.object({ cents: z.int().default(5) }),
    approval: async ({ cents }, ctx) => ((await ctx.invoke<number>({ ...ask, input: cents })) > 100 ? "deny" : "allow"),
    execute: (_, ctx) => ctx.invoke({ ...ask, input: "paid" }),
  })
  const actors = { echo: defineActor({ handle: ({ payload }) => payload }) }
  const { session } = await chat(
    { model: calling("pay", { name: "pay", input: { cents: 500 } }), tools: { pay } },
    { actors },
  )
  expect((await session.send("go")).text).toBe("paid | The tool did not run. Policy forbids it.")
})

test("neither a tool nor an agent can loosen the project's policy, and a denied tool is not offered", async () => {
  const runs: Array<string> = []
  const model = watched([{ toolCalls: [{ name: "wipe" }, { name: "pay" }] }])
  const tools = { wipe: noting(runs, "wipe", { risk: "destructive" }), pay: noting(runs, "pay", { approval: never() }) }
  const policy = { risk: { destructive: "deny" }, tools: { "p*": "ask" } } as const
  const { session } = await chat({ model, tools, policy: { tools: { "*": "allow" } } }, { policy })
  expect((await session.send("go")).requests).toMatchObject([{ tool: "pay" }])
  expect(await dataOf(session, "permission.resolved")).toMatchObject([{ tool: "wipe", decision: "deny", by: "policy" }])
  expect(model.requests[0]!.tools.map(({ name }) => name)).not.toContain("wipe")
  expect(runs).toEqual([])
})

test("an owner cannot approve their own call; an approver can, and is recorded", async () => {
  const tools = { pay: noting([], "pay", { approval: always() }) }
  const { eva } = await chat({ model: calling("pay"), tools, approvals: { approvers: ["role:finance"] } })
  const post = async (principal: Principal, path: string, body: object): Promise<Response> => {
    const { token } = await eva.tokens.create({ principal })
    const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" }
    return eva.fetch(
      new Request(`http://localhost/v1/session${path}`, { method: "POST", headers, body: JSON.stringify(body) }),
    )
  }
  const grant = await (await post({ id: "customer" }, "", { message: "go" })).json()
  const { sessionId, continuationToken } = z
    .object({ sessionId: z.string(), continuationToken: z.string() })
    .parse(grant)
  const session = eva.sessions.open(sessionId)
  await seen(session, "input.requested")
  expect((await post({ id: "customer" }, `/${sessionId}/input`, { continuationToken, ...allow() })).status).toBe(403)
  expect((await post({ id: "clerk", roles: ["finance"] }, `/${sessionId}/input`, allow())).status).toBe(202)
  expect(await dataOf(session, "permission.resolved")).toMatchObject([{ decision: "allow", by: "clerk" }])
})

test("an approval that nobody answers is denied at its time-out", async () => {
  const runs: Array<string> = []
  const a = defineAgent({
    model: calling("pay"),
    tools: { pay: noting(runs, "pay", { approval: always() }) },
    approvals: { timeout: "2 days" },
  })
  const { eva, advance } = await startAt(0, { agents: { a } })
  const session = await eva.sessions.create()
  expect((await session.send("go")).requests).toMatchObject([{ expiresAt: 172_800_000 }])
  await advance(172_799_999)
  expect((await session.summary()).status).toBe("parked")
  await advance(1)
  await seen(session, "turn.completed")
  expect(await dataOf(session, "action.result")).toMatchObject([
    { status: "denied", text: expect.stringContaining("in time") },
  ])
  await expect(async () => session.answer(allow())).rejects.toMatchObject({ kind: "conflict" })
  expect(runs).toEqual([])
})

test("ask_question parks the turn, and the answer is its result", async () => {
  const { session } = await chat({
    model: calling({ name: "ask_question", input: { question: "Which?", options: ["red"] } }),
  })
  expect((await session.send("go")).requests).toMatchObject([{ kind: "question", prompt: "Which?", options: ["red"] }])
  await expect(async () => session.answer(allow())).rejects.toThrow("This is a question")
  expect((await session.answer({ requestId: "req_1", answer: "blue" })).text).toBe("blue")
})

test("a cancel withdraws an approval, which can then no longer run its tool", async () => {
  const runs: Array<string> = []
  const { eva, session } = await chat({
    model: calling("pay"),
    tools: { pay: noting(runs, "pay", { approval: always() }) },
  })
  await session.send("go")
  await session.cancel()
  await expect(async () => session.answer(allow())).rejects.toMatchObject({ kind: "conflict" })
  expect([runs, (await eva.approvals.list()).items]).toEqual([[], []])
})

test("after a time-out, the same call goes to a person, in a fork too", async () => {
  const { session } = await chat({
    model: calling("slow"),
    tools: { slow: noting([], "slow", { timeout: 10, execute: forever }) },
  })
  expect((await session.send("go")).text).toMatch(/timeout of 10 ms\. Outcome unknown/u)
  for (const each of [await session.fork(), session]) {
    expect((await each.send("go")).requests).toMatchObject([{ prompt: expect.stringContaining("cut off before") }])
  }
})

test("after a deploy, a parked call finds its tool by name and has its input checked again", async () => {
  const [data, runs] = [folder(), new Array<string>()]
  const names = ["kept", "changed", "removed", "forbidden"]
  const old = Object.fromEntries(names.map((name) => [name, noting(runs, `old ${name}`, { approval: always() })]))
  const before = await chat({ model: calling(...names), tools: old }, { data })
  const { requests } = await before.session.send("go")
  await before.eva.close()

  const tools = {
    added: noting(runs, "added"),
    kept: noting(runs, "new"),
    changed: noting(runs, "changed", { inputSchema: z.object({ cents: z.int() }) }),
    forbidden: noting(runs, "forbidden"),
  }
  const { eva } = await chat(
    { model: scriptedModel(() => "done"), tools, policy: { tools: { forbidden: "deny" } } },
    { data },
  )
  const session = eva.sessions.open(before.session.id)
  for (const { requestId } of requests) await session.answer(allow(requestId))
  expect(await dataOf(session, "action.result")).toMatchObject([
    { output: "new" },
    ...["cents", "no tool", "deny"].map((text) => ({ status: "error", text: expect.stringContaining(text) })),
  ])
  expect([runs, await dataOf(session, "turn.completed")]).toMatchObject([["new"], [{ stopReason: "final" }]])
})
