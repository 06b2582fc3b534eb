import { createTestRuntime, type TestRuntime } from "@evabus/testing"
import { expect, onTestFinished, test } from "vitest"
import {
  type AgentOptions,
  type Budget,
  defineAgent,
  defineDynamic,
  defineTool,
  type Model,
  type ModelReply,
  type ModelRequest,
} from "../../src/index.ts"
import { folder, logged, range, seeded, start, until } from "../helpers.ts"
import { forever } from "./kit.ts"
import { failure, isSummary, picky } from "./provider-kit.ts"

const NOON = Date.UTC(2027, 0, 20, 12)

type Answer = (request: ModelRequest) => Partial<ModelReply> | Promise<Partial<ModelReply>>

/** Input is free, and a reply of 1,000 tokens costs a dollar. It heeds its output limit, and keeps its own bill. */
const metered = (answer: Answer = () => ({}), more: Partial<Model> = {}) => {
  const model = {
    id: "house/m",
    contextWindowTokens: 200_000,
    prices: { input: 0, output: 1000 },
    ...more,
    billed: 0,
    limits: new Array<number | undefined>(),
    async generate(request: ModelRequest): Promise<ModelReply> {
      const { maxOutputTokens: limit = Infinity } = request
      model.limits.push(request.maxOutputTokens)
      const { usage = { input: 10, output: 1000 }, ...reply } = await answer(request)
      const output = Math.min(usage.output, limit)
      model.billed += output
      const finish = output < usage.output ? "length" : "stop"
      return {
        content: [{ type: "text", text: finish === "stop" ? "whole" : "wh" }],
        finish,
        ...reply,
        usage: { ...usage, output },
      }
    },
  }
  return model
}

const world = async (
  budgets: Array<Budget> | undefined,
  agents: Record<string, AgentOptions>,
): Promise<TestRuntime> => {
  const defined = Object.entries(agents).map(
    ([name, options]) =>
      [
        name,
        defineAgent({ on: `/${name}`, reply: "/out", message: ({ payload }) => JSON.stringify(payload), ...options }),
      ] as const,
  )
  const eva = await createTestRuntime({ now: NOON, budgets, agents: Object.fromEntries(defined) })
  onTestFinished(() => eva.close())
  return eva
}

const send = async (eva: TestRuntime, count: number, tenant?: string, topic = "/a"): Promise<void> => {
  await eva.publish(range(count).map((payload) => ({ topic, payload, tenant })))
  await eva.settle()
}

const answers = async (eva: TestRuntime): Promise<Array<unknown>> =>
  (await eva.published("/out")).map(({ payload }) => Object(payload).output ?? payload)

const facts = async (eva: TestRuntime, type: string): Promise<Array<unknown>> =>
  (await eva.published(`/eva/session/*/${type}`)).map(({ payload }) => payload)

const calls = (name: string, input: object): Partial<ModelReply> => ({
  content: [{ type: "tool-call", id: "", name, arguments: JSON.stringify(input) }],
})

test("a call, its turn and its session have a cost, with cached and reasoning tokens at their own prices", async () => {
  const usage = { input: 1000, cacheRead: 600, cacheWrite: 100, output: 50, reasoning: 20 }
  const prices = { input: 3, output: 15, cacheRead: 0.3, cacheWrite: 3.75, reasoning: 20 }
  const model = metered(() => ({ usage }), { prices })
  const eva = await world(undefined, { a: { model } })
  const session = await eva.sessions.create()
  const usd = 0.002305
  expect([await session.send("one"), await session.send("two")]).toMatchObject([{ usd }, { usd }])
  expect(await facts(eva, "message.completed")).toMatchObject([{ usage: { usd } }, { usage: { usd } }])
  await eva.settle()
  expect([(await session.state()).usage.usd, (await session.summary()).usd]).toEqual([0.00461, 0.00461])
  expect(await eva.usage()).toMatchObject({
    rows: [{ agent: "a", model: "house/m", calls: 2, cacheRead: 1200, usd: 0.00461 }],
  })
  expect(model.limits).toEqual([undefined, undefined])
})

