import { type ClientOptions, createClient } from "@evabus/client"
import type { Eva, Event } from "@evabus/core"
import { createRuntime, defineActor } from "@evabus/runtime"
import { mkdtempSync, rmSync } from "node:fs"
import { tmpdir } from "node:os"
import { join } from "node:path"
import { setTimeout } from "node:timers/promises"
import { expect, onTestFinished, test, vi } from "vitest"
import { freePort } from "../../runtime/test/ports.ts"

const token = "test-token"

/** A real daemon, a client of it, and a way to stop and start it on the same port. */
const setUp = async (options: Partial<ClientOptions> = {}) => {
  const data = mkdtempSync(join(tmpdir(), "evabus-client-"))
  const started: Array<unknown> = []
  const memo = defineActor({
    on: "/memo",
    state: { last: "" },
    handle(event, ctx) {
      ctx.state.last = JSON.stringify(event.payload)
      return event.payload
    },
  })
  const slow = defineActor({
    on: "/slow",
    handle(event, ctx) {
      started.push(event.payload)
      return setTimeout(Number(event.payload), "done", { signal: ctx.signal })
    },
  })
  const start = async (port: number) => {
    const eva = await createRuntime({
      data,
      token,
      actors: { memo, slow, "..": memo },
      workers: { mail: { on: "/mail" } },
    })
    onTestFinished(() => eva.close())
    return { eva, ...(await eva.listen({ port })) }
  }
  onTestFinished(() => rmSync(data, { recursive: true, force: true }))
  const { eva, url } = await start(await freePort())
  const client = createClient({ url, token, ...options })
  onTestFinished(() => client.close())
  return { eva, url, client, started, startAgain: () => start(Number(new URL(url).port)) }
}

const logOf = (eva: Eva): Promise<Array<Event>> => Array.fromAsync(eva.events({ follow: false }))
const range = (length: number): Array<number> => Array.from({ length }, (_, index) => index)

/** A `fetch` whose first `times` answers are lost on the way back. */
const losing =
  (times: number) =>
  async (request: Request): Promise<Response> => {
    const response = await fetch(request)
    if (times-- > 0) throw new TypeError("connection reset")
    return response
  }

/** A `fetch` that delivers a stream a byte at a time, and breaks each connection after the next of `cuts` bytes. */
const trickling =
  (cuts: Array<number>) =>
  async (request: Request): Promise<Response> => {
    const response = await fetch(request)
    if (!response.headers.has("eva-after")) return response
    let left = cuts.shift() ?? Infinity
    async function* bytes(body: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
      for await (const chunk of body) {
        for (const byte of chunk) {
          yield Uint8Array.of(byte)
          if (--left === 0) throw new TypeError("connection reset")
        }
      }
    }
    return new Response(bytes(response.body!), response)
  }

test("publishes that nobody awaits share requests, keep their order, and are flushed by close", async () => {
  const counted = vi.fn((request: Request) => fetch(request))
  const { eva, client } = await setUp({ fetch: counted })
  const payload = { n: 0 }
  for (; payload.n < 5000; payload.n++) void client.publish({ topic: "/a", payload })
  await client.close()

  const log = await logOf(eva)
  expect(log.map((event) => event.payload)).toEqual(range(5000).map((n) => ({ n })))
  expect(log.map(({ id }) => id)).toEqual(log.map(({ id }) => id).toSorted())
  expect(counted.mock.calls.length).toBeLessThan(5)
  await expect(client.publish({ topic: "/a" })).rejects.toThrow("closed")
})

