import type { TestRuntime } from "@evabus/testing"
import { expect, test } from "vitest"
import { defineAgent, type EvaError, scriptedModel } from "../../src/index.ts"
import { range } from "../helpers.ts"
import { dataOf } from "./kit.ts"
import { failure, isSummary, picky, shown, world } from "./provider-kit.ts"

const down = failure("unavailable")

/** A provider that fails every call for as long as `error` is set. */
const provider = (error: EvaError | undefined, more = {}) => {
  const state = { error }
  return { state, model: picky(() => state.error, undefined, more) }
}

const send = (eva: TestRuntime, agent: string, count: number): Promise<unknown> =>
  eva.publish(range(count).map((index) => ({ topic: `/${agent}`, key: `k${index}`, payload: "Hi" })))

const statuses = async (eva: TestRuntime): Promise<Array<unknown>> =>
  (await eva.published("/out")).map(({ payload }) => Reflect.get(Object(payload), "status"))

test("a backlog waits out an outage and a crash, visibly and in no place, while one call at a time probes", async () => {
  const { state, model } = provider(down)
  const eva = await world({ a: { model, concurrency: 2 }, b: { model, concurrency: 2 } })
  await Promise.all([send(eva, "a", 10), send(eva, "b", 10)])
  await eva.advance("2 minutes")
  const before = model.requests.length
  await eva.advance("5 minutes")
  expect(model.requests.length - before).toBeOneOf([19, 20])
  expect(await eva.published("/eva/session/*/model.waiting")).toHaveLength(20)
  expect((await eva.status()).subscriptions.filter(({ name }) => name.startsWith("eva:turns:"))).toMatchObject([
    { backlog: 10, running: 0 },
    { backlog: 10, running: 0 },
  ])

  await eva.crash()
  await eva.restart()
  state.error = undefined
  await eva.advance("1 minute")
  expect([await statuses(eva), await eva.dead()]).toEqual([range(20).map(() => "completed"), []])
  await eva.verify()
})

test("a turn that an event began becomes a dead letter after outageTimeout, and not before", async () => {
  const eva = await world({ a: { model: provider(down).model, outageTimeout: "10 minutes" } })
  await send(eva, "a", 3)
  await eva.advance("599 seconds")
  expect(await eva.dead()).toEqual([])
  await eva.advance("1 minute")
  expect(await eva.dead()).toMatchObject(range(3).map(() => ({ error: { kind: "unavailable" } })))
})

test("the subagent of a turn that an event began waits too", async () => {
  const { state, model } = provider(down)
  const parent = scriptedModel(
    ({ toolResults: [result] }) => result?.text ?? { toolCalls: [{ name: "aide", input: { message: "Go" } }] },
  )
  const eva = await world({ a: { model: parent, subagents: { aide: defineAgent({ description: "Helps", model }) } } })
  await send(eva, "a", 1)
  await eva.advance("5 minutes")
  state.error = undefined
  await eva.advance("1 minute")
  expect(await eva.published("/out")).toMatchObject([{ payload: { output: "ok" } }])
})

test.each([17, 40, 60, 80, 100, 125])(
  "an outage of %i seconds leaves nothing out of a session's history",
  async (seconds) => {
    const { state, model } = provider(undefined)
    const eva = await world({ a: { model } })
    await eva.publish({ topic: "/a", key: "k0", payload: "word ".repeat(3000) })
    await eva.settle()
    state.error = down
    await send(eva, "a", 1)
    await eva.advance(seconds * 1000)
    state.error = undefined
    await eva.advance("1 minute")
    expect([await statuses(eva), model.requests.at(-1)!.messages.length, model.requests.some(isSummary)]).toEqual([
      ["completed", "completed"],
      3,
      false,
    ])
  },
)

test("a person is told that the turn waits, gets the provider's error, and is answered once it is back", async () => {
  const { state, model } = provider(down)
  const eva = await world({ a: { model } })
  await send(eva, "a", 10)
  await eva.advance("2 minutes")
  const [session, began] = [await eva.sessions.create(), eva.now()]
  expect(await eva.until(session.send("Hi"))).toMatchObject({ stopReason: "error", error: { message: "Nein." } })
  expect(eva.now() - began).toBeLessThan(180_000)
  expect(await dataOf(session, "model.waiting")).toMatchObject([{ model: "house/m", reason: "unavailable" }])
  state.error = undefined
  expect(await eva.until(session.send("Hi"))).toMatchObject({ text: "ok" })
})

test("a 429 holds every agent and model of its provider for the time that it names, and no other provider", async () => {
  const limited = provider(failure("resource_exhausted", { context: { retryAfterMs: 90_000 } }))
  const [sibling, stranger] = [provider(undefined, { id: "house/other" }), provider(undefined, { id: "away/m" })]
  const eva = await world({ a: { model: limited.model }, b: { model: sibling.model }, c: { model: stranger.model } })
  await send(eva, "a", 1)
  await eva.settle()
  limited.state.error = undefined
  await Promise.all([send(eva, "b", 3), send(eva, "c", 3)])
  await eva.advance("89 seconds")
  expect([limited, sibling, stranger].map(({ model }) => model.requests.length)).toEqual([1, 0, 3])
  await eva.advance("5 seconds")
  expect(await statuses(eva)).toEqual(range(7).map(() => "completed"))
})

