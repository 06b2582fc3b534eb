import { DEFAULT_MAX_BODY_BYTES, Failure } from "@evabus/api"
import * as Schema from "effect/Schema"
import { subscribe, unsubscribe } from "node:diagnostics_channel"
import { once } from "node:events"
import { request, type Server } from "node:http"
import { connect } from "node:net"
import { text } from "node:stream/consumers"
import { expect, onTestFinished, test } from "vitest"
import { json, serve } from "./harness.ts"

const refusal = async (answer: Promise<Response>): Promise<string> => {
  const response = await answer
  return `${response.status} ${Schema.decodeUnknownSync(Failure)(await response.json()).error.message}`
}

const nested = (levels: number): string => `{"topic":"/a","payload":${"[".repeat(levels)}${"]".repeat(levels)}}`

test("bad input gets an error that names the cause, and stores nothing", async () => {
  const { eva, url, get, post } = await serve()
  const bodies: Array<[string | Uint8Array<ArrayBuffer>, RegExp]> = [
    [`{"topic":`, /^400 .*not valid JSON/u],
    ["", /^400 .*empty/u],
    ["null", /^400 .*object/u],
    [Buffer.from(`{"topic":"/caf\xe9"}`, "latin1"), /^400 .*UTF-8/u],
    [`{"topic":"/a//b"}`, /^400 .*empty segment/u],
    [`{"topic":"/a","paylod":1}`, /^400 .*"paylod".*"payload"/u],
    [`{"topic":"/a","payload":1e999}`, /^400 .*Infinity/u],
    [`{"topic":"/a","payload":{"id":9007199254740993}}`, /^400 .*as a string: "9007199254740993"/u],
    [`[{"topic":"/a"},{"topic":"b"}]`, /^400 .*start with/u],
    [nested(65), /^400 .*deeper than 64/u],
    [nested(4_000_000), /^400 .*deeper than 64/u],
    [JSON.stringify({ topic: "/a", payload: "x".repeat(2 ** 20) }), /^413 .*1048576 bytes/u],
  ]
  for (const [body, cause] of bodies) expect(await refusal(post("/v1/events", body))).toMatch(cause)

  const paths: Array<[string, RegExp]> = [
    ["/v1/events?patern=/a", /^400 .*"patern".*"pattern"/u],
    ["/v1/events?after=-1", /^400 .*after/u],
    ["/v1/events?after=", /^400 .*after/u],
    ["/v1/events?after=1&after=2", /^400 .*more than once/u],
    ["/v1/events?follow=maybe", /^400 .*follow/u],
    ["/v1/events?pattern=/%ff", /^400 .*UTF-8/u],
    ["/v1/events?__proto__=1", /^400 .*__proto__/u],
    ["/v1/status?verbose", /^400 .*"verbose"/u],
    ["/v1/trace", /^400 .*id/u],
    ["/v1/state/%ff", /^40[04] /u],
    ["/v1/nothing", /^404 .*openapi\.json/u],
    ["/v1/invoke", /^404 .*takes POST/u],
  ]
  for (const [path, cause] of paths) expect(await refusal(get(path))).toMatch(cause)

  expect(await refusal(post("/v1/events/batch", "{}"))).toMatch(/^400 .*array/u)
  expect(await refusal(post("/v1/invoke/cancel", `{"id":"a"}`))).toMatch(/^400 .*"id"/u)
  const form = { method: "POST", headers: { authorization: json.authorization }, body: new URLSearchParams("a=1") }
  expect(await refusal(fetch(`${url}/v1/events`, form))).toContain(`"Content-Type: application/json"`)
  expect((await eva.status()).head).toBe(0)
})

test.each(["declared", "chunked"])("a %s body past the limit is refused before it ends", async (how) => {
  const { url } = await serve()
  const length = how === "declared" ? { "content-length": DEFAULT_MAX_BODY_BYTES + 1 } : {}
  const outgoing = request(`${url}/v1/events`, { method: "POST", headers: { ...json, ...length } })
  outgoing.write(Buffer.alloc(how === "declared" ? 1 : DEFAULT_MAX_BODY_BYTES + 1, " "))
  expect(await once(outgoing, "response")).toMatchObject([{ statusCode: 413 }])
  outgoing.on("error", () => {}).destroy()
})

test("a URL that is not percent-encoded gets an error that says so", async () => {
  const { url } = await serve()
  const socket = connect(Number(new URL(url).port), "127.0.0.1")
  socket.write("GET /v1/events?pattern=/café HTTP/1.1\r\nHost: localhost\r\n\r\n")
  expect(await text(socket)).toMatch(/^HTTP\/1.1 400 .*\{"error":.*percent-encode/su)
})

test("a request that does not arrive in time gets a 503 that may be retried, and stores nothing", async () => {
  // Node's own limits are minutes, and it reads the interval of its checks when a server begins to listen.
  const limits = { connectionsCheckingInterval: 10, headersTimeout: 50, requestTimeout: 50 }
  const shorten = (message: unknown): void => void Object.assign((message as { server: Server }).server, limits)
  subscribe("tracing:net.server.listen:asyncStart", shorten)
  onTestFinished(() => void unsubscribe("tracing:net.server.listen:asyncStart", shorten))
  const { eva, url } = await serve()
  const outgoing = request(`${url}/v1/events`, { method: "POST", headers: { ...json, "content-length": 100 } })
  outgoing.write(`{"topic":"/a"}`)
  const [response] = await once(outgoing, "response")
  expect([response.statusCode, JSON.parse(await text(response))]).toMatchObject([
    503,
    { error: { kind: "unavailable", retryable: true, message: "The request did not arrive in time." } },
  ])
  expect((await eva.status()).head).toBe(0)
})

test("a byte order mark, the deepest payload and brackets in text are accepted", async () => {
  const { post } = await serve()
  const response = await post("/v1/events", `\uFEFF{"topic":"/a","id":"first"}\r\n`)
  expect([response.status, await response.json()]).toEqual([202, { id: "first", seq: 1, duplicate: false }])
  const brackets = JSON.stringify({ topic: "/a", payload: `\\"${"[".repeat(100)}` })
  const batch = await post("/v1/events/batch", `[[${nested(64)}],{"topic":"bad"},${brackets}]`)
  expect(await batch.json()).toMatchObject([[{ seq: 2 }], { error: { kind: "invalid_argument" } }, { seq: 3 }])
})

test("a worker needs no body to pull, served or mounted", async () => {
  const { eva, url, post } = await serve({ workers: { mail: { on: "/mail" } } })
  const path = "/v1/subscriptions/mail/pull"
  expect(await (await post(path)).json()).toEqual({ leases: [] })
  const mounted = await eva.fetch(new Request(url + path, { method: "POST", headers: json }))
  expect(await mounted.json()).toEqual({ leases: [] })
})

test("the OpenAPI document has the routes, their statuses and their security", async () => {
  const { get } = await serve()
  expect(await (await get("/v1/openapi.json")).json()).toMatchObject({
    paths: {
      "/v1/health": { get: { security: [] } },
      "/v1/events": { post: { security: [{ bearer: [] }], responses: { 202: {}, 401: {}, 413: {} } }, get: {} },
      "/v1/dead-letters/{id}": { delete: { responses: { 204: {} } } },
    },
  })
})
