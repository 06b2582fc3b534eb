import {
  always,
  bearer,
  type Channel,
  type ChannelOptions,
  defineChannel,
  defineTool,
  DELETE,
  GET,
  none,
  PATCH,
  POST,
  PUT,
  type RouteArgs,
  scriptedModel,
} from "@evabus/runtime"
import { setImmediate } from "node:timers/promises"
import { expect, test } from "vitest"
import { facts, json, payloads, serve, until, withChat } from "./harness.ts"

/** A channel whose one route, `POST /do`, answers with what `act` gives. */
const doing = (
  // oxlint-disable-next-line typescript/no-explicit-any -- a test's own JSON
  act: (args: RouteArgs<unknown>, body: any) => unknown,
  options: Partial<ChannelOptions<unknown, unknown>> = {},
): Channel =>
  defineChannel<unknown, unknown>({
    auth: (request) => ({ id: request.headers.get("x-user") ?? "ada" }),
    routes: [POST("/do", async (request, args) => Response.json((await act(args, await request.json())) ?? null))],
    ...options,
  })

test("a webhook's 64-bit ID is kept as its digits", async () => {
  const hook = doing(({ publish }, payload) => publish({ topic: "/in", payload }))
  const { eva, post } = await serve({ channels: { hook } })
  await post("/do", `{"id":9007199254740993,"n":1}`)
  expect(await payloads(eva, "/in")).toEqual([{ id: "9007199254740993", n: 1 }])
})

test("a message whose address's session ends as it is being sent goes to the address's next session", async () => {
  const chat = doing(async ({ from }) => {
    await from("room").id()
    const sent = Array.from({ length: 20 }, async (_, index) => {
      for (let turn = 0; turn < index; turn++) await setImmediate()
      // Storing the state takes a commit, between finding the session and sending to it.
      return (await from("room").send("Hi", { state: index })).sessionId
    })
    await from("room").end()
    return new Set(await Promise.all(sent)).size
  })
  const { post } = await serve(withChat(chat))
  expect(await json(await post("/do"))).toBeOneOf([1, 2])
})

test("a route of each method gets its params, the services and its description", async () => {
  const chat = defineChannel({
    auth: none(),
    routes: [GET, POST, PUT, PATCH, DELETE].map((route) =>
      route("/t/:name", ({ method }, { params, services, describe }) =>
        Response.json([method, params, services, describe()]),
      ),
    ),
  })
  const { url } = await serve({ ...withChat(chat, { description: "Helps." }), services: { region: "eu" } })
  for (const method of ["GET", "POST", "PUT", "PATCH", "DELETE"]) {
    expect(await (await fetch(`${url}/t/a%2F%C3%A9`, { method })).json()).toEqual([
      method,
      { name: "a/é" },
      { region: "eu" },
      { channel: "support.chat", agent: "support", agents: ["support"], description: "Helps." },
    ])
  }
})

test("a publish that is not awaited commits before the response, and its failure fails it", async () => {
  const hook = defineChannel({
    auth: none(),
    routes: [
      POST("/loose", async (request, { publish }) => void publish(await json(request))),
      POST("/caught", async (_, { publish }) => {
        const bad = publish({ topic: "/eva/mine" })
        await publish({ topic: "/first" })
        await bad.catch(() => {})
      }),
      POST("/broken", () => Promise.reject(new Error("password hunter2"))),
    ],
  })
  const { eva, post } = await serve({ channels: { hook } })
  expect((await post("/loose", { topic: "/in", payload: 1, id: "a" })).status).toBe(202)
  expect(await payloads(eva, "/in")).toEqual([1])
  expect((await post("/loose", { topic: "/in", payload: 2, id: "a" })).status).toBe(409)
  expect((await post("/loose", { topic: "no slash" })).status).toBe(400)
  expect((await post("/loose", "{")).status).toBe(400)
  expect((await post("/caught")).status).toBe(202)
  const broken = await post("/broken")
  expect(broken.status).toBe(500)
  expect(await broken.text()).not.toContain("hunter2")
})

