import type { WorkflowContext } from "evabus"
import { describe, expect, onTestFinished, test } from "vitest"
import { PAUSES, setUp } from "./kit.ts"

const work = async (ctx: WorkflowContext): Promise<string> => {
  await ctx.step("prepare", () => 1)
  await ctx.sleep("work", "1 minute")
  return "worked"
}

describe.each(PAUSES)("in a run that waits %s", (_, pause) => {
  test.each([
    ["race", (members: Array<Promise<unknown>>) => Promise.race(members)],
    ["any", (members: Array<Promise<unknown>>) => Promise.any(members)],
  ])("a wait that lost Promise.%s to an async function takes nothing", async (_, first) => {
    const { eva, go, send, get } = await setUp(async (_, ctx) => {
      const winner = await first([work(ctx), ctx.waitFor("abort", "/n")])
      await ctx.sleep("rest", "1 hour")
      return [winner, (await ctx.waitFor("later", "/n")).payload]
    })
    const id = await go()
    await eva.advance("1 minute")
    await pause(eva)
    await send("/n", 1)
    await pause(eva)
    await eva.advance("1 hour")
    expect((await get(id)).output).toEqual(["worked", 1])
  })

  test("an event that comes between two rounds of a race ends the next, once", async () => {
    const { eva, go, send, get } = await setUp(async (_, ctx) => {
      const seen = []
      for (let round = 0; round < 4; round++) {
        const winner = await Promise.race([work(ctx), ctx.waitFor("abort", "/n")])
        seen.push(typeof winner === "string" ? winner : winner.payload)
        await ctx.sleep("rest", "1 hour")
      }
      return seen
    })
    const id = await go()
    await eva.advance("90 minutes")
    await pause(eva)
    await send("/n", "stop")
    await eva.advance("1 hour")
    await pause(eva)
    await eva.advance("3 hours")
    expect((await get(id)).output).toEqual(["worked", "worked", "stop", "worked"])
  })

  test("one wait can lose several races to async functions and win the next", async () => {
    const { eva, go, send, get } = await setUp(async (_, ctx) => {
      const abort = ctx.waitFor("abort", "/n")
      let rounds = 0
      while ((await Promise.race([work(ctx), abort])) === "worked" && ++rounds < 5) await ctx.sleep("rest", "1 hour")
      await ctx.sleep("last", "1 hour")
      return [rounds, (await abort).payload]
    })
    const id = await go()
    await eva.advance("90 minutes")
    await pause(eva)
    await send("/n", "stop")
    await eva.advance("1 hour")
    await pause(eva)
    await eva.advance("1 hour")
    expect((await get(id)).output).toEqual([2, "stop"])
  })

  test.each([
    ["an async function", async (ctx: WorkflowContext) => (await ctx.waitFor("first", "/n")).payload],
    ["a Promise.all", (ctx: WorkflowContext) => Promise.all([ctx.waitFor("a", "/n"), ctx.waitFor("b", "/m")])],
  ])("a later wait gets the event before one inside %s that lost", async (_, loser) => {
    const { eva, go, send, get } = await setUp(async (_, ctx) => {
      await Promise.race([loser(ctx), ctx.sleep("patience", "1 minute")])
      return (await ctx.waitFor("later", "/n")).payload
    })
    const id = await go()
    await eva.advance("1 minute")
    await pause(eva)
    await send("/n", 1)
    expect((await get(id)).output).toBe(1)
  })

  test("waits that are awaited together get their events in the order that they were made", async () => {
    const { eva, go, send, get } = await setUp(async (_, ctx) => {
      const first = ctx.waitFor("vote", "/n")
      await ctx.step("between", () => 1)
      return (await Promise.all([first, ctx.waitFor("vote", "/n")])).map(({ payload }) => payload)
    })
    const id = await go()
    for (const n of [1, 2]) {
      await pause(eva)
      await send("/n", n)
    }
    expect((await get(id)).output).toEqual([1, 2])
  })
})

test("a program's own stack settings do not make a wait that lost a race take an event", async () => {
  const { stackTraceLimit } = Error
  onTestFinished(() => void (Error.stackTraceLimit = stackTraceLimit))
  Error.stackTraceLimit = 0
  const { eva, go, send, get } = await setUp(async (_, ctx) => {
    await Promise.race([work(ctx), ctx.waitFor("abort", "/n")])
    await ctx.sleep("rest", "1 hour")
    return (await ctx.waitFor("later", "/n")).payload
  })
  const id = await go()
  await eva.advance("1 minute")
  await send("/n", 1)
  await eva.advance("1 hour")
  expect((await get(id)).output).toBe(1)
})
