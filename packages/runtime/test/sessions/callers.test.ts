import { expect, test } from "vitest"
import { always, defineActor, defineAgent, defineTool, type Runtime, scriptedModel } from "../../src/index.ts"
import { dead, logged, payloads, start, startAt, until } from "../helpers.ts"
import { calling, noting } from "./kit.ts"

/** Starts an agent that is parked on its first message, with the invocations `first` and `second` merged behind it. */
const merged = async () => {
  const tools = { pay: noting([], "paid", { approval: always() }) }
  const eva = await start({ agents: { a: defineAgent({ turnPolicy: "merge", model: calling("pay"), tools }) } })
  const invoke = (requestId: string) => eva.invoke({ target: { agent: "a" }, key: "k", input: "pay", requestId })
  const asked = async () => {
    await until(async () => (await eva.approvals.list()).items.length > 0)
    const { sessionId, requestId } = (await eva.approvals.list()).items[0]!
    return () => eva.approvals.answer({ sessionId, requestId, decision: "allow" })
  }
  const ahead = invoke("ahead")
  const approveAhead = await asked()
  const [first, second] = [invoke("first"), invoke("second")]
  await until(async () => (await logged(eva, "/eva/session/a/user.message")).length === 3)
  await approveAhead()
  await ahead
  return { eva, first, second, approve: await asked() }
}

test("cancelling one of the invocations that share a turn leaves the other its answer", async () => {
  const { eva, first, second, approve } = await merged()
  await eva.cancel("first")
  expect(await first).toMatchObject({ status: "cancelled" })
  await approve()
  expect(await second).toMatchObject({ status: "completed", output: "paid" })
})

test("cancelling all the invocations that share a turn cancels it", async () => {
  const { eva } = await merged()
  await eva.cancel("first")
  await eva.cancel("second")
  await until(async () => (await eva.approvals.list()).items.length === 0)
  expect((await logged(eva, "/eva/session/a/turn.completed")).at(-1)).toMatchObject({
    payload: { stopReason: "cancelled" },
  })
})

/** Invokes the agent `a`, unless it is being called back. */
const caller = defineActor({
  handle: ({ payload }, ctx) => (payload === "back" ? "answered" : ctx.invoke({ target: { agent: "a" }, input: "go" })),
})

const callingBack = (key: string | undefined, tell: (answer: unknown) => unknown = (answer) => answer) => ({
  model: calling("back"),
  tools: {
    back: defineTool({
      description: "Calls back",
      execute: (_, ctx) => ctx.invoke({ target: { agent: "caller" }, key, input: "back" }).then(tell),
    }),
  },
})

const cycle = { output: expect.stringContaining("caller -> a -> caller would wait for itself") }

test.each([undefined, "k"])(
  "a tool's call to the actor that awaits its turn on the key %s is a conflict",
  async (key) => {
    const eva = await start({ actors: { caller }, agents: { a: defineAgent(callingBack(key)) } })
    expect(await eva.invoke({ target: { agent: "caller" }, key, timeoutMs: 50_000 })).toMatchObject(cycle)
  },
)

test.each([undefined, "k"])(
  "a subagent's call to the actor that awaits its parent on the key %s is a conflict",
  async (key) => {
    const helper = defineAgent({ description: "Helps", ...callingBack(key) })
    const a = defineAgent({ model: calling({ name: "helper", input: { message: "go" } }), subagents: { helper } })
    const eva = await start({ actors: { caller }, agents: { a } })
    expect(await eva.invoke({ target: { agent: "caller" }, key, timeoutMs: 50_000 })).toMatchObject(cycle)
  },
)

test("a subagent in the background may call the actor that awaits its parent", async () => {
  const answer = Promise.withResolvers<unknown>()
  const helper = defineAgent({ description: "Helps", ...callingBack("k", answer.resolve) })
  const model = scriptedModel(async ({ lastText, toolResults }) => {
    if (toolResults.length === 0 && lastText === "go")
      return { toolCalls: [{ name: "helper", input: { message: "go", background: true } }] }
    await until(async () => (await logged(eva, "/eva/invoke/caller")).length === 2)
    return "done"
  })
  const eva: Runtime = await start({ actors: { caller }, agents: { a: defineAgent({ model, subagents: { helper } }) } })
  expect(await eva.invoke({ target: { agent: "caller" }, key: "k" })).toMatchObject({ output: "done" })
  expect(await answer.promise).toBe("answered")
})

test("a caller that timed out in an agent's backlog, and is retried while still there, gets its answer", async () => {
  const asks = defineActor({
    on: "/ask",
    handle: async (_, ctx) =>
      ctx.emit("/done", await ctx.invoke({ target: { agent: "a" }, input: "hi", timeoutMs: 1000 })),
  })
  const model = scriptedModel(({ lastText, toolResults }) =>
    lastText === "hi" || toolResults.length > 0 ? "ok" : { toolCalls: [{ name: "pay" }] },
  )
  const a = defineAgent({ on: "/in", model, tools: { pay: noting([], "paid", { approval: always() }) } })
  const { eva, advance } = await startAt(0, { actors: { asks }, agents: { a } })
  await eva.publish(["/in", "/ask"].map((topic) => ({ topic, key: "k" })))
  await until(async () => (await logged(eva, "/eva/invoke/a")).length > 0)
  await advance(1000)
  await eva.retryDeadLetter((await dead(eva))[0]!.id)
  await advance(0)
  const { sessionId, requestId } = (await eva.approvals.list()).items[0]!
  await eva.approvals.answer({ sessionId, requestId, decision: "allow" })
  await until(async () => (await payloads(eva, "/done")).length > 0)
  expect([await payloads(eva, "/done"), (await eva.deadLetters()).items]).toEqual([["ok"], []])
})
