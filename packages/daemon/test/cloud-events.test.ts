import { CloudEvent, HTTP, type Message } from "cloudevents"
import { expect, test } from "vitest"
import { bodyOf, serve, token } from "./harness.ts"

const order = {
  id: "#1 / 2027",
  source: "https://shop.example/eu",
  type: "order.placed",
  subject: "o-1",
  data: { cents: 5 },
}

const batch = (...events: Array<object>): Message => ({
  headers: { "content-type": "application/cloudevents-batch+json" },
  body: JSON.stringify(events),
})

const start = async () => {
  const { eva, url, get } = await serve()
  return {
    eva,
    send: ({ headers, body }: Message, bearer = token) =>
      fetch(`${url}/v1/events`, {
        method: "POST",
        // The SDK's headers are all text, and its bodies text or bytes.
        headers: { ...(headers as Record<string, string>), authorization: `Bearer ${bearer}` },
        body: body as string,
      }),
    stored: async () =>
      (await (await get("/v1/events?follow=false&pattern=/order/**")).text())
        .split("\n")
        .filter(Boolean)
        .map((line) => JSON.parse(line)),
  }
}

test("an event is stored once, whichever form it comes in and whatever a broker adds to it", async () => {
  const { send, stored } = await start()
  const event = new CloudEvent(order)
  const first = await bodyOf(send(HTTP.binary(event)))
  const again = { ...first, duplicate: true }
  expect(first.duplicate).toBe(false)
  expect(await bodyOf(send(HTTP.structured(event)))).toEqual(again)
  expect(await bodyOf(send(batch(event.cloneWith({ attempt: 2 }), event.cloneWith({ source: "/us" }))))).toEqual([
    again,
    expect.objectContaining({ duplicate: false }),
  ])
  expect(await stored()).toMatchObject([
    { topic: "/order/placed", key: "o-1", payload: { ...order, time: event.time } },
    { payload: { source: "/us" } },
  ])
})

test("in binary form, text stays text, bytes become base64, and a header is percent-decoded", async () => {
  const { send, stored } = await start()
  const binary = (id: string, more: object) => send(HTTP.binary(new CloudEvent({ ...order, id, ...more })))
  await binary("text", { datacontenttype: "text/plain", data: "é", partitionkey: "caf%C3%A9" })
  await binary("bytes", { datacontenttype: "image/png", data: new Uint8Array([255, 0]) })
  await binary("none", { data: undefined })
  const [text, bytes, none] = await stored()
  expect(text).toMatchObject({ key: "café", payload: { data: "é" } })
  expect(bytes.payload.data_base64).toBe("/wA=")
  expect(none.payload).not.toHaveProperty("data")
})

test("a plain % in a header stays, and encoded bytes that are not UTF-8 are refused", async () => {
  const { send, stored } = await start()
  const binary = (subject: string) => send(HTTP.binary(new CloudEvent({ ...order, subject })))
  expect((await bodyOf(binary("%C0%A0"))).error.message).toContain("ce-subject")
  await binary('"5% \\"caf%c3%a9\\" %2541"')
  expect(await stored()).toMatchObject([{ key: '5% "café" %41' }])
})

test("an empty batch is taken", async () => {
  const { send } = await start()
  expect(await bodyOf(send(batch()))).toEqual([])
})

test("an event is stored though no topic, key or trace could be spelt as its attributes are", async () => {
  const { send, stored } = await start()
  const odd = [{ type: "order.Object Created" }, { subject: "é".repeat(500) }, { subject: "" }, { traceparent: "|a.1" }]
  await send(batch(...odd.map((each, id) => ({ ...order, specversion: "1.0", id: `${id}`, ...each }))))
  const events = await stored()
  expect(events).toMatchObject(odd.map((payload) => ({ payload })))
  expect([events[0].topic, events[1].key.length, events[2].key]).toEqual(["/order/Object-Created", 64, undefined])
})

test("a batch with one bad event stores none, and a token's scope applies", async () => {
  const { eva, send, stored } = await start()
  const good = { ...order, specversion: "1.0" }
  for (const [bad, reason] of [
    [{ source: undefined }, "CloudEvent 2 has no source"],
    [{ id: 7 }, "text as its id"],
    [{ specversion: "0.3" }, 'Only "1.0"'],
    [{ type: "eva.session.x" }, "belongs to the runtime"],
  ] as const)
    expect((await bodyOf(send(batch(good, { ...good, ...bad })))).error.message).toContain(reason)
  const scoped = await eva.tokens.create({ principal: { id: "a" }, scope: { publish: ["/other/**"] } })
  expect((await send(batch(good), scoped.token)).status).toBe(403)
  expect(await stored()).toEqual([])
})

test("an event is in its token's tenant, whatever its attributes say, and is no duplicate of another tenant's", async () => {
  const { eva, send, stored } = await start()
  for (const tenant of ["acme", "globex"]) {
    const own = await eva.tokens.create({ principal: { id: "shop", tenant }, scope: { publish: ["/order/**"] } })
    await send(HTTP.binary(new CloudEvent({ ...order, tenant: "acme" })), own.token)
  }
  expect(await stored()).toMatchObject([{ tenant: "acme" }, { tenant: "globex" }])
})
