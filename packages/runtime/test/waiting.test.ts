import { expect, test } from "vitest"
import { always, defineActor, defineAgent, defineTool, scriptedModel } from "../src/index.ts"
import { aborted, dead, fatal, idle, payloads, range, sleep, start, startAt, until } from "./helpers.ts"

const burst = (count: number) => range(count).map((n) => ({ topic: "/go", key: `k${n}` }))

test.each([
  [1, 40],
  [128, 6000],
])("with concurrency %i, a burst of %i nested invocations finishes", async (concurrency, count) => {
  const order = defineActor({
    on: "/go",
    concurrency,
    async handle({ topic }, ctx) {
      if (topic === "/go") ctx.emit("/done", await ctx.invoke({ target: { agent: "stock" } }))
    },
  })
  const stock = defineActor({
    concurrency,
    handle: (_, ctx) => ctx.invoke({ target: { agent: "order" }, key: `parent of ${ctx.key}` }),
  })
  const eva = await start({ actors: { order, stock } })
  await eva.publish(burst(count))
  await idle(eva)
  expect(await payloads(eva, "/done")).toHaveLength(count)
})

test("a lent place goes to awaited work and to what is ahead of it on its key, and never to fresh backlog", async () => {
  const gate = Promise.withResolvers<void>()
  const started: Array<string> = []
  const actor = defineActor({
    on: "/go",
    concurrency: 1,
    async handle({ topic, key }, ctx) {
      started.push(`${topic} ${key}`)
      if (key !== "k0") return
      await ctx.invoke({ target: { agent: "actor" }, key: "k4000" })
      await ctx.invoke({ target: { agent: "slow" } })
    },
  })
  const slow = defineActor({ handle: () => (started.push("slow"), gate.promise) })
  const eva = await start({ actors: { actor, slow } })
  await eva.publish(burst(5000))
  await until(() => started.includes("slow"))
  await eva.status()
  expect(started).toEqual(["/go k0", "/go k4000", "/eva/invoke/actor k4000", "slow"])
  gate.resolve()
  await idle(eva)
  expect(new Set(started).size).toBe(5002)
})

test("a handler gets its place back before it goes on", async () => {
  let [running, most] = [0, 0]
  const actor = defineActor({
    concurrency: 2,
    async handle(_, ctx) {
      await ctx.invoke({ target: { agent: "other" } })
      most = Math.max(most, ++running)
      await sleep(2)
      running--
    },
  })
  const eva = await start({ actors: { actor, other: defineActor({ handle() {} }) } })
  await Promise.all(range(20).map((n) => eva.invoke({ target: { agent: "actor" }, key: `k${n}` })))
  expect(most).toBe(2)
})

test("of two handlers that invoke each other's keys, one fails at once, and its retry finishes", async () => {
  const both = Promise.withResolvers<void>()
  let arrived = 0
  const calling = (other: string) =>
    defineActor({
      on: "/go",
      async handle({ topic }, ctx) {
        if (topic !== "/go") return
        if (++arrived >= 2) both.resolve()
        await both.promise
        ctx.emit("/done", await ctx.invoke({ target: { agent: other } }))
      },
    })
  const eva = await start({ actors: { a: calling("b"), b: calling("a") } })
  await eva.publish({ topic: "/go", key: "k" })
  const letters = await dead(eva)
  await idle(eva)
  expect(letters).toMatchObject([{ error: { kind: "conflict", message: expect.stringMatching(/wait for itself/u) } }])
  expect([await payloads(eva, "/done"), (await eva.deadLetters()).items.length]).toEqual([[null], 1])
  await eva.retryDeadLetter(letters[0]!.id)
  await idle(eva)
  expect([await payloads(eva, "/done"), (await eva.deadLetters()).items]).toEqual([[null, null], []])
})