test("at the limit turns wait without a place, through a restart, for a raise or the next period", async () => {
  const model = metered()
  const eva = await world([{ usd: 3, per: "1 day", by: "tenant" }], {
    a: { model, maxOutputTokens: 1000, concurrency: 1 },
  })
  await send(eva, 8, "acme")
  await send(eva, 1, "bolt")
  expect(await answers(eva)).toHaveLength(4)
  const resetsAt = Date.UTC(2027, 0, 21)
  expect(await facts(eva, "model.waiting")).toMatchObject(
    range(5).map(() => ({ reason: "budget", budget: { by: "tenant", resetsAt } })),
  )
  await eva.restart()
  await eva.settle()
  expect(await eva.budgets.list()).toMatchObject([
    { by: "tenant", name: "acme", per: "1 day", usd: 3, spentUsd: 3, waiting: 5, resetsAt },
    { name: "bolt", spentUsd: 1, waiting: 0 },
  ])
  expect(await eva.budgets.raise({ tenant: "acme", usd: 1 })).toMatchObject({ usd: 4, raisedUsd: 1 })
  await eva.advance("11 hours")
  expect(await answers(eva)).toHaveLength(5)
  await eva.advance("2 hours")
  expect(await eva.budgets.list({ tenant: "acme" })).toMatchObject([{ usd: 3, spentUsd: 3, waiting: 1 }])
  await eva.advance("1 day")
  expect(await answers(eva)).toEqual(range(9).map(() => "whole"))
  await eva.verify()
})

test("turns that wait only for others' reservations go on as those are settled", async () => {
  const model = metered(() => ({ usage: { input: 1, output: 10 } }))
  const eva = await world([{ usd: 3 }], { a: { model, maxOutputTokens: 1000 } })
  await send(eva, 100)
  await eva.advance("10 seconds")
  expect(await answers(eva)).toHaveLength(100)
  expect(await eva.budgets.list()).toMatchObject([{ spentUsd: 1, waiting: 0 }])
})

test("a reply that a lowered limit cuts off is paid for, is no answer, and is made again once there is room", async () => {
  const model = metered()
  const eva = await world([{ usd: 0.6, per: "1 day" }], { a: { model } })
  await send(eva, 1)
  await eva.advance("3 days")
  expect([model.limits, await answers(eva), await facts(eva, "message.completed")]).toEqual([[600], [], []])
  expect((await facts(eva, "model.waiting")).at(-1)).toMatchObject({ budget: { needsUsd: 0.601 } })
  await eva.budgets.raise({ usd: 2 })
  await eva.settle()
  expect([model.limits, await answers(eva)]).toEqual([[600, 2600], ["whole"]])
  expect(await facts(eva, "turn.completed")).toMatchObject([{ stopReason: "final", usd: 1.6 }])
  const [{ sessionId } = { sessionId: "" }] = (await eva.sessions.list()).items
  expect((await eva.sessions.open(sessionId).request()).request).toMatchObject({ maxOutputTokens: 2600 })
  await eva.verify()
})

test("a budget shortens no reply that it can pay for, and the agent's own limit still ends a turn", async () => {
  const [long, limited] = [metered(() => ({ usage: { input: 1, output: 10_000 } })), metered()]
  const eva = await world([{ usd: 100 }], { a: { model: long }, b: { model: limited, maxOutputTokens: 500 } })
  await send(eva, 1)
  await send(eva, 1, undefined, "/b")
  expect([long.limits, limited.limits]).toEqual([[8192, 16_384], [500]])
  expect(await facts(eva, "turn.completed")).toMatchObject([{ stopReason: "final" }, { stopReason: "limit" }])
})

test("a call that a crash cuts off keeps its reservation, and one that the provider refuses costs nothing", async () => {
  const script = [forever, () => Promise.reject(failure("unavailable"))]
  const model = metered(() => script.shift()?.() ?? {})
  const eva = await world([{ usd: 10 }], { a: { model, maxOutputTokens: 2000 } })
  await send(eva, 1)
  await eva.crash()
  await eva.restart()
  await eva.advance("1 minute")
  expect([model.limits.length, await answers(eva)]).toEqual([3, ["whole"]])
  expect(await eva.budgets.list()).toMatchObject([{ spentUsd: 3 }])
  expect((await eva.usage()).total).toMatchObject({ calls: 1, usd: 1, reservedUsd: 2 })
})

