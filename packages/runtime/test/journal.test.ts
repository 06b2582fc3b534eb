import { expect, test } from "vitest"
import { type ActorContext, defineActor, defineAgent, defineTool, scriptedModel } from "../src/index.ts"
import { dead, fatal, folder, idle, payloads, query, range, sleep, start, startAt, until } from "./helpers.ts"

const ship = { agent: "ship" }
const shipper = defineActor({
  state: [] as Array<unknown>,
  handle: ({ payload }, ctx) => (ctx.state.push(payload), { shipped: payload }),
})

type Work = (ctx: ActorContext<unknown>) => unknown

/** Does `work`, fails once after it, and does it again. */
const twice = (work: Work) =>
  defineActor({
    on: "/order",
    retry: { delay: 0 },
    async handle(_, ctx) {
      const result = await work(ctx)
      if (ctx.attempt === 1) throw new Error("down")
      return result
    },
  })

const perform = async (work: Work) => {
  const eva = await start({ actors: { order: twice(work), ship: shipper } })
  const response = await eva.invoke({ target: { agent: "order" } })
  return { eva, response, shipped: await eva.state("ship") }
}

test("calls that come in another order on a retry each get their own answer", async () => {
  const { response, shipped } = await perform(({ invoke, attempt }) =>
    Promise.all(
      ["hat", "shoes"].map(async (item, index) => {
        await sleep(attempt === index + 1 ? 30 : 0)
        return invoke({ target: ship, input: item })
      }),
    ),
  )
  expect(response).toMatchObject({ output: [{ shipped: "hat" }, { shipped: "shoes" }] })
  expect(shipped).toEqual(["shoes", "hat"])
})

test("a new call that overtakes a recorded one is sent once that one is claimed", async () => {
  const { response, shipped } = await perform(async ({ invoke, attempt }) => {
    const hat = sleep(attempt === 1 ? 0 : 50).then(() => invoke({ target: ship, input: "hat" }))
    return attempt === 1 ? hat : Promise.all([hat, invoke({ target: ship, input: "shoes" })])
  })
  expect(response).toMatchObject({ output: [{ shipped: "hat" }, { shipped: "shoes" }] })
  expect(shipped).toEqual(["hat", "shoes"])
})

test("the order of an input's fields does not make it another call", async () => {
  const { shipped } = await perform(({ invoke, attempt }) =>
    invoke({ target: ship, input: attempt === 1 ? { a: 1, b: 2 } : { b: 2, a: 1 } }),
  )
  expect(shipped).toHaveLength(1)
})

test("a call whose input changed is a dead letter that says to add a name, even if the handler catches it", async () => {
  const order = twice(({ invoke, attempt }) => invoke({ target: ship, input: attempt }).catch(() => "fine"))
  const { eva, advance } = await startAt(0, { actors: { order, ship: shipper } })
  await eva.publish({ topic: "/order" })
  await advance(0)
  await advance(2000)
  expect(await dead(eva)).toMatchObject([{ error: { message: expect.stringMatching(/Add a name to ctx.invoke/u) } }])
  expect(await eva.state("ship")).toEqual([1])
})

test("with a name the first request stands, and a name in a loop is a new call each time", async () => {
  const { response, shipped } = await perform(async ({ invoke, attempt }) => [
    await invoke({ name: "ship", target: ship, input: `a${attempt}` }),
    await invoke({ name: "ship", target: ship, input: `b${attempt}` }),
  ])
  expect(response).toMatchObject({ output: [{ shipped: "a1" }, { shipped: "b1" }] })
  expect(shipped).toEqual(["a1", "b1"])
})

test("giving a recorded call a name does not send it again", async () => {
  const { shipped } = await perform(({ invoke, attempt }) =>
    invoke({ target: ship, input: "hat", name: attempt === 1 ? undefined : "hat" }),
  )
  expect(shipped).toEqual(["hat"])
})

test("steps of one name behind steps of different lengths keep their own results", async () => {
  const { response } = await perform(({ step }) =>
    Promise.all(
      [40, 20, 0].map(async (millis) => {
        await step(`weigh ${millis}`, () => sleep(millis))
        return step("label", () => millis)
      }),
    ),
  )
  expect(response).toMatchObject({ output: [40, 20, 0] })
})