test("a callee that had begun when its call closed a cycle runs its steps once, though the caller is retried", async () => {
  const both = Promise.withResolvers<void>()
  let [isBroken, arrived] = [true, 0]
  const charged: Array<string> = []
  const calling = (own: string, other: string) =>
    defineActor({
      on: `/${own}`,
      async handle({ topic }, ctx) {
        if (topic !== `/${own}`) {
          await ctx.step("charge", () => void charged.push(own))
          if (isBroken) throw fatal()
          return own
        }
        if (!isBroken && ++arrived >= 2) both.resolve()
        if (!isBroken) await both.promise
        return ctx.emit("/done", await ctx.invoke({ target: { agent: other } }))
      },
    })
  const eva = await start({ actors: { a: calling("a", "b"), b: calling("b", "a") } })
  const retryCallers = async () => {
    const letters = (await eva.deadLetters()).items.filter(({ event }) => !event.requestId)
    for (const { id } of letters) await eva.retryDeadLetter(id)
    await idle(eva)
  }
  for (const topic of ["/a", "/b"]) await eva.publish({ topic, key: "k" }).then(() => idle(eva))
  isBroken = false
  await retryCallers()
  expect((await eva.deadLetters()).items).toMatchObject([{ agent: "b", error: { kind: "conflict" } }])
  await retryCallers()
  expect([charged, await payloads(eva, "/done")]).toEqual([
    ["b", "a"],
    ["b", "a"],
  ])
})

test("a busy agent drops a call that closed a cycle, and is asked once when the caller is retried", async () => {
  const asked: Array<string> = []
  const caller = defineActor({
    on: "/call",
    async handle({ topic }, ctx) {
      if (topic !== "/call") return
      await until(async () => (await payloads(eva, "/eva/invoke/caller")).length > 0)
      ctx.emit("/done", await ctx.invoke({ target: { agent: "a" }, input: "Second" }))
    },
  })
  const back = defineTool({ description: "Calls.", execute: (_, ctx) => ctx.invoke({ target: { agent: "caller" } }) })
  const model = scriptedModel(({ lastText, messages }) => {
    if (messages.at(-1)!.role === "user") asked.push(lastText)
    return messages.length === 1 ? { toolCalls: [{ name: "back" }] } : "Done."
  })
  const eva = await start({ actors: { caller }, agents: { a: defineAgent({ tools: { back }, model }) } })
  await eva.publish({ topic: "/call", key: "k" })
  await eva.invoke({ target: { agent: "a" }, key: "k", input: "First" })
  const [letter] = await dead(eva)
  expect(letter!.error.kind).toBe("conflict")
  await eva.retryDeadLetter(letter!.id)
  await idle(eva)
  expect([asked, await payloads(eva, "/done")]).toEqual([["First", "Second"], ["Done."]])
})

test("a call to an agent that timed out gets the agent's late answer when it is retried", async () => {
  const caller = defineActor({
    on: "/call",
    handle: async (_, ctx) =>
      ctx.emit("/done", await ctx.invoke({ target: { agent: "a" }, input: "Go", timeoutMs: 1000 })),
  })
  const a = defineAgent({
    tools: { refund: defineTool({ description: "Refunds.", approval: always(), execute: () => 1 }) },
    model: scriptedModel(({ toolResults: [result] }) => (result ? "Refunded." : { toolCalls: [{ name: "refund" }] })),
  })
  const { eva, advance } = await startAt(0, { actors: { caller }, agents: { a } })
  await eva.publish({ topic: "/call", key: "k" })
  await advance(1000)
  const [letter] = await dead(eva)
  const { sessionId, requestId } = (await eva.approvals.list()).items[0]!
  await eva.approvals.answer({ sessionId, requestId, decision: "allow" })
  await idle(eva)
  await eva.retryDeadLetter(letter!.id)
  await idle(eva)
  expect(await payloads(eva, "/done")).toEqual(["Refunded."])
})