test("50 messages at once to one new address make one session, in order, a turn at a time", async () => {
  const replies: Array<string> = []
  const chat = doing(
    ({ from }, texts: Array<string>) =>
      texts.forEach((text) => void from(texts.length > 1 ? "one" : "many").send(text)),
    {
      deliver: ({ text }, { address }) => replies.push(`${address} ${text}`),
    },
  )
  const { eva, post } = await serve(withChat(chat))
  const texts = Array.from({ length: 50 }, (_, index) => String(index))
  await post("/do", texts)
  await until(() => replies.length === 50)
  expect(replies.splice(0)).toEqual(texts.map((text) => `one re: ${text}`))

  await Promise.all(texts.map((text) => post("/do", [text])))
  await until(() => replies.length === 50)
  const stored = (await facts(eva, "user.message")).slice(50) as Array<{ text: string }>
  expect(replies).toEqual(stored.map(({ text }) => `many re: ${text}`))
  expect(await facts(eva, "session.created")).toHaveLength(2)
})

test("an address's session can be found, watched, cancelled and ended, and then another takes its place", async () => {
  const model = scriptedModel(() => new Promise<never>(() => {}))
  const chat = doing(async ({ from, resolveSession }) => {
    const before = await resolveSession("t")
    const { sessionId } = await from("t").send("hi", { principal: { id: "bo" } })
    const found = (await resolveSession("t"))!
    let stopped
    for await (const { type, data } of found.events()) {
      if (type === "context.built") await found.cancel()
      if (type === "turn.completed" && (stopped = data.stopReason)) break
    }
    await found.end()
    return [before ?? null, (await found.id()) === sessionId, stopped, (await from("t").id()) === sessionId]
  })
  const { eva, post } = await serve(withChat(chat, { model }))
  expect(await (await post("/do")).json()).toEqual([null, true, "cancelled", false])
  expect(await facts(eva, "session.created")).toMatchObject([{ owner: { id: "bo" } }, { owner: { id: "ada" } }])
})

test("turnPolicy merge makes one turn of the messages that waited", async () => {
  const gate = Promise.withResolvers<string>()
  const chat = doing(({ from }) => from("t").send("hi"), { turnPolicy: "merge" })
  const { eva, post } = await serve(withChat(chat, { model: scriptedModel(() => gate.promise) }))
  await post("/do")
  await until(async () => (await facts(eva, "turn.started")).length === 1)
  await Promise.all([post("/do"), post("/do")])
  gate.resolve("ok")
  await until(async () => (await facts(eva, "turn.completed")).length === 2)
  expect((await facts(eva, "turn.started"))[1]).toMatchObject({ messages: { length: 2 } })
})

test("only its owner attaches a session, whose replies then come to the channel", async () => {
  const replies: Array<unknown> = []
  const chat = doing(async ({ attachSession }, { sessionId }) => (await attachSession(sessionId)).send("hi"), {
    deliver: ({ text }, { address }) => replies.push([text, address]),
  })
  const { post } = await serve({ ...withChat(chat), auth: bearer({ token: "t", principal: { id: "ada" } }) })
  const asAda = { authorization: "Bearer t" }
  await post("/v1/session", { message: "not for the channel" }, asAda)
  const grant = await (await post("/v1/session", {}, asAda)).json()
  expect((await post("/do", grant, { "x-user": "bo" })).status).toBe(403)
  expect((await post("/do", grant)).status).toBe(200)
  await until(() => replies.length > 0)
  expect(replies).toEqual([["re: hi", undefined]])
})

test("invokeTool passes the gate, and only an approver's answer lets a parked tool run", async () => {
  let refunds = 0
  const inputSchema = { type: "object" }
  const tools = {
    look: defineTool({ description: "Looks.", inputSchema, execute: (input) => ({ saw: input }) }),
    refund: defineTool({ description: "Refunds.", inputSchema, approval: always(), execute: () => ++refunds }),
  }
  const chat = doing(({ invokeTool, answer }, { tool, ...rest }) => (tool ? invokeTool(tool, { n: 1 }) : answer(rest)))
  const { post } = await serve(withChat(chat, { tools, approvals: { approvers: ["lead"] } }))
  const call = async (tool: string) => json(await post("/do", { tool }))
  expect(await call("look")).toMatchObject({ status: "ok", output: { saw: { n: 1 } } })
  expect(await call("nothing")).toMatchObject({ status: "error" })

  const { status, sessionId, requests } = await call("refund")
  const allow = { sessionId, requestId: requests[0].requestId, decision: "allow" }
  expect([status, (await post("/do", allow)).status, refunds]).toEqual(["parked", 403, 0])
  expect((await post("/do", allow, { "x-user": "lead" })).status).toBe(200)
  await until(() => refunds === 1)
})

