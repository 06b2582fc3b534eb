import { createClient } from "@evabus/client"
import type { Eva, Principal, TokenScope } from "@evabus/core"
import { always, defineActor, defineAgent, defineTool, EvaError, scriptedModel } from "@evabus/runtime"
import { subscribe, unsubscribe } from "node:diagnostics_channel"
import { expect, onTestFinished, test } from "vitest"
import { type Daemon, serve, token } from "./harness.ts"

const support = defineAgent({
  instructions: "Help.",
  approvals: { approvers: ["role:manager"] },
  model: scriptedModel(({ lastText, toolResults }) =>
    lastText === "refund" && toolResults.length === 0 ? { toolCalls: [{ name: "refund" }] } : `You said ${lastText}`,
  ),
  tools: {
    refund: defineTool({ description: "Pay", inputSchema: { type: "object" }, approval: always(), execute: () => 1 }),
  },
})

const actors = {
  echo: defineActor({ on: "/shop/echo", state: { calls: 0 }, handle: (_, ctx) => ++ctx.state.calls }),
  broken: defineActor({
    on: ["/shop/bad", "/secret/bad", "/eva/session/support/user.message"],
    handle() {
      throw new EvaError({ kind: "conflict", message: "No." })
    },
  }),
}

const start = (): Promise<Daemon> =>
  serve({
    agents: { support },
    actors,
    workers: { packer: { on: "/shop/pack" }, spy: { on: "/eva/session/**" } },
    logLevel: "none",
  })

const connect = (url: string, bearer: string): Eva => {
  const client = createClient({ url, token: bearer })
  onTestFinished(() => client.close())
  return client
}

const signIn = async ({ url }: Daemon, principal: Principal, scope?: TokenScope): Promise<Eva> =>
  connect(url, (await connect(url, token).tokens.create({ principal, scope })).token)

const refused = (...calls: Array<PromiseLike<unknown>>): Promise<unknown> =>
  expect(
    Promise.all(calls.map((call) => call.then(JSON.stringify, (error: unknown) => EvaError.from(error).kind))),
  ).resolves.toEqual(calls.map(() => "permission_denied"))

const all = async <A>(items: AsyncIterable<A>): Promise<Array<A>> => {
  const found: Array<A> = []
  for await (const item of items) found.push(item)
  return found
}

test("the session routes answer 202, store a repeated message once, and stream NDJSON", async () => {
  const { eva, get, post } = await start()
  const created = await post("/v1/session", '{"message":"hi"}')
  const path = `/v1/session/${(await eva.sessions.list()).items[0]!.sessionId}`
  const lines = (await (await get(`${path}/stream?until=waiting`)).text()).trim().split("\n")
  expect(JSON.parse(lines.at(-1)!)).toEqual({
    seq: expect.any(Number),
    time: expect.any(Number),
    type: "session.waiting",
    data: { reason: "idle" },
  })
  const sent = await post(path, '{"message":"again","id":"m1"}')
  expect(await (await post(path, '{"message":"again","id":"m1"}')).json()).toMatchObject({ duplicate: true })
  expect([created.status, sent.status, (await post(`${path}/cancel`)).status]).toEqual([202, 202, 202])
  for (const body of ["null", "[]", '{"message":1}', '{"mesage":"x"}']) {
    for (const route of ["/v1/session", path, `${path}/turn`, `${path}/input`, `${path}/fork`, "/v1/tokens"]) {
      expect((await post(route, body)).status, `${route} ${body}`).toBe(400)
    }
  }
})

test("one request sends a message and streams its turn, and repeating it runs no second turn", async () => {
  const { eva, post } = await start()
  const session = await eva.sessions.create()
  const turn = async (): Promise<string> =>
    (await post(`/v1/session/${session.id}/turn`, '{"message":"hi","id":"m"}')).text()
  const first = await turn()
  const [, ...events] = await all(session.events({ follow: false }))
  expect(first).toBe(events.map((event) => `${JSON.stringify(event)}\n`).join(""))
  expect(await turn()).toBe(first)
  expect(await session.summary()).toMatchObject({ turns: 1 })
})