test("a turn that waits can be cancelled, and leaves its line", async () => {
  const eva = await world([{ usd: 0, by: "session" }], { a: { model: metered() } })
  const session = await eva.sessions.create({ message: "hello" })
  await eva.settle()
  expect(await eva.budgets.list()).toMatchObject([{ name: session.id, waiting: 1 }])
  await session.cancel()
  await eva.settle()
  expect(await eva.budgets.list({ session: session.id })).toMatchObject([{ waiting: 0 }])
  await eva.budgets.raise({ session: session.id, usd: 5 })
  expect(await session.send("again")).toMatchObject({ stopReason: "final" })
})

test("a search that a budget cannot pay for waits, once the other tools have ended, and can be cancelled", async () => {
  const both = [calls("web_search", { query: "q" }), calls("slow", {})].flatMap(({ content }) => content!)
  const model = metered(
    ({ webSearch, messages }) => (webSearch || messages.at(-1)?.role === "tool" ? {} : { content: both }),
    { searchesWeb: true, prices: { input: 0, output: 1000, search: 1000 } },
  )
  const [held, ran] = [Promise.withResolvers<string>(), new Array<string>()]
  const slow = defineTool({ description: "Slow", inputSchema: {}, execute: () => (ran.push("slow"), held.promise) })
  const policy = { tools: { web_search: "allow", slow: "allow" } } as const
  const eva = await world([{ usd: 3, by: "tenant" }], { a: { model, maxOutputTokens: 1000, tools: { slow }, policy } })
  await eva.publish(["acme", "bolt"].map((tenant) => ({ topic: "/a", payload: 1, tenant })))
  await until(async () => (await facts(eva, "model.waiting")).length === 2)
  held.resolve("done")
  await eva.settle()
  await eva.restart()
  await eva.settle()
  expect(await eva.budgets.list()).toMatchObject([{ waiting: 1 }, { waiting: 1 }])
  expect((await eva.status()).subscriptions).toContainEqual(expect.objectContaining({ waitingFor: { budget: 2 } }))

  await eva.budgets.raise({ tenant: "acme", usd: 10 })
  const waiting = (await eva.published("/eva/session/*/model.waiting")).find(({ tenant }) => tenant === "bolt")!
  await eva.sessions.open(waiting.key!).cancel()
  await eva.advance("1 minute")
  const results = (await eva.published("/eva/session/*/action.result")).filter(({ tenant }) => tenant === "acme")
  expect(results.map(({ payload }) => payload)).toMatchObject([{ status: "ok" }, { tool: "web_search", status: "ok" }])
  expect([ran.length, await answers(eva)]).toEqual([2, expect.arrayContaining(["whole"])])
  expect(await eva.budgets.list({ tenant: "bolt" })).toMatchObject([{ spentUsd: 1, waiting: 0 }])
  expect((await eva.status()).subscriptions.filter(({ backlog }) => backlog > 0)).toEqual([])
  await eva.verify()
})

test("subagents, summaries and searches spend the budgets of the topmost session and its agent", async () => {
  const asks = (name: string, input: object) => (request: ModelRequest) =>
    isSummary(request) || request.webSearch || request.messages.at(-1)?.role === "tool" ? {} : calls(name, input)
  const searcher = metered(asks("web_search", { query: "q" }), {
    searchesWeb: true,
    prices: { input: 0, output: 1000, search: 10 },
  })
  const inner = defineAgent({ description: "Inner", model: searcher, policy: { tools: { web_search: "allow" } } })
  const middle = defineAgent({
    description: "Middle",
    model: metered(asks("inner", { message: "go" })),
    subagents: { inner },
  })
  const eva = await world(
    [
      { usd: 100, by: "session" },
      { usd: 100, by: "agent" },
    ],
    {
      a: { model: metered(asks("middle", { message: "go" })), subagents: { middle } },
    },
  )
  const session = await eva.sessions.create({ agent: "a" })
  expect(await session.send("go")).toMatchObject({ usd: 7.01 })
  expect(await session.compact()).toMatchObject({ usd: 1 })
  expect(await eva.budgets.list()).toMatchObject([
    { name: session.id, spentUsd: 8.01 },
    { name: "a", spentUsd: 8.01 },
  ])
  expect((await eva.usage({ by: ["agent"] })).rows.map(({ usd }) => usd)).toEqual([3, 2, 3.01])
})

