import { describe, expect, test } from "vitest"
import { PAUSES, setUp } from "./kit.ts"

describe.each(PAUSES)("cancelling a run that waits %s", (_, pause) => {
  test("ends the delay before its retry", async () => {
    const ran: Array<string> = []
    const { eva, go, get } = await setUp(
      async (_, ctx) => {
        await ctx.step("reserve", () => 1, { undo: () => ran.push("undo") })
        await ctx.step("charge", () => (ran.push("charge"), Promise.reject(new Error("Declined."))))
      },
      { retry: { delay: "1 day" } },
    )
    const [id, other] = [await go(), await go()]
    await pause(eva)
    await eva.runs.cancel(id)
    await eva.settle()
    expect([(await get(id)).status, (await get(other)).status]).toEqual(["cancelled", "waiting"])
    expect(ran).toEqual(["charge", "charge", "undo"])
  })

  test("stops a loop that catches every error, and undoes its steps", async () => {
    const ran: Array<string> = []
    const { eva, go, get } = await setUp(async (_, ctx) => {
      await ctx.step("reserve", () => 1, { undo: () => ran.push("undo") })
      for (;;) await ctx.waitFor("next", "/n").catch(() => {})
    })
    const id = await go()
    await pause(eva)
    await eva.runs.cancel(id)
    await eva.settle()
    expect([(await get(id)).status, ran]).toEqual(["cancelled", ["undo"]])
  })
})

test("a cancelled run keeps the delay before the retry of its undo", async () => {
  let undos = 0
  const { eva, go, get } = await setUp(
    async (_, ctx) => {
      await ctx.step("reserve", () => 1, { undo: () => (++undos === 1 ? Promise.reject(new Error("Busy.")) : null) })
      await ctx.waitFor("next", "/n")
    },
    { retry: { delay: "1 hour" } },
  )
  const id = await go()
  await eva.runs.cancel(id)
  await eva.advance("30 minutes")
  expect(undos).toBe(1)
  await eva.advance("1 hour")
  expect([(await get(id)).status, undos]).toEqual(["cancelled", 2])
})