test("a client's turn is one request, and survives a lost answer, a broken body and a late reader", async () => {
  const { url } = await start()
  const requests: Array<string> = []
  let spoil: ((response: Response) => Promise<Response>) | undefined
  const client = createClient({
    url,
    token,
    async fetch(target) {
      requests.push(target.url.split("/").at(-1)!)
      const [response, change] = [await fetch(target), spoil]
      spoil = undefined
      return change ? change(response) : response
    },
  })
  onTestFinished(() => client.close())
  const session = await client.sessions.create()
  expect(await session.send("one")).toMatchObject({ text: "You said one" })
  expect(requests).toEqual(["session", "turn"])

  spoil = (response) => response.text().then(() => Promise.reject(new Error("lost")))
  expect(await session.send("two")).toMatchObject({ text: "You said two" })
  spoil = async (response) => new Response((await response.text()).slice(0, 300), response)
  expect(await session.send("three")).toMatchObject({ text: "You said three" })
  const late = session.send("four")
  await session.send("five")
  expect([await late, await late]).toMatchObject([{ text: "You said four" }, { text: "You said four" }])
  expect(await session.summary()).toMatchObject({ turns: 5 })
})

test("a user cannot read, continue or approve another's session, nor approve their own", async () => {
  const daemon = await start()
  const ada = await signIn(daemon, { id: "ada" })
  const bob = await signIn(daemon, { id: "bob" })
  const own = await ada.sessions.create()
  const approval = { requestId: (await own.send("refund")).requests[0]!.requestId, decision: "allow" } as const
  const stolen = bob.sessions.open(own.id, own.continuationToken)

  await refused(stolen.summary(), stolen.state(), stolen.send("hi"), stolen.answer(approval))
  await refused(stolen.cancel(), stolen.end(), stolen.fork())
  await refused(own.answer(approval), ada.sessions.open(own.id, "wrong").send("hi"))
  expect([await bob.sessions.list(), await bob.approvals.list()]).toEqual([{ items: [] }, { items: [] }])

  const manager = await signIn(daemon, { id: "meg", roles: ["manager"] })
  expect((await manager.approvals.list()).items).toMatchObject([{ sessionId: own.id, tool: "refund" }])
  await manager.approvals.answer({ sessionId: own.id, ...approval })
  await expect.poll(() => own.summary()).toMatchObject({ status: "idle", owner: "ada" })
})

test("a token with no scope opens no general route", async () => {
  const bob = await signIn(await start(), { id: "bob" })
  await refused(bob.publish({ topic: "/a" }), all(bob.events({ follow: false })), bob.trace("x"), bob.deadLetters())
  await refused(bob.invoke({ target: { agent: "echo" } }), bob.state("echo"), bob.pull("packer"))
  await refused(bob.info(), bob.status(), bob.tokens.list(), bob.tokens.create({ principal: { id: "bob" } }))
})

test("the widest scope shows nothing under /eva, by stream, trace, state, dead letter or pull", async () => {
  const daemon = await start()
  const { eva } = daemon
  const names = ["support", "broken", "spy"]
  const bob = await signIn(daemon, { id: "bob" }, { publish: ["/**"], read: ["/**"], names })
  await (await eva.sessions.create()).send("a secret")
  await expect.poll(async () => (await eva.deadLetters()).items).toHaveLength(1)
  const [letter] = (await eva.deadLetters()).items
  const { id } = await bob.publish({ topic: "/hello", target: { agent: "support" } })
  await expect.poll(async () => (await connect(daemon.url, token).trace(id)).length).toBeGreaterThan(1)

  for (const pattern of [undefined, "/**", "/*/**"]) {
    expect(await all(bob.events({ pattern, follow: false }))).toMatchObject([{ topic: "/hello", source: "user:bob" }])
  }
  expect(await bob.trace(id)).toMatchObject([{ topic: "/hello" }])
  expect((await bob.deadLetters()).items).toEqual([])
  await expect(bob.trace(letter!.event.id)).rejects.toMatchObject({ kind: "not_found" })
  await expect(bob.publish({ topic: "/a", causationId: letter!.event.id })).rejects.toMatchObject({ kind: "not_found" })
  await refused(all(bob.events({ pattern: "/eva/**" })), bob.publish({ topic: "/eva/x" }), bob.state("support"))
  await refused(bob.retryDeadLetter(letter!.id), bob.dropDeadLetter(letter!.id), bob.pull("spy"))
})