test("anyone at an address answers its question", async () => {
  const seen: Array<string> = []
  const model = scriptedModel([{ toolCalls: [{ name: "ask_question", input: { question: "Which?" } }] }, "Done."])
  const chat = doing(({ from }, body) => (body.requestId ? from("t").answer(body) : from("t").send("hi")), {
    events: { "input.requested": ({ requestId }) => seen.push(requestId) },
    deliver: ({ text }) => seen.push(text),
  })
  const { post } = await serve(withChat(chat, { model }))
  await post("/do")
  await until(() => seen.length === 1)
  expect((await post("/do", { requestId: seen[0], answer: "Red" }, { "x-user": "bo" })).status).toBe(200)
  await until(() => seen[1] === "Done.")
})

test("to() reaches another channel's receive once for each target, as the principal that it states", async () => {
  const replies: Array<string> = []
  const chat = defineChannel({
    auth: none(),
    receive: ({ message, target, id }: { message: string; target: { room: string }; id: string }, { from }) =>
      from(target.room).send(message, { id }),
    deliver: ({ text }, { address }) => replies.push(`${address} ${text}`),
  })
  const alerts = doing(({ to }) =>
    Promise.all(["a", "b"].map((room) => to(chat, { room }).send("fire", { principal: { id: "pager" }, id: "1" }))),
  )
  const { eva, post } = await serve({ ...withChat(chat), channels: { alerts } })
  await post("/do")
  expect(await (await post("/do")).json()).toMatchObject([{ duplicate: true }, { duplicate: true }])
  await until(() => replies.length === 2)
  expect(replies.toSorted()).toEqual(["a re: fire", "b re: fire"])
  expect(await facts(eva, "session.created")).toMatchObject([{ owner: { id: "pager" } }, { owner: { id: "pager" } }])
})

test("a loop through to() ends in a dead letter", async () => {
  let received = 0
  const pass = ({ to, principal }: Pick<RouteArgs<unknown>, "to" | "principal">) =>
    to(relay, null).send("again", { principal })
  const relay: Channel = doing(pass, { receive: (_, args) => (received++, pass(args)) })
  const { eva, post } = await serve({ channels: { relay } })
  await post("/do")
  await until(async () => (await eva.deadLetters()).items.length > 0)
  expect((await eva.deadLetters()).items).toMatchObject([
    { error: { message: expect.stringContaining("Stopped a loop") } },
  ])
  expect(received).toBe(65)
})

test("linked files are fetched, and one that uploadPolicy refuses stores nothing", async () => {
  const chat = doing(
    ({ from }, part) =>
      from("t").send([
        { type: "text", text: "see" },
        { type: "image", ...part },
      ]),
    {
      uploadPolicy: { maxBytes: 4, mediaTypes: ["image/*"] },
      fetchFile: (url) => new Response(url, { status: url === "gone" ? 404 : 200 }),
    },
  )
  const { eva, post } = await serve(withChat(chat))
  const status = async (part: object): Promise<number> =>
    (await post("/do", { mediaType: "image/png", ...part })).status
  const refused = [{ url: "large" }, { data: btoa("large") }, { url: "a", mediaType: "text/html" }, { url: "gone" }]
  expect(await Promise.all(refused.map(status))).toEqual([413, 413, 400, 503])
  expect(await facts(eva, "session.created")).toEqual([])
  expect(await status({ url: "abcd" })).toBe(200)
  expect(await facts(eva, "user.message")).toMatchObject([{ content: [{ text: "see" }, { bytes: 4 }] }])
})

test("only the origins in cors may call from a page", async () => {
  const origin = "https://app.example"
  const open = doing(() => 1, { cors: { origins: [origin], headers: ["x-user"] } })
  const shut = defineChannel({ auth: none(), routes: [POST("/shut", () => {})] })
  const { url, post } = await serve({ channels: { open, shut } })
  const preflight = await fetch(`${url}/do`, { method: "OPTIONS", headers: { origin } })
  expect(Object.fromEntries(preflight.headers)).toMatchObject({
    "access-control-allow-origin": origin,
    "access-control-allow-methods": "POST",
    "access-control-allow-headers": "authorization, content-type, x-user",
  })
  expect((await post("/do", {}, { origin })).headers.get("access-control-allow-origin")).toBe(origin)
  expect((await post("/do", {}, { origin: "https://other.example" })).status).toBe(403)
  expect((await post("/shut", {}, { origin })).status).toBe(403)
  // The server's own page behind a proxy that rewrites the Host, and another site's form whose Origin was stripped.
  expect((await post("/shut", {}, { origin, "sec-fetch-site": "same-origin" })).status).not.toBe(403)
  expect((await post("/shut", {}, { "sec-fetch-site": "cross-site" })).status).toBe(403)
})