test("a bad event fails alone, and takes only its own array with it", async () => {
  const { eva, client } = await setUp()
  const results = await Promise.allSettled([
    client.publish({ topic: "/first", id: "taken" }),
    client.publish([{ topic: "/lost" }, { topic: "bad" as string }]),
    client.publish({ topic: "/a", payload: { when: new Date(0) } }),
    client.publish({ topic: "/a", payload: "x".repeat(2 ** 21) }),
    client.publish({ topic: "/a", payload: "x".repeat(2 ** 25) }),
    client.publish({ topic: "/other", id: "taken" }),
    client.publish([{ topic: "/last" }]),
  ])
  expect(results).toMatchObject([
    { value: { id: "taken", seq: 1 } },
    { reason: { status: 400 } },
    { reason: { message: "The payload must be plain JSON, but has an instance of Date at when." } },
    { reason: { status: 413 } },
    { reason: { status: 413 } },
    { reason: { kind: "conflict" } },
    { value: [{ seq: 2 }] },
  ])
  expect((await logOf(eva)).map(({ topic }) => topic)).toEqual(["/first", "/last"])
})

test("concurrent publishes may add up to more than a body holds", async () => {
  const { client } = await setUp()
  const receipts = await Promise.all(range(20).map(() => client.publish({ topic: "/a", payload: "€".repeat(340_000) })))
  expect(receipts.at(-1)?.seq).toBe(20)
})

test("a lost answer stores an event once and runs an invocation once", async () => {
  const { eva, url, client, started } = await setUp({ fetch: losing(2) })
  await Promise.all(range(3).map((payload) => client.publish({ topic: "/a", payload })))
  expect((await logOf(eva)).map(({ payload }) => payload)).toEqual([0, 1, 2])

  const other = createClient({ url, token, fetch: losing(2) })
  expect(await other.invoke({ target: { agent: "slow" }, input: 1 })).toMatchObject({ output: "done" })
  expect(started).toEqual([1])
})

test("an ack whose answer is lost is reported as unknown, not repeated into a conflict", async () => {
  const { eva, client } = await setUp({ fetch: losing(1) })
  await eva.publish({ topic: "/mail" })
  const [leased] = await eva.pull("mail", { waitMs: 5000 })
  await expect(client.ack("mail", { lease: leased!.lease })).rejects.toMatchObject({ context: { outcome: "unknown" } })
})

test("an invocation outlasts the time-out of fetch, and aborting cancels it", async () => {
  const { client, started } = await setUp({
    retryFor: 200,
    fetch: (request) => fetch(request, { signal: AbortSignal.timeout(1100) }),
  })
  expect(await client.invoke({ target: { agent: "slow" }, input: 2500 })).toMatchObject({ output: "done" })
  expect(started).toEqual([2500])

  const abort = new AbortController()
  const response = client.invoke({ target: { agent: "slow" }, input: 50_000 }, { signal: abort.signal })
  abort.abort()
  expect(await response).toMatchObject({ status: "cancelled" })
})

test("a stream that breaks anywhere joins up to the log", async () => {
  const { eva, client } = await setUp({ fetch: trickling(range(40).map((n) => 150 + n * 7)) })
  await eva.publish(range(60).map((payload) => ({ topic: "/a", payload })))
  expect(await logOf(client)).toEqual(await logOf(eva))
})

test("a stream and a publish ride out a restart, even before the first event", async () => {
  const counted = vi.fn((request: Request) => fetch(request))
  const { eva, url, client, startAgain } = await setUp({ fetch: counted })
  await eva.publish({ topic: "/old" })
  const events = client.events()[Symbol.asyncIterator]()
  const first = events.next()
  await vi.waitFor(() => expect(counted).toHaveResolved(), 50_000)
  await eva.close()
  const receipt = createClient({ url, token }).publish({ topic: "/new" })
  await startAgain()
  expect(await first).toMatchObject({ value: { topic: "/new", seq: (await receipt).seq } })
  await events.return?.()
})

test("a daemon that stays away is an error to streams and to every waiting publish", async () => {
  const { eva, client } = await setUp({ retryFor: 200 })
  await eva.publish({ topic: "/a" })
  const events = client.events({ after: 0 })[Symbol.asyncIterator]()
  await events.next()
  await eva.close()
  await expect(events.next()).rejects.toThrow("Nothing is listening")
  const results = await Promise.allSettled(range(5000).map(() => client.publish({ topic: "/a" })))
  expect(results.filter(({ status }) => status === "rejected")).toHaveLength(5000)
})