test("a scope allows its own topics and names, and no others", async () => {
  const daemon = await start()
  const shop = { publish: ["/shop/**"], read: ["/shop/**"] }
  const nameless = await signIn(daemon, { id: "ada" }, shop)
  const named = await signIn(daemon, { id: "bob" }, { ...shop, names: ["echo", "broken", "packer"] })
  await refused(
    nameless.publish([{ topic: "/shop/a" }, { topic: "/secret" }]),
    nameless.publish({ topic: "/shop/a", target: { agent: "echo" } }),
    nameless.invoke({ target: { agent: "echo" } }),
    nameless.invoke({ target: { topic: "/shop/echo" } }),
    nameless.state("echo"),
    nameless.pull("packer"),
    all(nameless.events({ pattern: "/secret/**" })),
    named.invoke({ target: { agent: "echo" }, replyTo: "/secret" }),
  )
  expect(await all(daemon.eva.events({ follow: false }))).toEqual([])

  await daemon.eva.publish([{ topic: "/secret/bad" }, { topic: "/shop/bad" }, { topic: "/shop/pack" }])
  await expect.poll(async () => (await daemon.eva.deadLetters()).items).toHaveLength(2)
  const { items } = await named.deadLetters({ limit: 1 })
  expect(items).toMatchObject([{ event: { topic: "/shop/bad" } }])
  await refused(nameless.dropDeadLetter(items[0]!.id))
  await named.dropDeadLetter(items[0]!.id)

  const { lease } = (await named.pull("packer", { waitMs: 10_000 }))[0]!
  await refused(named.ack("packer", { lease, publish: [{ topic: "/secret" }] }))
  expect(await named.ack("packer", { lease, publish: [{ topic: "/shop/packed" }] })).toHaveLength(1)
})

test("event IDs and request IDs are each sender's own", async () => {
  const daemon = await start()
  const bob = await signIn(daemon, { id: "bob" }, { publish: ["/shop/**"], names: ["echo"] })
  await daemon.eva.publish({ topic: "/shop/a", id: "one", payload: 1 })
  expect(await bob.publish({ topic: "/shop/a", id: "one", payload: 2 })).toMatchObject({ duplicate: false })
  expect(await bob.publish({ topic: "/shop/a", id: "one", payload: 2 })).toMatchObject({ duplicate: true })
  const request = { target: { agent: "echo" }, requestId: "r" }
  expect(await daemon.eva.invoke(request)).toMatchObject({ output: 1 })
  await expect(bob.cancel("r")).rejects.toMatchObject({ kind: "not_found" })
  expect(await bob.invoke(request)).toMatchObject({ output: 2 })
})

test("revoking a token ends its open streams and pulls, and refuses its next request", async () => {
  const daemon = await start()
  const scope = { publish: ["/shop/**"], read: ["/shop/**"], names: ["packer", "support"] }
  const bob = await signIn(daemon, { id: "bob" }, scope)
  const pull = bob.pull("packer", { waitMs: 60_000 })
  await bob.publish({ topic: "/shop/a" })
  const streams = [(await bob.sessions.create()).events(), bob.events({ after: 0 })].map((events) =>
    events[Symbol.asyncIterator](),
  )
  await Promise.all(streams.map((stream) => stream.next()))
  const ends = Promise.allSettled([pull, ...streams.map((stream) => stream.next())])
  await daemon.eva.tokens.revoke((await daemon.eva.tokens.list())[0]!.id)
  const ended = { reason: { kind: "unauthenticated" } }
  expect(await ends).toMatchObject([ended, ended, ended])
  await expect(bob.sessions.list()).rejects.toMatchObject(ended.reason)
})

test("turns share connections, and one stream follows them all", async () => {
  const session = await connect((await start()).url, token).sessions.create()
  const sockets: Array<unknown> = []
  const count = (socket: unknown): void => void sockets.push(socket)
  subscribe("net.server.socket", count)
  onTestFinished(() => void unsubscribe("net.server.socket", count))
  const turns = Array.from({ length: 30 }, (_, turn) => `You said ${turn}`)
  const followed = (async () => {
    const texts: Array<string> = []
    for await (const { type, data } of session.events()) {
      if (type === "message.completed" && texts.push(data.text) === turns.length) break
    }
    return texts
  })()
  for (const [turn, text] of turns.entries()) expect(await session.send(String(turn))).toMatchObject({ text })
  expect(await followed).toEqual(turns)
  expect(sockets.length).toBeLessThan(10)
})

test("a message whose receipt is lost is sent again and stored once", async () => {
  const { eva } = await start()
  const session = await eva.sessions.create()
  let requests = 0
  const fetch = async (request: Request): Promise<Response> => {
    const response = await eva.fetch(request)
    if (requests++ === 0) throw new Error("lost")
    return response
  }
  const remote = createClient({ url: "http://localhost", token, fetch }).sessions.open(session.id)
  expect(await remote.send("hi")).toMatchObject({ text: "You said hi" })
  expect((await session.state()).messages).toHaveLength(2)
})