test("an actor's invocation is cancelled by the operator, by its ID, or by a signal", async () => {
  const signals: Array<AbortSignal> = []
  const callee = defineActor({ ordered: false, handle: (_, { signal }) => (signals.push(signal), aborted(signal)) })
  const target = { agent: "callee" }
  const caller = defineActor({
    async handle({ payload }, ctx) {
      const count = signals.length
      const isRunning = until(() => signals.length > count)
      if (payload === "signal") {
        const controller = new AbortController()
        void isRunning.then(() => controller.abort())
        return ctx.invoke({ target }, { signal: controller.signal }).catch(({ kind }) => kind)
      }
      const { requestId } = await ctx.invoke({ target, replyTo: "/reply" })
      await isRunning
      return payload === "id" ? (await ctx.cancel(requestId)).status : requestId
    },
  })
  const eva = await start({ actors: { caller, callee } })
  const ask = (input: string) => eva.invoke({ target: { agent: "caller" }, input })
  expect([await ask("signal"), await ask("id")]).toMatchObject([{ output: "cancelled" }, { output: "cancelled" }])
  const made = await ask("operator")
  expect(await eva.cancel("output" in made ? String(made.output as string) : "")).toMatchObject({ status: "cancelled" })
  await idle(eva)
  expect([signals.map((signal) => signal.aborted), (await eva.deadLetters()).items]).toEqual([[true, true, true], []])
})

test("steps of one name keep their own results where one of them follows ctx.cancel", async () => {
  const caller = defineActor({
    retry: { delay: 0 },
    async handle(_, ctx) {
      const { promise: isSecond, resolve } = Promise.withResolvers<void>()
      const withdraw = async () => {
        const { requestId } = await ctx.invoke({ target: { agent: "callee" }, replyTo: "/reply" })
        await ctx.cancel(requestId)
        return ctx.step("note", () => (resolve(), "after"))
      }
      const notes = await Promise.all([withdraw(), ctx.step("note", () => isSecond.then(() => "beside"))])
      if (ctx.attempt === 1) throw new Error("down")
      return notes
    },
  })
  const eva = await start({ actors: { caller, callee: defineActor({ handle: (_, { signal }) => aborted(signal) }) } })
  expect(await eva.invoke({ target: { agent: "caller" } })).toMatchObject({ output: ["after", "beside"] })
})

test.each([
  [100, 0],
  [Infinity, 1],
])("working through %d items, one reply at a time, leaves %i dead letters", async (items, letters) => {
  const walker = defineActor({
    on: ["/go", "/reply"],
    state: 0,
    loop: { budget: 150 },
    async handle(_, ctx) {
      if (ctx.state < items) await ctx.invoke({ target: { agent: "item" }, input: ctx.state++, replyTo: "/reply" })
    },
  })
  const eva = await start({ actors: { walker, item: defineActor({ handle() {} }) } })
  await eva.publish({ topic: "/go" })
  await idle(eva)
  expect((await eva.deadLetters()).items).toHaveLength(letters)
  expect(await eva.state("walker")).toBeGreaterThanOrEqual(100)
})

test("a person's retry reaches a failed call though its first attempt fails before that call", async () => {
  let isBroken = true
  const callee = defineActor({
    handle() {
      if (isBroken) throw fatal()
      return "answer"
    },
  })
  const caller = defineActor({
    on: "/go",
    retry: { delay: 0 },
    async handle(_, ctx) {
      if (ctx.attempt === 1) throw new Error("down")
      ctx.emit("/done", await ctx.invoke({ target: { agent: "callee" } }))
    },
  })
  const eva = await start({ actors: { caller, callee } })
  await eva.publish({ topic: "/go" })
  await until(async () => (await dead(eva)).length === 2)
  isBroken = false
  await eva.retryDeadLetter((await dead(eva)).find(({ agent }) => agent === "caller")!.id)
  await idle(eva)
  expect(await payloads(eva, "/done")).toEqual(["answer"])
  expect((await eva.deadLetters()).items).toEqual([])
})

test("a call that closed a cycle keeps its name, so a retry does not give it a later call's answer", async () => {
  const echo = defineActor({ handle: ({ payload }) => payload })
  const caller = defineActor({
    retry: { delay: 0 },
    async handle(_, ctx) {
      const call = (agent: string) =>
        ctx.invoke({ target: { agent }, input: agent, name: "call" }).catch(({ kind }) => kind)
      const results = [await call("caller"), await call("echo")]
      if (ctx.attempt === 1) throw new Error("down")
      return results
    },
  })
  const eva = await start({ actors: { caller, echo } })
  expect(await eva.invoke({ target: { agent: "caller" } })).toMatchObject({ output: ["conflict", "echo"] })
  expect((await eva.deadLetters()).items).toEqual([])
})
