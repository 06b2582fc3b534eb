import { defineActor, EvaError } from "evabus"
import { describe, expect, test } from "vitest"
import { PAUSES, setUp } from "./kit.ts"

const range = (length: number) => Array.from({ length }, (_, n) => n)

describe.each(PAUSES)("a map whose items wait %s", (_, pause) => {
  test("gives each item a key of its own, keeps to its concurrency, and gives the outputs in order", async () => {
    const { eva, go, send, get } = await setUp((_, ctx) =>
      ctx.map(
        "ask",
        range(3),
        async (n, item) => (item.emit("/asked", n), (await item.waitFor("answer", "/answer")).payload),
        { concurrency: 2 },
      ),
    )
    const id = await go()
    const keys = async () => (await eva.published("/asked")).map(({ key }) => key)
    expect(await keys()).toEqual([`${id}/ask/0`, `${id}/ask/1`])
    for (const n of [1, 2]) {
      await pause(eva)
      await send("/answer", `answer ${n}`, (await keys())[n])
    }
    expect(await get(id)).toMatchObject({
      journal: [{ kind: "map", progress: { total: 3, done: 2, failed: 0 } }],
      waitingFor: [{ item: "ask/0", name: "answer" }],
    })
    await pause(eva)
    await send("/answer", "answer 0", (await keys())[0])
    expect((await get(id)).output).toEqual(["answer 0", "answer 1", "answer 2"])
    expect(await keys()).toHaveLength(3)
  })

  test("gives no event to two items", async () => {
    const { eva, go, send, get } = await setUp((_, ctx) =>
      ctx.map("ask", range(4), async (_, item) => (await item.waitFor("answer", "/n", { key: "k" })).payload, {
        concurrency: 2,
      }),
    )
    const id = await go()
    for (const n of range(4)) {
      await pause(eva)
      await send("/n", n)
    }
    expect(((await get(id)).output as Array<number>).toSorted((a, b) => a - b)).toEqual(range(4))
  })

  test("can be cancelled half way", async () => {
    const began: Array<number> = []
    const { eva, go, get } = await setUp((_, ctx) =>
      ctx.map(
        "all",
        range(100),
        async (n, item) => (await item.step("begin", () => began.push(n)), item.sleep("work", "1 hour")),
        { concurrency: 10 },
      ),
    )
    const id = await go()
    await eva.advance("270 minutes")
    await pause(eva)
    await eva.runs.cancel(id)
    await eva.advance("1 day")
    expect(await get(id)).toMatchObject({ status: "cancelled", journal: [{ progress: { total: 100, done: 40 } }] })
    expect(began.toSorted((a, b) => a - b)).toEqual(range(50))
  })
})

test("a map lets the others end when some items fail, and a retry runs only those", async () => {
  const ran: Array<number> = []
  const broken = new Set([1, 3])
  const work = (n: number) => (ran.push(n), broken.has(n) ? Promise.reject(new Error(`broken ${n}`)) : n * 2)
  const { eva, go, get } = await setUp(
    (_, ctx) => ctx.map("all", range(5), (n, item) => item.step("work", () => work(n)), { concurrency: 1 }),
    { retry: { attempts: 2 } },
  )
  const id = await go()
  broken.delete(1)
  await eva.advance("1 minute")
  expect((await get(id)).error?.message).toBe(`1 of the 5 items of "all" failed. Item 3: broken 3`)
  broken.clear()
  await eva.retryDeadLetter(id)
  await eva.settle()
  expect([ran, (await get(id)).output]).toEqual([
    [0, 1, 2, 3, 4, 1, 3, 3],
    [0, 2, 4, 6, 8],
  ])
})

test("a person's retry of a map retries the invocations that failed, and no others", async () => {
  const [calls, state] = [[] as Array<unknown>, { isFixed: false }]
  const callee = defineActor({
    handle: ({ payload }) => (
      calls.push(payload),
      payload === 1 && !state.isFixed ? Promise.reject(new EvaError({ kind: "conflict", message: "no" })) : payload
    ),
  })
  const { eva, go, get } = await setUp(
    (_, ctx) => ctx.map("all", range(3), (input, item) => item.invoke({ target: { agent: "callee" }, input })),
    {},
    { actors: { callee } },
  )
  const id = await go()
  state.isFixed = true
  await eva.retryDeadLetter(id)
  await eva.settle()
  expect([calls, (await get(id)).output]).toEqual([
    [0, 1, 2, 1],
    [0, 1, 2],
  ])
})

test("with settle a map gives each outcome, and they stand on a replay", async () => {
  let calls = 0
  const { eva, go, get } = await setUp(async (_, ctx) => {
    const outcomes = await ctx.map(
      "all",
      range(2),
      (n) => (calls++, n === 0 ? "fine" : Promise.reject(new Error("bad"))),
      { settle: true },
    )
    await ctx.sleep("later", "1 day")
    return outcomes.map((each) => (each.status === "fulfilled" ? each.value : each.reason.message))
  })
  const id = await go()
  await eva.advance("2 days")
  expect([calls, (await get(id)).output]).toEqual([2, ["fine", "bad"]])
})

test("an item that uses the run's ctx still has a journal of its own", async () => {
  const { eva, go, get } = await setUp((_, ctx) =>
    ctx.map("all", range(3), async (n) => (await ctx.sleep("first", "1 hour"), ctx.step("work", () => n)), {
      concurrency: 1,
    }),
  )
  const id = await go()
  await eva.advance("4 hours")
  expect((await get(id)).output).toEqual([0, 1, 2])
})

test("after a crash, one dead letter names every step of a map that was cut off, and the other items end", async () => {
  const [ran, state] = [[] as Array<number>, { hangs: true }]
  const work = (n: number) => (ran.push(n), state.hangs ? new Promise(() => {}) : n)
  const { eva, go, get } = await setUp(
    (_, ctx) => ctx.map("all", range(4), (n, item) => item.step("work", () => work(n)), { concurrency: 2 }),
    {},
    { patience: 10 },
  )
  const id = await go()
  await eva.crash()
  state.hangs = false
  await eva.restart()
  await eva.settle()
  expect([ran, (await get(id)).error?.context]).toEqual([
    [0, 1, 2, 3],
    { outcomeUnknown: ["all/0/work", "all/1/work"] },
  ])
  await eva.retryDeadLetter(id)
  await eva.settle()
  expect((await get(id)).output).toEqual(range(4))
})

test("items that differ on a replay are a dead letter, not each other's outputs", async () => {
  let items = ["a", "b"]
  const { eva, go, get } = await setUp(
    async (_, ctx) => (await ctx.map("all", items, (item) => item), ctx.sleep("later", "1 day")),
  )
  const id = await go()
  items = ["b", "a"]
  await eva.advance("2 days")
  expect((await get(id)).error?.message).toMatch(/The items of "all" differ/u)
})

test("an item begins at the time of its map, though another branch has moved on before its turn", async () => {
  const { eva, go, get } = await setUp(async (_, ctx) => {
    const began = ctx.now()
    const nap = async (_item: number, own: typeof ctx): Promise<number> => {
      const since = own.now() - began
      await own.sleep("nap", "1 minute")
      return since
    }
    const [times] = await Promise.all([ctx.map("naps", [1, 2], nap, { concurrency: 1 }), ctx.sleep("beside", 10)])
    return times
  })
  const id = await go()
  await eva.advance("1 hour")
  expect((await get(id)).output).toEqual([0, 0])
})
