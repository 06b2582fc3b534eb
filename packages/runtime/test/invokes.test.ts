import { expect, test } from "vitest"
import { defineActor, defineAgent, defineTool, scriptedModel } from "../src/index.ts"
import {
  aborted,
  dead,
  fatal,
  folder,
  idle,
  logged,
  payloads,
  range,
  recorder,
  start,
  startAt,
  until,
} from "./helpers.ts"

const counter = defineActor({ state: 0, handle: ({ payload }, ctx) => (ctx.state += Number(payload)) })
const callee = { agent: "callee" }

test("a repeated request ID runs once and gets the same response, after a restart too", async () => {
  const options = { data: folder(), actors: { callee: counter } }
  const request = { target: callee, input: 5, requestId: "r1" }
  const response = { status: "completed", requestId: "r1", output: 5 }
  const before = await start(options)
  expect(await Promise.all([before.invoke(request), before.invoke(request)])).toEqual([response, response])
  await before.close()
  const eva = await start(options)
  expect([await eva.invoke(request), await eva.cancel("r1")]).toEqual([response, response])
  await expect(eva.invoke({ ...request, input: 6 })).rejects.toMatchObject({ kind: "conflict" })
  expect([await eva.state("callee"), (await eva.status()).timers]).toEqual([5, 0])
})

test("a repeated request is the same whatever the order of its input's fields", async () => {
  const eva = await start({ actors: { callee: recorder() } })
  const first = await eva.invoke({ target: callee, input: { a: 1, b: 2 }, requestId: "r" })
  expect(await eva.invoke({ target: callee, input: { b: 2, a: 1 }, requestId: "r" })).toEqual(first)
})

test("by topic, the most specific subscriber answers and the others hear it; a tie or nobody is refused", async () => {
  const exact = defineActor({ on: "/in/price", handle: () => "exact" })
  const eva = await start({ actors: { audit: recorder(), spy: recorder(), exact } })
  expect(await eva.invoke({ target: { topic: "/in/price" }, input: 1 })).toMatchObject({ output: "exact" })
  await expect(eva.invoke({ target: { topic: "/in/other" } })).rejects.toMatchObject({ kind: "conflict" })
  await expect(eva.invoke({ target: { topic: "/void" } })).rejects.toMatchObject({ kind: "not_found" })
  await expect(eva.invoke({ target: { agent: "exakt" } })).rejects.toThrow(/Did you mean "exact"/u)
  await idle(eva)
  expect(await eva.state("audit")).toEqual([1])
})

test("with replyTo the response is an event on the caller's key, failures included", async () => {
  const caller = defineActor({
    on: "/ask",
    handle: ({ payload }, ctx) => ctx.invoke({ target: callee, input: payload, key: "theirs", replyTo: "/in/reply" }),
  })
  const picky = defineActor({ handle: ({ payload }) => payload ?? Promise.reject(fatal("empty")) })
  const eva = await start({ actors: { caller, callee: picky, inbox: recorder() } })
  await eva.publish([
    { topic: "/ask", key: "mine", payload: 1 },
    { topic: "/ask", key: "mine" },
  ])
  await idle(eva)
  expect(await eva.state("inbox", "mine")).toMatchObject([
    { output: 1 },
    { status: "failed", error: { message: "empty" } },
  ])
})

test("a caller that is retried asks only once", async () => {
  const caller = defineActor({
    retry: { delay: 0 },
    async handle(_, ctx) {
      const answers = [await ctx.invoke({ target: callee, input: 1 }), await ctx.invoke({ target: callee, input: 1 })]
      if (ctx.attempt < 3) throw new Error("down")
      return answers
    },
  })
  const eva = await start({ actors: { caller, callee: counter } })
  expect(await eva.invoke({ target: { agent: "caller" } })).toMatchObject({ output: [1, 2] })
})

const hanging = (signals: Array<AbortSignal>) =>
  defineActor({
    state: 0,
    async handle(_, ctx) {
      signals.push(ctx.signal)
      await aborted(ctx.signal)
      ctx.state++
    },
  })

test("a deadline answers timeout, aborts the handler and leaves a dead letter", async () => {
  const signals: Array<AbortSignal> = []
  const { eva, advance } = await startAt(0, { actors: { callee: hanging(signals) } })
  const response = eva.invoke({ target: callee, timeoutMs: 1000 })
  await advance(1000)
  expect([await response, signals, await dead(eva)]).toMatchObject([
    { status: "timeout" },
    [{ aborted: true }],
    [{ error: { kind: "timeout" } }],
  ])
  expect(await eva.state("callee")).toBe(0)
})

test("a request whose deadline passed during a stop is not started", async () => {
  const data = folder()
  const signals: Array<AbortSignal> = []
  const before = await startAt(0, { data, actors: { callee: hanging([]) } })
  await before.eva.invoke({ target: callee, timeoutMs: 1000, replyTo: "/reply" })
  await before.eva.close()
  const { eva } = await startAt(5000, { data, actors: { callee: hanging(signals) } })
  expect([await payloads(eva, "/reply"), signals]).toMatchObject([[{ status: "timeout" }], []])
})

