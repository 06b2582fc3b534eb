import { defineActor, defineAgent, defineTool, defineWorkflow, EvaError, scriptedModel, type ToolContext } from "evabus"
import * as Effect from "effect/Effect"
import { stat } from "node:fs/promises"
import { describe, expect, onTestFinished, test } from "vitest"
import { createTestRuntime, simulate } from "../../src/index.ts"
import { PAUSES } from "./kit.ts"

type Execute = (input: object, ctx: ToolContext) => unknown

const call = (ctx: Pick<ToolContext, "invoke">, key = "k", agent = "fulfil") =>
  ctx.invoke<string>({ target: { agent }, key, input: key })

const fulfil = defineWorkflow({
  async run({ payload }, ctx) {
    ctx.emit("/began", payload)
    const event = await ctx.waitFor("shipped", "/shipped")
    if (event?.payload === "lost") throw new EvaError({ kind: "invalid_argument", message: "The parcel is lost." })
    return `shipped ${payload as string}`
  },
})

const callsOnce = (...names: Array<string>) =>
  scriptedModel(({ messages }) =>
    messages.at(-1)?.role === "tool" ? { text: "done" } : { toolCalls: names.map((name) => ({ name, input: {} })) },
  )

/** An agent that calls each of `executes` once, side by side, and then says what they gave. */
const agentWith = (...executes: Array<Execute>) =>
  defineAgent({
    concurrency: 1,
    tools: Object.fromEntries(
      executes.map((execute, index) => [`t${index}`, defineTool({ description: "Orders.", execute })]),
    ),
    model: callsOnce(...executes.map((_, index) => `t${index}`)),
  })

const setUp = async (...executes: Array<Execute>) => {
  const relay = defineActor({ handle: (_, ctx) => call(ctx) })
  const echo = defineActor({ handle: () => "echo" })
  const eva = await createTestRuntime({
    workflows: { fulfil },
    actors: { relay, echo },
    agents: { a: agentWith(...executes) },
    services: { charges: [] },
  })
  onTestFinished(() => eva.close())
  const begin = async () => {
    const session = await eva.sessions.create({ agent: "a" })
    await session.post("Order it.")
    await eva.settle()
    return session
  }
  const ship = async (key = "k", payload = "ok") => (
    await eva.publish({ topic: "/shipped", key, payload }),
    eva.settle()
  )
  const facts = async (type: string) => (await eva.published(`/eva/session/a/${type}`)).map(({ payload }) => payload)
  const statuses = async () => (await eva.runs.list()).items.map(({ status }) => status)
  return { eva, begin, ship, facts, statuses }
}