test("steps of one name whose order depended on timing are not replayed until a person says so", async () => {
  const gate = Promise.withResolvers<void>()
  const { eva, response } = await perform(({ step }) =>
    Promise.all(
      [0, 20].map(async (millis) => {
        await sleep(millis)
        return step("label", () => (millis === 0 ? gate.promise : gate.resolve())).then(() => null)
      }),
    ),
  )
  expect(response).toMatchObject({ error: { message: expect.stringMatching(/Name each for its item/u) } })
  await eva.retryDeadLetter((await dead(eva))[0]!.id)
  await idle(eva)
  expect((await eva.deadLetters()).items).toEqual([])
})

test("a race has the same winner, and now() the same time, on every attempt", async () => {
  const seen: Array<unknown> = []
  await perform(async ({ step, invoke, now }) => {
    const before = now()
    const gate = Promise.withResolvers<void>()
    const all = [step("slow", () => gate.promise.then(() => sleep(5, "slow"))), invoke({ target: ship, input: 1 })]
    seen.push([before, await Promise.race(all), now(), (gate.resolve(), await Promise.all(all)), now()])
    await sleep(5)
  })
  expect(seen[0]).toMatchObject({ 1: { shipped: 1 } })
  expect(seen[1]).toEqual(seen[0])
})

test("one name for a step and an invocation is refused, in one attempt or across two", async () => {
  const both = await perform(({ step, invoke }) => step("x", () => 1).then(() => invoke({ name: "x", target: ship })))
  const changed = await perform(({ step, invoke, attempt }) =>
    attempt === 1 ? step("x", () => 1) : invoke({ name: "x", target: ship }),
  )
  expect([both.response, changed.response]).toMatchObject([
    { error: { message: expect.stringMatching(/both a step and an invocation/u) } },
    { error: { message: expect.stringMatching(/on record as a step/u) } },
  ])
})

test("a tool that runs again gives each of its calls its own answer", async () => {
  const data = folder()
  let isFirst = true
  const pack = defineTool({
    description: "Packs.",
    idempotent: true,
    async execute(_, { invoke }) {
      const ask = (input: string) => invoke({ target: ship, input })
      if (!isFirst) return Promise.all([ask("hat"), ask("shoes")])
      await Promise.all([ask("shoes"), ask("hat")])
      isFirst = false
      return new Promise(() => {})
    },
  })
  const model = scriptedModel(({ toolResults: [result] }) => result?.text ?? { toolCalls: [{ name: "pack" }] })
  const options = {
    data,
    limits: { drain: 0 },
    actors: { ship: shipper },
    agents: { packer: defineAgent({ on: "/pack", reply: "/packed", tools: { pack }, model }) },
  }
  const before = await start(options)
  await before.publish({ topic: "/pack" })
  await until(() => !isFirst)
  await before.close()
  const eva = await start(options)
  await idle(eva)
  expect(await payloads(eva, "/packed")).toMatchObject([{ output: '[{"shipped":"hat"},{"shipped":"shoes"}]' }])
  expect(await eva.state("ship")).toEqual(["shoes", "hat"])
  await eva.close()
  expect(query(data, "SELECT * FROM journal_entries")).toEqual([])
})

test("no row is left by an attempt that calls no step, by a step that outlives its run, or by a dropped letter", async () => {
  const data = folder()
  const late = Promise.withResolvers<void>()
  const eva = await start({
    data,
    actors: {
      skips: twice(({ step, attempt }) => attempt === 1 && step("a", () => 1)),
      races: twice(({ step }) => Promise.race([step("a", () => 1), step("b", () => late.promise)])),
      dies: defineActor({
        on: "/order",
        handle: (_, { step }) => step("a", () => 1).then(() => Promise.reject(fatal())),
      }),
    },
  })
  await eva.publish(range(3).map((n) => ({ topic: "/order", key: `k${n}` })))
  for (const { id } of await dead(eva, 3)) await eva.dropDeadLetter(id)
  await idle(eva)
  late.resolve()
  await eva.close()
  expect(query(data, "SELECT * FROM journal_entries")).toEqual([])
})

