import { checkSession } from "@evabus/testing"
import { expect, test } from "vitest"
import {
  type AgentOptions,
  defineActor,
  defineAgent,
  defineTool,
  type Model,
  type ModelRequest,
  type Runtime,
} from "../../src/index.ts"
import type { CodeOptions } from "../../src/Setup.ts"
import { dead, fatal, folder, idle, payloads, start, until } from "../helpers.ts"
import { history, watched } from "./kit.ts"

/** An agent that refunds for a message that starts with "refund". While `down`, its model fails after the refund. */
const desk = (agent: Partial<AgentOptions> = {}) => {
  const world = { down: true, refunds: 0, hold: Promise.resolve() }
  const model = watched(async ({ lastText, toolResults }) => {
    await world.hold
    if (toolResults.length === 0)
      return lastText.startsWith("refund") ? { toolCalls: [{ name: "refund" }] } : `Heard ${lastText}.`
    if (world.down) throw fatal("The model is down.")
    return "Refunded."
  })
  const refund = defineTool({ description: "Refunds", execute: () => ++world.refunds })
  const message = ({ payload }: { payload: unknown }): string => String(payload)
  const a = defineAgent({ on: "/in", reply: "/out", message, model, tools: { refund }, ...agent })
  return { world, model, open: (options: CodeOptions = {}) => start({ ...options, agents: { a } }) }
}

const timesShown = (request: ModelRequest | undefined, text: string): number =>
  JSON.stringify(request?.messages).split(text).length - 1

/** Retries every dead letter, and gives the replies that follow, once every session is seen to be well formed. */
const retryAll = async (eva: Runtime): Promise<Array<unknown>> => {
  const letters = await dead(eva)
  const before = (await payloads(eva, "/out")).length
  for (const { id } of letters) await eva.retryDeadLetter(id)
  await until(async () => (await payloads(eva, "/out")).length >= before + letters.length)
  await idle(eva)
  for (const { sessionId } of (await eva.sessions.list()).items)
    expect(checkSession(sessionId, await history(eva.sessions.open(sessionId)), true)).toEqual([])
  return (await payloads(eva, "/out")).slice(before)
}

const endSessions = async (eva: Runtime): Promise<void> => {
  for (const { sessionId } of (await eva.sessions.list()).items) await eva.sessions.open(sessionId).end()
}

test.each(["k", undefined])("a retry goes on from the model call that failed, with the key %s", async (key) => {
  const [{ world, model, open }, data] = [desk(), folder()]
  const before = await open({ data })
  await before.publish({ topic: "/in", key, payload: "refund 7" })
  expect(await retryAll(before)).toMatchObject([{ status: "failed" }])
  await before.close()

  world.down = false
  const eva = await open({ data })
  expect(await retryAll(eva)).toMatchObject([{ output: "Refunded." }])
  expect(model.requests.at(-1)!.messages).toEqual(model.requests[1]!.messages)
  expect([world.refunds, (await eva.sessions.list()).items.length, (await eva.deadLetters()).items]).toEqual([1, 1, []])
})

test("after later turns, a retry puts the failed turn last, and tells the model that it is not new", async () => {
  const { world, model, open } = desk()
  const eva = await open()
  await eva.publish(["refund 7", "hello", "refund 8"].map((payload) => ({ topic: "/in", key: "k", payload })))
  await dead(eva, 2)
  world.down = false
  expect(await retryAll(eva)).toMatchObject([{ output: "Refunded." }, { output: "Refunded." }])
  const last = model.requests.at(-1)
  expect(["refund 7", "hello.", "refund 8", "arrived earlier"].map((text) => timesShown(last, text))).toEqual([
    1, 1, 1, 2,
  ])
  expect(last!.messages.slice(-3)).toMatchObject([
    { content: [{ text: "refund 8" }] },
    {},
    { results: [{ text: "2" }] },
  ])
  expect(world.refunds).toBe(2)
})

test.each([
  ["goes on", false],
  ["has ended", true],
])("merged messages share one retried turn and its answer, in a session that %s", async (_, ends) => {
  const { world, model, open } = desk({ turnPolicy: "merge" })
  const eva = await open()
  const gate = Promise.withResolvers<void>()
  world.hold = gate.promise
  await eva.publish({ topic: "/in", key: "k", payload: "hello" })
  await until(() => model.requests.length === 1)
  await eva.publish(["refund 7", "refund 8", "refund 9"].map((payload) => ({ topic: "/in", key: "k", payload })))
  const session = eva.sessions.open((await eva.sessions.list()).items[0]!.sessionId)
  await until(async () => (await session.state()).queue.length === 3)
  gate.resolve()
  const [first, ...others] = await dead(eva, 3)
  if (ends) await session.end()

  // The other two are retried while the first one's turn is under way.
  const calls = model.requests.length
  const next = Promise.withResolvers<void>()
  Object.assign(world, { down: false, hold: next.promise })
  await eva.retryDeadLetter(first!.id)
  await until(() => model.requests.length > calls)
  for (const { id } of others) await eva.retryDeadLetter(id)
  const current = eva.sessions.open((await eva.sessions.list()).items[0]!.sessionId)
  await until(async () => (await current.state()).queue.length === 2)
  next.resolve()
  await until(async () => (await payloads(eva, "/out")).length === 7)
  expect((await payloads(eva, "/out")).slice(4)).toMatchObject([1, 2, 3].map(() => ({ output: "Refunded." })))
  expect([world.refunds, model.requests.length, timesShown(model.requests.at(-1), "refund 8")]).toEqual([
    1,
    calls + 1,
    1,
  ])
})