test("aborting ends a stream quietly, and an aborted pull leases nothing", async () => {
  const { eva, client } = await setUp()
  expect(await Array.fromAsync(client.events({ signal: AbortSignal.timeout(50) }))).toEqual([])
  const pull = client.pull("mail", { waitMs: 60_000, signal: AbortSignal.timeout(100) })
  await expect(pull).rejects.toMatchObject({ kind: "cancelled" })
  await setTimeout(100)
  await eva.publish({ topic: "/mail" })
  expect(await client.pull("mail", { waitMs: 5000 })).toMatchObject([{ attempt: 1 }])
})

test.each(["served", "mounted"])("awkward text comes back unchanged through every route, %s", async (how) => {
  const { eva, url } = await setUp()
  const client = createClient({ url, token, fetch: how === "served" ? trickling([]) : (request) => eva.fetch(request) })
  const text = String.raw`{"__proto__":{"a":"${"\u2028\u2029"}\u0000👩‍👩‍👧\u001b[2J\ud800"}}`
  const payload: unknown = JSON.parse(text)
  const key = "org/repo#1?a=b&c+d %\0\u2028👩"
  const same = (value: unknown): void => expect(JSON.stringify(value)).toBe(text)

  const response = await client.invoke({ target: { agent: ".." }, input: payload, key })
  same(response.status === "completed" && response.output)
  expect(await client.state("..", key)).toEqual({ last: text })

  await client.publish({ topic: "/mail", id: "..", key, payload })
  same((await logOf(client)).find(({ id }) => id === "..")?.payload)
  const [first] = await client.pull("mail", { waitMs: 5000 })
  expect(first?.event.key).toBe(key)
  await client.nack("mail", { lease: first!.lease, error: "no", retryable: false })
  const [letter] = (await client.deadLetters({ agent: "mail", limit: 1 })).items
  same(letter?.event.payload)

  await client.retryDeadLetter(letter!.id)
  const [second] = await client.pull("mail", { waitMs: 5000 })
  const [receipt] = await client.ack("mail", { lease: second!.lease, publish: [{ topic: "/sent", payload }] })
  same((await client.trace("..")).find(({ id }) => id === receipt?.id)?.payload)
  await expect(client.dropDeadLetter(letter!.id)).rejects.toMatchObject({ kind: "not_found" })
  expect(await client.info()).toEqual(await eva.info())
})

test("a wrong token or option is refused at once", async () => {
  const { url } = await setUp()
  await expect(createClient({ url, token: "wrong" }).status()).rejects.toMatchObject({ kind: "unauthenticated" })
  expect(() => createClient({ url: "localhost:4747", token })).toThrow("The url must be")
  expect(() => createClient({ url, token: "line\n" })).toThrow("The token must be")
})

test("a call waits for as long as Retry-After asks, and fails at once if that is past retryFor", async () => {
  const times: Array<number> = []
  const waits = ["0.3", undefined, "60"]
  const { client } = await setUp({
    async fetch(request) {
      times.push(performance.now())
      const wait = waits.shift()
      return wait ? new Response("Slow down", { status: 429, headers: { "retry-after": wait } }) : fetch(request)
    },
  })
  expect(await client.publish({ topic: "/a" })).toMatchObject({ seq: 1 })
  expect(times[1]! - times[0]!).toBeGreaterThanOrEqual(300)
  await expect(client.publish({ topic: "/a" })).rejects.toMatchObject({ kind: "resource_exhausted" })
})

test("publishes past the queue's limit are refused, and the queue takes more once it has emptied", async () => {
  const { client } = await setUp({ fetch: async () => Response.json([{ id: "a", seq: 1, duplicate: false }]) })
  const event = { topic: "/a", payload: "x".repeat(2 ** 20) }
  const results = await Promise.allSettled(range(130).map(() => client.publish(event)))
  const refused = { status: "rejected", reason: { kind: "resource_exhausted" } }
  expect(results).toMatchObject([...range(128).map(() => ({ status: "fulfilled" })), refused, refused])
  expect(await client.publish(event)).toMatchObject({ seq: 1 })
})
