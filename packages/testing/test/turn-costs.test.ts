import { defineAgent, defineTool, scriptedModel } from "evabus"
import { expect, test } from "vitest"
import { createTestRuntime, type Store } from "../src/index.ts"

test("a turn reads its session's row once, and a later reader of a deleted session is told that it is gone", async () => {
  let reads = 0
  const wrapStore = (store: Store): Store => ({
    ...store,
    rows(sql, values) {
      if (/^SELECT id, agent, owner.* WHERE id = /u.test(sql)) reads++
      return store.rows(sql, values)
    },
  })
  const helper = defineAgent({ model: scriptedModel(() => "Hello") })
  await using eva = await createTestRuntime({ agents: { helper }, wrapStore })
  const session = await eva.sessions.create()
  const turn = session.send("Hi")
  expect([(await turn).text, reads]).toEqual(["Hello", 1])
  await session.delete()
  await expect(async () => turn).rejects.toMatchObject({ kind: "not_found" })
})

test("the tokens that a tool has used count though the tool then throws", async () => {
  const search = defineTool({
    description: "Searches.",
    execute(_, ctx) {
      ctx.countUsage({ input: 1_000_000, output: 0 })
      throw new Error("Refused.")
    },
  })
  const model = scriptedModel([{ toolCalls: [{ name: "search", input: {} }] }, "Sorry"])
  await using eva = await createTestRuntime({
    agents: { helper: defineAgent({ model, tools: { search } }) },
    logLevel: "none",
  })
  const session = await eva.sessions.create()
  await session.send("Hi")
  expect((await session.summary()).tokens).toBeGreaterThanOrEqual(1_000_000)
})