test.each(range(8))(
  "what the provider bills never passes a budget, whatever fails or crashes (seed %i)",
  async (seed) => {
    const chance = seeded(seed + 1)
    const model = metered(() => {
      if (chance() < 0.15) throw failure("unavailable")
      return chance() < 0.1 ? { content: [] } : { usage: { input: 5, output: Math.ceil(chance() * 3000) } }
    })
    const eva = await world(
      [
        { usd: 20, per: "1 day" },
        { usd: 12, per: "1 day", by: "tenant" },
      ],
      { a: { model, maxOutputTokens: 4000, outageTimeout: "30 days" } },
    )
    for (const tenant of ["acme", "bolt"])
      await eva.publish(range(12).map((payload) => ({ topic: "/a", payload, tenant })))
    for (let day = 0; day < 12 && (await answers(eva)).length < 24; day++) {
      const before = model.billed
      await eva.advance(Math.ceil(chance() * 2000))
      await eva.crash()
      await eva.restart()
      await eva.advance(Date.UTC(2027, 0, 21 + day) - 1 - eva.now())
      expect(model.billed - before).toBeLessThanOrEqual(20_000)
    }
    expect(await answers(eva)).toEqual(range(24).map(() => "whole"))
    const { rows } = await eva.usage({ by: ["day", "tenant"] })
    expect(Math.max(...rows.map(({ usd, reservedUsd }) => usd + reservedUsd))).toBeLessThanOrEqual(12)
    await eva.verify()
  },
)

test("usage is summed by tenant and day across months, outlasts retention, and forgets a deleted tenant", async () => {
  const eva = await world(undefined, {
    a: { model: metered() },
    b: { model: picky(() => false, undefined, { id: "other/m" }) },
  })
  for (const _ of range(4)) {
    for (const tenant of ["acme", "bolt", "bolt", undefined]) await send(eva, 1, tenant)
    await eva.crash()
    await eva.advance("20 days")
    await eva.restart()
  }
  await send(eva, 1, undefined, "/b")
  await eva.advance("1 hour")
  expect((await eva.admin.prune({ rules: [{ maxAge: "1 minute" }] })).sessions).toBeGreaterThan(0)
  const report = async (from: string, to: string) =>
    (await eva.usage({ by: ["tenant"], from, to, agent: "a" })).rows.map(({ tenant, usd }) => `${tenant} ${usd}`)
  expect(await report("2027-01-20", "2027-03-21")).toEqual(["undefined 4", "acme 4", "bolt 8"])
  expect(await report("2027-01-21", "2027-03-20")).toEqual(["undefined 2", "acme 2", "bolt 4"])
  expect(await report("2027-02-01", "2027-02-28")).toEqual(["undefined 1", "acme 1", "bolt 2"])
  expect((await eva.usage({ by: ["day"], tenant: "bolt" })).rows).toMatchObject([{ day: "2027-03-21", usd: 2 }])
  await eva.tenants.delete("bolt")
  expect(await report("2027-01-01", "2027-12-31")).toEqual(["undefined 4", "acme 4"])
  expect((await eva.usage({ from: "2027-01-01" })).total).toMatchObject({ usd: 16, calls: 17, unpricedCalls: 1 })
})

test.each<[unknown, AgentOptions, string]>([
  [[{ usd: 1 }], { fallback: picky(() => false) }, "house/m, whose price is not known"],
  [[{ usd: 1 }], { providerOptions: { house: { max_tokens: 9 } } }, "cannot set max_tokens"],
  [[{ usd: -1 }], {}, "usd must be"],
  [[{ usd: 1, per: "1 fortnight" }], {}, "per must be"],
  [[{ usd: 1, by: "user" }], {}, "by must be"],
  [
    [
      { usd: 1, per: "1 day" },
      { usd: 2, per: "24 hours" },
    ],
    {},
    "same by and per",
  ],
  [{ usd: 1 }, {}, "must be a list"],
])("budgets that could not hold are refused at load: %j", async (budgets, options, message) => {
  await expect(world(budgets as never, { a: { model: metered(), ...options } })).rejects.toThrow(message)
})