test.each(["k", undefined])("the turn of an ended session goes on in a new one, with the key %s", async (key) => {
  const { world, model, open } = desk()
  const eva = await open()
  await eva.publish({ topic: "/in", key, payload: "refund 7" })
  await dead(eva)
  await endSessions(eva)
  expect(await retryAll(eva)).toMatchObject([{ status: "failed" }])
  await endSessions(eva)
  world.down = false
  expect(await retryAll(eva)).toMatchObject([{ output: "Refunded." }])
  expect([world.refunds, timesShown(model.requests.at(-1), "refund 7")]).toEqual([1, 1])
})

test("a turn that is carried into its key's next session keeps its calls apart from that session's", async () => {
  const { world, open } = desk()
  const eva = await open()
  await eva.publish({ topic: "/in", key: "k", payload: "refund 7" })
  await dead(eva)
  await endSessions(eva)
  world.down = false
  await eva.publish({ topic: "/in", key: "k", payload: "refund 8" })
  await until(async () => (await payloads(eva, "/out")).length === 2)
  expect([await retryAll(eva), world.refunds]).toMatchObject([[{ output: "Refunded." }], 2])
})

test("retrying the dead letter of an actor that invoked the agent goes on with the agent's turn", async () => {
  const { world, open } = desk()
  const caller = defineActor({
    on: "/desk",
    handle: async (_, ctx) => ctx.emit("/done", await ctx.invoke({ target: { agent: "a" }, input: "refund 7" })),
  })
  const eva = await open({ actors: { caller } })
  await eva.publish({ topic: "/desk" })
  const letters = await dead(eva, 2)
  world.down = false
  await eva.retryDeadLetter(letters.find(({ agent }) => agent === "caller")!.id)
  await until(async () => (await payloads(eva, "/done")).length > 0)
  expect([await payloads(eva, "/done"), world.refunds, (await eva.deadLetters()).items]).toEqual([["Refunded."], 1, []])
})

test("a turn that ran out of steps gets as many again", async () => {
  const { world, open } = desk({ limits: { stepsPerTurn: 1 } })
  world.down = false
  const eva = await open()
  await eva.publish({ topic: "/in", payload: "refund 7" })
  expect((await dead(eva))[0]!.error.message).toContain("stepsPerTurn")
  expect([await retryAll(eva), world.refunds]).toMatchObject([[{ output: "Refunded." }], 1])
})

test("a reply that the output limit cut off is asked for again, and is not sent back to the model", async () => {
  const whole = watched(["Half a", "Whole."])
  const model: Model = {
    ...whole,
    generate: async (request, call) => ({
      ...(await whole.generate(request, call)),
      finish: whole.requests.length === 1 ? "length" : "stop",
    }),
  }
  const eva = await desk({ model }).open()
  await eva.publish({ topic: "/in", payload: "hello" })
  await dead(eva)
  expect(await retryAll(eva)).toMatchObject([{ status: "completed" }])
  expect(whole.requests[1]!.messages).toEqual(whole.requests[0]!.messages)
})

test("an event whose message function failed has had no turn, so its retry starts one", async () => {
  let isBroken = true
  const message = (): string => {
    if (isBroken) throw fatal()
    return "hello"
  }
  const eva = await desk({ message }).open()
  await eva.publish({ topic: "/in", key: "k" })
  await dead(eva)
  isBroken = false
  expect(await retryAll(eva)).toMatchObject([{ output: "Heard hello." }])
})

test("retention keeps an ended session for as long as its dead letter waits", async () => {
  const { world, open } = desk()
  const eva = await open({ retention: [{ pattern: "/eva/session/**", maxAge: 0 }] })
  await eva.publish({ topic: "/in", payload: "refund 7" })
  await dead(eva)
  await endSessions(eva)
  await idle(eva)
  await eva.admin.prune()
  world.down = false
  expect([await retryAll(eva), world.refunds]).toMatchObject([[{ output: "Refunded." }], 1])
})
