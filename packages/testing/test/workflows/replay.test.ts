import { defineWorkflow } from "evabus"
import { expect, onTestFinished, test, vi } from "vitest"
import { createTestRuntime } from "../../src/index.ts"
import { setUp } from "./kit.ts"

test("a run logs each line once, under its workflow's name, however often it wakes", async () => {
  const written = vi.spyOn(console, "error").mockImplementation(() => {})
  onTestFinished(() => written.mockRestore())
  const flow = defineWorkflow({
    on: "/go",
    async run(_, { log, sleep, step, map, waitFor }) {
      log.info("began")
      await sleep("first", "1 hour")
      log.info("woke")
      await step("work", () => log.info("worked"))
      await map("items", [1], async (_, ctx) => (log.info("item"), await ctx.sleep("second", "1 hour")))
      log.info("mapped")
      await waitFor("never", "/n").catch(() => log.info("cancelled"))
    },
  })
  await using eva = await createTestRuntime({ logLevel: "info", workflows: { flow } })
  const { seq } = await eva.publish({ topic: "/go" })
  await eva.advance("3 hours")
  await eva.runs.cancel(`flow:${seq}`)
  await eva.settle()
  const lines = written.mock.calls.flatMap(
    ([line]) => /namespace=workflow\.flow message=(\w+)/u.exec(String(line))?.[1] ?? [],
  )
  expect(lines).toEqual(["began", "woke", "worked", "item", "mapped", "cancelled"])
})

test("a run ends when a plain promise wins a race after the run has left memory", async () => {
  const { promise, resolve } = Promise.withResolvers<string>()
  const { eva, go, get } = await setUp((_, ctx) => Promise.race([promise, ctx.waitFor("never", "/n")]))
  const id = await go()
  await eva.advance("2 seconds")
  resolve("outside")
  await eva.advance("1 second")
  expect(await get(id)).toMatchObject({ status: "completed", output: "outside" })
})