test("a raise names exactly one budget, and months and weeks follow the calendar", async () => {
  const eva = await world(
    [
      { usd: 1, per: "1 week", by: "agent" },
      { usd: 2, per: "1 month", by: "agent" },
    ],
    { a: { model: metered() } },
  )
  await expect(eva.budgets.raise({ agent: "a", usd: 1 })).rejects.toThrow(`"1 week" or "1 month"`)
  await expect(eva.budgets.raise({ agent: "b", usd: 1 })).rejects.toThrow("no agent")
  await expect(eva.budgets.raise({ usd: 1 })).rejects.toThrow("no budget for the whole project")
  await eva.budgets.raise({ agent: "a", per: "7 days", usd: 4 })
  expect(await eva.budgets.list({ agent: "a" })).toMatchObject([
    { usd: 5, resetsAt: Date.UTC(2027, 0, 25) },
    { usd: 2, resetsAt: Date.UTC(2027, 1, 1) },
  ])
})

test("turns that wait out an outage are not delivered again until it ends", async () => {
  let [isDown, looks] = [true, 0]
  const options = { only: picky(() => isDown && failure("unavailable")) }
  const eva = await world(undefined, {
    a: { model: defineDynamic({ options, per: "step", choose: () => (looks++, "only") }) },
  })
  await send(eva, 300)
  await eva.advance("1 minute")
  looks = 0
  await eva.advance("1 minute")
  expect(looks).toBeLessThan(30)
  await eva.restart()
  await eva.advance("1 minute")
  isDown = false
  await eva.advance("1 minute")
  expect(await answers(eva)).toHaveLength(300)
})

test("a provider's rate holds across a crash", async () => {
  const model = metered(undefined, { rate: { limit: 3, per: "1 hour" } })
  const eva = await world(undefined, { a: { model } })
  await send(eva, 2)
  await eva.crash()
  await eva.restart()
  await send(eva, 3)
  expect(model.limits).toHaveLength(3)
  await eva.advance("2 hours")
  expect(await answers(eva)).toHaveLength(5)
})

test("a waiting turn goes on after a deploy that makes its call cheaper, and a stub without prices is free", async () => {
  const data = folder()
  const deploy = (output: number) =>
    start({
      data,
      budgets: [{ usd: 0.1 }],
      agents: {
        a: defineAgent({ on: "/a", reply: "/out", model: metered(undefined, { prices: { input: 0, output } }) }),
      },
    })
  const dear = await deploy(1000)
  await dear.publish({ topic: "/a" })
  await until(async () => (await dear.budgets.list())[0]!.waiting === 1)
  await dear.close()
  const cheap = await deploy(1)
  await until(async () => (await logged(cheap, "/out")).length === 1)

  const agents = { a: defineAgent({ model: metered() }) }
  await using eva = await createTestRuntime({ budgets: [{ usd: 0 }], agents, models: picky(() => false) })
  expect(await (await eva.sessions.create()).send("hello")).toMatchObject({ text: "ok" })
})

test("a caller's cancellation ends a turn that waits, and deleting its session leaves no event of it", async () => {
  const eva = await world([{ usd: 0 }], { a: { model: metered() } })
  void eva.invoke({ target: { agent: "a" }, input: "hello", key: "k", requestId: "r" }).catch(() => {})
  await eva.settle()
  await eva.restart()
  await eva.advance("1 second")
  expect(await eva.published("/eva/resume/a")).toHaveLength(1)
  await eva.cancel("r")
  await eva.settle()
  expect(await facts(eva, "turn.completed")).toMatchObject([{ stopReason: "cancelled" }])
  const [{ sessionId } = { sessionId: "" }] = (await eva.sessions.list()).items
  await eva.until(eva.admin.deleteSession(sessionId))
  expect((await eva.published()).filter(({ key }) => key === sessionId)).toEqual([])
})