describe.each(PAUSES)("after waiting %s", (_, pause) => {
  test("a tool gets its workflow's answer weeks later, and the workflow has run once", async () => {
    const { eva, begin, ship, facts } = await setUp(async (_, ctx) => (await call(ctx)).toUpperCase())
    const session = await begin()
    await pause(eva)
    await eva.advance("21 days")
    expect((await session.state()).turn?.calls).toMatchObject([{ parked: { runs: [{ workflow: "fulfil" }] } }])
    await ship()
    expect(await facts("action.result")).toMatchObject([{ status: "ok", output: "SHIPPED K" }])
    expect(await eva.published("/began")).toHaveLength(1)
    await eva.verify()
  })

  test("parallel tools, and several invocations in one tool, each get their own answers", async () => {
    const { eva, begin, ship, facts } = await setUp(
      (_, ctx) => Promise.all([call(ctx, "a"), call(ctx, "b"), call(ctx, "e", "echo")]),
      async (_, ctx) => [await call(ctx, "c"), await call(ctx, "d")],
    )
    await begin()
    for (const key of ["b", "c", "a", "d"]) await pause(eva).then(() => ship(key))
    expect(await facts("action.result")).toMatchObject([
      { output: ["shipped a", "shipped b", "echo"] },
      { output: ["shipped c", "shipped d"] },
    ])
    expect(await eva.published("/began")).toHaveLength(4)
    await eva.verify()
  })

  test("a run that fails, is cancelled or is late reaches the tool as an error", async () => {
    const kindOf = (answer: Promise<unknown>) => answer.catch((error: EvaError) => error.kind)
    const { eva, begin, ship, facts } = await setUp(
      (_, ctx) => kindOf(call(ctx, "a")),
      (_, ctx) => kindOf(call(ctx, "b")),
      (_, ctx) => kindOf(ctx.invoke({ target: { agent: "fulfil" }, key: "c", input: "c", timeoutMs: 3_600_000 })),
    )
    const session = await begin()
    await pause(eva)
    await ship("a", "lost")
    await eva.runs.cancel((await session.state()).turn!.calls[1]!.parked!.runs[0]!.runId)
    await eva.advance("2 hours")
    expect(await facts("action.result")).toMatchObject(
      ["invalid_argument", "cancelled", "timeout"].map((output) => ({ output })),
    )
  })

  test.each(["cancel", "end"] as const)("session.%s() cancels the runs, also behind an actor", async (stop) => {
    const { eva, begin, statuses } = await setUp(
      (_, ctx) => call(ctx, "a"),
      (_, ctx) => call(ctx, "b", "relay"),
    )
    const session = await begin()
    await pause(eva)
    await session[stop]()
    await eva.settle()
    expect(await statuses()).toEqual(["cancelled", "cancelled"])
    expect(await eva.dead()).toEqual([])
  })

  test("a caller that awaits the agent gets its answer, or cancels the run", async () => {
    const order = defineWorkflow({ on: "/go", run: (_, ctx) => ctx.invoke({ target: { agent: "a" }, input: "Go." }) })
    const a = agentWith((_, ctx) => call(ctx, ctx.session.key))
    await using eva = await createTestRuntime({ workflows: { fulfil, order }, agents: { a } })
    const kept = await eva.publish({ topic: "/go", key: "x" })
    const dropped = await eva.publish({ topic: "/go", key: "y" })
    await eva.settle()
    await pause(eva)
    await eva.runs.cancel(`order:${dropped.seq}`)
    await eva.publish({ topic: "/shipped", key: "x" })
    await eva.settle()
    expect(await eva.runs.get(`order:${kept.seq}`)).toMatchObject({ status: "completed", output: "done" })
    expect(await eva.published("/eva/run/fulfil/cancelled")).toMatchObject([{ key: "y" }])
  })
})

test.each([true, false])(
  "a stop does not cancel the run that an Effect awaits (idempotent: %s)",
  async (idempotent) => {
    const t0 = defineTool({
      description: "Orders.",
      idempotent,
      execute: (_, ctx) =>
        Effect.promise((signal) => ctx.invoke({ target: { agent: "fulfil" }, key: "k", input: "k" }, { signal })),
    })
    const a = defineAgent({ model: callsOnce("t0"), tools: { t0 } })
    await using eva = await createTestRuntime({ workflows: { fulfil }, agents: { a } })
    await (await eva.sessions.create({ agent: "a" })).post("Order it.")
    await eva.settle()
    await eva.restart()
    await eva.publish({ topic: "/shipped", key: "k" })
    await eva.settle()
    expect(await eva.published("/eva/session/a/action.result")).toMatchObject([{ payload: { output: "shipped k" } }])
  },
)

test.each(["shipped", "cancelled"])("a subagent's tool waits across a crash, until its order is %s", async (how) => {
  const buyer = defineAgent({
    description: "Buys.",
    model: callsOnce("t0"),
    tools: { t0: defineTool({ description: "Orders.", execute: (_, ctx) => call(ctx) }) },
  })
  const model = scriptedModel([{ toolCalls: [{ name: "buyer", input: { message: "Buy." } }] }, { text: "bought" }])
  await using eva = await createTestRuntime({
    workflows: { fulfil },
    agents: { a: defineAgent({ model, subagents: { buyer } }) },
  })
  const session = await eva.sessions.create({ agent: "a" })
  await session.post("Order it.")
  await eva.settle()
  await eva.crash()
  await eva.restart()
  await (how === "shipped" ? eva.publish({ topic: "/shipped", key: "k" }) : session.cancel())
  await eva.settle()
  expect((await session.state()).status).toBe("idle")
  expect((await eva.runs.list()).items).toMatchObject([{ status: how === "shipped" ? "completed" : "cancelled" }])
})

test("a parked turn holds no place", async () => {
  const { begin, facts } = await setUp((_, ctx) => call(ctx))
  for (let count = 0; count < 3; count++) await begin()
  expect(await facts("tool.waiting")).toHaveLength(3)
})