test("cancelling aborts a running request and skips a queued one, with no dead letter", async () => {
  const signals: Array<AbortSignal> = []
  const eva = await start({ actors: { callee: hanging(signals) } })
  const controller = new AbortController()
  const running = eva.invoke({ target: callee }, { signal: controller.signal })
  await until(() => signals.length === 1)
  const queued = eva.invoke({ target: callee, requestId: "queued" })
  await eva.cancel("queued")
  controller.abort()
  expect([await running, await queued]).toMatchObject([{ status: "cancelled" }, { status: "cancelled" }])
  await idle(eva)
  expect([signals, await eva.state("callee"), await eva.deadLetters()]).toMatchObject([
    [{ aborted: true }],
    0,
    { items: [] },
  ])
})

test("waiting on oneself is a conflict at once, and another key of a full actor gets a place", async () => {
  const a = defineActor({
    concurrency: 1,
    handle: ({ payload }, ctx) =>
      payload === null
        ? "inner"
        : Promise.all([ctx.invoke({ target: callee }), ctx.invoke({ target: { agent: "b" }, input: payload })]),
  })
  const b = defineActor({
    async handle({ payload }, ctx) {
      for (const _ of range(3)) await ctx.step("dawdle", () => {})
      return ctx.invoke({ target: { agent: "a" }, key: payload as string, timeoutMs: 50_000 })
    },
  })
  const eva = await start({ actors: { a, b, callee: counter } })
  expect(await eva.invoke({ target: { agent: "a" }, key: "k", input: "k" })).toMatchObject({
    error: { kind: "conflict", message: expect.stringContaining("a -> b -> a") },
  })
  expect(await eva.invoke({ target: { agent: "a" }, key: "k", input: "other" })).toMatchObject({ output: [0, "inner"] })
})

test.each([[["caller"]], [["callee", "caller"]]])(
  "retrying the dead letters of %j finishes the call once",
  async (order) => {
    let broken = true
    const caller = defineActor({
      on: "/ask",
      handle: async (_, ctx) => ctx.emit("/heard", await ctx.invoke({ target: callee })),
    })
    const fragile = defineActor({ state: 0, handle: (_, ctx) => (broken ? Promise.reject(fatal()) : ++ctx.state) })
    const eva = await start({ actors: { caller, callee: fragile } })
    await eva.publish({ topic: "/ask" })
    const letters = await dead(eva, 2)
    broken = false
    for (const name of order) await eva.retryDeadLetter(letters.find(({ agent }) => agent === name)!.id)
    await idle(eva)
    expect([await payloads(eva, "/heard"), await eva.deadLetters()]).toEqual([[1], { items: [] }])
  },
)

test.each(["step", "tool"])(
  "closing does not wait for an idempotent %s that waits, nor cancel its call",
  async (agent) => {
    const ask = { target: callee, input: 2 }
    const step = defineActor({
      handle: (_, ctx) =>
        ctx.step("outer", () => ctx.step("inner", ({ signal }) => ctx.invoke(ask, { signal }), { idempotent: true }), {
          idempotent: true,
        }),
    })
    const asking = defineTool({
      description: "Asks.",
      idempotent: true,
      execute: (_, ctx) => ctx.invoke(ask, { signal: ctx.abortSignal }),
    })
    const model = scriptedModel(({ toolResults: [result] }) => result?.text ?? { toolCalls: [{ name: "asking" }] })
    const options = { data: folder(), agents: { tool: defineAgent({ model, tools: { asking } }) } }
    const before = await start({
      ...options,
      actors: { step },
      workers: { callee: { on: [] } },
      limits: { drain: "1 hour" },
    })
    await before.invoke({ target: { agent }, input: "Go", replyTo: "/heard" })
    await until(async () => (await logged(before, "/eva/invoke/callee")).length > 0)
    await before.close()
    const eva = await start({ ...options, actors: { step, callee: counter } })
    await idle(eva)
    expect(await payloads(eva, "/heard")).toMatchObject([{ output: agent === "step" ? 2 : "2" }])
    expect(await logged(eva, "/eva/invoke/callee")).toHaveLength(1)
  },
)

test("closing does not wait for a handler that only waits, and it finds its request again", async () => {
  const data = folder()
  const caller = defineActor({
    on: "/ask",
    handle: async (_, ctx) => ctx.emit("/heard", await ctx.invoke({ target: callee, input: 2 })),
  })
  const before = await start({ data, actors: { caller }, workers: { callee: { on: [] } }, limits: { drain: "1 hour" } })
  await before.publish({ topic: "/ask" })
  await before.close()
  const eva = await start({ data, actors: { caller, callee: counter } })
  await idle(eva)
  expect([await payloads(eva, "/heard"), (await logged(eva, "/eva/invoke/*")).length]).toEqual([[2], 1])
})
