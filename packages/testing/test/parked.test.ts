import { always, defineAgent, defineTool, scriptedModel } from "@evabus/runtime"
import { simulate } from "@evabus/testing"
import { expect, test } from "vitest"

test("events that wait behind a session that stays parked are not reported as lost", async () => {
  const pay = defineTool({ description: "Pays.", approval: always(), execute: () => "paid" })
  const model = scriptedModel(() => ({ toolCalls: [{ name: "pay", input: {} }] }))
  await simulate({
    agents: { a: defineAgent({ on: "/in", model, tools: { pay } }) },
    runs: 10,
    scenario: (eva) => eva.publish(["x", "x", "x", "y"].map((key) => ({ topic: "/in", key }))),
    check: async (eva) => expect(await eva.published("/eva/session/a/turn.completed")).toEqual([]),
  })
})
