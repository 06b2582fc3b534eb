import { createClient } from "@evabus/client"
import { defineAgent, scriptedModel } from "@evabus/runtime"
import { createInterface } from "node:readline"
import { finished } from "node:stream/promises"
import { setTimeout } from "node:timers/promises"
import { expect, onTestFinished, test } from "vitest"
import { rawGet, serve, token } from "./harness.ts"

test("a stream says where it starts before it has any event", async () => {
  const { eva, get } = await serve()
  await eva.publish([{ topic: "/a" }, { topic: "/a" }])
  const response = await get("/v1/events")
  expect(response.headers.get("eva-after")).toBe("2")
  await response.body?.cancel()
})

test("a reader from past the log's end is refused, and not left to miss events", async () => {
  const { eva, url, get } = await serve({ agents: { a: defineAgent({ model: scriptedModel(["Hi"]) }) } })
  const session = await eva.sessions.create()
  const { head } = await eva.status()
  const remote = createClient({ url, token })
  onTestFinished(() => remote.close())
  const refused = { kind: "conflict", context: { head: expect.any(Number) } }
  for (const follow of [true, false])
    for (const reader of [eva, remote, session])
      await expect(Array.fromAsync<unknown>(reader.events({ after: head + 50, follow }))).rejects.toMatchObject(refused)
  expect((await get("/v1/events", { "last-event-id": String(head + 50) })).status).toBe(409)
  expect((await get(`/v1/events?after=${head}&follow=false`)).status).toBe(200)
})

test("server-sent events resume from Last-Event-ID", async () => {
  const { eva, get } = await serve()
  await eva.publish([{ topic: "/a" }, { topic: "/b" }, { topic: "/c" }])
  const response = await get("/v1/events?after=0&follow=false", { accept: "text/event-stream", "last-event-id": "2" })
  expect(response.headers.get("content-type")).toBe("text/event-stream")
  expect(await response.text()).toMatch(/^id: 3\ndata: \{.*"topic":"\/c".*\}\n\n$/u)
})

test("closing is an error to a reader, and waits for neither streams nor idle connections", async () => {
  const { eva, url, get, post } = await serve({ workers: { mail: { on: "/mail" } } })
  const pull = post("/v1/subscriptions/mail/pull", `{"waitMs":60000}`)
  const stream = await rawGet(`${url}/v1/events`)
  await (await get("/v1/health")).text()
  let received = ""
  stream.on("data", (chunk: Buffer) => (received += chunk.toString()))
  await Promise.all([expect(finished(stream)).rejects.toThrow("aborted"), eva.close()])
  expect(JSON.parse(received)).toMatchObject({ error: { kind: "unavailable" } })
  expect((await pull).status).toBe(503)
})

test("a reader that stops holds little memory, delays no writer or close, and misses nothing", async () => {
  const { eva, url } = await serve()
  const [resumed] = await Promise.all([rawGet(`${url}/v1/events`), rawGet(`${url}/v1/events`)])
  const buffered = (): number => process.memoryUsage().arrayBuffers
  const before = buffered()
  const events = Array.from({ length: 100 }, () => ({ topic: "/a", payload: "x".repeat(10_000) }))
  for (let round = 0; round < 100; round++) await eva.publish(events)
  await setTimeout(100)
  // Unchecked, the two readers would hold 200 MB.
  expect(buffered() - before).toBeLessThan(50_000_000)

  let next = 1
  for await (const line of createInterface(resumed)) {
    if (line !== "") expect(line).toContain(`"seq":${next++},`)
    if (next > 10_000) break
  }
  expect(next).toBe(10_001)
  resumed.destroy()
  await eva.close()
})

test("a line holds no separator or terminal escape, and reads back unchanged", async () => {
  const { eva, get } = await serve()
  const payload = "a\u2028b\u2029c\u0085d\0e\u001B[2J\u009B\r\n"
  await eva.publish({ topic: "/a", payload })
  const body = await (await get("/v1/events?follow=false")).text()
  expect(body).toMatch(/^[ -~]+\n$/u)
  expect(JSON.parse(body)).toMatchObject({ payload })
})
