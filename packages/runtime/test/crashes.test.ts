import { expect, test } from "vitest"
import { defineActor, type Json } from "../src/index.ts"
import { dead, folder, idle, logged, payloads, query, range, start, until, victim } from "./helpers.ts"

test("what was accepted before kill -9 is handled once and in order, and the folder is free again", async () => {
  const data = folder()
  const child = victim("busy", data)
  await until(() => child.said.length > 30)
  await expect(start({ data })).rejects.toMatchObject({
    kind: "conflict",
    message: expect.stringMatching(/in use by another evabus/u),
  })
  await child.kill()

  const counter = defineActor({
    on: "/in",
    state: [] as Array<Json>,
    handle({ payload }, ctx) {
      ctx.state.push(payload)
      ctx.emit("/out", payload)
    },
  })
  const eva = await start({ data, actors: { counter } })
  await idle(eva)
  const stored = range((await logged(eva, "/in")).length)
  expect(stored.length).toBeGreaterThanOrEqual(Number(child.said.at(-1)))
  expect((await payloads(eva, "/out")).map(Number).toSorted((a, b) => a - b)).toEqual(stored)
  for (const key of range(10))
    expect(await eva.state("counter", `k${key}`)).toEqual(stored.filter((n) => n % 10 === key))
})

test("a long queue in memory waits behind the stored cursor, not in rows, and kill -9 loses or repeats none of it", async () => {
  const data = folder()
  expect(await victim("flooded", data).ended).toBe("SIGKILL")
  expect(query(data, "SELECT seq FROM pending").length).toBeLessThan(100)

  const counter = defineActor({
    on: "/in",
    state: -1,
    retry: { attempts: 1 },
    handle({ payload }, ctx) {
      if (Number(payload) !== ctx.state + 3) throw new Error(`${Number(payload)} came after ${ctx.state}`)
      ctx.state = Number(payload)
    },
  })
  const eva = await start({ data, actors: { counter } })
  await idle(eva)
  expect((await eva.deadLetters()).items).toEqual([])
  for (const key of range(3)) expect(await eva.state("counter", `k${key}`)).toBe(897 + key)
})

test("an event that kills the process becomes a dead letter, and its neighbours lose nothing", async () => {
  const data = folder()
  const endings = []
  while (endings.length < 6 && endings.at(-1) !== 0) endings.push(await victim("poison", data).ended)
  expect(endings).toEqual(["SIGKILL", "SIGKILL", "SIGKILL", 0])

  const eva = await start({ data, actors: { counter: defineActor({ on: "/in", state: 0, handle() {} }) } })
  expect(await dead(eva)).toMatchObject([
    { event: { payload: "poison" }, error: { message: expect.stringMatching(/process died 3 times/u) } },
  ])
  for (const key of ["a", "b", "c", "d", "poison"]) expect(await eva.state("counter", key)).toBe(1)
})

test("when the system refuses the commit's own write, the runtime stays up and no receipt is false", async () => {
  const data = folder()
  const child = victim("cramped", data, 2000)
  expect(await child.ended).toBe(0)
  const eva = await start({ data, actors: { echo: defineActor({ on: "/in", handle: (_, ctx) => ctx.emit("/out") }) } })
  await idle(eva)
  const { length } = await logged(eva, "/in")
  expect(child.said).toEqual(["unavailable", "unavailable", "unavailable", `${length} of ${length}`])
  expect(await logged(eva, "/out")).toHaveLength(length)
})

test("steps, invocations and timers that kill -9 cuts off each go on as promised", async () => {
  const data = folder()
  const child = victim("stuck", data)
  await until(() => child.said.length === 3)
  await child.kill()

  const ran: Array<string> = []
  const payer = defineActor({
    on: "/pay",
    state: "",
    async handle({ key }, ctx) {
      ctx.state = await ctx.step("reserve", () => "reserved again")
      await ctx.step("charge", ({ idempotencyKey }) => ran.push(`${key} ${idempotencyKey}`), {
        idempotent: key === "safe",
      })
    },
  })
  const caller = defineActor({
    on: "/ask",
    handle: async (_, ctx) => ctx.emit("/heard", await ctx.invoke({ target: { agent: "callee" }, input: 1 })),
  })
  const callee = defineActor({ handle: () => "answer" })
  const alarm = defineActor({ on: "/arm", handle() {}, onTimer: ({ payload }, ctx) => ctx.emit("/rang", payload) })
  const eva = await start({ data, actors: { alarm, payer, caller, callee } })
  await until(async () => (await eva.status()).timers === 0)
  await idle(eva)

  expect(await payloads(eva, "/rang")).toEqual(["up"])
  expect(await payloads(eva, "/heard")).toEqual(["answer"])
  expect(await logged(eva, "/eva/invoke/*")).toHaveLength(1)
  expect(ran).toEqual(child.said.filter((line) => line.startsWith("safe")))
  const letters = await dead(eva)
  expect(letters).toMatchObject([{ event: { key: "risky" }, error: { context: { outcomeUnknown: ["charge"] } } }])

  await eva.retryDeadLetter(letters[0]!.id)
  await idle(eva)
  expect(ran.toSorted()).toEqual(child.said.filter((line) => line !== "asked").toSorted())
  expect([await eva.state("payer", "safe"), await eva.state("payer", "risky")]).toEqual(["reserved", "reserved"])
  await eva.close()
  expect(query(data, "SELECT * FROM journal_entries")).toEqual([])
})
