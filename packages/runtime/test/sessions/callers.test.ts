import { expect, test } from "vitest"
import { always, defineActor, defineAgent, defineTool, scriptedModel } from "../../src/index.ts"
import { logged, start, until } from "../helpers.ts"
import { calling, noting } from "./kit.ts"

/** Starts an agent that is parked on its first message, with the invocations `first` and `second` merged behind it. */
const merged = async () => {
  const tools = { pay: noting([], "paid", { approval: always() }) }
  const eva = await start({ agents: { a: defineAgent({ turnPolicy: "merge", model: calling("pay"), tools }) } })
  const invoke = (requestId: string) => eva.invoke({ target: { agent: "a" }, key: "k", input: "pay", requestId })
  const asked = async () => {
    await until(async () => (await eva.approvals.list()).items.length > 0)
    const { sessionId, requestId } = (await eva.approvals.list()).items[0]!
    return () => eva.approvals.answer({ sessionId, requestId, decision: "allow" })
  }
  const ahead = invoke("ahead")
  const approveAhead = await asked()
  const [first, second] = [invoke("first"), invoke("second")]
  await until(async () => (await logged(eva, "/eva/session/a/user.message")).length === 3)
  await approveAhead()
  await ahead
  return { eva, first, second, approve: await asked() }
}

test("cancelling one of the invocations that share a turn leaves the other its answer", async () => {
  const { eva, first, second, approve } = await merged()
  await eva.cancel("first")
  expect(await first).toMatchObject({ status: "cancelled" })
  await approve()
  expect(await second).toMatchObject({ status: "completed", output: "paid" })
})

test("cancelling all the invocations that share a turn cancels it", async () => {
  const { eva } = await merged()
  await eva.cancel("first")
  await eva.cancel("second")
  await until(async () => (await eva.approvals.list()).items.length === 0)
  expect((await logged(eva, "/eva/session/a/turn.completed")).at(-1)).toMatchObject({
    payload: { stopReason: "cancelled" },
  })
})