describe.each<[string, Execute]>([
  ["used a service", (_, ctx) => (Reflect.get(ctx.services, "charges"), call(ctx))],
  ["awaited I/O", async (_, ctx) => (await stat("."), call(ctx))],
  ["begun I/O beside it", async (_, ctx) => (await Promise.all([call(ctx), stat(".")]))[0]],
  ["awaited I/O between two invocations", async (_, ctx) => (await call(ctx, "e", "echo"), await stat("."), call(ctx))],
])("a tool that has %s", (_, execute) => {
  const counted = async () => {
    const runs = { count: 0 }
    const all = await setUp((input, ctx) => (runs.count++, execute(input, ctx)))
    await all.begin()
    return { ...all, runs }
  }

  test("goes on in memory", async () => {
    const { eva, ship, facts, runs } = await counted()
    await eva.advance("21 days")
    await ship()
    expect([runs.count, await facts("action.result")]).toMatchObject([1, [{ output: "shipped k" }]])
  })

  test("runs again after a restart only if a person says so", async () => {
    const { eva, ship, facts, runs } = await counted()
    await eva.restart()
    await ship()
    expect([runs.count, await facts("input.requested")]).toMatchObject([1, [{ outcomeUnknown: true }]])
    await eva.approve()
    await eva.settle()
    expect(await facts("action.result")).toMatchObject([{ output: "shipped k" }])
    expect(await eva.published("/began")).toHaveLength(1)
  })
})

test("a tool that invokes with another key when it runs again starts no second run", async () => {
  let count = 0
  const { eva, begin, ship, facts } = await setUp((_, ctx) => call(ctx, `k${count++}`))
  await begin()
  await eva.restart()
  await ship("k0")
  await eva.advance("1 minute")
  expect(await facts("action.result")).toMatchObject([{ status: "error", text: expect.stringContaining("Add a name") }])
  expect(await eva.published("/began")).toHaveLength(1)
})

test("a parked tool that ends by itself gives its result", async () => {
  const { promise, resolve } = Promise.withResolvers<string>()
  const { eva, begin, facts } = await setUp((_, ctx) => Promise.race([call(ctx), promise]))
  await begin()
  resolve("first")
  await eva.settle()
  expect(await facts("action.result")).toMatchObject([{ output: "first" }])
})

test.each(["waiting", "in backoff", "after a crash"])(
  "cancelling an actor that is %s cancels what it awaits, and not what it sent with replyTo",
  async (when) => {
    const inner = defineActor({
      retry: { delay: "1 hour" },
      async handle(_, ctx) {
        await ctx.invoke({ target: { agent: "fulfil" }, key: "sent", input: "", replyTo: "/reply" })
        const answer = call(ctx, "awaited")
        if (when !== "in backoff") return answer
        await call(ctx, "e", "echo")
        throw new Error("Not yet.")
      },
    })
    const outer = defineActor({ handle: (_, ctx) => call(ctx, "k", "inner") })
    const echo = defineActor({ handle: () => "echo" })
    await using eva = await createTestRuntime({ workflows: { fulfil }, actors: { inner, outer, echo } })
    await eva.invoke({ target: { agent: "outer" }, input: null, requestId: "r", replyTo: "/reply" })
    await eva.settle()
    if (when === "after a crash") await eva.crash().then(() => eva.restart())
    await eva.cancel("r")
    await eva.settle()
    const { items } = await eva.runs.list()
    expect(Object.fromEntries(items.map(({ key, status }) => [key, status]))).toEqual({
      sent: "waiting",
      awaited: "cancelled",
    })
    await eva.advance("2 hours")
    expect(await eva.dead()).toEqual([])
  },
)

test("wherever the process dies, the workflow runs at most once, and the turn ends or asks", async () => {
  await simulate({
    workflows: {
      fulfil: defineWorkflow({ run: async (_, ctx) => (ctx.emit("/began"), await ctx.sleep("s", "1 day"), "ok") }),
    },
    agents: { a: agentWith((_, ctx) => call(ctx)) },
    runs: 15,
    scenario: (eva) => eva.invoke({ target: { agent: "a" }, input: "Go.", replyTo: "/reply" }),
    async check(eva) {
      expect((await eva.published("/began")).length).toBeLessThanOrEqual(1)
      const ends = [...(await eva.published("/reply")), ...(await eva.published("/eva/session/a/input.requested"))]
      expect(ends).toHaveLength(1)
    },
  })
})
