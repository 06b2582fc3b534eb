import { defineActor, defineAgent, defineChannel, none, POST, scriptedModel } from "@evabus/runtime"
import * as Effect from "effect/Effect"
import { expect, onTestFinished, test, vi } from "vitest"
import { Budget } from "../src/http/Budget.ts"
import { bodyOf, type Daemon, json, serve } from "./harness.ts"

const MIB = 1024 * 1024
const wide = (count: number): string => `[${"{},".repeat(count)}{}]`

/** Sends `bytes` of a body and then nothing. It resolves once the daemon has taken them. */
const stall = async (
  { eva, url }: Daemon,
  bytes: number,
  signal: AbortSignal,
): Promise<{ response: Promise<Response> }> => {
  const taken = Promise.withResolvers<void>()
  const chunks = [new Uint8Array(bytes)]
  const body = new ReadableStream(
    { pull: (controller) => (chunks.length > 0 ? controller.enqueue(chunks.pop()) : taken.resolve()) },
    { highWaterMark: 0 },
  )
  const init = { method: "POST", headers: json, body, duplex: "half", signal } as const
  const response = eva.fetch(new Request(`${url}/v1/events`, init))
  await taken.promise
  return { response }
}

test("a body of too many values is refused on every kind of route, before any code parses it", async () => {
  const handle = vi.fn<() => void>()
  const hook = defineChannel({ auth: none(), routes: [POST("/hook", handle)] })
  const { url, post } = await serve({ channels: { hook } })
  const refused = {
    error: { kind: "invalid_argument", message: expect.stringMatching(/too many values.*limit of \d+/u) },
  }
  for (const path of ["/v1/events", "/v1/session", "/v1/invoke", "/mcp", "/acp", "/hook"]) {
    const response = await post(path, wide(1_500_000))
    expect([response.status, await response.json()]).toMatchObject([413, refused])
  }
  const headers = { "content-type": "application/x-www-form-urlencoded" }
  expect(await bodyOf(fetch(`${url}/hook`, { method: "POST", headers, body: "a&".repeat(MIB) }))).toMatchObject(refused)
  expect(handle).not.toHaveBeenCalled()
})

test("10,000 events of small records, and the widest payload, are stored", { timeout: 30_000 }, async () => {
  const { post } = await serve()
  const event = JSON.stringify({ topic: "/a", payload: Array.from({ length: 100 }, () => ({ a: 1, b: 2 })) })
  expect(await bodyOf(post("/v1/events", `[${Array(10_000).fill(event).join()}]`))).toHaveLength(10_000)
  expect((await post("/v1/events", `{"topic":"/a","payload":${wide(349_000)}}`)).status).toBe(202)
})

test("stalled uploads hold up no small request, and are cut off for a large one", { timeout: 30_000 }, async () => {
  const daemon = await serve()
  const stalled = []
  const hangUp = new AbortController()
  onTestFinished(() => hangUp.abort())
  for (let count = 0; count < 4; count++) stalled.push(await stall(daemon, 16 * MIB, hangUp.signal))
  const large = daemon.post("/v1/events", JSON.stringify({ topic: "/large", payload: "x".repeat(500_000) }))
  expect((await daemon.get("/v1/health")).status).toBe(200)
  expect(await bodyOf(daemon.post("/v1/events", `{"topic":"/small"}`))).toMatchObject({ seq: 1 })
  const cut = await Promise.race(stalled.map(({ response }) => response))
  expect([cut.status, cut.headers.get("retry-after")]).toEqual([429, "1"])
  expect(await bodyOf(large)).toMatchObject({ seq: 2 })
})

test("invocations that wait keep no large publish waiting", { timeout: 30_000 }, async () => {
  const done = Promise.withResolvers<void>()
  const handle = vi.fn<() => Promise<void>>(() => done.promise)
  const { post } = await serve({ actors: { slow: defineActor({ on: "/slow", handle }) } })
  const invoked = ["a", "b"].map((key) =>
    post("/v1/invoke", `{"target":{"agent":"slow"},"key":"${key}","input":${wide(340_000)}}`),
  )
  await vi.waitFor(() => expect(handle).toHaveBeenCalledTimes(2), 20_000)
  expect((await post("/v1/events", `{"topic":"/a","payload":${wide(340_000)}}`)).status).toBe(202)
  done.resolve()
  for (const response of invoked) expect(await bodyOf(response)).toMatchObject({ status: "completed" })
})

test("a budget grants in order, and lets one request that has begun finish", async () => {
  const budget = new Budget(10)
  const [first, second, third, fourth] = [{}, {}, {}, {}]
  expect([budget.hold(first, 5), budget.hold(second, 5), budget.hold(first, 20)]).toEqual(Array(3).fill(undefined))
  const granted: Array<object> = []
  const wait = (request: object, bytes: number): Promise<number> =>
    Effect.runPromise(budget.hold(request, bytes)!).then(() => granted.push(request))
  const waits = [wait(second, 8), wait(third, 30), wait(fourth, 1)]
  for (const [index, request] of [first, second, third].entries()) {
    budget.release(request)
    expect(await waits[index]).toBe(index + 1)
  }
})

test("a session's stream until it waits gives all of a history of many pages", async () => {
  const { eva, get } = await serve({ agents: { a: defineAgent({ model: scriptedModel(() => "x".repeat(9000)) }) } })
  const session = await eva.sessions.create()
  for (let turn = 0; turn < 40; turn++) await session.send("Go on")
  const { length } = await Array.fromAsync(session.events({ follow: false }))
  const text = await (await get(`/v1/session/${session.id}/stream?until=waiting`)).text()
  expect(text.trim().split("\n")).toHaveLength(length)
})
