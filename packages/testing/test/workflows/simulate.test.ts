import { defineWorkflow, type WorkflowContext } from "evabus"
import { setTimeout } from "node:timers/promises"
import { expect, test } from "vitest"
import { simulate, type TestRuntime } from "../../src/index.ts"
import { setUp } from "./kit.ts"

const services = () => {
  const calls: Array<string> = []
  return { calls, call: async (what: string) => void calls.push(what) }
}
// `services` is untyped unless a project registers it.
const outside = (ctx: WorkflowContext) => ctx.services as ReturnType<typeof services>
const scenario = (eva: TestRuntime) => eva.publish({ topic: "/go", key: "k" })

test("a simulation lets sleeps and time-outs end, and takes a run that still waits as no lost work", async () => {
  const flow = defineWorkflow({
    on: "/go",
    async run(_, ctx) {
      await ctx.sleep("nap", "2 days")
      ctx.emit("/late", await ctx.waitFor("answer", "/answer", { timeout: "1 day" }))
      await ctx.waitFor("never", "/never")
    },
  })
  await simulate({
    workflows: { flow },
    runs: 10,
    scenario,
    async check(eva) {
      expect(await eva.published("/late")).toHaveLength(1)
      expect((await eva.runs.list()).items).toMatchObject([{ status: "waiting" }])
    },
  })
})

test("a simulation finds an effect outside a step, and its timeline shows steps, undos and waits", async () => {
  const flow = defineWorkflow({
    on: "/go",
    async run(_, ctx) {
      await outside(ctx).call("charge")
      await ctx.step("book", () => null, { undo() {} })
      await ctx.sleep("nap", "1 hour")
      throw new Error("No room.")
    },
    retry: { attempts: 1 },
  })
  const run = simulate({
    workflows: { flow },
    runs: 1,
    services,
    scenario,
    check: (_, { calls }) => calls.length === 1,
  })
  await expect(run).rejects.toThrow(/step "book" of flow.*flow on #1 waits on disk.*undo "book" of flow/su)
})

test("settle waits for a step that follows a wait and awaits something real", async () => {
  const { go, send, get } = await setUp(async (_, ctx) => {
    await ctx.waitFor("start", "/start")
    return ctx.step("slow", () => setTimeout(20, "done"))
  })
  const id = await go()
  await send("/start")
  expect((await get(id)).output).toBe("done")
})

test("verify takes equal emits from a loop, from steps, from items and after a restart as separate ones", async () => {
  const { eva, go, payloads } = await setUp(async ({ payload }, ctx) => {
    const tick = () => ctx.emit("/tick")
    for (const _ of [1, 2]) {
      tick()
      await ctx.step("inside", tick)
      await ctx.map("items", [1], tick)
      await ctx.sleep("nap", "1 minute")
    }
    if (!payload) await ctx.restart(true)
  })
  await go()
  await eva.advance("1 hour")
  expect(await payloads("/tick")).toHaveLength(12)
  await eva.verify()
})