test("a retry keeps its time and its count of attempts over a restart", async () => {
  const { model } = provider(failure("internal", { retryable: true }))
  const eva = await world({ a: { model, retry: { attempts: 2, delay: "1 minute" } } })
  await send(eva, "a", 1)
  await eva.settle()
  await eva.crash()
  await eva.restart()
  await eva.advance("59 seconds")
  expect(model.requests).toHaveLength(1)
  await eva.advance("1 minute")
  expect([model.requests.length, await statuses(eva)]).toEqual([2, ["failed"]])
})

test("cancelling a turn that waits lets the next message go at once", async () => {
  const { state, model } = provider(failure("internal", { retryable: true }))
  const eva = await world({ a: { model, retry: { delay: "1 hour" } } })
  const session = await eva.sessions.create({ message: "one" })
  await eva.settle()
  state.error = undefined
  await session.post("two")
  await session.cancel()
  await eva.settle()
  expect(await dataOf(session, "turn.completed")).toMatchObject([{ stopReason: "cancelled" }, { stopReason: "final" }])
})

test.each(["house/spare", "away/spare"])(
  "while a model is down, turns go straight to the fallback %s, and later back",
  async (id) => {
    const [first, spare] = [provider(down), provider(undefined, { id })]
    const eva = await world({ a: { model: first.model, fallback: spare.model } })
    const session = await eva.sessions.create()
    await eva.until(session.send("one"))
    const [calls, began] = [first.model.requests.length, eva.now()]
    expect(await eva.until(session.send("two"))).toMatchObject({ text: "ok" })
    expect([first.model.requests.length, eva.now()]).toEqual([calls, began])
    first.state.error = undefined
    await eva.advance("1 minute")
    await eva.until(session.send("three"))
    expect([shown(first.model.requests.at(-1)).includes("three"), spare.model.requests.length]).toEqual([true, 2])
  },
)

test("a fallback with a wrong key is tried once, and the turn goes on waiting for its own model", async () => {
  const [first, spare] = [provider(down), provider(failure("unauthenticated"), { id: "away/m" })]
  const eva = await world({ a: { model: first.model, fallback: spare.model } })
  await send(eva, "a", 1)
  await eva.advance("5 minutes")
  first.state.error = undefined
  await eva.advance("1 minute")
  expect([await statuses(eva), spare.model.requests.length]).toEqual([["completed"], 1])
})

test("an event that fails while the provider answers others becomes a dead letter, and does not wait a day", async () => {
  const eva = await world({ a: { model: picky((request) => shown(request).includes("poison") && down) } })
  await eva.publish({ topic: "/a", key: "bad", payload: "poison" })
  for (const _ of range(60)) {
    await eva.publish({ topic: "/a", payload: "Hi" })
    await eva.advance("2 seconds")
  }
  expect(await eva.dead()).toMatchObject([{ event: { key: "bad" } }])
  expect((await statuses(eva)).filter((status) => status === "completed")).toHaveLength(60)
})

test("an event that always fails becomes a dead letter within minutes, also when there is no other traffic", async () => {
  const eva = await world({ a: { model: picky((request) => shown(request).includes("poison") && down) } })
  await eva.publish({ topic: "/a", payload: "poison" })
  await eva.advance("5 minutes")
  expect(await eva.dead()).toMatchObject([{ error: { message: "Nein." } }])
})

test("an event outlasts a provider that answers a minimal request and then fails it twice more", async () => {
  let left = 7
  const eva = await world({ a: { model: picky((request) => shown(request).includes("Hi") && left-- > 0 && down) } })
  await send(eva, "a", 1)
  await eva.advance("5 minutes")
  expect(await statuses(eva)).toEqual(["completed"])
})

test("a provider's rate counts every model call of every agent, and a person does not queue behind the backlog", async () => {
  const times: Array<number> = []
  const rate = { limit: 5, per: "1 minute" } as const
  const limited = (id: string) =>
    picky(
      () => void times.push(eva.now()),
      ({ messages }) => (messages.length > 1 ? "ok" : { toolCalls: [{ name: "todo" }] }),
      { id, rate },
    )
  const eva: TestRuntime = await world({ a: { model: limited("house/a") }, b: { model: limited("house/b") } })
  await Promise.all([send(eva, "a", 15), send(eva, "b", 15)])
  await eva.settle()
  const began = eva.now()
  await eva.until((await eva.sessions.create({ agent: "a" })).send("Hi"))
  expect(eva.now() - began).toBeLessThan(5 * 60_000)
  await eva.advance(began + 15 * 60_000 - eva.now())
  expect([await statuses(eva), times.length]).toEqual([range(30).map(() => "completed"), 62])
  expect(Math.min(...times.slice(5).map((time, index) => time - times[index]!))).toBeGreaterThanOrEqual(60_000)
  expect(await eva.published("/eva/session/*/model.retried")).toEqual([])
})

test("a turn that has waited for its provider counts against its agent's rate once, even if its session left memory", async () => {
  const { state, model } = provider(failure("resource_exhausted", { context: { retryAfterMs: 60_000 } }), {
    contextWindowTokens: 1_000_000,
  })
  const eva = await world({ a: { model, rate: { limit: 20, per: "1 hour" } } })
  await eva.publish(range(20).map((index) => ({ topic: "/a", key: `k${index}`, payload: "word ".repeat(180_000) })))
  await eva.settle()
  state.error = undefined
  await eva.advance("2 minutes")
  expect(await statuses(eva)).toHaveLength(20)
})