test("a failed call that a person's retry reopens does not win a race that it has since lost", async () => {
  const gate = Promise.withResolvers<string>()
  const winners: Array<unknown> = []
  let isBroken = true
  const slow = defineActor({ handle: () => (isBroken ? Promise.reject(fatal()) : gate.promise) })
  const order = defineActor({
    on: "/order",
    async handle(_, { invoke, attempt }) {
      winners.push(await Promise.race([invoke({ target: { agent: "slow" } }), invoke({ target: { agent: "quick" } })]))
      if (attempt === 1) throw new Error("down")
    },
  })
  const quick = defineActor({ handle: () => until(() => !isBroken).then(() => "quick") })
  const { eva, advance } = await startAt(0, { actors: { order, slow, quick } })
  await eva.publish({ topic: "/order" })
  const letter = (await dead(eva, 2)).find(({ agent }) => agent === "order")!
  isBroken = false
  await eva.retryDeadLetter(letter.id)
  await until(() => winners.length === 1)
  gate.resolve("slow")
  await advance(0)
  await advance(2000)
  await idle(eva)
  expect(winners).toEqual(["quick", "quick"])
})

test.each([
  ["another input", "b"],
  ["the same input", "a"],
])("an invocation inside a finished step is not taken for a later one with %s", async (_, later) => {
  const { response, shipped } = await perform(async (ctx) => {
    await ctx.step("outer", () => ctx.step("inner", () => ctx.invoke({ target: ship, input: "a" })))
    return ctx.attempt === 1 ? null : ctx.invoke({ target: ship, input: later })
  })
  expect(response).toMatchObject({ output: { shipped: later } })
  expect(shipped).toEqual(["a", later])
})

test("a step inside a finished step is not taken for a later one of its name", async () => {
  let count = 0
  const { response } = await perform(async (ctx) => {
    const next = () => ctx.step("count", () => ++count)
    return [await ctx.step("outer", next), await next()]
  })
  expect(response).toMatchObject({ output: [1, 2] })
  expect(count).toBe(2)
})

test("a step that runs again finds the steps and invocations that were inside it", async () => {
  let count = 0
  const { response, shipped } = await perform((ctx) =>
    ctx.step("outer", async () => {
      const results = [await ctx.step("count", () => ++count), await ctx.invoke({ target: ship, input: "a" })]
      if (ctx.attempt === 1) throw new Error("down")
      return results
    }),
  )
  expect(response).toMatchObject({ output: [1, { shipped: "a" }] })
  expect(shipped).toEqual(["a"])
})

test("a handler that emits without end fails with the limit, and publishes nothing", async () => {
  const flood = defineActor({
    on: "/order",
    handle(_, ctx) {
      for (;;) ctx.emit("/line")
    },
  })
  const eva = await start({ actors: { flood } })
  await eva.publish({ topic: "/order" })
  const [letter] = await dead(eva)
  expect(letter!.error.message).toContain("at most 100000 events")
  expect(await payloads(eva, "/line")).toEqual([])
})

test("steps that run again in another order each find their own inner step", async () => {
  const { response } = await perform(async ({ step, attempt }) => {
    const send = (item: string, index: number) =>
      step(`send ${item}`, async () => {
        await sleep(attempt === index + 1 ? 50 : 0)
        const box = await step("pack", () => item)
        if (attempt === 1) throw new Error("down")
        return box
      })
    const sends = ["hat", "shoes"].map(send)
    await Promise.allSettled(sends)
    return Promise.all(sends)
  })
  expect(response).toMatchObject({ output: ["hat", "shoes"] })
})

test("an inner step that threw does not trade places with a parallel step of its name", async () => {
  const sent: Array<string> = []
  const { response } = await perform(async ({ step, attempt }) => {
    const send = (item: string) =>
      step("send", () =>
        item === "inner" && attempt === 1 ? Promise.reject(new Error("down")) : (sent.push(item), item),
      )
    const sends = [
      step("outer", () => send("inner")),
      step("a", () => {})
        .then(() => step("b", () => {}))
        .then(() => send("top")),
    ]
    await Promise.allSettled(sends)
    return Promise.all(sends)
  })
  expect([response, sent]).toMatchObject([{ output: ["inner", "top"] }, ["top", "inner"]])
})
